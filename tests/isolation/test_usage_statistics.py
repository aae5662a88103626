"""A tenant's use of each limit, and its tasks and bytes by day, agent and contact."""

from datetime import UTC, datetime

import pytest
from isolation_helpers import (
    TRAFFIC_FIELDS,
    assert_refused,
    build_artifact,
    create_guest,
    get_as_admin,
    get_limits,
    get_owner_client,
    get_usage,
)

from harness import make_unique_name, wait_until
from reliability.reliability_helpers import execute_sql

# Each text is a multiple of this size, and the overhead of all messages together is less than it.
UNIT_BYTES = 5000


def summarize_traffic(rows):
    """Returns the `TRAFFIC_FIELDS` of each row by its name, with the bytes rounded down to units of `UNIT_BYTES`."""
    return {
        row["name"]: tuple(row[field] // (UNIT_BYTES if "bytes" in field else 1) for field in TRAFFIC_FIELDS)
        for row in rows
    }


def sum_traffic(rows):
    return [sum(row[field] for row in rows) for field in TRAFFIC_FIELDS]


def get_utc_date():
    return datetime.now(UTC).date().isoformat()


def test_a_new_tenant_has_its_limits_and_no_traffic(hub):
    agent = hub.register()
    assert get_usage(agent) == {"limits": get_limits(agent), "days": [], "agents": [], "contacts": []}


def test_each_tenants_usage_counts_the_tasks_and_the_bytes_that_it_sent_and_received(hub):
    start_date, (caller, executor) = get_utc_date(), hub.register_pair()
    task = caller.send(executor, "x" * UNIT_BYTES)
    caller.send(executor)
    executor.update_task(task, "input_required", "x" * UNIT_BYTES)
    caller.send(executor, "x" * UNIT_BYTES, taskId=task["id"])
    executor.upload(task, bytes(10 * UNIT_BYTES))
    executor.update_task(task, "completed", artifacts=[build_artifact("x" * 2 * UNIT_BYTES)])

    caller_usage, executor_usage = get_usage(caller), get_usage(executor)
    assert summarize_traffic(caller_usage["agents"]) == {caller.id: (2, 0, 2, 3)}
    assert summarize_traffic(caller_usage["contacts"]) == {executor.owner: (2, 0, 2, 3)}
    assert summarize_traffic(executor_usage["agents"]) == {executor.id: (0, 2, 3, 2)}
    assert summarize_traffic(executor_usage["contacts"]) == {caller.owner: (0, 2, 3, 2)}
    for usage in (caller_usage, executor_usage):
        assert sum_traffic(usage["days"]) == sum_traffic(usage["agents"]) == sum_traffic(usage["contacts"])
        assert {row["name"] for row in usage["days"]} <= {start_date, get_utc_date()}

    caller_limits, executor_limits = caller_usage["limits"], executor_usage["limits"]
    assert (caller_limits["tasksPerMinute"]["used"], caller_limits["activeTasks"]["used"]) == (3, 1)
    assert [limits["storageBytes"]["used"] // UNIT_BYTES for limits in (caller_limits, executor_limits)] == [2, 13]


def test_the_owner_guests_and_tasks_inside_the_tenant_have_their_own_rows_with_the_most_tasks_first(hub):
    agent = hub.register()
    sibling = agent.register_sibling()
    for sender, task_count in [(sibling, 1), (get_owner_client(agent), 2), (create_guest(agent), 7)]:
        for _ in range(task_count):
            sender.send(agent)

    usage = get_usage(agent)
    assert list(summarize_traffic(usage["agents"]).items()) == [
        (agent.id, (0, 10, 0, 0)),
        (agent.owner, (2, 0, 0, 0)),
        (sibling.id, (1, 0, 0, 0)),
    ]
    assert list(summarize_traffic(usage["contacts"]).items()) == [
        ("(guests)", (0, 7, 0, 0)),
        (agent.owner, (3, 3, 0, 0)),
    ]
    assert usage == get_usage(sibling) == get_usage(get_owner_client(agent))
    assert usage == get_as_admin(hub, f"tenants/{agent.owner}/usage")


def test_a_repeated_or_refused_send_is_not_counted(hub):
    agent = hub.register()
    for _ in range(2):
        agent.send(agent, "x" * UNIT_BYTES, messageId="repeated", headers={"Idempotency-Key": "repeated"})
    assert_refused(agent.try_send_task(hub.register(), "x" * UNIT_BYTES), 403)
    usage = get_usage(agent)
    assert summarize_traffic(usage["agents"]) == {agent.id: (1, 1, 1, 1)}
    assert usage["limits"]["storageBytes"]["used"] // UNIT_BYTES == 1


def test_days_selects_the_most_recent_days_newest_first(hub):
    agent = hub.register()
    # The resulting ages are 60, 20 and 0 days.
    for age_days in (40, 20, 0):
        agent.send(agent)
        get_usage(agent)  # Writes the router's pending statistics.
        execute_sql(hub, "UPDATE router.daily_usage SET day = day - %s WHERE sender_name = %s", age_days, agent.id)

    for params, expected_count in [({"days": 10}, 1), ({}, 2), ({"days": 90}, 3)]:
        usage = get_usage(agent, **params)
        dates = [row["name"] for row in usage["days"]]
        assert (len(dates), dates) == (expected_count, sorted(dates, reverse=True))
        assert [row["tasksSent"] for row in usage["agents"] + usage["contacts"]] == [expected_count] * 2


def test_the_traffic_of_all_replicas_is_summed(replicas):
    agent = replicas[0].register()
    for replica in replicas:
        agent.with_hub(replica).send(agent, "x" * UNIT_BYTES)
    assert get_usage(agent)["limits"]["storageBytes"]["used"] // UNIT_BYTES == 2
    wait_until(
        lambda: summarize_traffic(get_usage(agent)["agents"]) == {agent.id: (2, 2, 2, 2)},
        description="the other replica's statistics",
        interval=0.2,
    )


@pytest.mark.parametrize(("days", "expected_status"), [(1, 200), (90, 200), (0, 400), (91, 400), (-1, 400), ("x", 400)])
def test_days_must_be_from_1_to_90(hub, days, expected_status):
    agent = hub.register()
    for path, token in [("my", agent.token), (f"admin/tenants/{agent.owner}", hub.admin_token)]:
        response = hub.get(f"/relay/{path}/usage", token, params={"days": days})
        assert response.status_code == expected_status, response.text
        assert expected_status == 200 or "days" in response.json()["error"]


def test_a_user_without_a_tenant_has_no_usage(hub):
    user = make_unique_name("user")
    assert_refused(hub.get("/relay/my/usage", hub.sign_owner_jwt(user)), 409)
    assert_refused(hub.get(f"/relay/admin/tenants/{user}/usage", hub.admin_token), 404)
