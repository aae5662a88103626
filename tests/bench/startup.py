"""The time from starting `a2a-hub up --split` on existing data until `/readyz` returns 200."""

import time
from collections.abc import Iterator
from statistics import median

from harness import Hub, assert_success

from . import workloads
from .environment import Environment
from .report import Row


def measure_restart(environment: Environment, hub: Hub, name: str) -> Row:
    durations = []
    for _ in range(environment.options.round_count):
        hub.stop()
        start_time = time.monotonic()
        hub.start()
        durations.append(time.monotonic() - start_time)
    return Row(name, f"{median(durations):.2f} s", "under 2 s", median(durations) < 2, metrics={"seconds": durations})


def run_benchmark(environment: Environment) -> Iterator[Row]:
    with environment.start_hub(own_stores=True) as hub:
        with environment.start_echo_pair(hub) as (caller, _, target):
            task_count = environment.run_calls(
                workloads.build_echo_workload([target.route]).with_callers(environment.options.saturating_caller_count)
            ).success_count
        row = measure_restart(
            environment, hub, f"Start to ready on {task_count:,} tasks, starting its own Postgres, Redis and S3"
        )
        row.failed_count = int(not assert_success(caller.get("/relay/tasks", params={"limit": 1})))
        environment.record_results(1 - row.failed_count, row.failed_count, "the task list was empty after a restart")
    yield row
