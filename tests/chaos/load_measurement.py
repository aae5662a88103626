"""Measures a hub under excess load (`overload`) or under a long constant load (`soak`). Requires wrk."""

import argparse
import resource
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import psycopg

from harness import Agent, Hub, Hubctl, HubFactory, Stores, assert_success, build_message, get_state, make_unique_name
from harness.system import find_program

from .stores import start_stores

MAX_SUBMISSIONS = 512
OVERLOAD_SECONDS = 10
# Pairs of connection count and backoff in ms after a rejection.
LOAD_LEVELS = [(MAX_SUBMISSIONS // 2, 0), (1024, 1000), (4096, 1000), (1024, 0)]
SOAK_MINUTES = 8


@contextmanager
def start_echo_pair(hub: Hub) -> Iterator[tuple[Agent, Agent]]:
    caller, executor = hub.register_pair()
    with closing(Hubctl(hub.url, hub.log_path.with_name(make_unique_name("echo")))) as hubctl:
        hubctl.spawn("agent", "--id", executor.id, "--echo", "--concurrency", 256, env={"A2A_TOKEN": executor.token})
        measure_round_trip(caller, executor)
        yield caller, executor


def measure_round_trip(caller: Agent, executor: Agent) -> float:
    started_at = time.monotonic()
    task = assert_success(caller.call_a2a_method(executor, "SendMessage", {"message": build_message()}))["task"]
    assert get_state(task) == "COMPLETED"
    return time.monotonic() - started_at


def start_wrk(
    agent_pair: tuple[Agent, Agent], connection_count: int, duration_seconds: int, delay_ms: int, backoff_ms: int
) -> subprocess.Popen[str]:
    caller, executor = agent_pair
    script_path = str(Path(__file__).with_suffix(".lua"))
    load_options = ["-t1", f"-c{connection_count}", f"-d{duration_seconds}", "--timeout", "10", "-s", script_path]
    target_options = ["-H", f"Authorization: Bearer {caller.token}", f"{executor.url}message:send"]
    command = [str(find_program("wrk")), *load_options, *target_options, "--", str(delay_ms), str(backoff_ms)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def read_send_counts(wrk_process: subprocess.Popen[str]) -> list[int]:
    """Returns the numbers of completed, rejected and failed sends."""
    return [int(count) for count in wrk_process.communicate()[0].splitlines()[-1].split()]


def measure_overload(hubs: HubFactory) -> None:
    hub = hubs(A2A_MAX_CONCURRENT_SUBMISSIONS=MAX_SUBMISSIONS)
    print("| Callers | Retry delay | Completed/s | Rejected/s | Errors | Another tenant, median and maximum |")
    print("|---|---|---|---|---|---|")
    with start_echo_pair(hub) as load_pair, start_echo_pair(hub) as control_pair:
        for connection_count, backoff_ms in LOAD_LEVELS:
            wrk_process, latencies_ms = start_wrk(load_pair, connection_count, OVERLOAD_SECONDS, 0, backoff_ms), []
            while wrk_process.poll() is None:
                latencies_ms.append(1000 * measure_round_trip(*control_pair))
                time.sleep(0.05)
            completed_count, rejected_count, error_count = read_send_counts(wrk_process)
            print(
                f"| {connection_count:,} | {'1 s' if backoff_ms else 'None'} | {completed_count // OVERLOAD_SECONDS:,}"
                f" | {rejected_count // OVERLOAD_SECONDS:,} | {error_count}"
                f" | {statistics.median(latencies_ms):.0f} ms, {max(latencies_ms):.0f} ms |",
                flush=True,
            )


def measure_soak(hubs: HubFactory) -> None:
    hub = hubs(A2A_RETENTION=10, A2A_SWEEP_INTERVAL=1)
    assert hub.process
    print("| Minute | Tasks stored | Database | Hub's memory |\n|---|---|---|---|")
    with (
        start_echo_pair(hub) as agent_pair,
        psycopg.connect(hub.settings["A2A_DATABASE_URL"], autocommit=True) as database,
    ):
        wrk_process = start_wrk(agent_pair, 32, 60 * SOAK_MINUTES, 100, 1000)
        for minute in range(1, SOAK_MINUTES + 1):
            time.sleep(60)
            [(task_count, database_bytes)] = database.execute(
                "SELECT count(*), pg_database_size(current_database()) FROM router.task"
            )
            resident_bytes = psutil.Process(hub.process.pid).memory_info().rss
            print(
                f"| {minute} | {task_count:,} | {database_bytes / 1e6:.0f} MB | {resident_bytes / 1e6:.0f} MB |",
                flush=True,
            )
        print("\n{:,} completed, {:,} rejected, {:,} errors".format(*read_send_counts(wrk_process)))


def main() -> None:
    measurements = {"overload": measure_overload, "soak": measure_soak}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=measurements)
    run_measurement = measurements[parser.parse_args().measurement]
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    with start_stores(Stores) as stores, closing(HubFactory(stores)) as hubs:
        run_measurement(hubs)


if __name__ == "__main__":
    main()
