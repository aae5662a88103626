"""The `hubctl` commands for limits, usage, task lookup and queues."""

import secrets

import pytest
from isolation_helpers import get_as_admin, get_limits, get_overrides, get_usage

from harness import get_state, make_unique_name


@pytest.fixture
def admin_hubctl(hub, hubctl):
    hubctl.env["A2A_ADMIN_TOKEN"] = hub.admin_token
    return hubctl


def find_row(output, first_cell):
    """Returns the words of the only line of `output` that starts with `first_cell`."""
    [words] = [words for words in map(str.split, output.splitlines()) if words[:1] == [first_cell]]
    return words


def test_admin_limits_changes_only_the_named_limits_and_shows_all(hub, admin_hubctl):
    agent = hub.register()
    for arguments, expected_overrides in [
        (["streams=7", "storageBytes=10GiB", "agents=3"], {"streams": 7, "storageBytes": 10 << 30, "agents": 3}),
        (["storageBytes=default", "agents=unlimited"], {"streams": 7, "agents": 0}),
        ([], {"streams": 7, "agents": 0}),
    ]:
        output = admin_hubctl.run_command("admin", "limits", agent.owner, *arguments).stdout
        assert get_overrides(get_limits(agent)) == expected_overrides
        assert "7" in find_row(output, "streams")
    assert "unlimited" in find_row(output, "agents")
    assert all(name in output for name in get_limits(agent)), output

    body = admin_hubctl.run_json("admin", "limits", agent.owner, "--reset")
    assert body == {"limits": get_limits(agent)}
    assert get_overrides(body["limits"]) == {}


@pytest.mark.parametrize(
    ("assignment", "expected_text"),
    [("streams", "streams"), ("streams=many", "many"), ("streams=-1", "-1"), ("stream=1", "tasksPerMinute")],
)
def test_admin_limits_rejects_an_invalid_assignment_and_changes_nothing(hub, admin_hubctl, assignment, expected_text):
    agent = hub.register()
    result = admin_hubctl.run_command("admin", "limits", agent.owner, "agents=3", assignment, status=None)
    assert result.returncode in (1, 2) and expected_text in result.stderr, result.stderr
    assert get_overrides(get_limits(agent)) == {}


def test_usage_shows_limits_days_agents_and_contacts_to_the_tenant_and_to_the_admin(hub, admin_hubctl):
    caller, executor = hub.register_pair()
    for _ in range(3):
        caller.send(executor)
    usage, env = get_usage(caller), {"A2A_TOKEN": caller.token}
    for command in (["usage"], ["admin", "usage", caller.owner]):
        output = admin_hubctl.run_command(*command, env=env).stdout
        assert all("3" in find_row(output, name) for name in ("activeTasks", caller.id, executor.owner)), output
        assert usage["days"][0]["name"] in output
        assert admin_hubctl.run_json(*command, "--days", 2, env=env) == usage
        result = admin_hubctl.run_command(*command, "--days", 91, env=env, status=None)
        assert result.returncode in (1, 2) and "days" in result.stderr, result.stderr


def test_admin_task_accepts_a_task_id_or_a_trace_id(hub, admin_hubctl):
    (caller, executor), trace_id = hub.register_pair(), secrets.token_hex(16)
    traceparent = f"00-{trace_id}-{secrets.token_hex(8)}-01"
    task = caller.send(executor, "confidential", headers={"traceparent": traceparent})
    for identifier in (task["id"], trace_id, traceparent):
        output = admin_hubctl.run_command("admin", "task", identifier).stdout
        assert all(text in output for text in (task["id"], caller.id, executor.id)), output
        assert "confidential" not in output
    assert admin_hubctl.run_json("admin", "task", trace_id) == [get_as_admin(hub, f"tasks/{task['id']}")]
    admin_hubctl.run_command("admin", "task", "t-" + "0" * 32, status=1)


def test_admin_cancel_queue_selects_the_direction_and_the_agent(hub, admin_hubctl):
    agent, contact = hub.register_pair()
    sibling = agent.register_sibling()
    contact.allow(sibling)
    tasks = [agent.send(contact), contact.send(sibling), contact.send(agent)]
    for canceled_count, options in enumerate([[], ["--received", "--agent", sibling.id], ["--received"]], 1):
        assert admin_hubctl.run_command("admin", "cancel-queue", agent.owner, *options).stdout == "Canceled tasks: 1.\n"
        states = [get_state(contact.get_task(task)) for task in tasks]
        assert states == ["CANCELED"] * canceled_count + ["SUBMITTED"] * (len(tasks) - canceled_count)


def test_queue_shows_the_current_agent_or_a_named_one(hub, hubctl):
    agent = hub.register()
    sibling = agent.register_sibling()
    tasks = [agent.send(sibling) for _ in range(3)]
    sibling.update_task(tasks[0], "working")
    hubctl.env["A2A_TOKEN"] = agent.token

    assert hubctl.run_json("queue")["active"] == 0
    queue = hubctl.run_json("queue", sibling.id)
    assert (queue["waiting"], queue["working"], queue["active"]) == (2, 1, 3)
    output = hubctl.run_command("queue", sibling.id).stdout
    assert "waiting" in output.lower() and {"2", "1"} <= set(output.split()), output
    hubctl.run_command("queue", make_unique_name("absent"), status=1)
