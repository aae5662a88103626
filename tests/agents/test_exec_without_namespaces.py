"""`hubctl agent` on a system that does not allow user namespaces."""

import os

import pytest
from agent_helpers import run_script, send_and_wait
from runner_account import create_account

from harness import get_text, make_unique_name

# The limit applies only inside the new user namespace.
FORBID_USER_NAMESPACES = [
    *("unshare", "--user", "--map-root-user"),
    *("sh", "-c", 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"', "sh"),
]


@pytest.fixture
def account(hub):
    with create_account(hub, os.geteuid()) as new_account:
        new_account.launcher = FORBID_USER_NAMESPACES
        yield new_account


def test_exec_exits_before_registering_and_names_the_cause_and_the_flag(hub, account):
    agent_id = make_unique_name("bot")

    stderr = account.run_command("agent", "--id", agent_id, "--exec", "cat", status=1, timeout=30).stderr

    assert "namespace" in stderr
    assert "--no-isolation" in stderr
    registration = {"agentId": agent_id, "ownerUserId": make_unique_name("owner"), "card": {"name": agent_id}}
    assert hub.post("/relay/register", json=registration).status_code == 200


def test_exec_starts_with_no_isolation(hub, account):
    caller, executor = hub.register_pair()
    account.start_shell_agent(executor, "--no-isolation")

    assert run_script(caller, executor, "cat /proc/sys/user/max_user_namespaces") == "0\n"


def test_echo_needs_no_flag(hub, account):
    caller, executor = hub.register_pair()
    account.spawn("agent", "--id", executor.id, "--echo", env={"A2A_TOKEN": executor.token})

    assert get_text(send_and_wait(caller, executor, "ping")) == "ping"
