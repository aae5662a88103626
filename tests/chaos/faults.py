"""Fault injectors. Each is a coroutine that returns when its fault ends."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import psutil

from .cluster import SERVICES, Cluster, wait_until_listening
from .record import POSTGRES_FAILOVER, POSTGRES_SWITCHOVER, REDIS_FAILOVER


@dataclass
class FaultContext:
    cluster: Cluster
    duration_seconds: float
    rng: random.Random


async def kill_service(service: str, context: FaultContext) -> None:
    """Kills one replica, or both with probability 0.25. The fault ends when they are spawned, before they are ready."""
    replicas = context.rng.sample(context.cluster.replicas[service], context.rng.choice([1, 1, 1, 2]))
    for replica in replicas:
        replica.kill()
    await asyncio.sleep(context.duration_seconds)
    for replica in replicas:
        replica.spawn()


async def suspend_processes(processes: list[psutil.Process], duration_seconds: float) -> None:
    try:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        await asyncio.sleep(duration_seconds)
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


async def suspend_service(service: str, context: FaultContext) -> None:
    replica = context.rng.choice(context.cluster.replicas[service])
    assert replica.process
    await suspend_processes([psutil.Process(replica.process.pid)], context.duration_seconds)


async def suspend_store(name: str, context: FaultContext) -> None:
    await suspend_processes(context.cluster.stores.list_processes(name), context.duration_seconds)


async def crash_store(name: str, context: FaultContext) -> None:
    await asyncio.to_thread(context.cluster.stores.crash_server, name)
    await asyncio.sleep(context.duration_seconds)
    await asyncio.to_thread(context.cluster.stores.restart_server, name)


async def flush_redis(context: FaultContext) -> None:
    for _ in range(5):
        await asyncio.sleep(context.duration_seconds / 5)
        assert await asyncio.to_thread(context.cluster.stores.redis.master.run_command, "FLUSHALL") == "OK"


async def promote_postgres_standby(is_crash: bool, context: FaultContext) -> None:
    """Crashes the primary, or restarts it as a read-only standby. The fault ends with the promotion."""
    postgres = context.cluster.stores.postgres
    await asyncio.to_thread(postgres.restore_replication)
    await asyncio.to_thread(postgres.primary.crash if is_crash else postgres.demote_primary)
    await asyncio.sleep(context.duration_seconds)
    await asyncio.to_thread(postgres.promote_standby)


async def promote_redis_replica(context: FaultContext) -> None:
    """Crashes the master. The fault ends when the sentinels have promoted the replica."""
    redis = context.cluster.stores.redis
    await asyncio.to_thread(redis.restore_replication)
    await asyncio.to_thread(redis.master.crash)
    await asyncio.sleep(context.duration_seconds)
    await asyncio.to_thread(redis.wait_for_promotion)


async def truncate_connections(destination: str, context: FaultContext) -> None:
    load_balancers = context.cluster.load_balancers[destination]
    for balancer in load_balancers:
        balancer.start_truncating(context.rng)
    await asyncio.sleep(context.duration_seconds)
    for balancer in load_balancers:
        balancer.stop_truncating()


async def restart_all_replicas(context: FaultContext) -> None:
    for replica in context.rng.sample(context.cluster.list_replicas(), 2 * len(SERVICES)):
        await asyncio.to_thread(wait_until_listening, replica)
        exit_status = await asyncio.to_thread(replica.stop)
        assert exit_status == 0, f"{replica.command[-1]} exited with {exit_status} on SIGTERM"
        replica.spawn()
        await asyncio.to_thread(wait_until_listening, replica)


FAULT_INJECTORS: dict[str, Callable[[FaultContext], Awaitable[None]]] = {
    **{f"kill -9 {service}": partial(kill_service, service) for service in SERVICES},
    **{f"SIGSTOP {service}": partial(suspend_service, service) for service in SERVICES},
    "kill -9 Postgres": partial(crash_store, "postgres"),
    "SIGSTOP Postgres": partial(suspend_store, "postgres"),
    POSTGRES_SWITCHOVER: partial(promote_postgres_standby, False),
    POSTGRES_FAILOVER: partial(promote_postgres_standby, True),
    "kill -9 Redis": partial(crash_store, "redis"),
    "SIGSTOP Redis": partial(suspend_store, "redis"),
    "flush Redis": flush_redis,
    REDIS_FAILOVER: promote_redis_replica,
    "kill -9 S3": partial(crash_store, "minio"),
    "SIGSTOP S3": partial(suspend_store, "minio"),
    "truncate client connections": partial(truncate_connections, "clients"),
    "truncate service connections": partial(truncate_connections, "services"),
    "truncate Postgres connections": partial(truncate_connections, "postgres"),
    "rolling restart": restart_all_replicas,
}


def select_fault_kinds(keywords: str) -> list[str]:
    """Returns the kinds whose names contain one of the comma-separated `keywords`. An empty string selects all."""
    return [kind for kind in FAULT_INJECTORS if any(keyword in kind for keyword in keywords.split(","))]


def generate_schedule(seed: int, kinds: list[str], max_seconds: float) -> Iterator[tuple[str, float, random.Random]]:
    """Yields shuffled rounds of `kinds`. 90% last up to 1.5 s, and 10% up to `max_seconds`."""
    rng = random.Random(f"faults {seed}")
    while True:
        for kind in rng.sample(kinds, len(kinds)):
            duration_seconds = (
                rng.uniform(max_seconds / 3, max_seconds) if rng.random() < 0.1 else rng.uniform(0.2, 1.5)
            )
            yield kind, min(duration_seconds, max_seconds), random.Random(rng.random())
