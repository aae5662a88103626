"""Chunks appended to an artifact and streamed to the caller."""

from collections.abc import Iterator
from statistics import fmean, median

from . import workloads
from .environment import Environment
from .report import Row, compute_ratio

STREAM_COUNT = 4
# The Rust client batches the chunks that were queued during its previous call, up to this limit.
MAX_BATCH_CHUNKS = 256
BATCHED_CASE, UNBATCHED_CASE = f"Hub, up to {MAX_BATCH_CHUNKS} chunks per call", "Hub, 1 chunk per call"


def run_benchmark(environment: Environment) -> Iterator[Row]:
    # The peer drops a stream whose backlog exceeds 256 events.
    chunk_count, long_stream_chunks = environment.options.select_size((200, 10_000), (40, 100))
    with environment.start_hub() as hub, environment.start_peer("Rust peer", "chunks") as peer:
        (caller, batched_agent), (other_caller, unbatched_agent) = hub.register_pair(), hub.register_pair()
        with (
            environment.start_executors([batched_agent], MAX_BATCH_CHUNKS) as batched_process,
            environment.start_executors([unbatched_agent], 1) as unbatched_process,
        ):
            targets = {
                BATCHED_CASE: (
                    workloads.build_route(caller, batched_agent),
                    environment.get_process_groups(hub, batched_process),
                ),
                UNBATCHED_CASE: (
                    workloads.build_route(other_caller, unbatched_agent),
                    environment.get_process_groups(hub, unbatched_process),
                ),
                "Rust peer": (peer.route, peer.process_groups),
            }
            for route, _ in targets.values():
                environment.run_calls(
                    workloads.build_chunk_workload(route, 10).with_callers(STREAM_COUNT, call_count=STREAM_COUNT)
                )
            cases = {
                name: (workloads.build_chunk_workload(route, chunk_count).with_callers(STREAM_COUNT), process_groups)
                for name, (route, process_groups) in targets.items()
            }
            results = environment.run_interleaved(cases, units_per_call=chunk_count)
            long_stream_runs = environment.repeat_calls(
                workloads.build_chunk_workload(targets[UNBATCHED_CASE][0], long_stream_chunks).with_callers(
                    1, call_count=1
                )
            )

    for name, run_set in results.items():
        speedup, throughput = compute_ratio(run_set.rate, results["Rust peer"].rate), f"{run_set.rate:,.0f} chunks/s"
        result = throughput if name == "Rust peer" else f"{speedup:.1f}x the peer: {throughput}"
        target = "10x" if name == BATCHED_CASE else ""
        yield run_set.build_row(
            f"{STREAM_COUNT} streams of {chunk_count:,} chunks: {name}", result, target, speedup >= 10
        )
        yield run_set.build_cpu_row(name, "chunk")

    # One chunk's latency is mostly noise, so compare the means of a window at each end of the stream.
    window_size, interval_lists = (
        long_stream_chunks // 20,
        [run.latencies_ms for run in long_stream_runs.runs if run.success_count],
    )
    early_ms = median([fmean(intervals[10 : 10 + window_size]) for intervals in interval_lists] or [0])
    late_ms = median([fmean(intervals[-window_size:]) for intervals in interval_lists] or [0])
    yield Row(
        f"The {window_size} chunks up to chunk {long_stream_chunks:,} against those from chunk 10, 1 per call",
        f"{compute_ratio(late_ms, early_ms):.2f}x: {late_ms:.2f} against {early_ms:.2f} ms each",
        "the same, within 20%",
        late_ms <= 1.2 * early_ms,
        long_stream_runs.failed_count,
        {"early_ms": early_ms, "late_ms": late_ms},
    )
