"""A worker that waits until its leases expire and then resumes them.

It has its own agent, because the other agents always have a waiting claim, which reclaims a task at lease expiry.
"""

import asyncio
import itertools
import time

from .lease_client import LeaseClient, Step
from .record import Claim, Lapse, strip_state_prefix
from .run_context import RESUMING_AGENT, RunContext

LEASE_SECONDS = 1
CLAIM_BATCH_SIZE = 200
# The order of the holder's resuming update relative to a competing claim.
RESUME_ORDERS = ("before", "after", "concurrent")


class ResumingWorker:
    def __init__(self, context: RunContext) -> None:
        self.context, self.client = context, context.clients[RESUMING_AGENT]
        self.lease_client = LeaseClient(context, RESUMING_AGENT, LEASE_SECONDS)
        # Whether the task has output before its lapse, and its entry of `RESUME_ORDERS`.
        self.cases = itertools.cycle(itertools.product((True, False), RESUME_ORDERS))

    async def run_claim_loop(self) -> None:
        claims: list[Claim] = []
        for gateway_index in itertools.cycle((0, 1)):
            claims = claims or await self._claim_tasks(gateway_index, wait=1)
            lapsing_claims = [claim for claim in claims if claim.term == (1, 1) and self.context.is_sending]
            await self._submit_steps(
                gateway_index, [(claim, 1, "COMPLETED") for claim in claims if claim not in lapsing_claims]
            )
            claims = await self._expire_and_resume_leases(gateway_index, lapsing_claims) if lapsing_claims else []

    async def _expire_and_resume_leases(self, gateway_index: int, claims: list[Claim]) -> list[Claim]:
        """Returns the tasks that the competing claim received, which include new tasks."""
        cases = {claim: next(self.cases) for claim in claims}
        await self._submit_steps(gateway_index, [(claim, 1, None) for claim in claims if cases[claim][0]])
        await asyncio.sleep(LEASE_SECONDS)

        resume_steps: dict[str, list[Step]] = {order: [] for order in RESUME_ORDERS}
        final_steps: list[Step] = []
        for claim, (has_output, order) in cases.items():
            if await self._wait_while_working(gateway_index, claim.task) == "SUBMITTED":
                self.context.record.lapses.append(Lapse(claim.task, claim.term, has_output, time.monotonic()))
            step_number = 2 if has_output else 1
            resume_steps[order].append((claim, step_number, None))
            final_steps.append((claim, step_number + 1, "COMPLETED"))

        await self._submit_steps(gateway_index, resume_steps["before"])
        competing_claims, _ = await asyncio.gather(
            self._claim_tasks(1 - gateway_index, wait=0), self._submit_steps(gateway_index, resume_steps["concurrent"])
        )
        await self._submit_steps(gateway_index, resume_steps["after"] + final_steps)
        return competing_claims

    async def _wait_while_working(self, gateway_index: int, task_id: str) -> str | None:
        """Returns the task's next state, or None if the task cannot be read."""
        path = f"/relay/tasks/{task_id}"
        while task := self.client.parse_success(await self.client.send_request(gateway_index, "GET", path), path):
            if (state := strip_state_prefix(task["status"]["state"])) != "WORKING":
                return state
            await asyncio.sleep(0.1)
        return None

    async def _claim_tasks(self, gateway_index: int, wait: int) -> list[Claim]:
        claims = await self.lease_client.submit_steps(gateway_index, [], max=CLAIM_BATCH_SIZE, wait=wait)
        return [claim for claim, _ in claims]

    async def _submit_steps(self, gateway_index: int, steps: list[Step]) -> None:
        if steps:
            await self.lease_client.submit_steps(gateway_index, steps, max=0)
