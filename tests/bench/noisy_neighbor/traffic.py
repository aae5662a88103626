"""The noisy tenant's requests and streams, with the retry policy of the hub's clients."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from harness import Agent, build_message, build_rpc_body

from ..workloads import encode_json
from .connection import NO_RESPONSE, Connection, Request, Response

MIN_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 0.1, 3
RETRYABLE_STATUSES = {NO_RESPONSE, 429, 503}
SEED_CONCURRENCY = 64
MAX_SEED_ATTEMPTS = 5


class Backoff:
    """Exponential from 0.1 s to 3 s, multiplied by a jitter of 1 to 2, and never less than `Retry-After`."""

    def __init__(self) -> None:
        self.base_seconds = MIN_BACKOFF_SECONDS

    async def wait_for_retry(self, response: Response) -> None:
        delay_seconds = max(self.base_seconds, response.retry_after_seconds) * random.uniform(1, 2)
        self.base_seconds = min(2 * self.base_seconds, MAX_BACKOFF_SECONDS)
        await asyncio.sleep(delay_seconds)


@dataclass
class CallSamples:
    """The successful calls of one or more callers."""

    latencies_ms: list[float] = field(default_factory=list)
    body_bytes: int = 0

    def format_latency(self) -> str:
        return f"p50 {median(self.latencies_ms):,.1f} ms" if self.latencies_ms else "none completed"


class ItemCounter:
    """Counts the inbox items in a stream by a key that each item has once, and that may span two reads."""

    MARKER = b'"snapshot":'

    def __init__(self) -> None:
        self.item_count = 0
        self._tail = b""

    def count_items(self, data: bytes) -> None:
        overlap = len(self.MARKER) - 1
        self.item_count += data.count(self.MARKER) + (self.MARKER in self._tail + data[:overlap])
        self._tail = (self._tail + data[-overlap:])[-overlap:]


class Traffic:
    """Sends requests to `port`, and counts the responses by status."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.status_counts: Counter[int] = Counter()
        # Responses that indicate a fault in the benchmark or the hub, as opposed to a limit.
        self.unexpected_responses: list[str] = []

    async def open_response(
        self, connection: Connection, request: Request, on_data: Callable[[bytes], None] | None = None
    ) -> Response:
        """Returns after the response head if the status is 200, and otherwise after the body."""
        await connection.start_request(self.port, request, on_data)
        await connection.head_received.wait()
        if connection.response.status != 200:
            await connection.response_ended.wait()
        self.record_response(request, connection.response)
        return connection.response

    def record_response(self, request: Request, response: Response) -> None:
        self.status_counts[response.status] += 1
        # JSON-RPC returns some errors with status 200.
        has_rpc_error = response.status == 200 and b'"error":{' in response.body_prefix[:64]
        if has_rpc_error or response.status not in {200, 413, *RETRYABLE_STATUSES}:
            self.unexpected_responses.append(
                f"{request.method} {request.path}: {response.status} {response.body_prefix[:300]!r}"
            )

    async def send_request(self, connection: Connection, request: Request) -> Response:
        response = await self.open_response(connection, request)
        await connection.response_ended.wait()
        return response

    async def open_with_retries(
        self, request: Request, on_data: Callable[[bytes], None] | None = None, backoff: Backoff | None = None
    ) -> Connection:
        """Returns a connection whose response has status 200. The caller must close it."""
        backoff = backoff or Backoff()
        while True:
            connection = Connection()
            try:
                if (await self.open_response(connection, request, on_data)).status == 200:
                    return connection
            except asyncio.CancelledError:
                connection.close()
                raise
            connection.close()
            await backoff.wait_for_retry(connection.response)

    async def repeat_request(
        self, build_request: Callable[[], Request], samples: CallSamples, pause_seconds: float = 0
    ) -> None:
        """Runs one closed-loop caller until it is canceled. A latency includes the call's retries."""
        with closing(Connection()) as connection:
            while True:
                request, backoff, start_time = build_request(), Backoff(), time.monotonic()
                while (response := await self.send_request(connection, request)).status != 200 or (
                    not response.is_complete
                ):
                    await backoff.wait_for_retry(response)
                samples.latencies_ms.append(1000 * (time.monotonic() - start_time))
                samples.body_bytes = response.body_bytes
                await asyncio.sleep(pause_seconds)


