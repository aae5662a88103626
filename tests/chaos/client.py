"""An agent's HTTP client, which retries connection errors and retryable statuses on the other gateway."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import aiohttp
from yarl import URL

from .record import Record

RETRY_DELAY_SECONDS = 0.1
RETRYABLE_STATUSES = {429, 503}
CONNECTION_ERRORS = (aiohttp.ClientError, OSError, TimeoutError)
# `sock_read` exceeds three keep-alive intervals.
STREAM_TIMEOUT = aiohttp.ClientTimeout(sock_connect=5, sock_read=10)


@dataclass
class Response:
    status: int
    body: bytes
    next_page: str | None
    gateway_index: int
    was_retried: bool
    # Monotonic start time of the attempt that received this response.
    started_at: float

    @property
    def json(self) -> Any:
        return json.loads(self.body)


class Client:
    def __init__(self, session: aiohttp.ClientSession, gateway_urls: list[str], token: str, record: Record) -> None:
        self.session, self.gateway_urls, self.record = session, gateway_urls, record
        self.headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    async def send_request(
        self,
        gateway_index: int,
        method: str,
        path: str,
        body: Any = None,
        headers: dict[str, str] | None = None,
        max_attempts: int = 1000,
    ) -> Response:
        """Alternates gateways from `gateway_index` until a response is not retryable, or returns status 0."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers, was_retried = self.headers | (headers or {}), False
        for _ in range(max_attempts):
            started_at = time.monotonic()
            try:
                url = self.gateway_urls[gateway_index] + path
                async with self.session.request(method, url, data=data, headers=headers) as response:
                    content = await response.read()
                if not self._record_if_retryable(response, path, content):
                    next_link = response.links.get("next") if "Link" in response.headers else None
                    next_page = response.url.join(URL(next_link["url"])).raw_path_qs if next_link else None
                    return Response(response.status, content, next_page, gateway_index, was_retried, started_at)
            except CONNECTION_ERRORS:
                self.record.retry_counts["connection error"] += 1
            gateway_index, was_retried = 1 - gateway_index, True
            await asyncio.sleep(RETRY_DELAY_SECONDS)
        return Response(0, b"max_attempts exceeded", None, gateway_index, was_retried, started_at)

    def _record_if_retryable(self, response: aiohttp.ClientResponse, path: str, content: bytes) -> bool:
        if response.status < 500 and response.status not in RETRYABLE_STATUSES:
            return False
        self.record.retry_counts[str(response.status)] += 1
        if response.status not in RETRYABLE_STATUSES or "Retry-After" not in response.headers:
            self.record.unexpected_errors.append(f"{path}: {response.status} {content[:200]!r}")
        return True

    def parse_success(self, response: Response, description: str) -> Any:
        """Returns the JSON body of a success. Otherwise appends to `unexpected_errors` and returns None."""
        if response.status == 200 and "error" not in (body := response.json):
            return body
        self.record.unexpected_errors.append(f"{description}: {response.status} {response.body[:200]!r}")
        return None

    async def stream_events(
        self, gateway_index: int, path: str, body: Any = None
    ) -> AsyncIterator[tuple[int | None, Any]]:
        """Yields the id and data of each SSE event. A JSON error response is yielded as one event without an id."""
        method, url = "POST" if body else "GET", self.gateway_urls[gateway_index] + path
        async with self.session.request(method, url, json=body, headers=self.headers, timeout=STREAM_TIMEOUT) as stream:
            if stream.content_type != "text/event-stream":
                content = await stream.read()
                if self._record_if_retryable(stream, path, content):
                    raise ConnectionError
                yield None, json.loads(content)
                return
            unparsed_bytes = b""
            async for chunk in stream.content.iter_any():
                *blocks, unparsed_bytes = (unparsed_bytes + chunk).split(b"\n\n")
                for block in blocks:
                    fields = dict(line.partition(b":")[::2] for line in block.split(b"\n"))
                    if b"data" in fields:
                        yield int(fields[b"id"]) if b"id" in fields else None, json.loads(fields[b"data"])
