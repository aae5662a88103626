"""The handler's interface to a claimed task."""

import asyncio
import dataclasses
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from . import files
from .corrections import Corrections
from .lease import Lease
from .model import RELAY_EXTENSION_URI, File, Json, Message, State, Task, create_message
from .session import Session


@dataclass(frozen=True)
class Ask:
    """Return this to request input from the caller. The reply arrives as a new job for the same task."""

    text: str


@dataclass(frozen=True)
class Reject:
    """Return this to reject the task."""

    text: str


@dataclass(frozen=True)
class Fail:
    """Return this to fail the task with a reason that the caller may read."""

    text: str


@dataclass(frozen=True)
class RetryAfter:
    """Return this to requeue the task. It is delivered again after `seconds`, with `attempt` incremented."""

    seconds: float


Outcome = str | Ask | Reject | Fail | RetryAfter | None
Handler = Callable[["Job"], Awaitable[Outcome]]

_STATE_BY_OUTCOME = {Ask: State.INPUT_REQUIRED, Reject: State.REJECTED, Fail: State.FAILED}


class Job:
    """A claimed task. Its methods retry through outages and suspensions, and are cancelled if the lease is lost."""

    def __init__(
        self, session: Session, task: Task, attempt: int, lease: Lease, corrections: Corrections | None
    ) -> None:
        self.task = task
        self.attempt = attempt
        self.message = task.caller_messages[-1]
        self.text = self.message.text
        self.files = self.message.files
        self.data = self.message.data
        relay_metadata = self.task.metadata[RELAY_EXTENSION_URI]
        self.sender: str = relay_metadata["from"]
        self.skill: str | None = relay_metadata.get("skill")
        self.scopes: tuple[str, ...] = tuple(relay_metadata.get("scopes", ()))
        self.extensions: tuple[str, ...] = tuple(relay_metadata.get("extensions", ()))
        self.accepted_output_modes: tuple[str, ...] = tuple(relay_metadata.get("acceptedOutputModes", ()))
        self.depth: int = relay_metadata.get("depth", 0)
        self._session = session
        self._lease = lease
        self._corrections = corrections
        # The response of a retry, or of a job for an unread correction, replaces that of the previous job.
        self._response_artifact_id = "response" if corrections else f"response-{len(task.caller_messages)}"
        self._has_written = False

    async def progress(self, note: str) -> None:
        """Sends `note` to the caller as a progress note, which is not part of the output."""
        await self._lease.send_update({"state": State.WORKING, "message": create_message("ROLE_AGENT", note)})

    async def set_metadata(self, metadata: Json) -> None:
        """Merges the keys of `metadata` into the task's metadata, which the caller reads."""
        if metadata:
            await self._lease.send_update({"metadata": metadata})

    async def write(self, text: str) -> None:
        """Appends `text` to the output. A task that has output is not redelivered if this process exits."""
        if text:
            await self._lease.send_update({"artifacts": [self._create_chunk(text, is_last=False)]})

    async def attach(self, source: File | files.PathLike) -> File:
        """Adds an artifact to the task. A path is uploaded. A `File`, such as a child's, is passed by reference."""
        if isinstance(source, File):
            file, part = source, source.to_part()
        else:
            # Uploaded separately and then referenced, so that the artifact is ordered with this job's other updates.
            file = await files.upload_file(self._session, source, retry_indefinitely=True)
            part = file.to_part() | {"metadata": {"size": await asyncio.to_thread(os.path.getsize, source)}}
        await self._lease.send_update({"artifacts": [{"name": file.name, "parts": [part]}]})
        return dataclasses.replace(file, task_id=self.task.id)

    async def download(self, file: File, destination: files.PathLike, *, overwrite: bool = False) -> Path:
        """Saves one of `files`, as `AgentClient.download` does."""
        return await files.download_file(self._session, file, destination, overwrite=overwrite, retry_indefinitely=True)

    async def read(self, file: File, limit: int) -> bytes:
        """Returns at most the first `limit` bytes of one of `files`."""
        return await files.read_file(self._session, file, limit, retry_indefinitely=True)

    async def take_messages(self) -> tuple[Message, ...]:
        """Returns the caller's unread corrections, if any. Requires `serve(accept_messages=True)`."""
        return await self._require_corrections().fetch_unread_messages()

    async def wait_for_message(self) -> Message:
        """Returns the caller's next correction. Requires `serve(accept_messages=True)`."""
        return await self._require_corrections().wait_for_next_message()

    async def report_outcome(self, outcome: Outcome) -> None:
        """Records the outcome. The worker calls this with the handler's return value."""
        update = self._encode_outcome(outcome)
        if self._corrections:
            update["messagesRead"] = self._corrections.read_count
        await self._lease.send_update(update)

    def _require_corrections(self) -> Corrections:
        if self._corrections is None:
            raise RuntimeError("corrections require serve(accept_messages=True)")
        return self._corrections

    def _encode_outcome(self, outcome: Outcome) -> Json:
        if isinstance(outcome, RetryAfter):
            return {"state": State.SUBMITTED, "retryAfterSeconds": outcome.seconds}
        if isinstance(outcome, Ask | Reject | Fail):
            return {"state": _STATE_BY_OUTCOME[type(outcome)], "message": create_message("ROLE_AGENT", outcome.text)}
        update: Json = {"state": State.COMPLETED}
        if outcome:
            update["message"] = create_message("ROLE_AGENT", outcome)
        if self._has_written:
            update["artifacts"] = [self._create_chunk("", is_last=True)]
        elif outcome:
            update["artifacts"] = [self._create_chunk(outcome, is_last=True)]
        return update

    def _create_chunk(self, text: str, *, is_last: bool) -> Json:
        should_append, self._has_written = self._has_written, True
        parts = [{"text": text}]
        return {
            "artifactId": self._response_artifact_id,
            "name": "response",
            "parts": parts,
            "append": should_append,
            "lastChunk": is_last,
        }
