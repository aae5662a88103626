"""One run: starts the cluster, generates load, injects faults, drains the tasks and reads the final state."""

import asyncio
import itertools
import time
from collections import ChainMap
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

import aiohttp
import uvloop

from harness import connect_agents

from . import faults
from .audit import read_final_state
from .caller import Caller
from .client import Client
from .cluster import Cluster
from .delegation import Delegator
from .record import POSTGRES_FAILOVER, POSTGRES_SWITCHOVER, REDIS_FAILOVER, Fault, Record
from .recovery import RecoveryTimer
from .resuming_worker import ResumingWorker
from .run_context import RESUMING_AGENT, RunContext, list_recovery_probes
from .stores import ReplicatedStores
from .worker import Workers

TIMEOUT_SECONDS = 40
# Agent i sends to agent (i + offset) % `tenants` for each of these offsets.
CONTACT_OFFSETS = (1, 2)


@dataclass
class RunConfig:
    seed: int = 1
    # A minimum: sending continues until the last fault has ended.
    tasks: int = 100_000
    faults: int = 120
    # Comma-separated keywords that select the kinds of fault by name.
    only: str = ""
    tenants: int = 20
    # Tasks sent per second while no fault is active.
    rate: float = 350
    longest_fault: float = 12


def run_fault_test(
    stores: ReplicatedStores,
    config: RunConfig,
    report_progress: Callable[[str], None] = print,
    before_audit: Callable[[Cluster, Record], None] = lambda *_: None,
) -> Record:
    async def run_phases(cluster: Cluster) -> None:
        for balancer in cluster.list_load_balancers():
            await balancer.start_listening()
        await asyncio.to_thread(cluster.start)
        tokens = await asyncio.to_thread(_register_agents, cluster, config.tenants)
        timeout, connector = aiohttp.ClientTimeout(total=20), aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(timeout=timeout, connector=connector) as session:
            gateway_urls = [balancer.url for balancer in cluster.gateway_balancers]
            clients = {agent: Client(session, gateway_urls, token, record) for agent, token in tokens.items()}
            await _generate_load(cluster, config, clients, record, report_progress)
            await asyncio.to_thread(before_audit, cluster, record)
            report_progress("Reading the final state")
            for index, (agent, client) in enumerate(clients.items()):
                await read_final_state(agent, client, index % 2)
        record.retry_counts["injected truncations"] = sum(
            balancer.truncated_count for balancer in cluster.list_load_balancers()
        )
        for balancer in cluster.list_load_balancers():
            balancer.close()

    record = Record()
    with closing(Cluster(stores)) as cluster:
        uvloop.run(run_phases(cluster))
    return record


def _register_agents(cluster: Cluster, tenant_count: int) -> dict[str, str]:
    agents = [cluster.replicas["gateway"][index % 2].register(f"agent-{index}") for index in range(tenant_count)]
    for (index, agent), offset in itertools.product(enumerate(agents), CONTACT_OFFSETS):
        connect_agents(agent, agents[(index + offset) % tenant_count])
    resuming_agent = cluster.replicas["gateway"][0].register(RESUMING_AGENT)
    for agent in agents:
        connect_agents(agent, resuming_agent)
    return {agent.id: agent.token for agent in [*agents, resuming_agent]}


async def _generate_load(
    cluster: Cluster,
    config: RunConfig,
    clients: dict[str, Client],
    record: Record,
    report_progress: Callable[[str], None],
) -> None:
    agents = [agent for agent in clients if agent != RESUMING_AGENT]
    async with asyncio.TaskGroup() as task_group:
        context = RunContext(record, RecoveryTimer(list_recovery_probes(agents)), task_group, clients)
        long_running_tasks = [
            task_group.create_task(Caller(context, RESUMING_AGENT, [], config.seed).stream_inbox(0)),
            task_group.create_task(ResumingWorker(context).run_claim_loop()),
        ]
        for index, agent in enumerate(agents):
            contacts = [agents[(index + offset) % len(agents)] for offset in CONTACT_OFFSETS]
            caller = Caller(context, agent, contacts, config.seed)
            workers = Workers(context, agent, Delegator(caller), config.seed)
            long_running_tasks.append(task_group.create_task(caller.stream_inbox(index % 2)))
            for gateway in (0, 1):
                long_running_tasks.append(task_group.create_task(workers.run_claim_loop(gateway)))
                context.spawn_task(caller.send_tasks(gateway, 2 * len(agents) / config.rate))

        await context.recovery_timer.measure_delays(time.monotonic(), TIMEOUT_SECONDS)
        await _inject_faults(cluster, config, context, report_progress)
        while context.sent_task_count < config.tasks and not record.unexpected_errors:
            await asyncio.sleep(0.1)
        context.is_sending = False
        await _drain_tasks(context)
        for task in [*long_running_tasks, *context.background_tasks]:
            task.cancel()


