"""Blocking sends through the hub to `hubctl agent --echo`, compared with A2A servers that are called directly."""

from collections.abc import Iterator
from contextlib import ExitStack

from . import workloads
from .environment import Environment
from .report import Row, compute_ratio, format_callers, format_size
from .runs import RunSet

# Text size in bytes, caller counts, and the target speedup over the Rust peer.
CASES = [
    (256, (1, 16, 64, 256), 10),
    (16 << 10, (8, 64), 3),
    (128 << 10, (4, 32), None),
    (1 << 20, (2, 8), 1.5),
]


def run_benchmark(environment: Environment) -> Iterator[Row]:
    for text_bytes, caller_counts, target_speedup in CASES:
        yield from _measure_size(
            environment, text_bytes, environment.options.select_size(caller_counts, caller_counts[:2]), target_speedup
        )


def _measure_size(
    environment: Environment, text_bytes: int, caller_counts: tuple[int, ...], target_speedup: float | None
) -> Iterator[Row]:
    results: dict[int, dict[str, RunSet]] = {}
    with ExitStack() as stack:
        *_, hub_target = stack.enter_context(environment.start_echo_pair(stack.enter_context(environment.start_hub())))
        targets = {"Hub": hub_target}
        for name in ["Rust peer", "Python peer"] if environment.options.has_python_peer else ["Rust peer"]:
            targets[name] = stack.enter_context(environment.start_peer(name))
            environment.warm_up(targets[name])
        for caller_count in caller_counts:
            results[caller_count] = environment.run_interleaved(
                {
                    name: (
                        workloads.build_echo_workload([target.route], text_bytes).with_callers(caller_count),
                        target.process_groups,
                    )
                    for name, target in targets.items()
                }
            )
            for name, run_set in results[caller_count].items():
                case_label = f"{format_size(text_bytes)}, {format_callers(caller_count)}"
                yield run_set.build_row(f"{case_label}: {name}", case=case_label, server=name)

    peak_runs = {
        name: max((runs_by_server[name] for runs_by_server in results.values()), key=lambda run_set: run_set.rate)
        for name in targets
    }
    for name, run_set in peak_runs.items():
        yield run_set.build_cpu_row(f"{format_size(text_bytes)}, {name} at peak throughput")
    hub_runs = peak_runs.pop("Hub")
    for name, peer_runs in peak_runs.items():
        speedup, has_target = compute_ratio(hub_runs.rate, peer_runs.rate), target_speedup and name == "Rust peer"
        yield Row(
            f"**{format_size(text_bytes)}, peak against the {name}'s peak**",
            f"{speedup:.1f}x: {hub_runs.rate:,.0f} against {peer_runs.rate:,.0f} tasks/s",
            f"{target_speedup}x" if has_target else "",
            speedup >= (target_speedup or 0),
            hub_runs.failed_count + peer_runs.failed_count,
            {"speedup": speedup},
        )
    if 1 in results:
        hub_runs, peer_runs = results[1]["Hub"], results[1]["Rust peer"]
        result = f"{hub_runs.p50:.2f} against {peer_runs.p50:.2f} ms"
        label = "**One caller's p50 against the Rust peer's**"
        yield Row(
            label, result, "no higher", hub_runs.p50 <= peer_runs.p50, hub_runs.failed_count + peer_runs.failed_count
        )
