"""The order in which claims return tasks, and delayed delivery."""

import time

import pytest

from harness import connect_agents, format_future_time, get_state, get_text


@pytest.fixture
def other_caller(hub, executor):
    agent = hub.register()
    connect_agents(agent, executor)
    return agent


def send_tasks(sender, executor, prefix, task_count):
    for index in range(task_count):
        sender.send(executor, f"{prefix}{index}")


def claim_texts(executor, **body):
    return [get_text(claim["task"]["history"][0]) for claim in executor.claim_tasks(leaseSeconds=300, **body)]


def test_single_claims_alternate_between_tenants(caller, other_caller, executor):
    send_tasks(caller, executor, "a", 6)
    send_tasks(other_caller, executor, "b", 3)

    texts = [text for _ in range(9) for text in claim_texts(executor)]

    assert [set(texts[index : index + 2]) for index in (0, 2, 4)] == [{"a0", "b0"}, {"a1", "b1"}, {"a2", "b2"}]
    assert texts[6:] == ["a3", "a4", "a5"]


def test_a_batch_is_divided_among_tenants_and_filled_from_the_longest_queue(caller, other_caller, executor):
    send_tasks(caller, executor, "a", 8)
    send_tasks(other_caller, executor, "b", 3)

    assert sorted(claim_texts(executor, max=4)) == ["a0", "a1", "b0", "b1"]
    assert sorted(claim_texts(executor, max=5)) == ["a2", "a3", "a4", "a5", "b2"]


def test_the_agents_of_a_tenant_share_one_queue_and_all_guests_share_another(caller, executor):
    sibling = caller.register_sibling()
    executor.allow(sibling)
    send_tasks(caller, executor, "agent", 2)
    send_tasks(sibling, executor, "sibling", 2)
    for name in ("guest", "visitor"):
        send_tasks(executor.with_token(executor.create_guest_token(name)), executor, name, 2)
    send_tasks(executor, executor, "self", 2)

    assert sorted(claim_texts(executor, max=6)) == ["agent0", "agent1", "guest0", "guest1", "self0", "self1"]


def test_a_higher_priority_is_claimed_first(hub, caller, executor):
    senders = {"low": hub.register(), "default": caller, "high": hub.register()}
    executor.allow(senders["low"], oneWay=True, priority=-1)
    executor.allow(senders["high"], oneWay=True, priority=10)
    for name, sender in senders.items():
        send_tasks(sender, executor, name, 2)

    texts = [text for _ in range(6) for text in claim_texts(executor)]

    assert texts == ["high0", "high1", "default0", "default1", "low0", "low1"]


def test_a_delayed_task_has_no_claim_or_inbox_item_and_blocks_no_other_task(caller, executor):
    delayed_task = caller.send(executor, "later", send_options={"notBefore": format_future_time(3600)})
    due_task = caller.send(executor, "now", send_options={"notBefore": "2020-01-01T01:00:00+01:00"})

    assert claim_texts(executor, max=5) == ["now"]
    assert [item["snapshot"]["id"] for item in executor.read_inbox()] == [due_task["id"]]
    with executor.stream_inbox() as stream:
        assert stream.read_event().json["snapshot"]["id"] == due_task["id"]
    assert get_state(caller.get_task(delayed_task)) == "SUBMITTED"
    assert get_state(caller.cancel(delayed_task)) == "CANCELED"


def test_a_waiting_claim_gets_a_delayed_task_and_a_delayed_follow_up_when_they_are_due(caller, executor):
    task_id = None
    for expected_kinds in (["task_new"], ["task_new", "task_message"]):
        earliest_claim_time = time.time() + 0.5
        task_id = caller.send(executor, taskId=task_id, send_options={"notBefore": format_future_time(0.51)})["id"]

        [claim] = executor.claim_tasks(wait=20)

        assert time.time() >= earliest_claim_time
        assert (claim["task"]["id"], claim["attempt"]) == (task_id, 1)
        assert [item["kind"] for item in executor.read_inbox()] == expected_kinds
        executor.update_task(task_id, "input_required", "Which one?", lease=claim["lease"])


def test_a_delayed_follow_up_to_a_submitted_task_creates_no_task_new_item(caller, executor):
    task = caller.send(executor)

    caller.send(executor, taskId=task["id"], send_options={"notBefore": format_future_time(0.2)})

    assert [item["kind"] for item in executor.read_inbox(after=1, wait=20)] == ["task_message"]


def test_a_delayed_child_is_canceled_with_its_parent(caller, executor):
    root = caller.send(executor)
    child = executor.delegate_task(root, caller, notBefore=format_future_time(3600))

    caller.cancel(root)

    assert get_text(executor.wait_for_state(child, "canceled"))
    assert caller.claim_tasks() == []
