"""`hubctl agent --exec`: expired leases, input requests and delegation. Each prompt is a script for `sh`."""

import shlex
import signal
import time

import pytest
from agent_helpers import (
    download_files,
    get_output,
    read_lines,
    run_script,
    send_and_wait,
    wait_for_log,
    wait_for_output,
    wait_for_turn_end,
)

from harness import find_binary, get_state, get_text, wait_until

LEASE_SECONDS = 1


def start_runner(hubctl, agent, *options, command="sh"):
    return hubctl.spawn("agent", "--id", agent.id, "--exec", command, *options, env={"A2A_TOKEN": agent.token})


class BlockedJob:
    """A task whose command records its attempt, prints `initial_output`, and exits after `finish_command`."""

    def __init__(self, hub, hubctl, initial_output):
        self.caller, self.executor = hub.register_pair()
        self.directory, self.initial_output = hubctl.directory / self.executor.id, initial_output
        self.directory.mkdir()
        self.runner = start_runner(hubctl, self.executor, "--lease", LEASE_SECONDS)
        script = f"""
            printf '{initial_output}'; echo $A2A_ATTEMPT >> {self.directory}/attempts
            until [ -e {self.directory}/signal ]; do sleep 0.05; done
            echo after; echo result > result.txt; touch {self.directory}/finished
        """
        self.task = self.caller.send(self.executor, script)

    def wait_until_started(self):
        wait_until((self.directory / "attempts").exists, description="the command to start")
        if self.initial_output:
            wait_for_output(self.caller, self.task)

    def finish_command(self):
        (self.directory / "signal").touch()
        wait_until((self.directory / "finished").exists, description="the command to exit")

    def assert_completed_once(self):
        task = wait_for_turn_end(self.caller, self.task)
        assert (get_state(task), get_output(task)) == ("COMPLETED", f"{self.initial_output}after\n"), task["status"]
        assert download_files(self.caller, task) == {"result.txt": b"result\n"}
        assert read_lines(self.directory / "attempts") == ["1"]


def start_jobs(hub, hubctl, initial_outputs):
    jobs = [BlockedJob(hub, hubctl, initial_output) for initial_output in initial_outputs]
    for job in jobs:
        job.wait_until_started()
    return jobs


def test_a_runner_that_is_stopped_for_three_lease_periods_finishes_its_job_once(hub, hubctl):
    # The first two commands exit while their runners are stopped, and the others after the leases are resumed.
    jobs = start_jobs(hub, hubctl, ["", "before\n"] * 2)

    for job in jobs:
        job.runner.send_signal(signal.SIGSTOP)
    resume_time = time.monotonic() + 3 * LEASE_SECONDS
    for job in jobs[:2]:
        job.finish_command()
    wait_until(lambda: time.monotonic() > resume_time, description="three lease periods")
    for job in jobs:
        job.caller.wait_for_state(job.task, "submitted")
        job.runner.send_signal(signal.SIGCONT)
    for job in jobs[2:]:
        job.caller.wait_for_state(job.task, "working")
        job.finish_command()

    for job in jobs:
        job.assert_completed_once()
        assert run_script(job.caller, job.executor, "echo next") == "next\n"


def test_a_result_is_delivered_after_the_hub_was_unreachable_for_longer_than_the_lease(hub, make_hubctl, make_proxy):
    proxy = make_proxy(hub.port)
    jobs = start_jobs(hub, make_hubctl(proxy.url), ["", "before\n"])

    proxy.drop_connections()
    for job in jobs:
        job.finish_command()
        job.caller.wait_for_state(job.task, "submitted")
    proxy.restore_traffic()

    for job in jobs:
        job.assert_completed_once()


def test_a_runner_logs_a_lost_lease_and_its_replacement_gets_the_next_attempt(hub, hubctl):
    [job] = start_jobs(hub, hubctl, [""])
    job.runner.send_signal(signal.SIGSTOP)
    start_runner(hubctl, job.executor, "--workspaces", hubctl.directory / "other", command="echo attempt $A2A_ATTEMPT")
    assert get_output(wait_for_turn_end(job.caller, job.task)) == "attempt 2\n"
    job.finish_command()

    job.runner.send_signal(signal.SIGCONT)

    wait_for_log(job.runner, "lost the lease")
    task = job.caller.get_task(job.task)
    assert (get_output(task), download_files(job.caller, task)) == ("attempt 2\n", {})


