"""Many long-lived requests: fan-out, the descriptor limit, and slow credential checks."""

import asyncio
import secrets
import socket
from collections import Counter
from contextlib import ExitStack, closing, suppress

from .. import usage
from .connection import Connection, Request
from .result import Outcome
from .traffic import StreamGroup, Traffic, build_send_request, build_stream_request, poll_until, run_in_background
from .trial import Trial, pause_process
from .writes import build_upload_request

TASK_INTERVAL_SECONDS = 1.25
DESCRIPTOR_LIMIT = 1024
# The default timeout of a Kubernetes probe.
HEALTH_CHECK_TIMEOUT_SECONDS = 1
CREDENTIAL_DELAY_SECONDS = 3
# Exceeds the size of the identity service's Postgres pool.
UNCACHED_CREDENTIAL_COUNT = 32


async def fan_out_inbox(trial: Trial) -> Outcome:
    stream_count, (caller, executor) = trial.scale_size(4000), trial.hub.register_pair()
    streams, task_count = StreamGroup(trial.traffic, [executor] * stream_count), 0

    async def send_tasks() -> None:
        nonlocal task_count
        with closing(Connection()) as connection:
            while True:
                response = await trial.traffic.send_request(connection, build_send_request(caller, executor))
                task_count += response.status == 200
                await asyncio.sleep(TASK_INTERVAL_SECONDS)

    await trial.measure_idle()
    async with run_in_background(streams.build_readers()):
        await poll_until(lambda: trial.traffic.status_counts.total() >= stream_count, 20)
        async with run_in_background([send_tasks()]), trial.measure_load():
            await asyncio.sleep(trial.load_seconds)
        await poll_until(lambda: streams.item_count >= task_count * streams.open_count, 3)
        result = (
            f"{streams.open_count:,} open, {streams.disconnect_count:,} disconnects; "
            f"{streams.item_count:,} items delivered for {task_count} tasks"
        )
    return Outcome(f"{stream_count:,} streams on one inbox, and a task every {TASK_INTERVAL_SECONDS} s", result)


async def exhaust_descriptors(trial: Trial) -> Outcome:
    """A gateway process needs under 20 descriptors, so idle connections exhaust those not used by streams.

    The other tenant opens a new connection for each send, also when the hub is idle.
    """
    idle_connection_count = trial.scale_size(64)
    stream_count, check_results = trial.scale_size(960), Counter()
    streams = StreamGroup(trial.traffic, [trial.hub.register()] * stream_count)

    async def check_health(path: str) -> None:
        while True:
            with closing(Connection()) as connection, suppress(TimeoutError):
                async with asyncio.timeout(HEALTH_CHECK_TIMEOUT_SECONDS):
                    await Traffic(trial.hub.port).send_request(connection, Request("GET", path))
            check_results[connection.response.status == 200] += 1
            await asyncio.sleep(0.25)

    # This also lowers the hard limit, to which the hub raises its soft limit.
    trial.hub.command = ["sh", "-c", f'ulimit -n {DESCRIPTOR_LIMIT} && exec "$@"', "sh", *trial.hub.command]
    await trial.measure_idle(reuses_connection=False)
    gateway = usage.find_services(trial.hub)["gateway"]
    async with run_in_background(streams.build_readers()):
        await poll_until(lambda: trial.traffic.status_counts.total() >= stream_count, 3)
        for _ in range(idle_connection_count):
            trial.exit_stack.enter_context(socket.create_connection(("127.0.0.1", trial.hub.port), 5))
        async with run_in_background(map(check_health, ("/healthz", "/readyz"))), trial.measure_load():
            await asyncio.sleep(trial.load_seconds)
        result = (
            f"{streams.open_count:,} open, {gateway.num_fds():,} descriptors; "
            f"{check_results[True]} of {check_results.total()} health probes answered"
        )
    return Outcome(
        f"{stream_count} streams and {idle_connection_count} idle connections "
        f"under a limit of {DESCRIPTOR_LIMIT:,} descriptors",
        result,
    )


async def delay_credential_checks(trial: Trial) -> Outcome:
    """First a table lock delays the checks of uncached credentials. Then identity is paused, which delays all checks.

    Latency is measured only during the lock, because no new request may be authenticated while identity is paused.
    """
    operation_count, valid_token = trial.scale_size(50), trial.hub.register().token

    async def start_operations(exit_stack: ExitStack) -> list[Connection]:
        """Registers new tenants, whose quotas are unused. No agent serves `executor`, so its tasks stay in progress."""
        (caller, executor), connections = trial.hub.register_pair(), []
        for _ in range(operation_count):
            for request in (
                build_stream_request(caller),
                build_upload_request(caller, 1 << 20),
                build_send_request(caller, executor, is_blocking=True),
            ):
                connections.append(exit_stack.enter_context(closing(Connection())))
                await connections[-1].start_request(trial.hub.port, request)
        await asyncio.sleep(1)
        assert not count_ended_responses(connections), "a request ended before the credential checks were delayed"
        return connections

    def count_ended_responses(connections: list[Connection]) -> int:
        return sum(connection.response_ended.is_set() for connection in connections)

    async def check_unknown_credential() -> None:
        token = valid_token[:-16] + secrets.token_hex(8)
        with closing(Connection()) as connection:
            await Traffic(trial.hub.port).send_request(connection, Request("GET", "/relay/whoami", token))

    await trial.measure_idle()
    with ExitStack() as exit_stack, trial.connect_to_database() as database:
        connections = await start_operations(exit_stack)
        checks = (check_unknown_credential() for _ in range(UNCACHED_CREDENTIAL_COUNT))
        async with trial.measure_load(), run_in_background(checks):
            with database.transaction():
                database.execute("LOCK TABLE identity.agent_token")
                await asyncio.sleep(CREDENTIAL_DELAY_SECONDS)
        await asyncio.sleep(0.5)
        lock_disconnect_count = count_ended_responses(connections)
    with ExitStack() as exit_stack:
        connections = await start_operations(exit_stack)
        with pause_process(usage.find_services(trial.hub)["identity"]):
            await asyncio.sleep(CREDENTIAL_DELAY_SECONDS)
        await asyncio.sleep(0.5)
        pause_disconnect_count = count_ended_responses(connections)
    return Outcome(
        f"Credential checks take {CREDENTIAL_DELAY_SECONDS} s, during {operation_count} each of streams, uploads and "
        "blocking sends",
        f"{lock_disconnect_count} disconnects with the token table locked; "
        f"{pause_disconnect_count} with identity paused",
    )
