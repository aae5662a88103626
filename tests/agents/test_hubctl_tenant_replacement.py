"""hubctl and an account request for the name of an existing tenant."""

import json

import pytest
from agent_helpers import send_and_wait, wait_for_log

from harness import assert_success, get_text, make_unique_name

PASSWORD = "a long passphrase"


@pytest.fixture
def admin_hubctl(hub, make_hubctl):
    hubctl = make_hubctl(hub)
    hubctl.env["A2A_ADMIN_TOKEN"] = hub.admin_token
    return hubctl


def request_account(hub, user_id):
    return assert_success(hub.post("/relay/accounts", json={"userId": user_id, "password": PASSWORD}))


def get_warning(agent):
    [warning] = assert_success(agent.get("/relay/whoami"))["warnings"]
    return warning


def test_approve_replaces_a_tenant_only_with_replace_tenant(hub, hubctl, admin_hubctl):
    agent = hub.register()
    request_account(hub, agent.owner)

    assert "--replace-tenant" in admin_hubctl.run_command("admin", "approve", agent.owner, status=1).stderr
    assert agent.get("/relay/whoami").status_code == 200
    assert "account pending" in hubctl.run_command("login", agent.owner, stdin=PASSWORD, status=3).stderr

    assert "suspended" not in admin_hubctl.run_command("admin", "approve", agent.owner, "--replace-tenant").stdout
    assert agent.get("/relay/whoami").status_code == 403
    hubctl.run_command("login", agent.owner, stdin=PASSWORD)


def test_approve_reports_that_the_replacement_remains_suspended(hub, hubctl, admin_hubctl):
    agent = hub.register()
    request_account(hub, agent.owner)
    admin_hubctl.run_command("admin", "suspend", agent.owner)

    result = admin_hubctl.run_command("admin", "approve", agent.owner, "--replace-tenant")

    assert "suspended" in result.stdout + result.stderr
    assert "suspended" in hubctl.run_command("login", agent.owner, stdin=PASSWORD, status=3).stderr


def test_signup_warns_the_requester_that_approval_replaces_a_tenant(hub, hubctl):
    agent = hub.register()

    result = hubctl.run_command("--json", "login", agent.owner, "--signup", stdin=PASSWORD)

    [warning] = json.loads(result.stdout)["warnings"]
    assert warning in result.stderr
    assert hubctl.run_command("login", hub.register().owner, "--signup", stdin=PASSWORD).stderr
    assert hubctl.run_command("login", make_unique_name("user"), "--signup", stdin=PASSWORD).stderr == ""


def test_a_tenant_that_requests_its_own_account_needs_no_flag_and_keeps_its_agents(hubctl, admin_hubctl):
    owner, agent_id = make_unique_name("owner"), make_unique_name("bot")
    hubctl.run_command("register", agent_id, "--owner", owner)

    assert hubctl.run_command("login", owner, "--signup", stdin=PASSWORD).stderr == ""
    hubctl.run_command("doctor")
    admin_hubctl.run_command("admin", "approve", owner)

    assert [entry["id"] for entry in hubctl.run_json("--as", agent_id, "agents", "--mine")] == [agent_id]


def test_signup_with_an_agent_token_as_owner_proof_is_rejected(hub, hubctl, admin_hubctl):
    agent = hub.register()

    hubctl.run_command("login", agent.owner, "--signup", stdin=PASSWORD, env={"A2A_OWNER_TOKEN": agent.token}, status=3)

    assert agent.owner not in admin_hubctl.run_command("admin", "accounts").stdout


def test_doctor_fails_while_a_replacement_is_pending(hub, hubctl, admin_hubctl):
    agent = hub.register()
    hubctl.env["A2A_TOKEN"] = agent.token
    request_account(hub, agent.owner)

    failed_checks = {row["check"]: row["detail"] for row in hubctl.run_json("doctor", status=1) if not row["ok"]}
    assert list(failed_checks) == ["tenant"]
    assert get_warning(agent) in failed_checks["tenant"]

    admin_hubctl.run_command("admin", "reject", agent.owner)
    hubctl.run_command("doctor")


def test_register_prints_the_warning_for_the_tenant(hub, hubctl):
    agent = hub.register()
    request_account(hub, agent.owner)

    stderr = hubctl.run_command("register", make_unique_name("bot"), env={"A2A_OWNER_TOKEN": agent.user_token}).stderr

    assert get_warning(agent) in stderr


def test_a_runner_logs_the_warning_at_start_and_serves(hub, hubctl):
    caller, executor = hub.register_pair()
    request_account(hub, executor.owner)

    runner = hubctl.spawn("agent", "--id", executor.id, "--echo", env={"A2A_TOKEN": executor.token})

    wait_for_log(runner, get_warning(executor))
    assert get_text(send_and_wait(caller, executor, "ping")) == "ping"
