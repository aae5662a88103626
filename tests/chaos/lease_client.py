"""Claims tasks and sends updates for one agent, and records every claim and outcome."""

import asyncio
import time
from typing import Any

from .record import Claim, Delay, Update
from .run_context import RunContext

RETRY_AFTER_SECONDS = 1

# A claim, the step's number under its lease, and the state that the step sets, if any.
Step = tuple[Claim, int, str | None]


class LeaseClient:
    def __init__(self, context: RunContext, agent: str, lease_seconds: int) -> None:
        self.context, self.agent, self.lease_seconds = context, agent, lease_seconds
        self.client, self.record = context.clients[agent], context.record

    async def submit_steps(
        self, gateway_index: int, steps: list[Step], **claim_options: int
    ) -> list[tuple[Claim, str]]:
        """Retries `steps` until each has a final outcome, and returns each new claim with its task's first text."""
        claims: list[tuple[Claim, str]] = []
        was_retried, started_at = False, time.monotonic()
        while True:
            body = {
                "updates": [_build_update(*step) for step in steps],
                "leaseSeconds": self.lease_seconds,
                **claim_options,
            }
            response = await self.client.send_request(gateway_index, "POST", "/relay/tasks/claim", body)
            if not (result := self.client.parse_success(response, "claiming")):
                await asyncio.sleep(1)
                continue
            claims += map(self._record_claim, result["tasks"])
            if result["tasks"]:
                self.context.recovery_timer.record_success(
                    f"claim on gateway {response.gateway_index}", time.monotonic()
                )
            was_retried |= response.was_retried
            retry_steps = []
            for step, outcome in zip(steps, result["updates"], strict=True):
                if outcome.get("status") == 503:
                    retry_steps.append(step)
                    continue
                if not outcome["ok"] and outcome["status"] != 409:
                    self.record.unexpected_errors.append(f"updating: {outcome}")
                self._record_outcome(step, outcome["ok"], was_retried, started_at)
            if not retry_steps:
                return claims
            self.record.retry_counts["503"] += 1
            steps, was_retried, claim_options = retry_steps, True, {"max": 0}
            await asyncio.sleep(0.1)

    def _record_claim(self, claim_entry: Any) -> tuple[Claim, str]:
        task = claim_entry["task"]
        turn = sum(message["role"] == "ROLE_USER" for message in task["history"])
        claim = Claim(task["id"], self.agent, claim_entry["lease"], (turn, claim_entry["attempt"]), time.monotonic())
        self.record.claims.append(claim)
        return claim, task["history"][0]["parts"][0]["text"]

    def _record_outcome(self, step: Step, was_accepted: bool, was_retried: bool, started_at: float) -> None:
        claim, step_number, state = step
        if state != "SUBMITTED":
            chunk = format_chunk(claim, step_number)
            update = Update(claim.task, claim.term, state, chunk, was_accepted, was_retried, started_at)
            self.record.updates.append(update)
        elif was_accepted:
            delay = Delay(claim.task, "retryAfterSeconds", claim.term, started_at + RETRY_AFTER_SECONDS)
            self.record.delays.append(delay)


def format_chunk(claim: Claim, step: int) -> str:
    return f"{claim.task}/{claim.term[0]}/{claim.term[1]}/{step};"


def _build_update(claim: Claim, step: int, state: str | None) -> dict[str, Any]:
    """Every step appends a chunk, except one that sets SUBMITTED, which requests a delayed retry."""
    update = {"taskId": claim.task, "lease": claim.lease, "step": step}
    if state == "SUBMITTED":
        return update | {"state": "TASK_STATE_SUBMITTED", "retryAfterSeconds": RETRY_AFTER_SECONDS}
    artifact = {"artifactId": "log", "append": True, "parts": [{"text": format_chunk(claim, step)}]}
    return update | {"artifacts": [artifact]} | ({"state": f"TASK_STATE_{state}"} if state else {})
