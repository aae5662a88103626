"""Another tenant's latency while a noisy tenant loads a hub with the default limits, at full size and at a tenth.

The other tenant sends a task and gets it every 20 ms, one request at a time, so a stall is a single sample. Its
latencies are ratios to the same percentile on the idle hub, measured immediately before; the target is 3x. "Failed"
counts its requests, which time out after 5 s. CPU is the utilization of all cores, including the stores and the load
generator. Each row is a single run on a new hub. After a restart, the latencies are those until all agents are
connected, and include the other tenant's own cache misses.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack

import uvloop

from ..environment import Environment
from ..report import Row
from . import reads, reconnects, streams, writes
from .result import TABLE_HEADER
from .trial import Trial

__all__ = ["LOADS", "SIZE_DIVISORS", "TABLE_HEADER", "run_benchmark"]

LOADS = {
    "reconnect": reconnects.reconnect_two_tenants,
    "slow-credentials": streams.delay_credential_checks,
    "large-task": reads.read_large_task,
    "stalled-readers": reads.stall_large_reads,
    "uploads": writes.upload_to_paused_store,
    "inline-parts": writes.send_inline_parts,
    "fan-out": streams.fan_out_inbox,
    "lists": reads.list_tasks_with_artifacts,
    "chunked-task": reads.read_chunked_task,
    "named-grants": reads.use_named_grants,
    "open-tasks": reads.replay_open_tasks,
    "long-task": reads.replay_long_task,
    "replaced-artifact": reads.read_replaced_artifact,
    "descriptors": streams.exhaust_descriptors,
    "fleet": reconnects.reconnect_many_tenants,
}
SIZE_DIVISORS = {"tenth": 10, "full": 1}


def run_benchmark(environment: Environment) -> Iterator[Row]:
    for load_name in environment.options.load_names:
        for size_name in environment.options.size_names:
            start_time = time.monotonic()
            row = _run_trial(environment, load_name, SIZE_DIVISORS[size_name])
            row.metrics |= {"load": load_name, "size": size_name, "seconds": time.monotonic() - start_time}
            yield row


def _run_trial(environment: Environment, load_name: str, size_divisor: int) -> Row:
    # With no rate limit, the messages of seeding do not count against the default limit that applies afterwards.
    with environment.start_hub(A2A_TASKS_PER_MINUTE=0) as hub, ExitStack() as exit_stack:
        trial = Trial(environment, hub, size_divisor, exit_stack)
        # The hub factory identifies the database to drop by its URL, which a load may replace with a proxy's.
        exit_stack.callback(hub.settings.update, A2A_DATABASE_URL=trial.database_url)
        outcome = uvloop.run(LOADS[load_name](trial))
    status_counts, unexpected_responses = trial.traffic.status_counts, trial.traffic.unexpected_responses
    environment.record_results(
        status_counts.total() - len(unexpected_responses),
        len(unexpected_responses),
        next(iter(unexpected_responses), None),
    )
    return trial.measurement.build_row(outcome, status_counts, len(unexpected_responses))
