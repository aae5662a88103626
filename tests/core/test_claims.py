"""Workers of one agent share its tasks through claims and leases."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import advance_task_timers, assert_success, get_state, get_text


def claim_one_task(executor, **body):
    [claim] = executor.claim_tasks(max=1, wait=20, **body)
    return claim


def extend_lease(executor, claim, **body):
    return executor.post(f"/relay/tasks/{claim['task']['id']}/lease", {"lease": claim["lease"], **body})


def build_chunk(text):
    return [{"artifactId": "out", "parts": [{"text": text}], "append": True}]


def test_a_claim_returns_the_oldest_tasks_and_sets_them_working(caller, executor):
    sent_tasks = [caller.send(executor, f"task {index}") for index in range(3)]

    claims = executor.claim_tasks(max=2)

    assert {get_text(entry["task"]["history"][0]) for entry in claims} == {"task 0", "task 1"}
    assert [(entry["attempt"], get_state(entry["task"])) for entry in claims] == [(1, "WORKING")] * 2
    assert [get_state(caller.get_task(task)) for task in sent_tasks] == ["WORKING", "WORKING", "SUBMITTED"]
    assert caller.claim_tasks(max=5) == []


def test_a_claim_returns_queued_tasks_in_the_same_form_as_get_task(caller, executor):
    caller.send(executor, "small", metadata={"mood": "calm"})
    caller.send(executor, "large" * 2000, metadata={"mood": "wordy"})
    caller.send(executor, "and more", taskId=caller.send(executor, "one thing")["id"])

    claimed_tasks = [entry["task"] for entry in executor.claim_tasks(max=5)]

    assert [len(task["history"]) for task in claimed_tasks] == [1, 1, 2]
    assert claimed_tasks == [executor.get_task(task) for task in claimed_tasks]


@pytest.mark.parametrize("replica_index", [0, 1], ids=["from the other replica", "from the same replica"])
def test_a_waiting_claim_gets_the_next_task(replicas, caller, executor, replica_index):
    with ThreadPoolExecutor() as pool:
        claim_future = pool.submit(claim_one_task, executor)
        with pytest.raises(TimeoutError):
            claim_future.result(timeout=0.5)
        task = caller.with_hub(replicas[replica_index]).send(executor)
        claim = claim_future.result()

    assert claim["task"]["id"] == task["id"]
    assert [item["kind"] for item in executor.read_inbox()] == ["task_new"]
    executor.update_task(task, "completed", lease=claim["lease"])
    assert [item["state"] for item in caller.read_inbox()] == ["TASK_STATE_WORKING", "TASK_STATE_COMPLETED"]


def test_competing_workers_get_each_task_exactly_once(replicas, caller, executor):
    task_count, claimed_ids = 80, []

    def run_worker(hub):
        while len(claimed_ids) < task_count and not should_stop:
            claimed_ids.extend(
                entry["task"]["id"] for entry in executor.with_hub(hub).claim_tasks(max=3, wait=0.3, leaseSeconds=300)
            )

    should_stop = False
    with ThreadPoolExecutor(10) as pool:
        workers = [pool.submit(run_worker, hub) for hub in replicas * 3]
        try:
            sent_task_ids = list(
                pool.map(lambda index: caller.with_hub(replicas[index % 2]).send(executor)["id"], range(task_count))
            )
            for worker in workers:
                worker.result(timeout=30)
        finally:
            should_stop = True
    assert sorted(claimed_ids) == sorted(sent_task_ids)


def test_a_claimed_task_accepts_updates_and_uploads_only_with_its_lease(caller, executor):
    task, _ = caller.send(executor), caller.send(executor)
    lease, other_lease = claim_one_task(executor)["lease"], claim_one_task(executor)["lease"]

    for invalid_fields in ({}, {"lease": other_lease}):
        assert executor.try_update_task(task, "completed", **invalid_fields).status_code == 409
        assert executor.try_upload_file(task, b"x", **invalid_fields).status_code == 409
    executor.upload(task, b"x", lease=lease)
    executor.update_task(task, "completed", lease=lease)
    assert len(caller.get_task(task)["artifacts"]) == 1


def test_a_claim_applies_updates_and_returns_an_outcome_for_each(caller, executor):
    for _ in range(3):
        caller.send(executor)
    first_claim, second_claim = executor.claim_tasks(max=2)
    updates = [
        {"taskId": first_claim["task"]["id"], "lease": first_claim["lease"], "state": "TASK_STATE_COMPLETED"},
        {"taskId": second_claim["task"]["id"], "lease": first_claim["lease"], "state": "TASK_STATE_COMPLETED"},
    ]

    response_body = assert_success(executor.post("/relay/tasks/claim", {"max": 0, "updates": updates}))

    assert response_body["tasks"] == []
    accepted_outcome, rejected_outcome = response_body["updates"]
    assert accepted_outcome == {"taskId": first_claim["task"]["id"], "ok": True, "state": "TASK_STATE_COMPLETED"}
    assert (rejected_outcome["taskId"], rejected_outcome["ok"], rejected_outcome["status"]) == (
        second_claim["task"]["id"],
        False,
        409,
    )
    assert get_state(caller.get_task(second_claim["task"])) == "WORKING"


def test_updates_of_one_task_apply_in_order_and_a_repeated_step_is_ignored(caller, executor):
    task = caller.send(executor)
    lease = claim_one_task(executor)["lease"]
    steps = [
        {"taskId": task["id"], "lease": lease, "step": index, "artifacts": build_chunk(str(index))}
        for index in range(1, 6)
    ]

    for batch in (steps[:3], steps[1:]):
        outcomes = assert_success(executor.post("/relay/tasks/claim", {"max": 0, "updates": batch}))["updates"]
        assert [outcome["ok"] for outcome in outcomes] == [True] * len(batch)
    assert get_text(caller.get_task(task)["artifacts"][0]) == "12345"


def test_an_expired_lease_reassigns_the_task_and_rejects_the_previous_worker(replicas, caller, executor):
    task = caller.send(executor)
    expired_claim = claim_one_task(executor, leaseSeconds=1)
    second_claim = claim_one_task(executor.with_hub(replicas[0]))

    assert (second_claim["task"]["id"], second_claim["attempt"]) == (task["id"], 2)
    assert executor.try_update_task(task, "completed", "late", lease=expired_claim["lease"]).status_code == 409
    assert extend_lease(executor, expired_claim).status_code == 409
    executor.update_task(task, "completed", "on time", lease=second_claim["lease"])
    assert get_text(caller.get_task(task)) == "on time"


def test_a_claim_fails_a_task_with_a_reason_after_three_expired_leases(caller, executor):
    task = caller.send(executor)

    for expected_attempt in (1, 2, 3):
        assert claim_one_task(executor, leaseSeconds=300)["attempt"] == expected_attempt
        advance_task_timers(executor.hub, 300, task)

    assert get_text(executor.claim_until_failed(task))


def test_a_claim_fails_a_task_with_output_and_an_expired_lease_and_keeps_the_output(caller, executor):
    task = caller.send(executor)
    executor.update_task(task, artifacts=build_chunk("half"), lease=claim_one_task(executor, leaseSeconds=300)["lease"])
    advance_task_timers(executor.hub, 300, task)

    failed_task = executor.claim_until_failed(task)
    assert get_text(failed_task)
    assert get_text(failed_task["artifacts"][0]) == "half"


def test_an_extended_lease_is_valid_after_its_initial_expiry(caller, executor):
    task = caller.send(executor)
    claim = claim_one_task(executor, leaseSeconds=300)
    for _ in range(3):
        assert assert_success(extend_lease(executor, claim)) == {"ok": True, "state": "TASK_STATE_WORKING"}
        advance_task_timers(executor.hub, 200, task)
        assert executor.claim_tasks(wait=0.5) == []
    assert executor.update_task(task, "completed", lease=claim["lease"])["ok"]


def test_extending_a_lease_reports_a_cancellation(caller, executor):
    task = caller.send(executor)
    claim = claim_one_task(executor)
    caller.cancel(task)
    assert assert_success(extend_lease(executor, claim))["state"] == "TASK_STATE_CANCELED"


def test_a_canceled_task_cannot_be_claimed(caller, executor):
    caller.cancel(caller.send(executor))
    assert executor.claim_tasks() == []


def test_input_required_ends_the_lease_and_a_follow_up_resets_the_attempt_count(caller, executor):
    task = caller.send(executor, "Book a room")
    claim_one_task(executor, leaseSeconds=300)
    advance_task_timers(executor.hub, 300, task)
    second_claim = claim_one_task(executor)
    assert second_claim["attempt"] == 2
    assert caller.try_send_task(executor, "too early", taskId=task["id"]).json()["error"]["code"] == -32004

    executor.update_task(task, "input_required", "Where?", lease=second_claim["lease"])
    assert executor.claim_tasks() == []
    assert get_state(caller.send(executor, "Oslo", taskId=task["id"])) == "SUBMITTED"

    resumed_claim = claim_one_task(executor)
    assert (resumed_claim["attempt"], get_text(resumed_claim["task"]["history"][-1])) == (1, "Oslo")
    assert executor.try_update_task(task, "completed", lease=second_claim["lease"]).status_code == 409
