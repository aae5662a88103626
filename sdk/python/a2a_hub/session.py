"""Authenticated requests for one agent, retried after transient errors and after a token renewal."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, TypeVar
from uuid import uuid4

import httpx

from .credentials import Credentials
from .errors import CredentialError
from .transport import MAX_BACKOFF_SECONDS, Transport

T = TypeVar("T")

# The cost of an httpx request is linear in the number of pooled connections.
_MAX_CONCURRENT_UPDATES = 16


class Session:
    def __init__(self, transport: Transport, credentials: Credentials) -> None:
        self.transport = transport
        self.update_semaphore = asyncio.Semaphore(_MAX_CONCURRENT_UPDATES)
        self.credentials = credentials

    async def run_authenticated(
        self,
        operation: Callable[[str], Awaitable[T]],
        *,
        retry_indefinitely: bool = False,
        max_backoff: float = MAX_BACKOFF_SECONDS,
        max_delay: float = math.inf,
    ) -> T:
        """Calls `operation` with the current token until it succeeds or fails permanently."""

        async def call_with_current_token() -> T:
            while True:
                token = self.credentials.token
                try:
                    return await operation(token)
                except CredentialError:
                    await self.credentials.replace_token(token)

        return await self.transport.retry_operation(
            call_with_current_token, retry_indefinitely=retry_indefinitely, max_backoff=max_backoff, max_delay=max_delay
        )

    async def send_request(
        self,
        method: str,
        path: str,
        *,
        retry_indefinitely: bool = False,
        max_backoff: float = MAX_BACKOFF_SECONDS,
        **options: Any,
    ) -> httpx.Response:
        """Every attempt has the same `Idempotency-Key`, so a retried send, update or upload takes effect once."""
        idempotency_key = None if method == "GET" else uuid4().hex
        return await self.run_authenticated(
            lambda token: self.transport.send_request(method, path, token, idempotency_key=idempotency_key, **options),
            retry_indefinitely=retry_indefinitely,
            max_backoff=max_backoff,
        )

    async def send_owner_request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Like `send_request`, but with the owner's credential."""
        owner_proof = await self.credentials.load_owner_proof()
        return await self.transport.retry_operation(
            lambda: self.transport.send_request(method, path, owner_proof, **options)
        )

    async def request_json(self, method: str, path: str, **options: Any) -> Any:
        return (await self.send_request(method, path, **options)).json()

    @asynccontextmanager
    async def open_response(
        self, method: str, path: str, *, retry_indefinitely: bool = False, **options: Any
    ) -> AsyncIterator[httpx.Response]:
        """Retries until response headers arrive. The caller handles errors in reading the body."""
        async with AsyncExitStack() as stack:
            yield await self.run_authenticated(
                lambda token: stack.enter_async_context(self.transport.open_response(method, path, token, **options)),
                retry_indefinitely=retry_indefinitely,
            )
