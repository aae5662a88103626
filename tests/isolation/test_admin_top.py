"""The admin's ranking of tenants and agents. The hub has four tenants, and each is first in one sort order."""

from types import SimpleNamespace

import pytest
from isolation_helpers import assert_refused, create_guest, get_as_admin, get_owner_client, set_limits

from harness import wait_until

COUNT_FIELDS = ("waiting", "working", "activeSent", "messagesLastMinute", "throttledLastHour")
SORT_FIELDS = {
    "waiting": "waiting",
    "rate": "messagesLastMinute",
    "throttled": "throttledLastHour",
    "storage": "storedBytes",
}
MESSAGE_BYTES, FILE_BYTES = 20_000, 50_000


@pytest.fixture(scope="module")
def top_hub(make_module_hub):
    return make_module_hub()


@pytest.fixture(scope="module")
def top_agents(top_hub):
    """The agent with the highest value for each sort order."""
    (sender, executor), throttled_agent, storing_agent = top_hub.register_pair(), top_hub.register(), top_hub.register()
    set_limits(throttled_agent, tasksPerMinute=1)
    assert [throttled_agent.try_send_task(throttled_agent).status_code for _ in range(4)] == [200, 429, 429, 429]

    tasks = [sender.send(executor) for _ in range(7)]
    executor.update_task(tasks[0], "working")
    executor.update_task(tasks[1], "completed")

    storing_agent.send(storing_agent, "x" * MESSAGE_BYTES)
    storing_agent.upload(None, bytes(FILE_BYTES))
    get_owner_client(storing_agent).send(storing_agent)
    create_guest(storing_agent).send(storing_agent)

    def are_reports_complete():
        rows = get_as_admin(top_hub, "top")["tenants"]
        return sum(row["throttledLastHour"] for row in rows) >= 3 and any(
            row["storedBytes"] > FILE_BYTES for row in rows
        )

    wait_until(are_reports_complete, description="the 429 responses and the file to be reported", interval=0.2)
    return SimpleNamespace(waiting=executor, rate=sender, throttled=throttled_agent, storage=storing_agent)


def get_counts(row):
    return tuple(row[field] for field in COUNT_FIELDS)


def test_each_tenant_and_agent_has_its_backlog_rate_throttled_count_and_bytes(top_hub, top_agents):
    ranking = get_as_admin(top_hub, "top")
    tenants = {row["userId"]: row for row in ranking["tenants"]}
    agents = {(row["userId"], row["agentId"]): row for row in ranking["agents"]}
    assert all("agentId" not in row for row in ranking["tenants"])
    for agent, expected_counts in [
        (top_agents.waiting, (5, 1, 0, 0, 0)),
        (top_agents.rate, (0, 0, 6, 7, 0)),
        (top_agents.throttled, (1, 0, 1, 1, 3)),
    ]:
        assert get_counts(tenants[agent.owner]) == get_counts(agents[agent.owner, agent.id]) == expected_counts

    user, agent_id = top_agents.storage.owner, top_agents.storage.id
    assert get_counts(tenants[user]) == (3, 0, 3, 3, 0)
    assert get_counts(agents[user, agent_id]) == (3, 0, 1, 1, 0)
    assert get_counts(agents[user, user]) == get_counts(agents[user, "(guests)"]) == (0, 0, 1, 1, 0)
    assert 0 <= agents[user, agent_id]["storedBytes"] - MESSAGE_BYTES < 2000
    assert 0 <= tenants[user]["storedBytes"] - MESSAGE_BYTES - FILE_BYTES < 2000


@pytest.mark.parametrize("sort", [*SORT_FIELDS, None])
def test_rows_are_in_descending_order_before_the_limit_applies(top_hub, top_agents, sort):
    params = {"sort": sort} if sort else {}
    top_agent, field = getattr(top_agents, sort or "rate"), SORT_FIELDS[sort or "rate"]
    for rows in get_as_admin(top_hub, "top", **params).values():
        values = [row[field] for row in rows]
        assert values == sorted(values, reverse=True)
    ranking = get_as_admin(top_hub, "top", limit=1, **params)
    assert [row["userId"] for row in ranking["tenants"]] == [top_agent.owner]
    assert [row["agentId"] for row in ranking["agents"]] == [top_agent.id]


@pytest.mark.parametrize(("name", "value"), [("sort", "size"), ("limit", 0), ("limit", 1001), ("limit", "x")])
def test_an_invalid_parameter_is_rejected_by_name(top_hub, name, value):
    response = top_hub.get("/relay/admin/top", top_hub.admin_token, params={name: value})
    assert_refused(response, 400)
    assert name in response.json()["error"]


def test_hubctl_prints_both_tables_in_the_requested_order(top_hub, top_agents, make_hubctl):
    hubctl, env = make_hubctl(top_hub), {"A2A_ADMIN_TOKEN": top_hub.admin_token}
    output = hubctl.run_command("admin", "top", env=env).stdout
    assert all(agent.owner in output and agent.id in output for agent in vars(top_agents).values()), output
    ranking = hubctl.run_json("admin", "top", "--sort", "throttled", "--limit", 1, env=env)
    assert ranking == get_as_admin(top_hub, "top", sort="throttled", limit=1)
    assert "size" in hubctl.run_command("admin", "top", "--sort", "size", env=env, status=2).stderr
