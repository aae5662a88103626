"""`hubctl agent --exec`: command termination. The command is `sh`, so each prompt is the script to run."""

import time

import psutil
import pytest
from agent_helpers import (
    download_files,
    get_output,
    read_lines,
    send_and_wait,
    wait_for_log,
    wait_for_output,
    wait_for_turn_end,
)

from harness import get_state, get_text, wait_until
from harness.system import is_alive, kill_processes

SIGTERM_IGNORING_GRANDCHILD = """sh -c 'trap "" TERM; echo $$; while :; do sleep 0.1; done' & wait"""


@pytest.fixture
def find_printed_process():
    """`find_printed_process(caller, task)`: returns the process whose id the task's command prints."""
    processes = []

    def find_process(caller, task):
        processes.append(psutil.Process(int(wait_for_output(caller, task))))
        return processes[-1]

    yield find_process
    kill_processes(processes)


def test_a_cancel_sends_sigterm_first(run_agent, tmp_path):
    caller, executor = run_agent("--exec", "sh", "--lease", 300)
    task = caller.send(executor, f"trap 'touch {tmp_path}/terminated; exit' TERM; echo ready; sleep 120 & wait")
    wait_for_output(caller, task)

    caller.cancel(task)

    wait_until((tmp_path / "terminated").exists, description="the command's SIGTERM handler")
    assert get_state(caller.get_task(task)) == "CANCELED"


def test_a_cancel_or_a_timeout_kills_a_grandchild_that_ignores_sigterm(run_agent, find_printed_process):
    # Two runners, so that both 5 s delays between SIGTERM and SIGKILL elapse concurrently.
    timeout_caller, timeout_executor = run_agent("--exec", "sh", "--timeout", 4)
    caller, executor = run_agent("--exec", "sh")
    timed_out_task = timeout_caller.send(timeout_executor, SIGTERM_IGNORING_GRANDCHILD)
    timed_out_grandchild = find_printed_process(timeout_caller, timed_out_task)
    canceled_task = caller.send(executor, SIGTERM_IGNORING_GRANDCHILD)
    canceled_grandchild = find_printed_process(caller, canceled_task)

    caller.cancel(canceled_task)

    wait_until(lambda: not is_alive(canceled_grandchild), description="the canceled task's grandchild to exit")
    assert get_output(send_and_wait(caller, executor, "echo next", contextId=canceled_task["contextId"])) == "next\n"
    timed_out_task = wait_for_turn_end(timeout_caller, timed_out_task)
    assert get_state(timed_out_task) == "FAILED"
    assert "time" in get_text(timed_out_task)
    wait_until(lambda: not is_alive(timed_out_grandchild), description="the timed-out task's grandchild to exit")


def test_a_background_process_that_holds_stdout_does_not_block_the_task(run_agent):
    caller, executor = run_agent("--exec", "sh")

    task = send_and_wait(caller, executor, "sleep 120 & echo done")

    assert (get_state(task), get_output(task)) == ("COMPLETED", "done\n")


def test_a_command_may_run_longer_than_the_lease_duration(run_agent, tmp_path):
    caller, executor = run_agent("--exec", "sh", "--lease", 6)

    task = send_and_wait(caller, executor, f"echo run >> {tmp_path}/runs; sleep 7")

    assert get_state(task) == "COMPLETED"
    assert read_lines(tmp_path / "runs") == ["run"]


def test_a_runner_finishes_its_task_after_sigterm(hub, hubctl, tmp_path):
    caller, executor = hub.register_pair()
    runner = hubctl.spawn("agent", "--id", executor.id, "--exec", "sh", env={"A2A_TOKEN": executor.token})
    task = caller.send(executor, f"echo begun; until [ -e {tmp_path}/signal ]; do sleep 0.05; done; echo ended")
    wait_for_output(caller, task)

    runner.terminate()
    wait_for_log(runner, "finishing the running tasks")
    (tmp_path / "signal").touch()

    assert runner.wait(30) == 0
    assert get_output(caller.get_task(task)) == "begun\nended\n"


def test_a_streaming_task_finishes_across_a_hub_restart_longer_than_its_lease(make_hub, make_hubctl, tmp_path):
    hub = make_hub()
    caller, executor = hub.register_pair()
    lease_seconds = 9
    arguments = ["agent", "--id", executor.id, "--exec", "sh", "--lease", lease_seconds]
    make_hubctl(hub).spawn(*arguments, env={"A2A_TOKEN": executor.token})
    script = f"""
        echo run >> {tmp_path}/runs; echo before
        until [ -e {tmp_path}/signal ]; do sleep 0.05; done
        echo during; echo result > result.txt; touch {tmp_path}/done
    """
    task = caller.send(executor, script)
    wait_for_output(caller, task)

    hub.kill()
    restart_time = time.monotonic() + lease_seconds + 1
    (tmp_path / "signal").touch()
    wait_until((tmp_path / "done").exists)
    wait_until(lambda: time.monotonic() > restart_time, description="the outage to exceed the lease duration")
    hub.start()

    task = wait_for_turn_end(caller, task)
    assert (get_state(task), get_output(task)) == ("COMPLETED", "before\nduring\n")
    assert download_files(caller, task) == {"result.txt": b"result\n"}
    assert read_lines(tmp_path / "runs") == ["run"]
    assert get_output(send_and_wait(caller, executor, "echo after")) == "after\n"


def test_killing_a_runner_terminates_its_commands(hub, hubctl, find_printed_process):
    caller, executor = hub.register_pair()
    runner = hubctl.spawn("agent", "--id", executor.id, "--exec", "sh", env={"A2A_TOKEN": executor.token})
    grandchild = find_printed_process(caller, caller.send(executor, SIGTERM_IGNORING_GRANDCHILD))

    runner.kill()

    wait_until(lambda: not is_alive(grandchild), description="the grandchild to exit")


def test_a_process_that_leaves_the_process_group_and_writes_to_stdout_does_not_block_the_task(run_agent):
    caller, executor = run_agent("--exec", "sh")
    script = """
        setsid sh -c 'touch started; while echo tick; do sleep 0.05; done' &
        until [ -e started ]; do sleep 0.05; done
    """

    task = send_and_wait(caller, executor, script)

    assert get_state(task) == "COMPLETED"


def test_tasks_that_wait_for_one_channel_do_not_block_another(run_agent):
    caller, executor = run_agent("--exec", "sh", "--concurrency", 2)
    for _ in range(3):
        caller.send(executor, "sleep 120", contextId="busy")

    assert get_output(send_and_wait(caller, executor, "echo free")) == "free\n"
