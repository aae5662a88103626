"""The latency from a send's scheduled time to its item on the executor's inbox stream, at a fixed rate."""

from collections.abc import Iterator
from dataclasses import asdict

from . import workloads
from .environment import Environment
from .report import Row
from .runs import RunSet
from .workloads import Route


def run_benchmark(environment: Environment) -> Iterator[Row]:
    """The echo agent also completes every task, so the hub runs at half of its capacity plus the inbox stream."""
    with environment.start_hub() as hub, environment.start_echo_pair(hub) as (_, executor, target):
        capacity_runs = environment.repeat_calls(
            workloads.build_echo_workload([target.route]).with_callers(environment.options.saturating_caller_count)
        )
        yield capacity_runs.build_row("Capacity, closed loop")
        send_workload, send_rate = workloads.build_submit_workload([target.route]), max(capacity_runs.rate / 2, 1)
        workload = {
            "send": asdict(send_workload.routes[0]),
            "inbox": asdict(Route(f"{hub.url}/relay/stream/{executor.id}", executor.token)),
            "body": send_workload.body,
            "per_second": send_rate,
            "count": int(send_rate * environment.options.seconds) + 1,
        }
        run_set = RunSet(
            [environment.run_workload({"delivery": workload}) for _ in range(environment.options.round_count)]
        )
    name = f"Send to inbox, open loop at {send_rate:,.0f} tasks/s"
    max_p99 = max(run.get_percentile(0.99) for run in run_set.runs)
    result = f"p50 {run_set.p50:.1f} ms, p99 {run_set.p99:.1f} ms; maximum p99 {max_p99:.1f} ms"
    yield run_set.build_row(name, result, "p99 under 25 ms", run_set.p99 < 25)
