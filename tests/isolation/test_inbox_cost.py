"""The cost of reading an inbox is linear in its items, also with long conversations and many open tasks."""

import pytest
from isolation_helpers import KIB, build_artifact

from harness import get_text, wait_until
from reliability.reliability_helpers import execute_sql

LARGE_TEXT = "x" * 17 * KIB


def create_conversation(hub, first_text):
    """Returns the executor of a task with an artifact, three requests and two questions."""
    caller, executor = hub.register_pair()
    task = caller.send(executor, first_text)
    executor.update_task(task, artifacts=[build_artifact("draft")])
    for text in ("second", "third"):
        executor.update_task(task, "input_required", "question")
        caller.send(executor, text, taskId=task["id"])
    return caller, executor, task


def summarize_items(items):
    """Returns whether each item is superseded, and the number of its messages and artifacts."""
    return [
        (item.get("superseded", False), *(len(item["snapshot"].get(field, [])) for field in ("history", "artifacts")))
        for item in items
    ]


def read_by_poll_and_stream(agent, **params):
    items = agent.read_inbox(**params)
    with agent.stream_inbox(after=0, **params) as stream:
        assert [event.json for event in stream.read_events(len(items))] == items
    return items


def test_only_the_last_item_of_a_large_task_has_the_whole_snapshot(hub):
    _, executor, task = create_conversation(hub, LARGE_TEXT)
    items = read_by_poll_and_stream(executor)
    assert summarize_items(items) == [(True, 1, 0), (True, 1, 0), (False, 5, 1)]
    assert [get_text(item["snapshot"]["history"][-1]) for item in items] == ["third"] * 3
    assert items[-1]["snapshot"] == executor.get_task(task)
    assert executor.read_inbox(limit=1) == items[:1]


def test_an_item_is_superseded_only_by_one_of_the_requested_kinds(hub):
    caller, executor, task = create_conversation(hub, LARGE_TEXT)
    caller.cancel(task)
    assert summarize_items(read_by_poll_and_stream(executor, kinds="task_new")) == [(False, 5, 1)]
    assert summarize_items(executor.read_inbox(kinds="task_new,task_canceled")) == [(True, 1, 0), (False, 5, 1)]


def test_an_item_is_not_superseded_by_another_task_or_another_agents_inbox(hub):
    caller, executor = hub.register_pair()
    first_task, _ = (caller.send(executor, LARGE_TEXT) for _ in range(2))
    for text in ("first", "second"):
        executor.update_task(first_task, "working", text)
    assert summarize_items(executor.read_inbox()) == [(False, 1, 0)] * 2


def test_the_items_of_a_small_task_are_never_superseded(hub):
    _, executor, _ = create_conversation(hub, "first")
    assert summarize_items(read_by_poll_and_stream(executor)) == [(False, 5, 1)] * 3


@pytest.mark.parametrize("history_length", [0, 2])
def test_history_length_limits_each_snapshot(hub, history_length):
    _, executor, _ = create_conversation(hub, "first")
    items = read_by_poll_and_stream(executor, historyLength=history_length)
    assert summarize_items(items) == [(False, history_length, 1)] * 3


def test_history_length_applies_to_live_items_and_must_not_be_negative(hub):
    agent = hub.register()
    with agent.stream_inbox(historyLength=0) as stream:
        agent.send(agent)
        assert summarize_items([stream.read_event().json]) == [(False, 0, 0)]
    for path in ("inbox", "stream"):
        with hub.stream(f"/relay/{path}/{agent.id}?historyLength=-1", agent.token) as stream:
            assert stream.status_code == 400


def test_a_stream_without_a_cursor_reads_each_open_task_a_constant_number_of_times(make_hub):
    hub, task_count = make_hub(), 60
    agent = hub.register()
    task_ids = [agent.send(agent)["id"] for _ in range(task_count)]
    # With one item per page, a scan of all open tasks for each page would read `task_count` squared index entries.
    with agent.stream_inbox(limit=1) as stream:
        assert [event.json["snapshot"]["id"] for event in stream.read_events(task_count)] == task_ids

    # A backend reports its statistics at the latest when it exits.
    hub.kill(children=True)
    backends_query = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    wait_until(lambda: not execute_sql(hub, backends_query), description="the hub's backends to exit")
    statement = "SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE schemaname = 'router'"
    assert task_count <= execute_sql(hub, statement)[0][0] < task_count**2 / 2
