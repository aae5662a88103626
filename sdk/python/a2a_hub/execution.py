"""Runs a handler for one claimed task, and reports its outcome."""

import asyncio
from collections.abc import Callable
from http import HTTPStatus

from . import tracing
from .corrections import Corrections
from .delegation import HandlerContext, build_agent_key, current_handler
from .errors import HubError
from .job import Fail, Handler, Job, Outcome
from .lease import Lease
from .model import Json, Task
from .session import Session
from .transport import logger


class Execution:
    """`on_wait` is called when the handler starts to wait for a child, and so no longer occupies a slot."""

    def __init__(
        self, session: Session, claim: Json, lease: Lease, *, accept_messages: bool, on_wait: Callable[[], None]
    ) -> None:
        task = Task.from_json(claim["task"])
        self.lease = lease
        self.corrections = Corrections(session, task) if accept_messages else None
        self.is_waiting = False
        self._job = Job(session, task, claim["attempt"], lease, self.corrections)
        self._session = session
        self._on_wait = on_wait

    async def run_job(self, handler: Handler, agent_id: str) -> None:
        # Each asyncio task has its own context, so the caller's trace propagates only to this job's calls.
        with tracing.trace_task(agent_id, self._job.task):
            handler_task = asyncio.create_task(self._call_handler(handler, agent_id))
            renewal_task = asyncio.create_task(self.lease.run_renewal_loop())
            # Once the handler has returned, only the response to its last update shows whether the lease was lost.
            self.lease.ended.add_done_callback(lambda _: self._cancel_handler(handler_task))
            try:
                await self._job.report_outcome(await handler_task)
            except Exception as error:
                await self._report_failure(error)
            finally:
                renewal_task.cancel()

    async def _call_handler(self, handler: Handler, agent_id: str) -> Outcome:
        context = HandlerContext(build_agent_key(self._session, agent_id), self.lease.task_id, self._set_waiting)
        current_handler.set(context)
        outcome: object = await handler(self._job)
        context.has_returned = True
        if not isinstance(outcome, Outcome):
            expected_types = "str, Ask, Reject, Fail, RetryAfter or None"
            raise TypeError(f"handler returned {type(outcome).__name__}; expected {expected_types}")
        return outcome

    def _set_waiting(self, is_waiting: bool) -> None:
        self.is_waiting = self.lease.keep_alive = is_waiting
        if is_waiting:
            self._on_wait()

    def _cancel_handler(self, handler_task: asyncio.Task[Outcome]) -> None:
        if handler_task.cancel():
            self._log_lost_lease()

    def _log_lost_lease(self) -> None:
        if loss_reason := self.lease.ended.result():
            logger.warning("lost the lease of task %s: %s", self.lease.task_id, loss_reason)

    async def _report_failure(self, error: Exception) -> None:
        if isinstance(error, HubError) and error.status == HTTPStatus.CONFLICT:
            await self.lease.renew_with_retries()
            if self.lease.ended.done():
                self._log_lost_lease()
                return
        logger.error("task %s failed", self.lease.task_id, exc_info=error)
        tracing.mark_span_failed(error)
        try:
            await self._job.report_outcome(Fail(_describe_failure(error)))
        except HubError as report_error:
            logger.warning("the outcome of task %s was not recorded: %s", self.lease.task_id, report_error)


def _describe_failure(error: Exception) -> str:
    """Omits the exception's text, because the caller may be another tenant."""
    if isinstance(error, HubError) and error.error_code:
        return f"a call to the hub failed with {error.error_code}"
    return f"the handler raised {type(error).__name__}"
