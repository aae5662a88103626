"""Claims tasks for the free slots, and passes inbox items to the running handlers."""

import asyncio
import time
from uuid import uuid4

from httpx_sse import EventSource

from .errors import HubError, HubUnreachable
from .execution import Execution
from .job import Handler
from .lease import Lease
from .model import Json, State
from .session import Session
from .transport import ReconnectBackoff, log_warnings, logger

_CLAIM_WAIT_SECONDS = 20
_WHOAMI_INTERVAL_SECONDS = 300


class Worker:
    def __init__(
        self,
        session: Session,
        agent_id: str,
        handler: Handler,
        *,
        concurrency: int,
        lease_seconds: float,
        accept_messages: bool,
    ) -> None:
        if concurrency < 1 or lease_seconds <= 0:
            raise ValueError(f"concurrency ({concurrency}) and lease_seconds ({lease_seconds}) must be positive")
        self._session = session
        self._agent_id = agent_id
        self._handler = handler
        self._concurrency = concurrency
        self._lease_seconds = lease_seconds
        self._accept_messages = accept_messages
        self._worker_id = uuid4().hex
        self._executions: dict[asyncio.Task[None], Execution] = {}
        self._slot_freed_event = asyncio.Event()

    async def serve_tasks(self, grace_seconds: float) -> None:
        """Serves until cancelled or a claim fails permanently. Running handlers then get `grace_seconds` to finish."""
        background_tasks = [asyncio.create_task(self._stream_inbox()), asyncio.create_task(self._poll_warnings())]
        try:
            while True:
                await self._session.run_authenticated(self._claim_once, retry_indefinitely=True)
        finally:
            try:
                if self._executions:
                    await asyncio.wait(self._executions, timeout=grace_seconds)
            finally:
                pending_tasks = [*background_tasks, *self._executions]
                for pending_task in pending_tasks:
                    pending_task.cancel()
                await asyncio.gather(*pending_tasks, return_exceptions=True)

    def _count_free_slots(self) -> int:
        """May be negative: a handler resumes without acquiring a slot, which could deadlock if it holds a lock."""
        return self._concurrency - sum(not execution.is_waiting for execution in self._executions.values())

    async def _claim_once(self, token: str) -> None:
        while (free_slot_count := self._count_free_slots()) <= 0:
            self._slot_freed_event.clear()
            await self._slot_freed_event.wait()
        # After a system suspend or an outage, the claim would otherwise reclaim this worker's own tasks.
        for execution in list(self._executions.values()):
            if execution.lease.is_stale:
                await execution.lease.renew_once(token)
        body = {
            "max": free_slot_count,
            "wait": _CLAIM_WAIT_SECONDS,
            "leaseSeconds": self._lease_seconds,
            "workerId": self._worker_id,
            "acceptsMessages": self._accept_messages,
        }
        sent_at = time.time()
        response = await self._session.transport.send_request("POST", "/relay/tasks/claim", token, json=body)
        for claim in response.json()["tasks"]:
            self._start_execution(claim, sent_at)

    def _start_execution(self, claim: Json, claimed_at: float) -> None:
        lease = Lease(self._session, claim, self._lease_seconds, claimed_at)
        for previous_execution in self._find_executions(lease.task_id):
            previous_execution.lease.mark_ended("the task was claimed again")
        execution = Execution(
            self._session, claim, lease, accept_messages=self._accept_messages, on_wait=self._slot_freed_event.set
        )
        execution_task = asyncio.create_task(execution.run_job(self._handler, self._agent_id))
        self._executions[execution_task] = execution
        execution_task.add_done_callback(self._remove_execution)

    def _remove_execution(self, execution_task: asyncio.Task[None]) -> None:
        del self._executions[execution_task]
        self._slot_freed_event.set()

    def _find_executions(self, task_id: str) -> list[Execution]:
        return [execution for execution in self._executions.values() if execution.lease.task_id == task_id]

    async def _poll_warnings(self) -> None:
        """Logs whoami's warnings, such as a pending contact request."""
        while True:
            try:
                log_warnings(
                    self._agent_id, await self._session.request_json("GET", "/relay/whoami", retry_indefinitely=True)
                )
            except HubError as error:
                logger.warning("could not check for warnings: %s", error)
            await asyncio.sleep(_WHOAMI_INTERVAL_SECONDS)

    async def _stream_inbox(self) -> None:
        """Reduces latency only. Lease renewal detects a missed cancellation, and polling a missed correction."""
        resume_headers: dict[str, str] = {}
        kinds = "task_canceled,task_message" if self._accept_messages else "task_canceled"
        path = f"/relay/stream/{self._agent_id}?kinds={kinds}&historyLength=0"
        backoff = ReconnectBackoff()
        while True:
            try:
                async with self._session.open_response(
                    "GET", path, retry_indefinitely=True, headers=resume_headers
                ) as response:
                    async for event in EventSource(response).aiter_sse():
                        if event.data and "snapshot" in (item := event.json()):
                            resume_headers = {"Last-Event-ID": event.id}
                            self._dispatch_item(item)
            except HubUnreachable as error:
                logger.debug("the inbox stream disconnected: %s", error)
            except HubError as error:
                logger.warning("the inbox stream request was rejected: %s", error)
                resume_headers = {}
                await asyncio.sleep(self._lease_seconds)
            await backoff.wait_before_reconnect()

    def _dispatch_item(self, item: Json) -> None:
        """Reads only the id from the snapshot, whose history and artifacts a superseded item omits."""
        for execution in self._find_executions(item["snapshot"]["id"]):
            if item["kind"] == "task_canceled":
                execution.lease.end_if_inactive(State(item["state"]))
            elif execution.corrections:
                execution.corrections.arrival_event.set()
