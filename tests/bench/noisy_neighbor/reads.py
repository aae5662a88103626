"""Reads that are expensive because of the data that a tenant has stored."""

import asyncio
import itertools
import time
from collections.abc import Callable
from contextlib import closing

from harness import Agent, build_message, build_rpc_body, make_unique_name

from ..workloads import generate_text
from .connection import Request
from .result import Outcome
from .traffic import (
    CallSamples,
    ItemCounter,
    build_get_request,
    build_post_request,
    build_send_request,
    build_stream_request,
    poll_until,
    run_in_background,
    send_seed_requests,
)
from .trial import Trial

LARGE_TASK_MIB = 30
LISTED_TASK_COUNT, LISTED_ARTIFACT_KIB = 100, 256
CHUNK_COUNT = 30_000
ARTIFACTS_PER_UPDATE = 1000
# The delay between requests in single-caller latency measurements. Without it, a fast call would saturate a core.
CALL_PAUSE_SECONDS = 0.01
# The router writes the checkpoint of a task's replaced artifacts in the background, within about 1 s.
CHECKPOINT_SECONDS = 2
INBOX_TIMEOUT_SECONDS = 30


async def read_large_task(trial: Trial) -> Outcome:
    reader_count, request = trial.scale_size(40), await _seed_large_task(trial)
    samples = await _measure_callers(trial, reader_count, lambda: request)
    return Outcome(f"{reader_count} readers of one {LARGE_TASK_MIB} MiB task", _format_calls(samples, "gets"))


async def stall_large_reads(trial: Trial) -> Outcome:
    reader_count, request, stalled_count = trial.scale_size(40), await _seed_large_task(trial), 0

    async def stall_read() -> None:
        nonlocal stalled_count
        with closing(await trial.traffic.open_with_retries(request)) as connection:
            if connection.transport:
                connection.transport.pause_reading()
                stalled_count += 1
                await connection.response_ended.wait()

    await trial.measure_idle()
    async with run_in_background(stall_read() for _ in range(reader_count)), trial.measure_load():
        await asyncio.sleep(trial.load_seconds)
    return Outcome(
        f"{reader_count} stalled readers of one {LARGE_TASK_MIB} MiB task", f"{stalled_count} responses held"
    )


async def list_tasks_with_artifacts(trial: Trial) -> Outcome:
    caller_count, (caller, executor) = trial.scale_size(32), trial.hub.register_pair()
    artifact = _build_artifact("report", generate_text(LISTED_ARTIFACT_KIB << 10))
    tasks = [caller.send(executor) for _ in range(LISTED_TASK_COUNT)]
    updates = (_build_update(executor, task, state="TASK_STATE_COMPLETED", artifacts=[artifact]) for task in tasks)
    await send_seed_requests(trial.hub.port, updates, concurrency=4)
    body = build_rpc_body("ListTasks", {"pageSize": LISTED_TASK_COUNT, "includeArtifacts": True})
    request = build_post_request(caller, f"/agents/{executor.id}/", body)
    samples = await _measure_callers(trial, caller_count, lambda: request)
    return Outcome(
        f"{caller_count} concurrent lists of {LISTED_TASK_COUNT} tasks with {LISTED_ARTIFACT_KIB} KiB artifacts",
        _format_calls(samples, "lists"),
    )


async def read_chunked_task(trial: Trial) -> Outcome:
    caller_count, artifact = trial.scale_size(32), _build_artifact("response", generate_text(24))
    request = await _seed_task(trial, [artifact] + [artifact | {"append": True}] * (CHUNK_COUNT - 1))
    samples = await _measure_callers(trial, caller_count, lambda: request)
    return Outcome(
        f"{caller_count} concurrent gets of a task with {CHUNK_COUNT:,} chunks", _format_calls(samples, "gets")
    )


async def read_replaced_artifact(trial: Trial) -> Outcome:
    version_count = trial.scale_size(100_000)
    request = await _seed_task(trial, [_build_artifact("progress", f"{index}") for index in range(version_count)])
    await asyncio.sleep(CHECKPOINT_SECONDS)
    samples = await _measure_callers(trial, 1, lambda: request, CALL_PAUSE_SECONDS)
    return Outcome(
        f"Gets of a task whose artifact was replaced {version_count:,} times", _format_calls(samples, "gets")
    )


async def use_named_grants(trial: Trial) -> Outcome:
    agent_count = trial.scale_size(1000)
    callers, executors = await trial.register_tenants(2, agent_count)
    grants = (
        build_post_request(
            grantor, "/relay/contacts/allow", {"ownerUserId": grantor.owner, "allowPrincipalId": agent.id}
        )
        for grantor, agents in ((callers[0], executors), (executors[0], callers))
        for agent in agents
    )
    await send_seed_requests(trial.hub.port, grants)
    caller, executor, card_samples, send_samples = callers[0], executors[0], CallSamples(), CallSamples()
    card_request = Request("GET", f"/agents/{executor.id}/.well-known/agent-card.json", caller.token)

    def build_named_send() -> Request:
        return build_send_request(caller, executor, contextId=make_unique_name("project"))

    await trial.measure_idle()
    coroutines = [
        trial.traffic.repeat_request(lambda: card_request, card_samples, CALL_PAUSE_SECONDS),
        trial.traffic.repeat_request(build_named_send, send_samples, CALL_PAUSE_SECONDS),
    ]
    async with run_in_background(coroutines), trial.measure_load():
        await asyncio.sleep(trial.load_seconds)
    return Outcome(
        f"Two tenants allow {agent_count:,} of each other's agents by name",
        f"Card: {card_samples.format_latency()}; send with a named context: {send_samples.format_latency()}",
    )


