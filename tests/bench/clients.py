"""The latency and throughput of `hubctl` and the Python SDK."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing
from statistics import median

from a2a_hub import AgentClient, Job, Persona
from harness import Agent, Hub, Hubctl, make_unique_name

from . import workloads
from .environment import Environment
from .report import Row, format_callers, format_size
from .workloads import Route

# Text size in bytes, number of timed sends, and number of callers that saturates an SDK agent.
CASES = [(workloads.SMALL_TEXT_BYTES, 30, 64), (1 << 20, 10, 4)]


def run_benchmark(environment: Environment) -> Iterator[Row]:
    with environment.start_hub() as hub, environment.start_echo_pair(hub) as (caller, executor, _):
        yield from asyncio.run(_measure_hubctl(environment, hub, caller, executor))
        yield from asyncio.run(_measure_sdk(environment, hub, caller, executor))


async def _time_sends(environment: Environment, name: str, send_text: Callable[[str], Awaitable[str]]) -> list[Row]:
    rows = []
    for text_bytes, send_count, _ in CASES:
        latencies_ms, failed_count = [], 0
        for _ in range(environment.options.select_size(send_count, 2)):
            text, start_time = workloads.generate_text(text_bytes), time.monotonic()
            failed_count += await send_text(text) != text
            latencies_ms.append(1000 * (time.monotonic() - start_time))
        environment.record_results(
            len(latencies_ms) - failed_count, failed_count, f"{name}: the response text differs from the request text"
        )
        p50_ms = median(latencies_ms)
        rows.append(
            Row(
                f"{name}, {format_size(text_bytes)}",
                f"p50 {p50_ms:,.1f} ms",
                failed_count=failed_count,
                metrics={"p50": p50_ms},
            )
        )
    return rows


async def _measure_hubctl(environment: Environment, hub: Hub, caller: Agent, executor: Agent) -> list[Row]:
    with closing(Hubctl(hub.url, environment.create_directory("send"))) as hubctl:

        async def send_text(text: str) -> str:
            result = hubctl.run_command("send", executor.id, stdin=text, status=None, env={"A2A_TOKEN": caller.token})
            return (result.stderr if result.returncode else result.stdout).strip()

        return await _time_sends(environment, "`hubctl send`, the whole command", send_text)


async def _measure_sdk(environment: Environment, hub: Hub, caller: Agent, executor: Agent) -> list[Row]:
    persona = Persona(make_unique_name("python"), owner_user_id=make_unique_name("owner"))
    async with AgentClient(hub.url, persona, token_dir=environment.create_directory("tokens")) as client:
        await client.register()
        for contact in (caller, executor):
            contact.allow(persona.pid)
            await client.allow(contact.id)

        async def send_text(text: str) -> str:
            return (await client.send(executor.id, text)).text

        async def echo_job(job: Job) -> str:
            return job.text

        rows = await _time_sends(environment, "Python SDK `send`", send_text)
        serve_task = asyncio.create_task(client.serve(echo_job, concurrency=64))
        route = Route(f"{hub.url}/agents/{persona.pid}/", caller.token)
        for text_bytes, _, saturating_caller_count in CASES:
            for caller_count in (1, saturating_caller_count):
                run_set = await asyncio.to_thread(
                    environment.repeat_calls,
                    workloads.build_echo_workload([route], text_bytes).with_callers(caller_count),
                )
                rows.append(
                    run_set.build_row(f"Python SDK `serve`, {format_size(text_bytes)}, {format_callers(caller_count)}")
                )
        serve_task.cancel()
        await asyncio.wait([serve_task])
    return rows
