"""A task stream returns a snapshot, then every later event once and in order, on any replica."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import psycopg
import pytest

from harness import EXACT_MEMORY_SETTINGS, assert_success, get_state, get_text, wait_until
from protocol.assertions import summarize_events
from protocol.bindings import ALL_BINDINGS, V03, A2aError, JsonRpc, Rest
from protocol.memory import MB, MemoryGrowth
from protocol.worker import build_artifact


def get_streamed_text(events):
    """Returns the artifact text of a snapshot and of the chunks after it."""
    snapshot, *later_events = events
    chunks = [event["artifactUpdate"]["artifact"] for event in later_events if "artifactUpdate" in event]
    return "".join(map(get_text, snapshot["task"].get("artifacts", []) + chunks))


def test_a_send_stream_returns_the_task_then_its_events_then_closes(client, executor):
    with client.send_streaming_message() as events:
        first_event = events.read_event()
        task = first_event["task"]
        executor.update_task(task, "working", "thinking")
        executor.update_task(task, artifacts=[build_artifact("a"), build_artifact("b", append=True, lastChunk=True)])
        executor.update_task(task, "completed", artifacts=[build_artifact("c", "extra")])
        later_events = events.read_remaining_events()
    expected_events = ["task SUBMITTED", "WORKING", "artifact a", "artifact b", "artifact c", "COMPLETED"]
    assert summarize_events([first_event, *later_events]) == expected_events
    bodies = [body for event in later_events for body in event.values()]
    assert {(body["taskId"], body["contextId"]) for body in bodies} == {(task["id"], task["contextId"])}
    assert get_text(bodies[0]) == "thinking"
    assert [(bool(body.get("append")), bool(body.get("lastChunk"))) for body in bodies[1:3]] == [(0, 0), (1, 1)]


def test_a_stream_has_every_event_when_a_worker_is_already_waiting(scripted_client):
    with scripted_client.send_streaming_message("count") as stream:
        events = stream.read_remaining_events()
    assert get_streamed_text(events) == "one two three"
    assert summarize_events(events)[-1] == "COMPLETED"


@pytest.mark.parametrize("binding", [JsonRpc, Rest, V03])
def test_events_are_numbered_from_one_without_gaps(client, executor):
    with client.send_streaming_message() as events:
        task = events.read_event()["task"]
        executor.update_task(task, "working")
        executor.update_task(task, "completed", artifacts=[build_artifact("a")])
        events.read_remaining_events()
    assert [event.id for event in events.received_events] == ["1", "2", "3", "4"]


def test_input_required_ends_a_send_stream_but_not_a_subscription(client, executor):
    with client.send_streaming_message() as send_stream:
        task = send_stream.read_event()["task"]
        with client.subscribe_to_task(task) as subscription:
            subscription.read_event()
            executor.update_task(task, "input_required", "Which city?")
            assert summarize_events(send_stream.read_remaining_events()) == ["INPUT_REQUIRED"]
            with client.send_streaming_message("Oslo", taskId=task["id"]) as follow_up_stream:
                assert summarize_events([follow_up_stream.read_event()]) == ["task SUBMITTED"]
                executor.update_task(task, "completed")
                assert summarize_events(follow_up_stream.read_remaining_events()) == ["COMPLETED"]
            assert summarize_events(subscription.read_remaining_events()) == [
                "INPUT_REQUIRED",
                "SUBMITTED",
                "COMPLETED",
            ]


def test_only_the_last_event_of_a_v03_stream_is_final(pair):
    client, executor = V03(*pair), pair[1]
    with client.send_streaming_message() as send_stream:
        task = send_stream.read_event()["task"]
        with client.subscribe_to_task(task) as subscription:
            subscription.read_event()
            for state in ("working", "input_required", "completed"):
                executor.update_task(task, state, "a note")
            send_stream.read_remaining_events()
            subscription.read_remaining_events()
    assert [event.json["result"]["final"] for event in send_stream.received_events[1:]] == [False, True]
    assert [event.json["result"]["final"] for event in subscription.received_events[1:]] == [False, False, True]


def test_every_subscriber_on_either_replica_receives_the_same_events(pair, replicas):
    caller, executor = pair
    task = JsonRpc(caller, executor).submit_task()
    streams = [
        binding(caller.with_hub(hub), executor).subscribe_to_task(task) for binding in ALL_BINDINGS for hub in replicas
    ]
    assert {summarize_events([stream.read_event()])[0] for stream in streams} == {"task SUBMITTED"}
    streams.pop().close()
    for number in range(20):
        executor.with_hub(replicas[1]).update_task(task, artifacts=[build_artifact(str(number), append=number > 0)])
    executor.with_hub(replicas[1]).update_task(task, "completed")
    for stream in streams:
        with stream:
            assert summarize_events(stream.read_remaining_events()) == [
                *(f"artifact {number}" for number in range(20)),
                "COMPLETED",
            ]


def test_a_subscriber_added_during_updates_gets_no_gap_or_duplicate(pair, replicas):
    caller, executor = pair
    task, written_chunks, streams = JsonRpc(caller, executor).submit_task(), [], []

    def write_until_all_subscribed():
        for number, hub in enumerate(itertools.cycle(replicas)):
            written_chunks.append(f"{number} ")
            executor.with_hub(hub).update_task(task, artifacts=[build_artifact(written_chunks[-1], append=number > 0)])
            if len(streams) == 16 or number == 2000:
                return executor.update_task(task, "completed")

    with ThreadPoolExecutor() as pool:
        writer_future = pool.submit(write_until_all_subscribed)
        for binding, hub in itertools.product(ALL_BINDINGS * 2, replicas):
            stream = binding(caller.with_hub(hub), executor).subscribe_to_task(task)
            streams.append((stream.read_event(), stream))
        writer_future.result()
    for snapshot, stream in streams:
        with stream:
            assert get_streamed_text([snapshot, *stream.read_remaining_events()]) == "".join(written_chunks)


def test_a_caller_disconnect_does_not_cancel_its_task(client, executor):
    with client.send_streaming_message() as events:
        task = events.read_event()["task"]
    executor.update_task(task, "completed", "still here")
    assert get_text(client.get_task(task)) == "still here"


def test_a_rest_subscription_is_also_served_by_get(hub, pair):
    caller, executor = pair
    task = Rest(*pair).submit_task()
    with hub.stream(f"{executor.url}tasks/{task['id']}:subscribe", caller.token) as stream:
        assert stream.read_event().json["task"]["id"] == task["id"]


def test_idle_streams_receive_keepalive_comments_and_the_agent_stays_online(replicas):
    caller, executor = replicas[0].register_pair()
    executor = executor.with_hub(replicas[1])
    with JsonRpc(caller, executor).send_streaming_message() as events, executor.stream_inbox() as inbox:
        task = events.read_event()["task"]
        inbox.read_event()

        def measure_comment_interval():
            start_time, initial_counts = (
                time.monotonic(),
                [(stream, len(stream.comments)) for stream in (events.sse, inbox)],
            )
            wait_until(
                lambda: all(len(stream.comments) > initial_count for stream, initial_count in initial_counts),
                description="a comment on both streams",
            )
            return time.monotonic() - start_time

        # Each later measurement starts at a comment, so it spans a whole interval. A slow measurement is retried.
        measure_comment_interval()
        wait_until(lambda: measure_comment_interval() <= 5, description="comments at most 5 s apart", interval=0)
        assert executor.id in [entry["id"] for entry in assert_success(caller.get("/relay/agents?online=true"))]
        caller.cancel(task)
        assert summarize_events(events.read_remaining_events()) == ["CANCELED"]
        assert inbox.read_event().json["kind"] == "task_canceled"


def test_a_stream_interrupted_by_shutdown_ends_in_an_error_and_resumes_on_another_replica(hub, pair, make_hub):
    caller, executor = pair
    stopping_replica = make_hub(replica_of=hub)
    streams = {
        binding: binding(caller.with_hub(stopping_replica), executor).send_streaming_message()
        for binding in ALL_BINDINGS
    }
    tasks = {binding: stream.read_event()["task"] for binding, stream in streams.items()}
    stopping_replica.stop()
    for binding, task in tasks.items():
        with streams[binding] as stream, pytest.raises(A2aError):
            stream.read_event()
        executor.update_task(task, "working", artifacts=[build_artifact("while away, ")])
        with binding(caller, executor).subscribe_to_task(task) as stream:
            snapshot = stream.read_event()
            executor.update_task(task, "completed", artifacts=[build_artifact("and after", append=True)])
            assert get_streamed_text([snapshot, *stream.read_remaining_events()]) == "while away, and after"


def test_5000_chunks_with_a_stalled_reader_use_bounded_memory_and_constant_write_volume(make_hub):
    hub = make_hub(A2A_MAX_OUTPUT_BYTES=0, **EXACT_MEMORY_SETTINGS)
    caller, executor = hub.register_pair()
    client = Rest(caller, executor)
    task, padding = client.submit_task(), "x" * 8_000
    url = f"{executor.url}tasks/{task['id']}:subscribe"
    database = psycopg.connect(hub.settings["A2A_DATABASE_URL"], autocommit=True)

    def get_wal_position():
        return database.execute("SELECT pg_current_wal_insert_lsn() - '0/0'").fetchone()[0]

    def write_1000_chunks(first_index):
        """Returns the number of WAL bytes that Postgres wrote for the chunks."""
        initial_position = get_wal_position()
        for start_index in range(first_index, first_index + 1000, 25):
            texts = [f"{number} {padding}" for number in range(start_index, start_index + 25)]
            executor.update_task(
                task, artifacts=[build_artifact(text, append=not text.startswith("0 ")) for text in texts]
            )
            # Bypasses the binding's schema check, which the other tests apply to such events.
            events = reader.sse.read_events(25)
            assert [get_text(event.json["artifactUpdate"]["artifact"]) for event in events] == texts
        return get_wal_position() - initial_position

    headers = {"Authorization": f"Bearer {caller.token}"}
    with (
        database,
        client.subscribe_to_task(task) as reader,
        httpx.stream("POST", url, headers=headers, timeout=60) as stalled_response,
    ):
        reader.read_event()
        wal_bytes = [write_1000_chunks(0)]
        with MemoryGrowth(hub) as memory_growth:
            wal_bytes += [write_1000_chunks(first_index) for first_index in range(1000, 5000, 1000)]
        executor.update_task(task, "completed")
        assert summarize_events(reader.read_remaining_events()) == ["COMPLETED"]
        event_ids = [int(line[3:]) for line in stalled_response.iter_lines() if line.startswith("id:")]
    assert memory_growth.peak_bytes < 20 * MB, (
        "RSS grew by 20 MB or more while the stalled reader's backlog grew by 32 MB"
    )
    assert wal_bytes[-1] < 3 * wal_bytes[0], (
        "WAL bytes per 1000 chunks tripled; rewriting the artifact per update gives 9x"
    )
    assert event_ids == list(range(1, 5003))
    assert get_state(assert_success(caller.get(f"{executor.url}tasks"))["tasks"][0]) == "COMPLETED"
