"""Workers wait until a suspended tenant is resumed. Other commands fail immediately and report the suspension."""

import time

import pytest
from agent_helpers import get_output, send_and_wait, wait_for_log, wait_for_output, wait_for_turn_end, wait_until_online

from harness import assert_success, find_binary, get_state, get_text, make_unique_name, wait_until

SUSPENSION_TEXT = "tenant suspended"


def suspend_tenant(agent):
    assert_success(agent.hub.post(f"/relay/admin/tenants/{agent.owner}/suspend", agent.hub.admin_token))


def resume_tenant(agent):
    assert_success(agent.hub.post(f"/relay/admin/tenants/{agent.owner}/resume", agent.hub.admin_token))


def start_echo_runner(hubctl, agent):
    return hubctl.spawn("agent", "--id", agent.id, "--echo", env={"A2A_TOKEN": agent.token})


def wait_for_forbidden_retry(process, fault_proxy):
    """Waits until `process` has retried a request that returned 403, and fails if it exits. The greeter has no log."""

    def has_retried():
        assert process.poll() is None, f"the process exited with {process.returncode}: {process.log_path.read_text()}"
        forbidden_paths = [request.path for request in fault_proxy.requests if request.status == 403]
        return len(forbidden_paths) > len(set(forbidden_paths))

    wait_until(has_retried, 60, "a request that returned 403 to be retried")


@pytest.fixture
def start_greeter(spawn, fault_proxy, tmp_path):
    env = {"A2A_HUB_URL": fault_proxy.url, "A2A_HOME": tmp_path / "greeter"}
    return lambda agent: spawn([find_binary("examples/greeter")], A2A_TOKEN=agent.token, **env)


def test_running_workers_keep_their_tokens_and_serve_after_the_resume(hub, hubctl, start_greeter, fault_proxy):
    caller, echo_agent = hub.register_pair()
    greeter_agent = echo_agent.register_sibling()
    caller.allow(greeter_agent)
    agents = (echo_agent, greeter_agent)
    runner, greeter = start_echo_runner(hubctl, echo_agent), start_greeter(greeter_agent)
    for agent in agents:
        send_and_wait(caller, agent)

    suspend_tenant(echo_agent)
    wait_for_log(runner, SUSPENSION_TEXT)
    wait_for_forbidden_retry(greeter, fault_proxy)
    resume_tenant(echo_agent)

    assert [get_text(send_and_wait(caller, agent, "world")) for agent in agents] == ["world", "Hello, world!"]
    assert [agent.get("/relay/whoami").status_code for agent in agents] == [200, 200]


def test_the_rust_worker_starts_during_a_suspension_and_serves_after_the_resume(hub, start_greeter, fault_proxy):
    caller, agent = hub.register_pair()

    suspend_tenant(agent)
    wait_for_forbidden_retry(start_greeter(agent), fault_proxy)
    resume_tenant(agent)

    assert get_text(send_and_wait(caller, agent, "world")) == "Hello, world!"


def test_a_command_that_ends_during_a_suspension_delivers_its_result_after_the_resume(hub, hubctl, tmp_path):
    caller, executor = hub.register_pair()
    arguments = ["agent", "--id", executor.id, "--exec", "sh", "--lease", 300]
    runner = hubctl.spawn(*arguments, env={"A2A_TOKEN": executor.token})
    script = f"echo before; until [ -e {tmp_path}/signal ]; do sleep 0.05; done; echo during; touch {tmp_path}/finished"
    task = caller.send(executor, script)
    wait_for_output(caller, task)

    suspend_tenant(executor)
    (tmp_path / "signal").touch()
    wait_for_log(runner, SUSPENSION_TEXT)
    wait_until((tmp_path / "finished").exists, description="the command to exit")
    resume_tenant(executor)

    task = wait_for_turn_end(caller, task)
    assert (get_state(task), get_output(task)) == ("COMPLETED", "before\nduring\n")


