"""hubctl's commands for contact requests, one-way grants and the owner-only policy."""

import pytest
from agent_helpers import wait_for_log

from harness import assert_success

TERM_OPTIONS = ["--skill", "a", "--skill", "b", "--tasks-per-day", 5, "--active-tasks", 2, "--priority", -3]
EXPECTED_TERMS = {"oneWay": True, "skills": ["a", "b"], "tasksPerDay": 5, "activeTasks": 2, "priority": -3}


@pytest.fixture
def requester(hub):
    return hub.register()


@pytest.fixture
def target(hub, hubctl):
    """The agent whose token hubctl uses."""
    agent = hub.register(card={"name": "Clerk", "skills": [{"id": name, "name": name} for name in "abc"]})
    hubctl.env["A2A_TOKEN"] = agent.token
    return agent


def request_contact(hubctl, requester, name, *options):
    return hubctl.run_json("request", name, *options, env={"A2A_TOKEN": requester.token})["id"]


def test_a_request_is_listed_and_approved_with_terms(hubctl, requester, target):
    denied_result = hubctl.run_command("send", target.id, "hello", env={"A2A_TOKEN": requester.token}, status=3)
    assert "hubctl request" in denied_result.stderr
    request_id = request_contact(hubctl, requester, target.owner, "--note", "For the report\x1b[2J")

    stdout = hubctl.run_command("requests").stdout
    hubctl.run_command("approve", request_id, *TERM_OPTIONS, "--expires-in", 600, "--only", target.id)

    assert all(text in stdout for text in (request_id, requester.id, "pending", "For the report"))
    assert "\x1b" not in stdout
    [grant] = assert_success(target.get("/relay/contacts"))
    assert grant.items() >= (EXPECTED_TERMS | {"agentId": target.id}).items()
    assert grant["expiresAt"]
    assert requester.try_send_task(target).status_code == 200


def test_a_runner_logs_a_pending_request_and_deny_updates_its_state(hubctl, requester, target):
    request_id = request_contact(hubctl, requester, target.id)
    wait_for_log(hubctl.spawn("agent", "--id", target.id, "--echo"), "contact request", timeout=20)

    for options, expected_state in ((["--block"], "blocked"), ([], "denied")):
        hubctl.run_command("deny", request_id, *options)
        assert [entry["state"] for entry in hubctl.run_json("requests")] == [expected_state]


def test_allow_accepts_terms_only_with_one_way(hubctl, requester, target):
    assert "--one-way" in hubctl.run_command("allow", requester.id, *TERM_OPTIONS, status=None).stderr
    assert assert_success(target.get("/relay/contacts")) == []

    hubctl.run_command("allow", requester.id, "--one-way", *TERM_OPTIONS)

    [grant] = assert_success(target.get("/relay/contacts"))
    assert grant.items() >= EXPECTED_TERMS.items()
    assert requester.try_send_task(target).status_code == 200


def test_contacts_sets_the_owner_only_policy(hubctl, requester, target):
    owner_env = {"A2A_TOKEN": target.user_token}

    hubctl.run_command("contacts", "--owner-only", "true", env=owner_env)

    assert "owner" in hubctl.run_command("allow", requester.id, status=3).stderr
    hubctl.run_command("contacts", "--owner-only", "false", status=3)
    hubctl.run_command("contacts", "--owner-only", "false", env=owner_env)
    hubctl.run_command("allow", requester.id)
