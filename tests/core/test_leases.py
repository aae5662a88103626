"""An expired lease is resumed by its holder. Also covers corrections to a leased task, and delayed retries."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import advance_task_timers, assert_success, format_future_time, get_state, get_text

LEASE_SECONDS = 300
PARTIAL_ARTIFACTS = [{"artifactId": "out", "parts": [{"text": "half"}]}]


def claim_task(executor, **body):
    [claim] = executor.claim_tasks(**{"wait": 20, "leaseSeconds": LEASE_SECONDS} | body)
    return claim


def try_renew_lease(executor, task, lease, **body):
    return executor.post(f"/relay/tasks/{task['id']}/lease", {"lease": lease, **body})


def expire_leases(executor, *tasks):
    advance_task_timers(executor.hub, LEASE_SECONDS, *tasks)
    for task in tasks:
        executor.wait_for_state(task, "submitted")


HOLDER_CALLS = {
    "update": lambda executor, task, lease: executor.try_update_task(task, text="progress", lease=lease),
    "renewal": try_renew_lease,
    "upload": lambda executor, task, lease: executor.try_upload_file(task, b"result", lease=lease),
}


def test_any_call_of_the_holder_resumes_an_expired_lease(caller, executor):
    cases = [(name, has_output) for name in HOLDER_CALLS for has_output in (False, True)]
    claims = []
    for _, has_output in cases:
        task = caller.send(executor)
        claims.append(claim_task(executor))
        if has_output:
            executor.update_task(task, artifacts=PARTIAL_ARTIFACTS, lease=claims[-1]["lease"])
    expire_leases(executor, *(claim["task"] for claim in claims))

    for (name, has_output), claim in zip(cases, claims, strict=True):
        assert_success(HOLDER_CALLS[name](executor, claim["task"], claim["lease"]))
        assert get_state(caller.get_task(claim["task"])) == "WORKING", (name, has_output)

    assert executor.claim_tasks() == []
    for claim in claims:
        assert executor.try_update_task(claim["task"], "completed").status_code == 409
        executor.update_task(claim["task"], "completed", lease=claim["lease"])


def test_a_resumed_lease_keeps_its_steps_and_its_attempt(caller, executor):
    task = caller.send(executor)
    lease = claim_task(executor)["lease"]

    def append_chunk(step):
        chunk = {"artifactId": "out", "parts": [{"text": str(step)}], "append": True}
        executor.update_task(task, artifacts=[chunk], resumable=True, lease=lease, step=step)

    append_chunk(1)
    expire_leases(executor, task)
    append_chunk(1)
    append_chunk(2)
    expire_leases(executor, task)

    claim = claim_task(executor)
    assert (claim["attempt"], get_text(claim["task"]["artifacts"][0])) == (2, "12")


def test_only_the_latest_lease_is_resumed(caller, executor):
    task, leases = caller.send(executor), []
    for _ in range(3):
        leases.append(claim_task(executor)["lease"])
        expire_leases(executor, task)

    for previous_lease in leases[:-1]:
        assert [call(executor, task, previous_lease).status_code for call in HOLDER_CALLS.values()] == [409] * 3
    executor.update_task(task, "completed", "third attempt", lease=leases[-1])
    assert get_text(caller.get_task(task)) == "third attempt"


def test_either_the_holder_or_a_concurrent_claim_gets_a_task(replicas, caller, executor):
    for _ in range(16):
        caller.send(executor)
    claims = executor.claim_tasks(max=16, leaseSeconds=LEASE_SECONDS)
    expire_leases(executor, *(claim["task"] for claim in claims))

    with ThreadPoolExecutor(8) as pool:
        futures = [
            (
                pool.submit(try_renew_lease, executor, claim["task"], claim["lease"]),
                pool.submit(executor.with_hub(replicas[0]).claim_tasks, leaseSeconds=LEASE_SECONDS),
            )
            for claim in claims
        ]
    resumed_ids = [
        claim["task"]["id"]
        for claim, (renewal, _) in zip(claims, futures, strict=True)
        if renewal.result().status_code == 200
    ]
    new_claims = [claim for _, future in futures for claim in future.result()] + executor.claim_tasks(max=16)

    assert sorted(resumed_ids + [claim["task"]["id"] for claim in new_claims]) == sorted(
        claim["task"]["id"] for claim in claims
    )


def test_a_claim_fails_a_task_with_output_and_gets_the_next_task(caller, executor):
    task = caller.send(executor)
    lease = claim_task(executor)["lease"]
    executor.update_task(task, artifacts=PARTIAL_ARTIFACTS, lease=lease)
    child = executor.delegate_task(task, caller)
    expire_leases(executor, task)
    next_task = caller.send(executor)

    assert claim_task(executor)["task"]["id"] == next_task["id"]

    executor.claim_until_failed(task)
    assert executor.try_update_task(task, "completed", lease=lease).status_code == 409
    executor.wait_for_state(child, "canceled")


def test_a_canceled_task_is_not_resumed(caller, executor):
    task = caller.send(executor)
    lease = claim_task(executor)["lease"]
    expire_leases(executor, task)

    caller.cancel(task)

    assert assert_success(try_renew_lease(executor, task, lease))["state"] == "TASK_STATE_CANCELED"
    assert executor.try_update_task(task, "completed", lease=lease).status_code == 409


def test_a_follow_up_to_a_task_with_an_expired_lease_is_never_lost(caller, executor):
    task = caller.send(executor)
    lease = claim_task(executor)["lease"]
    expire_leases(executor, task)

    is_follow_up_accepted = "result" in caller.try_send_task(executor, "one more thing", taskId=task["id"]).json()
    executor.try_update_task(task, "completed", lease=lease)

    assert get_state(caller.get_task(task)) == ("SUBMITTED" if is_follow_up_accepted else "COMPLETED")


def test_a_waiting_claim_does_not_take_over_a_task_of_its_own_worker(caller, executor):
    task = caller.send(executor)
    lease = claim_task(executor, workerId="laptop", leaseSeconds=0.9)["lease"]

    assert executor.claim_tasks(workerId="laptop", wait=20) == []

    assert get_state(caller.get_task(task)) == "SUBMITTED"
    assert assert_success(try_renew_lease(executor, task, lease))["state"] == "TASK_STATE_WORKING"
    assert claim_task(executor, workerId="server")["attempt"] == 2


def test_a_later_claim_of_the_same_worker_takes_over_its_task(caller, executor):
    task = caller.send(executor)
    claim_task(executor, workerId="laptop")
    expire_leases(executor, task)

    assert claim_task(executor, workerId="laptop")["attempt"] == 2


@pytest.fixture(scope="module")
def short_timeout_hub(make_module_hub):
    return make_module_hub(A2A_LEASE_GRACE=0.5, A2A_TASK_TIMEOUT=LEASE_SECONDS, A2A_QUEUE_TIMEOUT=2)


def test_a_task_with_output_fails_after_the_grace_period(short_timeout_hub):
    caller, executor = short_timeout_hub.register_pair()
    task = caller.send(executor)
    lease = claim_task(executor, leaseSeconds=100)["lease"]
    executor.update_task(task, artifacts=PARTIAL_ARTIFACTS, lease=lease)
    advance_task_timers(short_timeout_hub, 100, task)

    failed_task = caller.wait_for_state(task, "failed")

    assert "lease" in get_text(failed_task)
    assert get_text(failed_task["artifacts"][0]) == "half"
    assert executor.try_update_task(task, "completed", lease=lease).status_code == 409


def test_only_a_renewal_with_keep_alive_restarts_the_inactivity_timeout(short_timeout_hub):
    caller, executor = short_timeout_hub.register_pair()
    caller.send(executor), caller.send(executor)
    live_claim, inactive_claim = executor.claim_tasks(max=2, leaseSeconds=3600)
    live_task, inactive_task = live_claim["task"], inactive_claim["task"]

    advance_task_timers(short_timeout_hub, 200, live_task, inactive_task)
    assert_success(try_renew_lease(executor, live_task, live_claim["lease"], keepAlive=True))
    assert_success(try_renew_lease(executor, inactive_task, inactive_claim["lease"]))
    advance_task_timers(short_timeout_hub, 200, live_task, inactive_task)

    caller.wait_for_state(inactive_task, "failed")
    assert get_state(caller.get_task(live_task)) == "WORKING"


def test_a_delay_postpones_the_queue_timeout(short_timeout_hub):
    caller, executor = short_timeout_hub.register_pair()
    retried_task = caller.send(executor)
    executor.update_task(retried_task, "submitted", retryAfterSeconds=3600, lease=claim_task(executor)["lease"])
    delayed_task = caller.send(executor, send_options={"notBefore": format_future_time(3600)})
    briefly_delayed_task = caller.send(executor, send_options={"notBefore": format_future_time(0.1)})

    caller.wait_for_state(briefly_delayed_task, "failed")

    assert [get_state(caller.get_task(task)) for task in (retried_task, delayed_task)] == ["SUBMITTED"] * 2


def test_a_correction_is_delivered_to_a_worker_that_accepts_messages(caller, executor):
    task = caller.send(executor, "Book Oslo")
    lease = claim_task(executor, acceptsMessages=True)["lease"]

    options = {"notBefore": format_future_time(3600)}
    assert get_state(caller.send(executor, "No, Bergen", taskId=task["id"], send_options=options)) == "WORKING"

    [item] = executor.read_inbox(kinds="task_message")
    assert get_text(item["snapshot"]["history"][-1]) == "No, Bergen"
    assert executor.claim_tasks() == []
    assert executor.update_task(task, text="progress", lease=lease)["state"] == "TASK_STATE_WORKING"
    assert executor.update_task(task, "completed", lease=lease, messagesRead=1)["state"] == "TASK_STATE_COMPLETED"


@pytest.mark.parametrize(("state", "fields"), [("completed", {}), ("input_required", {"messagesRead": 1})])
def test_ending_a_turn_with_an_unread_correction_requeues_the_task(caller, executor, state, fields):
    task = caller.send(executor, "Book Oslo")
    lease = claim_task(executor, acceptsMessages=True)["lease"]
    for text in ("No, Bergen", "No, Narvik"):
        caller.send(executor, text, taskId=task["id"])

    outcome = executor.update_task(task, state, "Booked", artifacts=PARTIAL_ARTIFACTS, lease=lease, **fields)

    assert outcome["state"] == "TASK_STATE_SUBMITTED"
    claim = claim_task(executor, acceptsMessages=True)
    history = claim["task"]["history"]
    assert (claim["attempt"], get_text(claim["task"]["artifacts"][0])) == (1, "half")
    assert "Booked" in [get_text(message) for message in history]
    assert [get_text(message) for message in history if message["role"] == "ROLE_USER"][-1] == "No, Narvik"
    assert executor.try_update_task(task, "completed", lease=lease, messagesRead=2).status_code == 409
    assert executor.update_task(task, "completed", lease=claim["lease"])["state"] == "TASK_STATE_COMPLETED"


def test_accepting_messages_applies_to_one_lease(caller, executor):
    task = caller.send(executor)
    executor.update_task(task, "submitted", lease=claim_task(executor, acceptsMessages=True)["lease"])
    claim_task(executor)

    assert caller.try_send_task(executor, taskId=task["id"]).json()["error"]["code"] == -32004


def test_retry_after_seconds_delays_the_next_attempt(caller, executor):
    task = caller.send(executor)
    lease = claim_task(executor)["lease"]
    earliest_claim_time = time.time() + 0.5

    executor.update_task(task, "submitted", retryAfterSeconds=0.5, lease=lease)

    assert executor.try_update_task(task, "completed", lease=lease).status_code == 409
    assert claim_task(executor)["attempt"] == 2
    assert time.time() >= earliest_claim_time


@pytest.mark.parametrize(
    "fields",
    [
        {"state": "submitted", "retryAfterSeconds": -1},
        {"state": "submitted", "retryAfterSeconds": "soon"},
        {"state": "submitted", "retryAfterSeconds": 1e18},
        {"state": "completed", "retryAfterSeconds": 5},
        {"state": "completed", "messagesRead": -1},
    ],
    ids=str,
)
def test_an_invalid_update_field_is_rejected(caller, executor, fields):
    task = caller.send(executor)

    assert executor.try_update_task(task, lease=claim_task(executor)["lease"], **fields).status_code == 400
    assert get_state(caller.get_task(task)) == "WORKING"