def test_a_command_without_output_does_not_trigger_the_inactivity_timeout(make_hub, make_hubctl):
    hub = make_hub(A2A_TASK_TIMEOUT=1.5)
    [job] = start_jobs(hub, make_hubctl(hub), [""])
    inactive_task = job.executor.send(job.caller)
    job.caller.update_task(inactive_task, "working")

    job.executor.wait_for_state(inactive_task, "failed")
    job.finish_command()

    job.assert_completed_once()


def test_a_command_requests_input_and_receives_the_follow_up_in_the_same_workspace(run_agent):
    caller, executor = run_agent("--exec", "sh")

    task = send_and_wait(caller, executor, 'echo draft > notes.txt; printf "Which city?" > "$A2A_QUESTION_FILE"')

    assert (get_state(task), get_text(task)) == ("INPUT_REQUIRED", "Which city?")
    assert download_files(caller, task) == {"notes.txt": b"draft\n"}
    assert run_script(caller, executor, "cat notes.txt; echo $A2A_ATTEMPT", taskId=task["id"]) == "draft\n1\n"
    assert get_state(send_and_wait(caller, executor, 'echo Why > "$A2A_QUESTION_FILE"; exit 1')) == "FAILED"
    assert run_script(caller, executor, ': > "$A2A_QUESTION_FILE"; echo "token:$A2A_TOKEN"') == "token:\n"


def build_send_command(recipient, script):
    return shlex.join([str(find_binary("hubctl")), "send", recipient.id, script])


@pytest.fixture
def delegating_agents(hub, hubctl):
    """Two agents of different tenants. Each has one slot, and its commands can delegate."""
    agents = hub.register_pair()
    for agent in agents:
        start_runner(hubctl, agent, "--delegate", "--concurrency", 1)
    return agents


def test_two_agents_with_one_slot_each_delegate_to_each_other(delegating_agents, tmp_path):
    tasks = []
    for agent, peer in (delegating_agents, delegating_agents[::-1]):
        # Both slots are in use before either command sends.
        barrier = f"touch {tmp_path}/{agent.id}; until [ -e {tmp_path}/{peer.id} ]; do sleep 0.05; done"
        command = build_send_command(peer, build_send_command(agent, f"echo from {agent.id}"))
        tasks.append(peer.send(agent, f"{barrier}; {command}"))

    for agent, task in zip(delegating_agents, tasks, strict=True):
        ended_task = wait_for_turn_end(agent, task)
        assert (get_state(ended_task), get_output(ended_task)) == ("COMPLETED", f"from {agent.id}\n")
        assert [entry["depth"] for entry in agent.get_tree(task)] == [0, 1, 2]


def test_a_cancellation_terminates_the_command_of_a_child(delegating_agents, tmp_path):
    agent, peer = delegating_agents
    script = f"trap 'touch {tmp_path}/terminated; exit' TERM; touch {tmp_path}/started; sleep 120 & wait"
    task = peer.send(agent, build_send_command(peer, script))
    wait_until((tmp_path / "started").exists, description="the child's command to start")

    peer.cancel(task)

    wait_until((tmp_path / "terminated").exists, description="the SIGTERM handler of the child's command")
    assert [entry["state"] for entry in agent.get_tree(task)] == ["TASK_STATE_CANCELED"] * 2


def test_a_delegating_command_has_a_task_token_and_reports_a_depth_limit(delegating_agents):
    agent, peer = delegating_agents
    assert run_script(peer, agent, 'printf %s "$A2A_TOKEN"').startswith("hub_task_")

    task = send_and_wait(peer, agent, build_send_command(peer, "true"), send_options={"maxDepth": 0})

    assert get_state(task) == "FAILED"
    assert "depth" in get_text(task).lower()