async def _inject_faults(
    cluster: Cluster, config: RunConfig, context: RunContext, report_progress: Callable[[str], None]
) -> None:
    kinds = faults.select_fault_kinds(config.only)
    schedule = itertools.islice(faults.generate_schedule(config.seed, kinds, config.longest_fault), config.faults)
    for fault_number, (kind, seconds, rng) in enumerate(schedule, 1):
        started_at = time.monotonic()
        await faults.FAULT_INJECTORS[kind](faults.FaultContext(cluster, seconds, rng))
        ended_at = time.monotonic()
        measurements = [context.recovery_timer.measure_delays(ended_at, TIMEOUT_SECONDS)]
        if kind == REDIS_FAILOVER:
            measurements.append(asyncio.to_thread(_measure_redis_delay, cluster, ended_at))
        fault = Fault(kind, started_at, ended_at, dict(ChainMap(*await asyncio.gather(*measurements))))
        context.record.faults.append(fault)
        _respawn_exited_replicas(cluster, context.record, report_progress)
        report_progress(
            f"{fault_number:4} {kind:26} for {ended_at - started_at:4.1f} s,"
            f" resumed in {fault.max_resume_delay:4.1f} s; {context.sent_task_count} tasks"
        )
        if fault.max_resume_delay > TIMEOUT_SECONDS:
            return
        if kind in (POSTGRES_SWITCHOVER, POSTGRES_FAILOVER):
            await asyncio.to_thread(cluster.stores.postgres.restore_replication)
        elif kind == REDIS_FAILOVER:
            await asyncio.to_thread(cluster.stores.redis.restore_replication)
        # Distributes the faults evenly over `config.tasks`.
        while (
            context.sent_task_count < config.tasks * fault_number / config.faults
            and time.monotonic() < ended_at + TIMEOUT_SECONDS
        ):
            await asyncio.sleep(0.05)


def _measure_redis_delay(cluster: Cluster, promoted_at: float) -> dict[str, float | None]:
    """Measures the time until the hub uses the new master. The other probes also succeed without Redis."""
    master = cluster.stores.redis.master
    replicated_entry_count = master.count_stream_entries()
    while time.monotonic() < promoted_at + TIMEOUT_SECONDS:
        if master.count_stream_entries() > replicated_entry_count and cluster.is_redis_up():
            return {"Redis": time.monotonic() - promoted_at}
        time.sleep(0.1)
    return {"Redis": None}


def _respawn_exited_replicas(cluster: Cluster, record: Record, report_progress: Callable[[str], None]) -> None:
    for replica in cluster.list_replicas():
        if replica.process and (exit_status := replica.process.poll()) is not None:
            record.unexpected_errors.append(
                f"{replica.command[-1]} exited with {exit_status} without an injected fault"
            )
            report_progress(record.unexpected_errors[-1])
            replica.spawn()


async def _drain_tasks(context: RunContext) -> None:
    """Waits until every task is terminal and every inbox stream is current. The checker reports any that are not."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while (context.unfinished_start_times or context.background_tasks) and time.monotonic() < deadline:
        await asyncio.sleep(0.1)
    for agent, client in context.clients.items():
        items = context.record.streamed_items[agent]
        while time.monotonic() < deadline:
            response = await client.send_request(
                0, "GET", f"/relay/inbox/{agent}?after={items[-1].seq if items else 0}"
            )
            if not response.json.get("items"):
                break
            await asyncio.sleep(0.1)
    # The workers may not have received the outcomes of the last updates yet.
    await asyncio.sleep(0.5)
