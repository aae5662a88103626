"""State shared by all simulated tenants."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any

from .client import Client
from .record import Record
from .recovery import RecoveryTimer

# Executes the `resume` scenario, and sends no tasks.
RESUMING_AGENT = "resuming-agent"


@dataclass
class RunContext:
    record: Record
    recovery_timer: RecoveryTimer
    task_group: asyncio.TaskGroup
    clients: dict[str, Client]
    is_sending: bool = True
    sent_task_count: int = 0
    # The start time of each unfinished task's first send attempt, by its text.
    unfinished_start_times: dict[str, float] = field(default_factory=dict)
    background_tasks: set[asyncio.Task[None]] = field(default_factory=set)

    def spawn_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Starts a task that terminates by itself. The run waits for it before it reads the final state."""
        task = self.task_group.create_task(coroutine)
        self.background_tasks.add(task)
        task.add_done_callback(self.background_tasks.discard)
        return task


def list_recovery_probes(agent_ids: list[str]) -> list[str]:
    gateway_probes = [
        f"{action} on gateway {gateway_index}" for action in ("send", "claim") for gateway_index in (0, 1)
    ]
    return [*gateway_probes, "upload", *(f"round trip of {agent}" for agent in agent_ids)]