class StreamGroup:
    """Inbox streams that reconnect with backoff. A stream is open from its response head until its end."""

    def __init__(self, traffic: Traffic, agents: list[Agent]) -> None:
        self.traffic, self.agents = traffic, agents
        self.open_count = self.disconnect_count = 0
        self.all_open_event = asyncio.Event()
        self._item_counters = [ItemCounter() for _ in agents]

    @property
    def item_count(self) -> int:
        return sum(counter.item_count for counter in self._item_counters)

    def build_readers(self) -> Iterator[Coroutine]:
        return map(self._read_stream, self.agents, self._item_counters)

    async def _read_stream(self, agent: Agent, counter: ItemCounter) -> None:
        request, backoff = build_stream_request(agent), Backoff()
        while True:
            with closing(await self.traffic.open_with_retries(request, counter.count_items, backoff)) as connection:
                self.open_count += 1
                if self.open_count == len(self.agents):
                    self.all_open_event.set()
                await connection.response_ended.wait()
                self.open_count -= 1
                self.disconnect_count += 1
            await backoff.wait_for_retry(connection.response)


@asynccontextmanager
async def run_in_background(coroutines: Iterable[Coroutine]) -> AsyncIterator[list[asyncio.Task]]:
    """Cancels the coroutines at the end of the block. An exception in one of them aborts the block."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(coroutine) for coroutine in coroutines]
        yield tasks
        for task in tasks:
            task.cancel()


async def poll_until(condition: Callable[[], Any], timeout: float) -> bool:
    """Returns whether `condition` became true within `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
    return bool(condition())


async def send_seed_requests(
    port: int, requests: Iterable[Request], concurrency: int = SEED_CONCURRENCY
) -> list[bytes]:
    """Asserts that each request succeeds. Returns the body prefixes, in the order of `requests`."""
    traffic, pending_requests, body_by_index = Traffic(port), enumerate(requests), {}

    async def send_pending_requests() -> None:
        with closing(Connection()) as connection:
            for index, request in pending_requests:
                backoff = Backoff()
                for _ in range(MAX_SEED_ATTEMPTS):
                    if (response := await traffic.send_request(connection, request)).status not in (429, 503):
                        break
                    await backoff.wait_for_retry(response)
                assert response.status == 200 and not traffic.unexpected_responses, (
                    f"{request.method} {request.path}: {response.status} {response.body_prefix[:300]!r}"
                )
                body_by_index[index] = response.body_prefix

    await asyncio.gather(*(send_pending_requests() for _ in range(concurrency)))
    return [body_by_index[index] for index in range(len(body_by_index))]


def build_post_request(agent: Agent, path: str, body: dict[str, Any]) -> Request:
    return Request("POST", path, agent.token, encode_json(body))


def build_send_request(
    caller: Agent, executor: Agent, text: str = "hello", is_blocking: bool = False, **message_fields: Any
) -> Request:
    params = {
        "message": build_message(text, **message_fields),
        "configuration": {"historyLength": 0, "returnImmediately": not is_blocking},
    }
    return build_post_request(caller, f"/agents/{executor.id}/", build_rpc_body("SendMessage", params))


def build_get_request(agent: Agent, task: dict) -> Request:
    return Request("GET", f"/relay/tasks/{task['id']}", agent.token)


def build_stream_request(agent: Agent, query: str = "") -> Request:
    return Request("GET", f"/relay/stream/{agent.id}{query}", agent.token)
