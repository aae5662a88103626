"""Queue, inactivity and caller timeouts, and retention."""

import pytest

from harness import advance_task_timers, assert_success, get_state, get_text, wait_until


@pytest.fixture(scope="module")
def short_queue_timeout_hub(make_module_hub):
    first_replica = make_module_hub(A2A_QUEUE_TIMEOUT=2)
    make_module_hub(replica_of=first_replica)  # A second sweeper must not fail a task twice.
    return first_replica


@pytest.fixture(scope="module")
def short_retention_hub(make_module_hub):
    return make_module_hub(A2A_RETENTION=2, A2A_SWEEP_INTERVAL=0.2)


def test_an_unclaimed_task_fails_once_with_a_reason(short_queue_timeout_hub):
    caller, executor = short_queue_timeout_hub.register_pair()
    task = caller.send(executor, configuration={"blocking": True})

    assert get_state(task) == "FAILED"
    assert get_text(task)
    assert [item["state"] for item in caller.read_inbox()] == ["TASK_STATE_FAILED"]
    assert executor.try_update_task(task, "completed").status_code == 409


def test_an_inactive_task_times_out_and_an_update_resets_the_timeout(make_hub):
    hub = make_hub(A2A_TASK_TIMEOUT=300)
    caller, executor = hub.register_pair()
    active_task = caller.send(executor)
    executor.update_task(active_task, "working")
    inactive_task = caller.send(executor)
    executor.update_task(inactive_task, "working")

    advance_task_timers(hub, 200, active_task, inactive_task)
    executor.update_task(active_task, "working", "still here")
    advance_task_timers(hub, 200, active_task, inactive_task)

    assert get_text(caller.wait_for_state(inactive_task, "failed"))
    assert get_state(caller.get_task(active_task)) == "WORKING"


def test_the_callers_timeout_applies_regardless_of_updates(caller, executor):
    task = caller.send(executor, metadata={"timeoutSeconds": 1})
    wait_until(lambda: executor.try_update_task(task, "working", "busy").status_code == 409, interval=0.1)
    failed_task = caller.get_task(task)
    assert get_state(failed_task) == "FAILED"
    assert get_text(failed_task) != "busy"


@pytest.mark.parametrize("timeout", [-1, "soon", [5]])
def test_an_invalid_timeout_is_rejected(caller, executor, timeout):
    error = caller.try_send_task(executor, metadata={"timeoutSeconds": timeout}).json()["error"]
    assert "timeoutSeconds" in error["message"]


def test_retention_removes_a_terminal_task_with_its_items_and_files_and_reports_the_gap(short_retention_hub, stores):
    caller, executor = short_retention_hub.register_pair()
    completed_task, open_task = caller.send(executor), caller.send(executor)
    purged_file, retained_file = executor.upload(completed_task, b"old"), executor.upload(open_task, b"current")
    executor.update_task(completed_task, "completed")
    s3_client, bucket = stores.create_s3_client(), short_retention_hub.settings["A2A_S3_BUCKET"]

    wait_until(
        lambda: caller.get(f"/relay/tasks/{completed_task['id']}").status_code == 404,
        description="the task to be purged",
    )
    wait_until(
        lambda: s3_client.list_objects_v2(Bucket=bucket)["KeyCount"] == 1,
        description="its file to be deleted from the bucket",
    )

    assert caller.get(purged_file["url"]).status_code == 404
    assert caller.get(retained_file["url"]).content == b"current"
    executor_inbox = assert_success(executor.get(f"/relay/inbox/{executor.id}?after=0"))
    assert ([item["seq"] for item in executor_inbox["items"]], executor_inbox["cursor"], executor_inbox["gap"]) == (
        [2],
        2,
        True,
    )
    assert not assert_success(executor.get(f"/relay/inbox/{executor.id}?after=1")).get("gap")
    caller_inbox = assert_success(caller.get(f"/relay/inbox/{caller.id}?after=0"))
    assert (caller_inbox["items"], caller_inbox["cursor"], caller_inbox["gap"]) == ([], 1, True)
