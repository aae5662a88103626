"""The scenarios in which an executor sends child tasks to other tenants."""

import asyncio
from typing import Any

from .caller import Caller

DELEGATING_SCENARIOS = {"canceled-tree", "failed-tree", "branch", "deep-tree", "wide-tree"}
# Longer than any run, so the child stays SUBMITTED until an ancestor ends.
INDEFINITE_DELAY_SECONDS = 86_400
# Keeps a detached child open until its parent has ended and the attached children have been cancelled.
DETACHED_DELAY_SECONDS = 2
# Children request limits above those of their root, which the hub must ignore.
RAISED_LIMITS = {"maxDepth": 8, "maxTasks": 100}
# Bounds the recursion if the hub does not enforce the limits.
MAX_RECURSION_DEPTH = 4


class Delegator:
    def __init__(self, caller: Caller) -> None:
        self.caller, self.rng = caller, caller.rng
        self.delegations: dict[str, asyncio.Task[str]] = {}

    async def delegate_once(self, task_id: str, text: str) -> str:
        """Sends the task's children, once for all its attempts, and returns the state that the task should set."""
        if task_id not in self.delegations:
            self.delegations[task_id] = self.caller.context.task_group.create_task(self._send_children(task_id, text))
        return await self.delegations[task_id]

    async def _send_children(self, task_id: str, text: str) -> str:
        scenario, _, task_path = text.partition(" ")

        async def send_child(index: int, child_scenario: str, delay: float = 0, **options: Any) -> None:
            executor_id, child_text = self.rng.choice(self.caller.contacts), f"{child_scenario} {task_path}.{index}"
            await self.caller.send_task(index % 2, executor_id, child_text, {"parentTaskId": task_id, **options}, delay)

        if scenario == "branch":
            await send_child(0, "blocked")
            return self.rng.choices(["COMPLETED", "AUTH_REQUIRED"], [3, 1])[0]
        if scenario in ("deep-tree", "wide-tree"):
            if task_path.count(".") < MAX_RECURSION_DEPTH:
                # Concurrent sends through both gateways compete for the remainder of `maxTasks`.
                child_count = 2 if scenario == "wide-tree" else 1
                await asyncio.gather(*(send_child(index, scenario, **RAISED_LIMITS) for index in range(child_count)))
            return "COMPLETED"
        await asyncio.gather(
            send_child(0, "branch"),
            send_child(1, "blocked", self.rng.choice([0, INDEFINITE_DELAY_SECONDS])),
            send_child(2, "plain", DETACHED_DELAY_SECONDS, detached=True),
        )
        if scenario == "canceled-tree":
            # The caller responds to this state by cancelling the task.
            return "INPUT_REQUIRED"
        await asyncio.sleep(self.rng.uniform(0, 0.3))
        return self.rng.choices(["FAILED", "REJECTED"], [3, 1])[0]
