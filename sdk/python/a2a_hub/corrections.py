"""The messages that a caller sends to a task while its handler runs."""

import asyncio
from contextlib import suppress

from .model import Message, Task
from .session import Session

# Bounds the latency of a correction whose inbox item was missed.
_POLL_INTERVAL_SECONDS = 5


class Corrections:
    """Reads from the task's history. The inbox stream only sets `arrival_event`, so it may miss items safely."""

    def __init__(self, session: Session, claimed_task: Task) -> None:
        self.read_count = 0
        self.arrival_event = asyncio.Event()
        self._session = session
        self._task_id = claimed_task.id
        self._start_index = len(claimed_task.caller_messages)

    async def fetch_unread_messages(self, limit: int | None = None) -> tuple[Message, ...]:
        body = await self._session.request_json("GET", f"/relay/tasks/{self._task_id}", retry_indefinitely=True)
        messages = Task.from_json(body).caller_messages[self._start_index + self.read_count :][:limit]
        self.read_count += len(messages)
        return messages

    async def wait_for_next_message(self) -> Message:
        while True:
            self.arrival_event.clear()
            if messages := await self.fetch_unread_messages(limit=1):
                return messages[0]
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_INTERVAL_SECONDS):
                    await self.arrival_event.wait()
