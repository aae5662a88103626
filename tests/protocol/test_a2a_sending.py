"""SendMessage, GetTask and CancelTask on every binding."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import STAMP_URI, assert_success, build_message, connect_agents, get_state, get_text, make_unique_name
from protocol.assertions import expect_invalid_params, get_relay_metadata, summarize_events
from protocol.bindings import JsonRpc
from protocol.worker import build_artifact


def test_a_send_waits_for_the_result_and_its_artifacts(scripted_client):
    task = scripted_client.send_message("good morning")
    assert get_state(task) == "COMPLETED"
    assert [get_text(entry) for entry in task["artifacts"]] == ["good morning"]
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{3})?Z", task["status"]["timestamp"])
    assert scripted_client.get_task(task) == task


def test_messages_include_their_task_and_context_ids(scripted_client):
    task = scripted_client.send_message()
    for entry in (task["history"][0], task["status"]["message"]):
        assert (entry["taskId"], entry["contextId"]) == (task["id"], task["contextId"])


def test_a_send_can_return_immediately(client, executor):
    task = client.submit_task("later")
    assert get_state(task) == "SUBMITTED"
    assert get_text(executor.get_task(task)["history"][0]) == "later"


def test_an_agent_failure_is_returned_as_a_failed_task(scripted_client):
    task = scripted_client.send_message("fail")
    assert (get_state(task), get_text(task)) == ("FAILED", "Scripted failure")


@pytest.mark.parametrize("state", ["REJECTED", "AUTH_REQUIRED"])
def test_rejected_and_auth_required_reach_the_caller(client, executor, state):
    task = client.submit_task()
    executor.update_task(task, state, "because")
    assert get_state(client.get_task(task)) == state


def test_an_agent_can_respond_with_a_message_instead_of_a_task(scripted_client):
    response = scripted_client.call_method("SendMessage", {"message": build_message("direct")})
    assert summarize_events([response]) == ["message Direct response"]
    assert response["message"]["role"] == "ROLE_AGENT"
    assert response["message"]["contextId"]


def test_chunks_are_merged_into_one_artifact(scripted_client):
    [merged_artifact] = scripted_client.send_message("count")["artifacts"]
    assert get_text(merged_artifact) == "one two three"


def test_an_artifact_sent_again_without_append_is_replaced(client, executor):
    task = client.submit_task()
    executor.update_task(task, "working", artifacts=[build_artifact("draft"), build_artifact("notes", "other")])
    executor.update_task(task, "completed", artifacts=[build_artifact("final")])
    text_by_artifact_id = {entry["artifactId"]: get_text(entry) for entry in client.get_task(task)["artifacts"]}
    assert text_by_artifact_id == {"answer": "final", "other": "notes"}


def test_a_blocking_send_returns_at_input_required_and_its_follow_up_blocks_again(scripted_client):
    interrupted_task = scripted_client.send_message("ask")
    assert (get_state(interrupted_task), get_text(interrupted_task)) == ("INPUT_REQUIRED", "Which city?")
    completed_task = scripted_client.send_message("Oslo", taskId=interrupted_task["id"])
    assert (completed_task["id"], completed_task["contextId"], get_state(completed_task)) == (
        interrupted_task["id"],
        interrupted_task["contextId"],
        "COMPLETED",
    )
    assert [get_text(entry) for entry in completed_task["history"][:3]] == ["ask", "Which city?", "Oslo"]


def test_turns_through_two_replicas_keep_all_history_and_artifacts(binding, pair, replicas):
    (caller, executor), (first_replica, second_replica) = pair, replicas
    task = binding(caller, executor).submit_task("start")
    for turn, (caller_replica, executor_replica) in enumerate(
        [(first_replica, second_replica), (second_replica, first_replica), (first_replica, second_replica)]
    ):
        executor.with_hub(executor_replica).update_task(task, "working", "a progress note")
        executor.with_hub(executor_replica).update_task(
            task, "input_required", f"q{turn}", artifacts=[build_artifact(f"part {turn}", f"p{turn}")]
        )
        binding(caller.with_hub(caller_replica), executor).submit_task(f"a{turn}", taskId=task["id"])
    executor.update_task(task, "completed")
    completed_task = binding(caller.with_hub(second_replica), executor).get_task(task)
    assert [get_text(entry) for entry in completed_task["history"]] == ["start", "q0", "a0", "q1", "a1", "q2", "a2"]
    assert [get_text(entry) for entry in completed_task["artifacts"]] == ["part 0", "part 1", "part 2"]


def test_history_length_keeps_the_newest_messages(client, executor):
    task = client.submit_task("first")
    executor.update_task(task, "input_required", "second")
    follow_up_task = client.submit_task("third", {"historyLength": 1}, taskId=task["id"])
    assert [get_text(entry) for entry in follow_up_task["history"]] == ["third"]
    assert [get_text(entry) for entry in client.get_task(task, historyLength=2)["history"]] == ["second", "third"]
    assert len(client.get_task(task, historyLength=9)["history"]) == 3
    assert "history" not in client.get_task(task, historyLength=0)
    with expect_invalid_params(client, "historyLength"):
        client.get_task(task, historyLength=-1)


@pytest.mark.parametrize("state", ["submitted", "working", "input_required"])
def test_canceling_twice_creates_one_event_and_one_inbox_item(client, executor, state):
    task = client.submit_task()
    if state != "submitted":
        executor.update_task(task, state, "one moment")
    with client.subscribe_to_task(task) as events:
        events.read_event()
        canceled_task = client.cancel_task(task)
        assert client.cancel_task(task) == canceled_task
        assert summarize_events(events.read_remaining_events()) == ["CANCELED"]
    assert get_state(canceled_task) == "CANCELED"
    assert client.get_task(task) == canceled_task
    kinds = [item["kind"] for item in executor.read_inbox(limit=1000) if item["snapshot"]["id"] == task["id"]]
    assert kinds == ["task_new", "task_canceled"]


def test_a_blocking_send_returns_when_another_replica_cancels(binding, replicas):
    caller, executor = replicas[0].register_pair()
    with ThreadPoolExecutor() as pool:
        send_future = pool.submit(binding(caller, executor).send_message)
        binding(caller.with_hub(replicas[1]), executor).cancel_task(executor.wait_for_task())
        assert get_state(send_future.result(20)) == "CANCELED"


def test_a_callers_timeout_fails_a_blocking_send_with_a_reason(pair):
    task = JsonRpc(*pair).send_message(metadata={"timeoutSeconds": 0.3})
    assert get_state(task) == "FAILED"
    assert get_text(task)


def test_a_retry_with_the_same_key_gets_the_same_task(binding, pair):
    client, message_fields = (
        binding(*pair, {"Idempotency-Key": make_unique_name("key")}),
        {"messageId": make_unique_name("m")},
    )
    task = client.submit_task(**message_fields)
    pair[1].update_task(task, "completed")
    assert client.submit_task(**message_fields)["id"] == task["id"]


def test_a_repeated_message_is_deduplicated_only_while_its_task_is_open(client, executor):
    message_fields = {"messageId": make_unique_name("m")}
    task = client.submit_task(**message_fields)
    assert client.submit_task(**message_fields)["id"] == task["id"]
    executor.update_task(task, "completed")
    assert client.submit_task(**message_fields)["id"] != task["id"]


def test_caller_metadata_is_delivered_but_relay_metadata_cannot_be_forged(client, pair):
    caller, executor = pair
    forged_metadata = {STAMP_URI: {"from": "root", "scopes": ["agentic"]}, "skipPermissions": True}
    received_task = executor.get_task(client.submit_task(metadata={"priority": 2, **forged_metadata}))
    assert received_task["metadata"]["priority"] == 2
    assert "skipPermissions" not in received_task["metadata"]
    assert (get_relay_metadata(received_task)["from"], get_relay_metadata(received_task)["to"]) == (
        caller.id,
        executor.id,
    )
    assert not get_relay_metadata(received_task).get("scopes")


def test_a_context_id_is_echoed_even_if_it_is_an_agents_name(client, executor):
    for context_id in (make_unique_name("trip"), executor.id):
        task = client.submit_task(contextId=context_id)
        assert task["contextId"] == task["history"][0]["contextId"] == client.get_task(task)["contextId"] == context_id


@pytest.mark.parametrize("chosen_by", ["caller", "hub"])
def test_two_executors_given_one_context_id_cannot_read_each_others_tasks(hub, chosen_by):
    orchestrator, first_executor = hub.register_pair()
    second_executor = hub.register()
    connect_agents(orchestrator, second_executor)
    first_task = JsonRpc(orchestrator, first_executor).submit_task(
        **({"contextId": "project"} if chosen_by == "caller" else {})
    )
    second_task = JsonRpc(orchestrator, second_executor).submit_task(contextId=first_task["contextId"])
    assert second_task["contextId"] == first_task["contextId"]
    assert first_executor.get_task(first_task)["contextId"] != second_executor.get_task(second_task)["contextId"]
    assert [task["id"] for task in assert_success(first_executor.get("/relay/tasks"))] == [first_task["id"]]
    assert [task["id"] for task in assert_success(second_executor.get("/relay/tasks"))] == [second_task["id"]]
