"""Three `hubctl agent` replicas of one agent."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from agent_helpers import get_output, read_lines, wait_for_output, wait_for_turn_end

from harness import assert_success, get_state, get_text, wait_until
from harness.system import kill_processes, list_descendants

TASK_COUNT = 200
SMALL_TASK_COUNT = 40
# The run time of TASK_COUNT commands depends on the machine.
TIMEOUT_SECONDS = 600


@pytest.fixture
def worker_pool(hub, make_hubctl, tmp_path):
    """A caller, the agent, and a function that starts one of the agent's replicas with its own token."""
    caller, executor = hub.register_pair()

    def start_worker(name, command, *options):
        return make_hubctl(hub).spawn(
            *("agent", "--id", executor.id, "--owner", executor.owner, "--instance", name),
            *("--exec", command, "--workspaces", tmp_path / "workspaces", *options),
            env={"A2A_OWNER_TOKEN": executor.user_token, "WORKER": name},
        )

    return caller, executor, start_worker


def kill_worker(worker):
    command_processes = list_descendants(worker.pid)
    worker.kill()
    worker.wait()
    kill_processes(command_processes)


def send_tasks(caller, executor, task_count):
    with ThreadPoolExecutor(4) as thread_pool:
        return list(thread_pool.map(lambda number: caller.send(executor, f"job {number}")["id"], range(task_count)))


def wait_for_all_tasks(caller):
    def has_active_tasks():
        active_states = ("TASK_STATE_SUBMITTED", "TASK_STATE_WORKING")
        return any(
            assert_success(caller.get("/relay/tasks", params={"state": state, "limit": 1})) for state in active_states
        )

    def list_tasks_if_all_ended():
        if has_active_tasks():
            return None
        tasks = assert_success(caller.get("/relay/tasks", params={"limit": TASK_COUNT}))
        return tasks if all(get_state(task) not in ("SUBMITTED", "WORKING") for task in tasks) else None

    return {
        task["id"]: task
        for task in wait_until(list_tasks_if_all_ended, TIMEOUT_SECONDS, "every task to end", interval=0.5)
    }


def test_three_workers_share_the_tasks_and_run_each_exactly_once(worker_pool, tmp_path):
    caller, executor, start_worker = worker_pool
    # The barrier blocks each command until all three workers have claimed a task.
    barrier_command = f"cd {tmp_path}; touch $WORKER; until [ -e a -a -e b -a -e c ]; do sleep 0.05; done"
    for name in "abc":
        start_worker(name, f'{barrier_command}; echo "$A2A_TASK_ID $WORKER" >> runs; cat', "--concurrency", 4)

    task_ids = send_tasks(caller, executor, SMALL_TASK_COUNT)
    tasks = wait_for_all_tasks(caller)

    runs = [line.split() for line in read_lines(tmp_path / "runs")]
    assert sorted(task_id for task_id, _ in runs) == sorted(task_ids)
    assert {worker for _, worker in runs} == set("abc")
    assert [get_text(tasks[task_id]) for task_id in task_ids] == [f"job {number}" for number in range(SMALL_TASK_COUNT)]


@pytest.mark.timeout(TIMEOUT_SECONDS)
def test_a_killed_workers_tasks_are_reassigned_and_no_other_task_runs_twice(worker_pool, tmp_path):
    caller, executor, start_worker = worker_pool
    record_command = f'echo "$A2A_TASK_ID" >> {tmp_path}/$WORKER'
    # After 10 tasks the target worker stalls, so it holds four leases when it is killed.
    stall_command = (
        f'if [ "$(wc -l < {tmp_path}/target)" -gt 10 ]; then echo "$A2A_TASK_ID" >> {tmp_path}/held; sleep 900; fi'
    )
    target_worker = start_worker("target", f"{record_command}; {stall_command}; cat", "--concurrency", 4, "--lease", 10)
    for name in "ab":
        start_worker(name, f"{record_command}; cat", "--concurrency", 4, "--lease", 300)

    with ThreadPoolExecutor(1) as thread_pool:
        send_future = thread_pool.submit(send_tasks, caller, executor, TASK_COUNT)
        wait_until(lambda: len(read_lines(tmp_path / "held")) == 4, TIMEOUT_SECONDS, "the target worker to stall")
        # A worker claims its next task before the hub has stored the last result, and that task would run again too.
        for task_id in set(read_lines(tmp_path / "target")) - set(read_lines(tmp_path / "held")):
            caller.wait_for_state(task_id, "completed")
        kill_worker(target_worker)
        task_ids = send_future.result()
    tasks = wait_for_all_tasks(caller)

    runs = Counter(task_id for name in ("target", "a", "b") for task_id in read_lines(tmp_path / name))
    assert runs == Counter(task_ids + read_lines(tmp_path / "held"))
    assert [get_text(tasks[task_id]) for task_id in task_ids] == [f"job {number}" for number in range(TASK_COUNT)]


def test_a_killed_workers_task_that_had_output_fails_with_a_reason(worker_pool, tmp_path):
    caller, executor, start_worker = worker_pool
    target_worker = start_worker("target", "echo half; sleep 120", "--lease", 4)
    task = caller.send(executor)
    wait_for_output(caller, task)
    start_worker("healthy", f"touch {tmp_path}/ran")

    kill_worker(target_worker)

    task = wait_for_turn_end(caller, task)
    assert (get_state(task), get_output(task)) == ("FAILED", "half\n")
    assert get_text(task)
    assert not (tmp_path / "ran").exists()