async def replay_open_tasks(trial: Trial) -> Outcome:
    task_count, (caller, executor) = trial.scale_size(100_000), trial.hub.register_pair()
    await send_seed_requests(trial.hub.port, (build_send_request(caller, executor) for _ in range(task_count)))

    async def measure_item_rate(query: str, duration_seconds: float) -> float:
        """Opens the stream again whenever it has delivered every task."""
        start_time, item_count = time.monotonic(), 0
        while (remaining_seconds := start_time + duration_seconds - time.monotonic()) > 0:
            item_count += (await _read_inbox(trial, executor, query, task_count, remaining_seconds))[0]
        return item_count / (time.monotonic() - start_time)

    await trial.measure_idle()
    async with trial.measure_load():
        item_rate = await measure_item_rate("", trial.load_seconds)
    cursor_item_rate = await measure_item_rate("?after=0", trial.load_seconds / 3)
    return Outcome(
        f"An inbox stream with no cursor, {task_count:,} open tasks",
        f"{item_rate:,.0f} items/s, against {cursor_item_rate:,.0f} with `?after=0`",
    )


async def replay_long_task(trial: Trial) -> Outcome:
    turn_count, (caller, executor), text = trial.scale_size(1000), trial.hub.register_pair(), generate_text(200)
    task = caller.send(executor, text)
    turns = (
        (
            _build_update(executor, task, state="TASK_STATE_INPUT_REQUIRED", message=build_message(text, "ROLE_AGENT")),
            build_send_request(caller, executor, text, taskId=task["id"]),
        )
        for _ in range(turn_count - 1)
    )
    await send_seed_requests(trial.hub.port, itertools.chain.from_iterable(turns), concurrency=1)
    await trial.measure_idle()
    async with trial.measure_load():
        start_time = time.monotonic()
        item_count, body_bytes = await _read_inbox(trial, executor, "?after=0", turn_count, INBOX_TIMEOUT_SECONDS)
        read_seconds = time.monotonic() - start_time
        while (remaining_seconds := start_time + trial.load_seconds - time.monotonic()) > 0:
            await _read_inbox(trial, executor, "?after=0", turn_count, remaining_seconds)
    return Outcome(
        f"Repeated reads of the inbox items of a task with {turn_count:,} turns",
        f"{item_count:,} items total {body_bytes / 1e6:,.1f} MB, read in {read_seconds:.2f} s",
    )


async def _read_inbox(trial: Trial, agent: Agent, query: str, expected_count: int, timeout: float) -> tuple[int, int]:
    """Streams until `expected_count` items or `timeout`. Returns the numbers of items and of bytes received."""
    counter, received_bytes, is_line_complete = ItemCounter(), 0, False

    def count_data(data: bytes) -> None:
        nonlocal received_bytes, is_line_complete
        counter.count_items(data)
        received_bytes, is_line_complete = received_bytes + len(data), data.endswith(b"\n")

    async def read_stream() -> None:
        with closing(await trial.traffic.open_with_retries(build_stream_request(agent, query), count_data)) as stream:
            await stream.response_ended.wait()

    async with run_in_background([read_stream()]) as (reader_task,):
        await poll_until(
            lambda: reader_task.done() or (counter.item_count >= expected_count and is_line_complete), timeout
        )
    return counter.item_count, received_bytes


async def _measure_callers(
    trial: Trial, caller_count: int, build_request: Callable[[], Request], pause_seconds: float = 0
) -> CallSamples:
    samples = CallSamples()
    await trial.measure_idle()
    callers = (trial.traffic.repeat_request(build_request, samples, pause_seconds) for _ in range(caller_count))
    async with run_in_background(callers), trial.measure_load():
        await asyncio.sleep(trial.load_seconds)
    return samples


async def _seed_large_task(trial: Trial) -> Request:
    text = generate_text(1 << 20)
    return await _seed_task(trial, [_build_artifact(f"part-{index}", text) for index in range(LARGE_TASK_MIB)], 5)


async def _seed_task(trial: Trial, artifacts: list[dict], batch_size: int = ARTIFACTS_PER_UPDATE) -> Request:
    """Creates a task, applies `artifacts` to it in order, and returns the request that gets it."""
    caller, executor = trial.hub.register_pair()
    task = caller.send(executor)
    updates = (
        _build_update(executor, task, state="TASK_STATE_WORKING", artifacts=artifacts[offset : offset + batch_size])
        for offset in range(0, len(artifacts), batch_size)
    )
    await send_seed_requests(trial.hub.port, updates, concurrency=1)
    return build_get_request(caller, task)


def _build_artifact(artifact_id: str, text: str) -> dict:
    return {"artifactId": artifact_id, "parts": [{"text": text}]}


def _build_update(executor: Agent, task: dict, **body: object) -> Request:
    return build_post_request(executor, f"/relay/tasks/{task['id']}/update", body)


def _format_calls(samples: CallSamples, plural_noun: str) -> str:
    if not samples.latencies_ms:
        return f"No {plural_noun} completed"
    size_text = f"{samples.body_bytes / 1e6:.1f} MB" if samples.body_bytes >= 1e6 else f"{samples.body_bytes:,} bytes"
    return f"{len(samples.latencies_ms):,} {plural_noun} of {size_text}, {samples.format_latency()}"
