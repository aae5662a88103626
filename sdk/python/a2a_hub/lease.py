"""The lease of a claimed task: its renewal, and the updates that it fences."""

import asyncio
import time

import httpx

from .errors import CredentialError, HubError, TenantSuspended
from .model import Json, State
from .session import Session
from .transport import CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS

_RENEWALS_PER_LEASE = 3
_RETRIES_PER_LEASE = 10
# Shorter than the back-off of other calls, so that a retry precedes the lease's expiry.
_MAX_BACKOFF_SECONDS = 2


class Lease:
    """`ended` resolves to the reason that the lease was lost, or to None if the task was cancelled.

    While `keep_alive` is set, a renewal also restarts the task's inactivity timeout.
    """

    def __init__(self, session: Session, claim: Json, duration_seconds: float, claimed_at: float) -> None:
        self.task_id: str = claim["task"]["id"]
        self.ended: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self.keep_alive = False
        self._session = session
        self._id: str = claim["lease"]
        self._duration_seconds = duration_seconds
        self._renewed_at = claimed_at
        self._update_lock = asyncio.Lock()

    @property
    def is_stale(self) -> bool:
        """Whether half of the lease duration has elapsed on the wall clock, which includes system suspend."""
        return not self.ended.done() and time.time() - self._renewed_at > self._duration_seconds / 2

    def mark_ended(self, loss_reason: str | None) -> None:
        if not self.ended.done():
            self.ended.set_result(loss_reason)

    def end_if_inactive(self, state: State) -> None:
        if not state.active:
            self.mark_ended(None if state is State.CANCELED else f"the task is {state.name}")

    async def send_update(self, update: Json) -> None:
        # Retries without a deadline: after an outage, the hub's response shows whether the lease is still valid.
        async with self._update_lock, self._session.update_semaphore:
            path = f"/relay/tasks/{self.task_id}/update"
            await self._session.send_request(
                "POST",
                path,
                retry_indefinitely=True,
                max_backoff=_MAX_BACKOFF_SECONDS,
                json={**update, "lease": self._id},
            )

    async def run_renewal_loop(self) -> None:
        while not self.ended.done():
            await asyncio.sleep(self._duration_seconds / _RENEWALS_PER_LEASE)
            await self.renew_with_retries()

    async def renew_with_retries(self) -> None:
        """Retries until the lease is renewed or has ended."""
        # The lease timer resumes when the hub restarts, so the back-off and the read timeout must be shorter than it.
        max_delay = self._duration_seconds / _RETRIES_PER_LEASE
        try:
            await self._session.run_authenticated(
                self.renew_once, retry_indefinitely=True, max_backoff=_MAX_BACKOFF_SECONDS, max_delay=max_delay
            )
        except HubError as error:
            self.mark_ended(str(error))

    async def renew_once(self, token: str) -> None:
        """Makes one attempt. Raises only errors after which another attempt may succeed."""
        renewal_interval = self._duration_seconds / _RENEWALS_PER_LEASE
        read_timeout = min(max(renewal_interval, CONNECT_TIMEOUT_SECONDS), READ_TIMEOUT_SECONDS)
        sent_at = time.time()
        try:
            response = await self._session.transport.send_request(
                "POST",
                f"/relay/tasks/{self.task_id}/lease",
                token,
                timeout=httpx.Timeout(read_timeout, connect=CONNECT_TIMEOUT_SECONDS),
                json={"lease": self._id, "keepAlive": self.keep_alive},
            )
        except HubError as error:
            if error.is_transient or isinstance(error, CredentialError | TenantSuspended):
                raise
            self.mark_ended(str(error))
            return
        self._renewed_at = sent_at
        self.end_if_inactive(State(response.json()["state"]))