def test_runners_that_start_during_a_suspension_serve_after_the_resume(hub, make_hubctl):
    token_agent = hub.register()
    stored_id, unregistered_id = make_unique_name("stored"), make_unique_name("unregistered")
    owner_env = {"A2A_OWNER_TOKEN": token_agent.user_token}
    store_hubctl = make_hubctl(hub)
    store_hubctl.run_command("register", stored_id, env=owner_env)

    suspend_tenant(token_agent)
    workers = [
        start_echo_runner(make_hubctl(hub), token_agent),
        store_hubctl.spawn("agent", "--id", stored_id, "--echo"),
        make_hubctl(hub).spawn("agent", "--id", unregistered_id, "--echo", env=owner_env),
    ]
    for worker in workers:
        wait_for_log(worker, SUSPENSION_TEXT)
    resume_tenant(token_agent)

    owner = token_agent.with_token(token_agent.user_token)
    wait_until_online(owner, unregistered_id)
    responses = [
        get_text(send_and_wait(owner, recipient, "world")) for recipient in (token_agent, stored_id, unregistered_id)
    ]
    assert responses == ["world"] * 3


def test_workers_serve_after_a_suspension_longer_than_their_token_ttl(make_hub, make_hubctl):
    token_ttl = 8
    hub = make_hub(A2A_TOKEN_TTL=token_ttl)
    first_agent = hub.register()
    owner = first_agent.with_token(first_agent.user_token)
    # Neither runner has owner proof, so neither can replace a token that it has lost.
    first_runner = start_echo_runner(make_hubctl(hub), first_agent)
    send_and_wait(owner, first_agent)
    second_agent = first_agent.register_sibling()

    suspend_tenant(first_agent)
    expiry_time = time.time() + token_ttl + 1
    wait_for_log(first_runner, SUSPENSION_TEXT)
    # An expired token is valid for A2A_TOKEN_TTL after the resume. With 3600 s, it cannot expire again in the test.
    hub.restart(A2A_TOKEN_TTL=3600)
    wait_until(lambda: time.time() > expiry_time, description="both tokens to expire")
    wait_for_log(start_echo_runner(make_hubctl(hub), second_agent), SUSPENSION_TEXT)
    resume_tenant(first_agent)

    assert [get_text(send_and_wait(owner, agent, "ping")) for agent in (first_agent, second_agent)] == ["ping", "ping"]


def test_a_suspended_runner_stops_on_sigterm(hub, hubctl):
    agent = hub.register()
    suspend_tenant(agent)
    runner = start_echo_runner(hubctl, agent)
    wait_for_log(runner, SUSPENSION_TEXT)

    runner.terminate()

    assert runner.wait(30) == 0


@pytest.mark.parametrize("credential", ["token", "user_token"])
def test_other_commands_exit_with_3_and_report_the_suspension(hub, hubctl, credential):
    agent = hub.register()
    hubctl.env["A2A_TOKEN"] = getattr(agent, credential)
    suspend_tenant(agent)

    for arguments in (["tasks"], ["send", agent.id, "hello"], ["doctor"]):
        stderr = hubctl.run_command(*arguments, status=3).stderr
        assert SUSPENSION_TEXT in stderr
        assert "hubctl register" not in stderr


def test_a_suspension_leaves_the_stored_credentials_usable(hub, hubctl):
    first_agent, agent_id = hub.register(), make_unique_name("bot")
    hubctl.run_command("login", first_agent.owner, "--user-token", stdin=first_agent.user_token)
    hubctl.run_command("register", agent_id)

    suspend_tenant(first_agent)
    assert SUSPENSION_TEXT in hubctl.run_command("register", agent_id, status=3).stderr
    resume_tenant(first_agent)

    hubctl.run_command("--as", agent_id, "tasks")
    assert hubctl.run_json("register", make_unique_name("bot"))["ownerUserId"] == first_agent.owner
