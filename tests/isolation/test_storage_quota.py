"""Messages, outputs and files count against one quota, that of the tenant that wrote them."""

import pytest
from isolation_helpers import (
    KIB,
    assert_refused,
    build_artifact,
    create_guest,
    get_as_admin,
    get_stored_bytes,
    set_limits,
)

from harness import assert_success, get_state, get_text, wait_until

QUOTA_BYTES = 50_000
# Two texts of this size fit the quota, and three do not.
TEXT = "x" * 20_000


@pytest.fixture(scope="module")
def quota_hub(make_module_hub):
    return make_module_hub(A2A_MAX_STORAGE_BYTES_PER_OWNER=QUOTA_BYTES, A2A_RETENTION=0.5, A2A_SWEEP_INTERVAL=0.2)


def count_tasks(agent):
    return len(assert_success(agent.get("/relay/tasks")))


@pytest.mark.parametrize(
    "send_options",
    [
        {"text": TEXT},
        {"parts": [{"data": {"text": TEXT}}]},
        {"parts": [{"raw": TEXT, "mediaType": "application/octet-stream"}]},
        {"metadata": {"text": TEXT}},
    ],
    ids=["text", "data", "raw", "metadata"],
)
def test_a_send_over_the_quota_stores_nothing(quota_hub, send_options):
    agent = quota_hub.register()
    for _ in range(2):
        agent.send(agent, **send_options)
    assert_refused(agent.try_send_task(agent, **send_options), 413)
    assert count_tasks(agent) == 2
    assert 2 * len(TEXT) <= get_stored_bytes(agent) <= QUOTA_BYTES
    agent.send(agent, "small")


def test_each_tenant_is_charged_only_for_the_bytes_it_wrote(quota_hub):
    caller, executor = quota_hub.register_pair()
    task, _ = (caller.send(executor, TEXT) for _ in range(2))
    assert get_stored_bytes(executor) == 0
    caller_bytes = get_stored_bytes(caller)

    executor.update_task(task, "working", TEXT)
    executor.update_task(task, artifacts=[build_artifact(TEXT, "first")])
    assert_refused(executor.try_update_task(task, artifacts=[build_artifact(TEXT, "second")]), 413)
    assert_refused(executor.try_update_task(task, "input_required", TEXT), 413)
    task = caller.get_task(task)
    assert (get_state(task), [artifact["artifactId"] for artifact in task["artifacts"]]) == ("WORKING", ["first"])
    assert get_stored_bytes(caller) == caller_bytes


def test_the_messages_of_guests_are_charged_to_their_host(quota_hub):
    agent = quota_hub.register()
    statuses = [create_guest(agent, f"guest-{index}").try_send_task(agent, TEXT).status_code for index in range(3)]
    assert statuses == [200, 200, 413]
    assert_refused(agent.try_send_task(agent, TEXT), 413)


def test_files_and_messages_share_the_quota(quota_hub):
    agent = quota_hub.register()
    agent.upload(None, TEXT)
    agent.send(agent, TEXT)
    assert_refused(agent.try_upload_file(None, TEXT), 413)

    def has_router_recorded_file():
        rows = get_as_admin(quota_hub, "top", sort="storage", limit=1000)["tenants"]
        return any(row["userId"] == agent.owner and row["storedBytes"] > 2 * len(TEXT) for row in rows)

    wait_until(has_router_recorded_file, description="the file to be reported to the router", interval=0.2)
    assert_refused(agent.try_send_task(agent, TEXT), 413)


def test_a_tenant_over_its_quota_can_still_claim_read_cancel_and_end_tasks(hub):
    agent = hub.register()
    first_task, second_task, third_task = (agent.send(agent, TEXT) for _ in range(3))
    set_limits(agent, storageBytes=1000)
    assert_refused(agent.try_send_task(agent), 413)

    leases = {claim["task"]["id"]: claim["lease"] for claim in agent.claim_tasks(max=3)}
    assert get_text(agent.get_task(first_task)["history"][0]) == TEXT
    agent.cancel(first_task)
    lease = leases[second_task["id"]]
    assert_success(agent.post(f"/relay/tasks/{second_task['id']}/lease", {"lease": lease}))
    assert_refused(agent.try_update_task(second_task, "completed", artifacts=[build_artifact("x")], lease=lease), 413)
    assert_refused(agent.try_update_task(second_task, "completed", "x" * 5 * KIB, lease=lease), 413)
    agent.update_task(second_task, "completed", "x" * 3 * KIB, lease=lease)
    agent.update_task(third_task, "failed", "over quota", lease=leases[third_task["id"]])


def test_retention_frees_the_bytes_of_both_tenants(quota_hub):
    caller, executor = quota_hub.register_pair()
    tasks = [caller.send(executor, TEXT) for _ in range(2)]
    assert_refused(caller.try_send_task(executor, TEXT), 413)
    executor.update_task(tasks[0], "input_required", "Which year?")
    caller.send(executor, "2026", taskId=tasks[0]["id"])
    executor.update_task(tasks[0], "completed", "done", artifacts=[build_artifact(TEXT)], metadata={"note": "done"})
    caller.cancel(tasks[1])

    wait_until(lambda: count_tasks(caller) == 0, description="the tasks to be deleted", interval=0.2)
    assert (get_stored_bytes(caller), get_stored_bytes(executor)) == (0, 0)
    assert [caller.try_send_task(executor, TEXT).status_code for _ in range(3)] == [200, 200, 413]
