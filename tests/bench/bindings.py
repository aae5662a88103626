"""The round-trip throughput of each protocol binding, relative to JSON-RPC."""

from collections.abc import Iterator

from . import workloads
from .environment import Environment
from .report import Row


def run_benchmark(environment: Environment) -> Iterator[Row]:
    with environment.start_hub() as hub, environment.start_echo_pair(hub) as (caller, executor, target):
        cases = {}
        for name, workload in workloads.build_binding_workloads(caller, executor).items():
            # A job's caller sleeps between polls, so twice as many callers are needed to saturate the hub.
            cases[name] = (
                workload.with_callers(
                    environment.options.saturating_caller_count * (2 if "job" in workload.expect else 1)
                ),
                target.process_groups,
            )
        results = environment.run_interleaved(cases)
    json_rpc_runs = results.pop("JSON-RPC")
    yield json_rpc_runs.build_row("JSON-RPC")
    for name, run_set in results.items():
        yield run_set.build_ratio_row(name, json_rpc_runs, 0.7)
