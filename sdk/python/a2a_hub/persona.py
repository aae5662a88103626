"""A declarative agent: its card, its progress timing and a function that composes its next message."""

import asyncio
import inspect
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from .job import Job
from .model import Json, format_data

_MAX_ATTACHMENT_BYTES = 64 * 1024


class PersonaLike(Protocol):
    """The structural type that `AgentClient` requires of a persona."""

    @property
    def pid(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def description(self) -> str: ...
    @property
    def skills(self) -> Sequence[str | Mapping[str, Any]]: ...
    @property
    def owner_user_id(self) -> str: ...
    @property
    def think_seconds(self) -> float: ...
    @property
    def progress_steps(self) -> int | Sequence[str]: ...
    def compose_reply(self, question: str, reply: str) -> str | Awaitable[str | None] | None: ...


@dataclass
class Persona:
    """`skills` are ids or A2A skill objects. `progress_steps` are notes, or a count, spread over `think_seconds`."""

    pid: str
    owner_user_id: str
    name: str = ""
    description: str = ""
    skills: Sequence[str | Mapping[str, Any]] = ()
    think_seconds: float = 0
    progress_steps: int | Sequence[str] = ()

    def compose_reply(self, question: str, reply: str) -> str | Awaitable[str | None] | None:
        """Returns the next message. An override may be async. The default echoes a caller and sends no follow-up.

        When serving, `question` is the caller's text and `reply` is empty. In `converse_loop`, `question` is
        this persona's previous message and `reply` is the peer's response; returning None ends the conversation.
        """
        return None if reply else question


def build_card(persona: PersonaLike) -> Json:
    skills = [{"id": skill, "name": skill} if isinstance(skill, str) else dict(skill) for skill in persona.skills]
    return {"name": persona.name or persona.pid, "description": persona.description, "skills": skills}


async def compose_next_message(persona: PersonaLike, question: str, reply: str) -> str | None:
    # In a thread, so that a blocking call does not stop the renewal of leases and tokens.
    result = await asyncio.to_thread(persona.compose_reply, question, reply)
    return await result if inspect.isawaitable(result) else result


async def run_persona(persona: PersonaLike, job: Job) -> str | None:
    """The default handler of `serve`. Appends the job's data and attachments to `question` as text."""
    steps = persona.progress_steps
    notes = [f"step {number} of {steps}" for number in range(1, steps + 1)] if isinstance(steps, int) else steps
    for note in notes:
        await job.progress(note)
        await asyncio.sleep(persona.think_seconds / len(notes))
    if not notes:
        await asyncio.sleep(persona.think_seconds)
    sections = [section for section in (job.text, format_data(job.data)) if section] or [""]
    for file in job.files:
        content = await job.read(file, _MAX_ATTACHMENT_BYTES + 1)
        title = file.name
        if len(content) > _MAX_ATTACHMENT_BYTES:
            title += f" (truncated to {_MAX_ATTACHMENT_BYTES} bytes)"
        sections.append(f"--- {title} ---\n{content[:_MAX_ATTACHMENT_BYTES].decode(errors='replace')}")
    return await compose_next_message(persona, "\n\n".join(sections), "")
