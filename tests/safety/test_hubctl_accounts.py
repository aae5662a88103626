"""hubctl's commands for owners and admins: login, contacts, revoke, token, admin and tasks."""

import stat

import pytest
from safety_helpers import (
    PASSWORD,
    assert_error,
    assert_invalid_credential,
    assert_suspended,
    create_active_account,
    get_identity,
    get_ids,
)

from harness import assert_success, make_unique_name

REJECTED_EXIT_STATUS, USAGE_EXIT_STATUS = 3, 2


@pytest.fixture
def admin_env(hub):
    return {"A2A_ADMIN_TOKEN": hub.admin_token}


def register_agent(hubctl):
    agent_id, owner = make_unique_name("agent"), make_unique_name("owner")
    hubctl.run_command("register", agent_id, "--owner", owner)
    return agent_id, owner


def test_sign_up_approval_and_login_allow_agent_registration(hubctl, make_hubctl, hub, admin_env):
    user, agent_id, admin_hubctl = make_unique_name("user"), make_unique_name("agent"), make_hubctl(hub)
    assert hubctl.run_json("login", user, "--signup", stdin=PASSWORD + "\n")["status"] == "pending"
    assert "account pending" in hubctl.run_command("login", user, stdin=PASSWORD, status=REJECTED_EXIT_STATUS).stderr
    assert user in admin_hubctl.run_command("admin", "accounts", env=admin_env).stdout
    assert admin_hubctl.run_json("admin", "approve", user, env=admin_env)["status"] == "active"

    hubctl.run_command("login", user, stdin="not the password", status=REJECTED_EXIT_STATUS)
    hubctl.run_command("login", user, stdin=PASSWORD + "\n")
    hubctl.run_command("register", agent_id, "--owner", user)
    assert get_ids(assert_success(hub.get("/relay/my/agents", hub.sign_owner_jwt(user)))) == [agent_id]
    credentials_path = hubctl.home / "credentials.json"
    assert stat.S_IMODE(credentials_path.stat().st_mode) == 0o600
    assert PASSWORD not in credentials_path.read_text()


def test_a_password_is_not_accepted_as_an_argument(hubctl, hub):
    hubctl.run_command("login", create_active_account(hub), "--password", PASSWORD, status=USAGE_EXIT_STATUS)


def test_a_user_token_logs_in_on_another_machine(hubctl, hub):
    agent = hub.register()
    hubctl.run_command("login", agent.owner, "--user-token", stdin="not a token", status=REJECTED_EXIT_STATUS)
    hubctl.run_command("login", agent.owner, "--user-token", stdin=agent.user_token + "\n")
    assert get_ids(hubctl.run_json("agents", "--mine")) == [agent.id]
    hubctl.run_command("revoke", agent.id)
    assert_invalid_credential(agent)


def test_revoke_rejects_another_tenants_agent(hubctl, hub):
    register_agent(hubctl)
    other_agent = hub.register()
    assert hubctl.run_command("revoke", other_agent.id, status=None).returncode in (1, REJECTED_EXIT_STATUS)
    assert get_identity(other_agent)["agentId"] == other_agent.id


def test_contacts_lists_and_removes_grants(hubctl, hub):
    agent_id, _ = register_agent(hubctl)
    peer = hub.register()
    peer.allow(agent_id)
    hubctl.run_command("allow", peer.id, "--only", agent_id, "--expires-in", 600)
    (given_grant,) = [grant for grant in hubctl.run_json("contacts") if grant["direction"] == "given"]
    assert (given_grant["allowPrincipalId"], given_grant["agentId"], given_grant["mutual"]) == (peer.id, agent_id, True)
    assert given_grant["expiresAt"]
    assert peer.id in hubctl.run_command("contacts").stdout
    peer.send(agent_id)

    hubctl.run_command("contacts", "--remove", peer.id)
    assert_error(peer.try_send_task(agent_id), 403, "not authorized")


def test_token_mints_verifies_lists_and_revokes(hubctl, hub):
    agent_id = make_unique_name("agent")
    hubctl.run_command("register", agent_id, "--skill", "read", "--skill", "write")
    token = hubctl.run_command(
        "token", "mint", "--sub", "ci", "--aud", agent_id, "--scope", "read", "--ttl", 600
    ).stdout
    assert assert_success(hub.get("/relay/whoami", token.strip()))["scopes"] == ["read"]

    def verify_token(*arguments, status):
        hubctl.run_command("token", "verify", "--token-stdin", *arguments, stdin=token, status=status)

    verify_token("--aud", agent_id, "--scope", "read", status=0)
    verify_token("--aud", make_unique_name("other"), status=REJECTED_EXIT_STATUS)
    verify_token("--scope", "write", status=REJECTED_EXIT_STATUS)
    (token_entry,) = hubctl.run_json("token", "list", "--aud", agent_id)
    assert token_entry["subject"] == "ci"
    hubctl.run_command("token", "revoke", token_entry["id"], "--aud", agent_id)
    verify_token(status=REJECTED_EXIT_STATUS)


def test_admin_rejects_suspends_resumes_and_shows_the_audit_log(hubctl, hub, admin_env):
    agent, user = hub.register(), create_active_account(hub)
    hubctl.run_command(
        "admin", "suspend", agent.owner, env={"A2A_ADMIN_TOKEN": "not-the-admin-token"}, status=REJECTED_EXIT_STATUS
    )
    get_identity(agent)
    hubctl.run_command("admin", "suspend", agent.owner, env=admin_env)
    assert_suspended(agent)
    hubctl.run_command("admin", "resume", agent.owner, env=admin_env)
    get_identity(agent)
    assert hubctl.run_json("admin", "reject", user, env=admin_env)["status"] == "rejected"

    latest_entries = [
        (entry["action"], entry["subject"]) for entry in hubctl.run_json("admin", "audit", env=admin_env)[:3]
    ]
    assert latest_entries == [("rejected", user), ("resumed", agent.owner), ("suspended", agent.owner)]


def test_tasks_lists_filters_and_shows_only_readable_tasks(hubctl, hub):
    caller, executor = hub.register_pair()
    completed_task, submitted_task = caller.send(executor), caller.send(executor)
    executor.update_task(completed_task, "completed", "the answer")
    env = {"A2A_TOKEN": caller.token}

    assert sorted(get_ids(hubctl.run_json("tasks", env=env))) == sorted([completed_task["id"], submitted_task["id"]])
    assert get_ids(hubctl.run_json("tasks", "--state", "completed", env=env)) == [completed_task["id"]]
    assert get_ids(hubctl.run_json("tasks", "--context", submitted_task["contextId"], env=env)) == [
        submitted_task["id"]
    ]
    assert "the answer" in hubctl.run_command("tasks", completed_task["id"], env=env).stdout
    unauthorized_result = hubctl.run_command(
        "tasks", completed_task["id"], env={"A2A_TOKEN": hub.register().token}, status=1
    )
    assert "the answer" not in unauthorized_result.stdout
