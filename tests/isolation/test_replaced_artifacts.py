"""A read skips a task's replaced artifacts once it has a checkpoint. The result is the same with and without one."""

import random

from isolation_helpers import build_artifact

from harness import assert_success, build_message, get_text, wait_until
from protocol.webhook import Webhook
from reliability.reliability_helpers import execute_sql

# The number of events after which a checkpoint is due.
CHECKPOINT_INTERVAL = 256


def wait_for_checkpoint(hub, task, min_seq):
    statement = "SELECT FROM router.artifact_checkpoint WHERE task = %s::uuid AND seq >= %s"
    task_id = task["id"].removeprefix("t-")
    wait_until(lambda: execute_sql(hub, statement, task_id, min_seq), description=f"a checkpoint at event {min_seq}")


def merge_chunks(chunks):
    """Returns the id and the text of each artifact, in the order of their first chunks."""
    texts = {}
    for chunk in chunks:
        previous_text = texts.get(chunk["artifactId"], "") if chunk.get("append") else ""
        texts[chunk["artifactId"]] = previous_text + get_text(chunk)
    return list(texts.items())


def list_artifact_texts(task):
    return [(artifact["artifactId"], get_text(artifact)) for artifact in task["artifacts"]]


def build_replacements(artifact_id, chunk_count):
    return [build_artifact(f"draft {index}", artifact_id) for index in range(chunk_count)]


def test_order_and_appended_chunks_are_the_same_before_and_after_each_checkpoint(hub):
    caller, executor = hub.register_pair()
    task, written_chunks = caller.send(executor), []

    def assert_artifacts():
        path = f"/agents/{executor.id}/tasks"
        with hub.stream(f"{path}/{task['id']}:subscribe", caller.token) as stream:
            snapshots = [
                caller.get_task(task),
                *assert_success(caller.get(path, params={"includeArtifacts": "true"}))["tasks"],
                executor.read_inbox()[-1]["snapshot"],
                stream.read_event().json["task"],
            ]
        assert [list_artifact_texts(snapshot) for snapshot in snapshots] == [merge_chunks(written_chunks)] * 4

    def write_chunks(*chunks):
        executor.update_task(task, "working", artifacts=chunks)
        written_chunks.extend(chunks)
        assert_artifacts()

    # `report` stays first although its last replacement is the newest event. One id is a prefix of another.
    write_chunks(
        build_artifact("first draft", "report"),
        build_artifact("discarded chunk", "report", append=True),
        build_artifact("a", "report-log", append=True),
        build_artifact("constant", 'quoted "é\\'),
        build_artifact("b", "report-log", append=True),
    )
    write_chunks(*build_replacements("report", CHECKPOINT_INTERVAL), build_artifact(" and more", "report", append=True))
    wait_for_checkpoint(hub, task, CHECKPOINT_INTERVAL)
    assert_artifacts()

    write_chunks(build_artifact("c", "report-log", append=True), build_artifact("new", "appendix"))
    write_chunks(build_artifact("replaced", 'quoted "é\\'), build_artifact(" again", "report", append=True))

    generator = random.Random(0)
    artifact_ids = ["report", "appendix", "index", "notes"]
    write_chunks(
        *(
            build_artifact(f"{index},", generator.choice(artifact_ids), append=generator.random() < 0.7)
            for index in range(CHECKPOINT_INTERVAL)
        )
    )
    wait_for_checkpoint(hub, task, 2 * CHECKPOINT_INTERVAL)
    assert_artifacts()


def test_a_read_skips_replaced_chunks_and_keeps_artifacts_without_an_id(hub):
    agent = hub.register()
    task = agent.send(agent)
    unnamed_artifacts = [{"parts": [{"text": text}]} for text in ("first", "second")]
    agent.update_task(task, artifacts=[*unnamed_artifacts, *build_replacements("report", CHECKPOINT_INTERVAL)])
    wait_for_checkpoint(hub, task, CHECKPOINT_INTERVAL)

    # A read that decoded any of these replaced chunks would fail.
    statement = (
        "UPDATE router.event SET payload = 'invalid' WHERE task = %s::uuid AND seq BETWEEN 10 AND 250 RETURNING 1"
    )
    assert execute_sql(hub, statement, task["id"].removeprefix("t-"))
    texts = [text for _, text in list_artifact_texts(agent.get_task(task))]
    assert texts == ["first", "second", f"draft {CHECKPOINT_INTERVAL - 1}"]


def test_a_stream_and_a_webhook_that_is_behind_the_checkpoint_get_every_replacement(hub):
    agent, chunks = hub.register(), build_replacements("report", CHECKPOINT_INTERVAL)
    with Webhook(status=503) as webhook:
        params = {"message": build_message(), "configuration": {"taskPushNotificationConfig": {"url": webhook.url}}}
        with hub.stream(f"/agents/{agent.id}/message:stream", agent.token, params) as stream:
            task = stream.read_event().json["task"]
            agent.update_task(task, artifacts=chunks)
            wait_for_checkpoint(hub, task, CHECKPOINT_INTERVAL)
            webhook.status = 200
            agent.update_task(task, "completed")
            stream_events = [event.json for event in stream.read_remaining_events()]
        for events in (stream_events, webhook.wait_for_completion()):
            texts = [get_text(event["artifactUpdate"]["artifact"]) for event in events if "artifactUpdate" in event]
            assert texts == [get_text(chunk) for chunk in chunks]
