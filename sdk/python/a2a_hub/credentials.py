"""Registers an agent and renews its token.

A renewal invalidates the previous token immediately. Renewals therefore hold the store's lock and are persisted before
they are sent. A process whose token is rejected first checks the store for a newer one.
"""

import asyncio
import secrets
import time
from email.utils import parsedate_to_datetime

import httpx

from . import tracing
from .errors import CredentialError, HubError, TenantSuspended
from .model import Json
from .store import RegistrationAttempt, TenantCredentials, Token, TokenStore
from .transport import Transport, fetch_all_pages, log_warnings, logger

# `asyncio.sleep` excludes time during system suspend, so the wall clock is checked at least this often.
_MAX_SLEEP_SECONDS = 60
_DATE_HEADER_TOLERANCE_SECONDS = 5


def _parse_issued_token(response: httpx.Response) -> Token:
    body, local_time = response.json(), time.time()
    hub_time = parsedate_to_datetime(response.headers["Date"]).timestamp() if "Date" in response.headers else local_time
    ttl_seconds = body["expiresAt"] - (
        hub_time if abs(hub_time - local_time) > _DATE_HEADER_TOLERANCE_SECONDS else local_time
    )
    return Token(body["token"], renew_at=local_time + ttl_seconds / 2, expires_at=local_time + ttl_seconds)


def _is_retryable(error: HubError) -> bool:
    return error.is_transient or isinstance(error, TenantSuspended)


