"""The inbox, by polling, long polling and SSE."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import assert_success, get_state, get_text


def get_task_ids(items):
    return [item["snapshot"]["id"] for item in items]


def test_polling_pages_by_cursor_and_removes_nothing(caller, executor):
    sent_task_ids = [caller.send(executor)["id"] for _ in range(3)]
    path = f"/relay/inbox/{executor.id}"

    first_page = assert_success(executor.get(path, params={"after": 0, "limit": 2}))
    second_page = assert_success(executor.get(path, params={"after": first_page["cursor"]}))
    last_page = assert_success(executor.get(path, params={"after": second_page["cursor"]}))

    assert (get_task_ids(first_page["items"]), first_page["cursor"]) == (sent_task_ids[:2], 2)
    assert (get_task_ids(second_page["items"]), second_page["cursor"]) == (sent_task_ids[2:], 3)
    assert (last_page["items"], last_page["cursor"]) == ([], 3)
    assert executor.read_inbox() == first_page["items"] + second_page["items"]


def test_a_cursor_past_the_end_is_rejected(caller, executor):
    caller.send(executor)
    assert executor.get(f"/relay/inbox/{executor.id}?after=2").status_code == 400
    with executor.stream_inbox(after=2) as stream:
        assert stream.status_code == 400


def test_a_long_poll_returns_when_a_task_is_created(caller, executor):
    with ThreadPoolExecutor() as pool:
        poll_future = pool.submit(executor.read_inbox, wait=30)
        with pytest.raises(TimeoutError):
            poll_future.result(timeout=0.5)
        task = caller.send(executor)
        assert get_task_ids(poll_future.result(timeout=15)) == [task["id"]]


def test_a_long_poll_that_times_out_returns_no_items(executor):
    assert executor.read_inbox(wait=0.3) == []


def test_only_the_agent_itself_reads_its_inbox(caller, executor):
    for token in (None, caller.token, executor.register_sibling().token, executor.user_token):
        assert executor.hub.get(f"/relay/inbox/{executor.id}", token).status_code == 403
        with executor.with_token(token).stream_inbox() as stream:
            assert stream.status_code == 403


def test_each_party_gets_its_own_item_kinds_with_the_event_state_and_the_current_snapshot(caller, executor):
    task = caller.send(executor)
    executor.update_task(task, "working")
    executor.update_task(task, "input_required", "Which year?")
    caller.send(executor, "2026", taskId=task["id"])
    caller.cancel(task)

    assert [item["kind"] for item in executor.read_inbox()] == ["task_new", "task_message", "task_canceled"]
    assert {item["kind"] for item in caller.read_inbox()} == {"task_update"}
    states = [item["state"].removeprefix("TASK_STATE_") for item in caller.read_inbox()]
    assert (states[:2], states[-1]) == (["WORKING", "INPUT_REQUIRED"], "CANCELED")
    assert {get_state(item["snapshot"]) for item in executor.read_inbox() + caller.read_inbox()} == {"CANCELED"}


def test_progress_items_omit_artifacts(caller, executor):
    task = caller.send(executor)
    executor.update_task(task, "working", artifacts=[{"artifactId": "a", "parts": [{"text": "draft"}]}])
    executor.update_task(task, "completed")

    progress_snapshot, completed_snapshot = (item["snapshot"] for item in caller.read_inbox())
    assert not progress_snapshot.get("artifacts")
    assert get_text(completed_snapshot["artifacts"][0]) == "draft"


def test_a_stream_returns_the_same_items_as_a_poll_numbered_by_seq(caller, executor):
    with executor.stream_inbox() as stream:
        for _ in range(3):
            caller.send(executor)
        events = stream.read_events(3)
    assert [event.id for event in events] == ["1", "2", "3"]
    assert [event.json for event in events] == executor.read_inbox()


@pytest.mark.parametrize(
    "resume_options", [{"after": 2}, {"headers": {"Last-Event-ID": "2"}}], ids=["after", "Last-Event-ID"]
)
def test_a_stream_resumes_after_the_last_item_received(caller, executor, resume_options):
    tasks = [caller.send(executor) for _ in range(4)]
    executor.update_task(tasks[2], "completed")
    with executor.stream_inbox(**resume_options) as stream:
        caller.send(executor)
        assert [event.id for event in stream.read_events(3)] == ["3", "4", "5"]


def test_a_stream_without_a_cursor_replays_only_open_tasks(caller, executor):
    completed_task, open_task, failed_task = (caller.send(executor) for _ in range(3))
    executor.update_task(completed_task, "completed")
    executor.update_task(failed_task, "failed")
    with executor.stream_inbox() as stream:
        new_task = caller.send(executor)
        assert get_task_ids(event.json for event in stream.read_events(2)) == [open_task["id"], new_task["id"]]


def test_a_stream_can_be_limited_to_some_kinds(caller, executor):
    with executor.stream_inbox(kinds="task_canceled") as stream:
        caller.cancel(caller.send(executor))
        item = stream.read_event().json
    assert (item["seq"], item["kind"]) == (2, "task_canceled")


def test_a_stream_on_the_senders_replica_returns_the_same_items_as_a_poll(hub):
    caller, executor = hub.register_pair()
    with executor.stream_inbox() as stream, ThreadPoolExecutor(8) as pool:
        # The stream gets small tasks from the writer, and reads the largest from Postgres.
        texts = [f"{number} " + "x" * (140_000 if number % 10 == 7 else 10) for number in range(40)]
        sent_tasks = list(
            pool.map(lambda text: caller.send(executor, "see data", parts=[{"data": {"text": text}}]), texts)
        )
        assert [event.json for event in stream.read_events(len(sent_tasks))] == executor.read_inbox(limit=100)
        caller.cancel(sent_tasks[0])
        caller.send(executor, contextId="a private name", metadata={"mood": "calm"})
        assert [event.json for event in stream.read_events(2)] == executor.read_inbox(after=len(sent_tasks))


def test_filtered_streams_have_the_stored_seq_for_a_task_claimed_at_creation(hub):
    agent = hub.register()
    with (
        agent.stream_inbox() as unfiltered_stream,
        agent.stream_inbox(kinds="task_new") as filtered_stream,
        ThreadPoolExecutor(1) as pool,
    ):
        for _ in range(3):
            claim_future = pool.submit(agent.claim_tasks, wait=20)
            with pytest.raises(TimeoutError):
                claim_future.result(timeout=0.2)
            agent.send(agent)
            assert len(claim_future.result()) == 1
        stored_items = [(item["seq"], item["kind"], item["state"]) for item in agent.read_inbox()]
        assert [kind for _, kind, _ in stored_items] == ["task_new", "task_update"] * 3
        for stream, expected_items in ((unfiltered_stream, stored_items), (filtered_stream, stored_items[::2])):
            items = [event.json for event in stream.read_events(len(expected_items))]
            assert [(item["seq"], item["kind"], item["state"]) for item in items] == expected_items


def test_concurrent_sends_on_two_replicas_reach_every_reader_without_gaps_in_one_order(replicas, caller, executor):
    task_count = 240

    def poll_all_items():
        items = []
        while len(items) < task_count:
            page = executor.read_inbox(after=len(items), wait=20)
            assert page
            items += page
        return items

    first_stream, second_stream = (executor.with_hub(hub).stream_inbox(after=0) for hub in replicas)
    with first_stream, second_stream, ThreadPoolExecutor(13) as pool:
        poll_future = pool.submit(poll_all_items)
        sent_task_ids = list(
            pool.map(lambda index: caller.with_hub(replicas[index % 2]).send(executor)["id"], range(task_count))
        )
        items_by_reader = [
            poll_future.result(),
            *([event.json for event in stream.read_events(task_count)] for stream in (first_stream, second_stream)),
        ]

    for items in items_by_reader:
        assert [item["seq"] for item in items] == list(range(1, task_count + 1))
        assert get_task_ids(items) == get_task_ids(items_by_reader[0])
    assert sorted(get_task_ids(items_by_reader[0])) == sorted(sent_task_ids)


def test_concurrent_tasks_in_both_directions_leave_no_gap_in_either_inbox(caller, executor):
    def run_round_trip(index):
        sender, receiver = (caller, executor) if index % 2 else (executor, caller)
        receiver.update_task(sender.send(receiver), "completed")

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(run_round_trip, range(100)))
    for agent in (caller, executor):
        assert [item["seq"] for item in agent.read_inbox(limit=1000)] == list(range(1, 101))
