"""Send options, and the context that makes a send inside a handler a child of the handler's task."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypedDict

from .model import RELAY_EXTENSION_URI, Json, Task, encode_options
from .session import Session

AgentKey = tuple[str, str]


class SendOptions(TypedDict, total=False):
    """`parent` and `retry_of` are task ids. In a handler, `parent` defaults to its task, and None sends a root."""

    parent: str | None
    detached: bool
    max_depth: int | None
    max_tasks: int | None
    not_before: datetime | None
    retry_of: str | None


_OPTION_FIELDS = {
    "parent": "parentTaskId",
    "detached": "detached",
    "max_depth": "maxDepth",
    "max_tasks": "maxTasks",
    "not_before": "notBefore",
    "retry_of": "retryOf",
}


@dataclass
class HandlerContext:
    """`set_waiting` is called with whether the handler waits for at least one child."""

    agent_key: AgentKey
    task_id: str
    set_waiting: Callable[[bool], None]
    wait_count: int = 0
    has_returned: bool = False


# An asyncio task that a handler creates inherits the context, and may outlive the handler.
current_handler: ContextVar[HandlerContext | None] = ContextVar("current_handler", default=None)


def build_agent_key(session: Session, agent_id: str) -> AgentKey:
    """Returns a key that is equal for all clients of one agent."""
    return session.transport.hub_url, agent_id.lower()


def _get_handler_context(agent_key: AgentKey) -> HandlerContext | None:
    context = current_handler.get()
    return context if context and context.agent_key == agent_key and not context.has_returned else None


def add_send_options(metadata: Json, agent_key: AgentKey, options: SendOptions) -> Json:
    """Returns `metadata` with `options` under the stamp's URI."""
    if context := _get_handler_context(agent_key):
        options = {"parent": context.task_id, **options}
    fields = encode_options(options, _OPTION_FIELDS)
    if not_before := options.get("not_before"):
        fields["notBefore"] = not_before.astimezone(UTC).isoformat()
    if not fields:
        return metadata
    # An object with `from` is a stamp that was copied from another task, and the hub would ignore all of it.
    existing_fields = metadata.get(RELAY_EXTENSION_URI) or {}
    return metadata | {RELAY_EXTENSION_URI: fields if "from" in existing_fields else existing_fields | fields}


@contextmanager
def track_child_wait(agent_key: AgentKey, task: Task) -> Iterator[None]:
    """Marks the current handler as waiting, if `task` is a child of its task."""
    context = _get_handler_context(agent_key)
    if context is None or context.task_id != task.parent_id:
        yield
        return
    context.wait_count += 1
    context.set_waiting(True)
    try:
        yield
    finally:
        context.wait_count -= 1
        context.set_waiting(context.wait_count > 0)