class Credentials:
    def __init__(self, transport: Transport, store: TokenStore, registration: Json, owner_token: str | None) -> None:
        self._transport = transport
        self.store = store
        self._registration = registration
        self._owner_token = owner_token
        self._agent_id: str = registration["agentId"].lower()
        self._store_key = f"{self._agent_id}/{registration.get('instance', '')}"
        self._token: Token | None = None
        self._renewal_task: asyncio.Task[None] | None = None

    @property
    def is_registered(self) -> bool:
        return self._token is not None

    @property
    def token(self) -> str:
        if self._token is None:
            raise CredentialError(f"agent {self._agent_id} has no token", hint="call register() first")
        return self._token.value

    async def register_agent(self, *, restore: bool) -> None:
        async def register_once() -> None:
            async with self.store.lock_credentials() as tenant:
                await self._rotate_token(tenant, may_act_as_owner=True, restore=restore)

        await self._transport.retry_operation(register_once)
        if self._renewal_task is None or self._renewal_task.done():
            with tracing.detach_trace_context():
                self._renewal_task = asyncio.create_task(self._run_renewal_loop())

    async def replace_token(self, stale_token: str) -> None:
        """Replaces `stale_token` with a newer token from the store, or renews it if there is none."""
        if self.token != stale_token:
            return
        async with self.store.lock_credentials() as tenant:
            stored_token = tenant.tokens.get(self._store_key)
            if stored_token and stored_token.value != stale_token:
                self._token = stored_token
                return
            # A token rejected before its expiry was revoked, and owner proof must not undo a revocation.
            is_expired = (
                stored_token is not None and stored_token.expires_at - _DATE_HEADER_TOLERANCE_SECONDS <= time.time()
            )
            # A renewal whose response was lost also invalidates it, and the hub replays responses for only 5 minutes.
            await self._rotate_token(
                tenant, may_act_as_owner=is_expired or self._store_key in tenant.attempts, restore=False
            )

    async def load_owner_proof(self) -> str:
        async with self.store.lock_credentials() as tenant:
            if owner_proof := self._get_owner_proof(tenant):
                return owner_proof
        raise CredentialError("this client has no owner credential", hint="pass owner_token")

    async def aclose(self) -> None:
        if self._renewal_task:
            self._renewal_task.cancel()
            await asyncio.wait([self._renewal_task])

    async def _run_renewal_loop(self) -> None:
        while self._token:
            if (remaining_seconds := self._token.renew_at - time.time()) > 0:
                await asyncio.sleep(min(remaining_seconds, _MAX_SLEEP_SECONDS))
                continue
            try:
                await self._transport.retry_operation(self._renew_token_if_due, retry_indefinitely=True)
            except CredentialError as error:
                logger.error("%s can no longer renew its token: %s", self._agent_id, error)
                return
            except (HubError, OSError) as error:
                logger.warning("%s could not renew its token: %s", self._agent_id, error)
                await asyncio.sleep(1)

    async def _renew_token_if_due(self) -> None:
        if self._token and self._token.renew_at <= time.time():
            await self.replace_token(self._token.value)

    async def _rotate_token(self, tenant: TenantCredentials, *, may_act_as_owner: bool, restore: bool) -> None:
        pending_attempt = tenant.attempts.get(self._store_key)
        try:
            await self._request_token(tenant, may_act_as_owner=may_act_as_owner, restore=restore)
        except HubError as error:
            # `pending_attempt` may have invalidated the stored token, and the retry needs it to recover.
            if pending_attempt and _is_retryable(error):
                tenant.attempts.setdefault(self._store_key, pending_attempt)
                self.store.save_credentials(tenant)
            raise

    async def _request_token(self, tenant: TenantCredentials, *, may_act_as_owner: bool, restore: bool) -> None:
        if await self._replay_pending_attempt(tenant):
            return
        owner_proof = self._get_owner_proof(tenant)
        if self._store_key in tenant.tokens or (self._token and not may_act_as_owner):
            try:
                await self._send_registration(tenant, self._create_attempt(as_owner=False))
            except CredentialError:
                if not (owner_proof and may_act_as_owner):
                    raise
            else:
                return
        if owner_proof and not restore and await self._is_revoked(owner_proof):
            raise CredentialError(f"{self._agent_id} is revoked", hint="its owner can call register(restore=True)")
        await self._send_registration(tenant, self._create_attempt(as_owner=True))

    async def _replay_pending_attempt(self, tenant: TenantCredentials) -> bool:
        """Replays a registration whose response was lost. Returns True if no further registration is needed."""
        attempt = tenant.attempts.get(self._store_key)
        # With owner proof, a replay after the hub's replay window is a new registration and could undo a revocation.
        if attempt is None or (attempt.as_owner and self._get_owner_proof(tenant)):
            return False
        try:
            await self._send_registration(tenant, attempt)
        except HubError as error:
            if _is_retryable(error):
                raise
            return False
        return attempt.body == self._registration

    def _get_owner_proof(self, tenant: TenantCredentials) -> str | None:
        return self._owner_token or tenant.user_token

    def _create_attempt(self, *, as_owner: bool) -> RegistrationAttempt:
        return RegistrationAttempt(secrets.token_urlsafe(32), self._registration, as_owner)

    async def _send_registration(self, tenant: TenantCredentials, attempt: RegistrationAttempt) -> None:
        stored_token = tenant.tokens.get(self._store_key)
        bearer_token = (
            self._get_owner_proof(tenant) if attempt.as_owner else stored_token.value if stored_token else self.token
        )
        tenant.attempts[self._store_key] = attempt
        self.store.save_credentials(tenant)
        try:
            response = await self._transport.send_request(
                "POST", "/relay/register", bearer_token, idempotency_key=attempt.key, json=attempt.body
            )
        except HubError as error:
            if not error.is_transient:
                del tenant.attempts[self._store_key]
                self.store.save_credentials(tenant)
            raise
        del tenant.attempts[self._store_key]
        self._token = tenant.tokens[self._store_key] = _parse_issued_token(response)
        tenant.user_token = response.json().get("userToken") or tenant.user_token
        self.store.save_credentials(tenant)
        log_warnings(self._agent_id, response.json())

    async def _is_revoked(self, owner_proof: str) -> bool:
        agents = await fetch_all_pages(
            lambda page_params: self._transport.send_request("GET", "/relay/my/agents", owner_proof, params=page_params)
        )
        return any(agent["id"].lower() == self._agent_id and agent["revoked"] for agent in agents)
