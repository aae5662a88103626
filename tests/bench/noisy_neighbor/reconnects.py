"""Agents that reconnect their inbox streams after a restart, with latency between the hub and Postgres."""

import asyncio
import socket
import time
from contextlib import closing, suppress
from statistics import median

import psycopg

from harness import wait_until

from .connection import Connection, Request
from .result import Outcome
from .traffic import StreamGroup, Traffic, run_in_background
from .trial import Trial

POSTGRES_DELAY_SECONDS = 0.002
RECONNECT_TIMEOUT_SECONDS = 30
READINESS_TIMEOUT_SECONDS = 2


async def reconnect_two_tenants(trial: Trial) -> Outcome:
    """At full size, each tenant has 1,000 agents, the default limit."""
    return await _reconnect_agents(trial, 2, trial.scale_size(1000), trial.load_seconds)


async def reconnect_many_tenants(trial: Trial) -> Outcome:
    return await _reconnect_agents(trial, trial.scale_size(100), 100, trial.environment.options.select_size(20, 1))


async def _reconnect_agents(trial: Trial, tenant_count: int, agents_per_tenant: int, hold_seconds: float) -> Outcome:
    """All agents connect as soon as the port opens. This is the worst case: backoff would stagger them."""
    agents = [agent for tenant in await trial.register_tenants(tenant_count, agents_per_tenant) for agent in tenant]
    database_url = _start_delay_proxy(trial)
    round_trip_ms = _measure_round_trip(database_url)
    await trial.measure_idle(A2A_DATABASE_URL=database_url)
    trial.hub.stop()
    trial.hub.spawn()
    wait_until(lambda: _is_listening(trial.hub.port), description="the hub's port", interval=0.005)
    start_time, streams = time.monotonic(), StreamGroup(trial.traffic, agents)

    async def wait_for_streams() -> float | None:
        with suppress(TimeoutError):
            await asyncio.wait_for(streams.all_open_event.wait(), RECONNECT_TIMEOUT_SECONDS)
            return time.monotonic() - start_time

    # The readiness check is first, so that its connection precedes those of the agents in the listen queue.
    coroutines = [_wait_for_readiness(trial.hub.port), wait_for_streams(), *streams.build_readers()]
    async with run_in_background(coroutines) as (readiness_task, reconnect_task, *_):
        await readiness_task
        async with trial.measure_load():
            reconnect_seconds = await reconnect_task
            early_disconnect_count, open_count = streams.disconnect_count, streams.open_count
        if reconnect_seconds is None:
            result = (
                f"**{open_count:,} connected after {RECONNECT_TIMEOUT_SECONDS} s**; "
                f"{early_disconnect_count:,} disconnects"
            )
        else:
            await asyncio.sleep(start_time + reconnect_seconds + hold_seconds - time.monotonic())
            result = (
                f"All connected in {reconnect_seconds:.1f} s; {early_disconnect_count:,} disconnects until then, "
                f"{streams.disconnect_count - early_disconnect_count:,} in the next {hold_seconds:g} s"
            )
    return Outcome(
        f"{len(agents):,} agents of {tenant_count} tenants reconnect after a restart, "
        f"with a Postgres round trip of {round_trip_ms:.1f} ms",
        result,
    )


def _start_delay_proxy(trial: Trial) -> str:
    """Returns the database URL of the proxy."""
    postgres_port = trial.environment.stores.postgres_port
    proxy_port = int(trial.start_script("delay_proxy.py", postgres_port, POSTGRES_DELAY_SECONDS).stdout.readline())
    return trial.database_url.replace(f"127.0.0.1:{postgres_port}", f"127.0.0.1:{proxy_port}")


def _measure_round_trip(database_url: str) -> float:
    latencies_ms = []
    with psycopg.connect(database_url, autocommit=True) as database:
        for _ in range(21):
            start_time = time.monotonic()
            database.execute("SELECT 1")
            latencies_ms.append(1000 * (time.monotonic() - start_time))
    return median(latencies_ms)


def _is_listening(port: int) -> bool:
    with socket.socket() as probe_socket:
        return probe_socket.connect_ex(("127.0.0.1", port)) == 0


async def _wait_for_readiness(port: int) -> None:
    """Delays the probe, so that a 503 during startup is not attributed to the load, unless the load prolongs it."""
    with closing(Connection()) as connection, suppress(TimeoutError):
        async with asyncio.timeout(READINESS_TIMEOUT_SECONDS):
            while (await Traffic(port).send_request(connection, Request("GET", "/readyz"))).status != 200:
                await asyncio.sleep(0.01)
