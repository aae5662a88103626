"""The HTTP transport. It takes paths, not URLs, and follows no redirects, so tokens are sent only to `hub_url`."""

import asyncio
import logging
import math
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import httpx
import tenacity

from . import tracing
from .errors import HubError, HubUnreachable, TenantSuspended, parse_error_response

T = TypeVar("T")

logger = logging.getLogger("a2a_hub")

# Exceeds a claim's long-poll duration and a stream's keep-alive interval.
READ_TIMEOUT_SECONDS = 40
CONNECT_TIMEOUT_SECONDS = 5
_TIMEOUT = httpx.Timeout(READ_TIMEOUT_SECONDS, connect=CONNECT_TIMEOUT_SECONDS)
# At this back-off, 10,000 agents make about 2,200 attempts a second in each of their loops.
MAX_BACKOFF_SECONDS = 6
_FIRST_RETRY_BACKOFF_SECONDS = 0.2
_FIRST_RECONNECT_BACKOFF_SECONDS = 0.5


def _is_transient(error: BaseException) -> bool:
    return isinstance(error, HubError) and error.is_transient


def _compute_backoff(first_backoff: float, max_backoff: float, retry_count: int) -> float:
    """Returns a random delay in the upper half of a bound that doubles from `first_backoff` to `max_backoff`."""
    upper_bound = min(math.ldexp(first_backoff, min(retry_count, 32)), max_backoff)
    return random.uniform(upper_bound / 2, upper_bound)


def _get_retry_delay(state: tenacity.RetryCallState, max_backoff: float) -> float:
    error = state.outcome.exception() if state.outcome else None
    backoff = _compute_backoff(_FIRST_RETRY_BACKOFF_SECONDS, max_backoff, state.attempt_number - 1)
    return (error.retry_after if isinstance(error, HubError) else 0) + backoff


def log_warnings(agent_id: str, response_body: dict[str, Any]) -> None:
    """Logs the `warnings` of a registration or whoami response."""
    for warning in response_body.get("warnings") or []:
        logger.warning("warning from the hub for %s: %s", agent_id, warning)


class ReconnectBackoff:
    """Delays the reconnections of one stream. The delay doubles after each short-lived connection.

    `retry_after` is added to the next delay only.
    """

    def __init__(self) -> None:
        self.retry_after: float = 0
        self._retry_count = 0
        self._attempt_started_at = time.monotonic()

    async def wait_before_reconnect(self) -> None:
        if time.monotonic() - self._attempt_started_at > MAX_BACKOFF_SECONDS:
            self._retry_count = 0
        backoff = _compute_backoff(_FIRST_RECONNECT_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS, self._retry_count)
        await asyncio.sleep(self.retry_after + backoff)
        self.retry_after = 0
        self._retry_count += 1
        self._attempt_started_at = time.monotonic()


class Transport:
    def __init__(self, hub_url: str, retry_seconds: float) -> None:
        self.hub_url = hub_url.rstrip("/")
        self.retry_seconds = retry_seconds
        # Each stream holds a connection, so with `max_connections` streams could starve lease renewals.
        self._http = httpx.AsyncClient(timeout=_TIMEOUT, limits=httpx.Limits(max_connections=None))
        self._suspension_is_logged = False

    async def retry_operation(
        self,
        operation: Callable[[], Awaitable[T]],
        *,
        retry_indefinitely: bool = False,
        max_backoff: float = MAX_BACKOFF_SECONDS,
        max_delay: float = math.inf,
    ) -> T:
        """Repeats `operation` after transient failures, with jittered back-off and no sooner than `Retry-After`.

        With `retry_indefinitely` it ignores `retry_seconds`, and also retries while the tenant is suspended.
        `max_backoff` caps the seconds that are added to `Retry-After`, and `max_delay` caps the sum.
        """
        retry_policy = tenacity.AsyncRetrying(
            sleep=asyncio.sleep,
            retry=tenacity.retry_if_exception(_is_transient),
            wait=lambda state: min(_get_retry_delay(state, max_backoff), max_delay),
            stop=tenacity.stop_before_delay(math.inf if retry_indefinitely else self.retry_seconds),
            before_sleep=tenacity.before_sleep_log(logger, logging.DEBUG),
            reraise=True,
        )

        # tenacity awaits only coroutine functions, and `operation` may be a lambda.
        async def run_operation() -> T:
            return await (self.retry_while_suspended(operation, max_delay) if retry_indefinitely else operation())

        return await retry_policy(run_operation)

    async def retry_while_suspended(self, operation: Callable[[], Awaitable[T]], max_delay: float = math.inf) -> T:
        """Repeats `operation` until it does not raise `TenantSuspended`. Concurrent calls log a suspension once."""
        was_suspended = False
        while True:
            try:
                result = await operation()
            except TenantSuspended as error:
                if not self._suspension_is_logged:
                    logger.warning("%s; retrying until the tenant is resumed", error)
                was_suspended = self._suspension_is_logged = True
                await asyncio.sleep(min(max(error.retry_after, 1) + random.random(), max_delay))
                continue
            if was_suspended and self._suspension_is_logged:
                logger.info("the tenant has been resumed")
                self._suspension_is_logged = False
            return result

    @asynccontextmanager
    async def open_response(
        self, method: str, path: str, token: str | None, *, idempotency_key: str | None = None, **options: Any
    ) -> AsyncIterator[httpx.Response]:
        """Makes one attempt, and yields a successful response before its body is read."""
        headers = tracing.add_current_context(options.pop("headers", {}))
        if token:
            headers["Authorization"] = f"Bearer {token}"
        if idempotency_key:
            headers["Idempotency-Key"] = idempotency_key
        try:
            async with self._http.stream(method, self.hub_url + path, headers=headers, **options) as response:
                if not response.is_success:
                    await response.aread()
                    raise parse_error_response(response)
                yield response
        except httpx.UnsupportedProtocol as error:
            raise HubError(f"{self.hub_url} is not an http or https URL") from error
        except httpx.TransportError as error:
            hint = "check the URL, and that the hub is running"
            raise HubUnreachable(f"no response from {self.hub_url}: {error!r}", hint=hint) from error

    async def send_request(self, method: str, path: str, token: str | None, **options: Any) -> httpx.Response:
        """Makes one attempt, and reads the body."""
        async with self.open_response(method, path, token, **options) as response:
            await response.aread()
            return response

    async def aclose(self) -> None:
        await self._http.aclose()


async def fetch_all_pages(fetch_page: Callable[[dict[str, str]], Awaitable[httpx.Response]]) -> list[dict[str, Any]]:
    """Returns the items of all pages. Uses only the cursor of each `Link`, whose host may differ from `hub_url`."""
    items: list[dict[str, Any]] = []
    page_params: dict[str, str] = {}
    while True:
        response = await fetch_page(page_params)
        items += response.json()
        if "next" not in response.links:
            return items
        page_params = {"cursor": httpx.URL(response.links["next"]["url"]).params["cursor"]}
