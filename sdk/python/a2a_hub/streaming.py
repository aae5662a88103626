"""Streams a task over SSE until it is terminal or interrupted, across reconnections and token renewals."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from http import HTTPStatus
from uuid import uuid4

from httpx_sse import EventSource

from . import tracing
from .errors import HubError, HubUnreachable, parse_error_response
from .model import Json, Task, Update, to_string_list
from .session import Session
from .tracker import TaskTracker
from .transport import ReconnectBackoff, logger

# SubscribeToTask returns this JSON-RPC code for a terminal task.
_UNSUPPORTED_OPERATION_CODE = -32004
_TOO_MANY_CODE = -31429
# An error event has no `Retry-After`. This is the default value of that header.
_TOO_MANY_RETRY_AFTER_SECONDS = 1


def _build_headers() -> dict[str, str]:
    """The transport replaces the inherited trace with the current one, if there is one."""
    return {"A2A-Version": "1.0"} | tracing.get_inherited_headers()


def build_extension_headers(extensions: Sequence[str]) -> dict[str, str]:
    uris = to_string_list("extensions", extensions)
    return {"A2A-Extensions": ",".join(uris)} if uris else {}


def _build_rpc_request(method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


async def submit_message(session: Session, params: Json, headers: dict[str, str]) -> Task:
    """Sends a message without waiting for the agent."""
    configuration = params["configuration"] | {"returnImmediately": True}
    body = _build_rpc_request("SendMessage", params | {"configuration": configuration})
    response = await session.send_request("POST", "/rpc", json=body, headers=_build_headers() | headers)
    if "error" in response.json():
        raise parse_error_response(response)
    return Task.from_json(response.json()["result"]["task"])


async def stream_message(session: Session, params: Json, headers: dict[str, str]) -> AsyncGenerator[Update, None]:
    """Sends a message and yields the updates of its task."""
    # All attempts share `idempotency_key`, so a disconnect before the first event creates no duplicate task.
    body, idempotency_key = _build_rpc_request("SendStreamingMessage", params), uuid4().hex
    tracker, backoff = TaskTracker(), ReconnectBackoff()
    while tracker.task is None:
        async with aclosing(_read_events(session, body, backoff, idempotency_key, headers)) as events:
            async for event in events:
                yield tracker.apply_event(event)
        if tracker.task is None or tracker.task.state.active:
            await backoff.wait_before_reconnect()
    async with aclosing(subscribe_to_task(session, tracker.task)) as updates:
        async for update in updates:
            yield update


async def subscribe_to_task(session: Session, task: Task) -> AsyncGenerator[Update, None]:
    """Yields the updates of `task`, starting from its current state."""
    tracker, backoff = TaskTracker(task), ReconnectBackoff()
    body = _build_rpc_request("SubscribeToTask", {"id": task.id})
    while task.state.active:
        try:
            async with aclosing(_read_events(session, body, backoff)) as events:
                async for event in events:
                    update = tracker.apply_event(event)
                    task = update.task
                    yield update
                    if not task.state.active:
                        return
        except HubError as error:
            # If the task is terminal or the tenant is at its stream limit, GET still returns the task.
            if error.code != _UNSUPPORTED_OPERATION_CODE and error.status != HTTPStatus.TOO_MANY_REQUESTS:
                raise
            update = tracker.apply_event({"task": await session.request_json("GET", f"/relay/tasks/{task.id}")})
            task = update.task
            yield update
            if not task.state.active:
                return
            backoff.retry_after = error.retry_after
        await backoff.wait_before_reconnect()


async def _read_events(
    session: Session,
    body: Json,
    backoff: ReconnectBackoff,
    idempotency_key: str | None = None,
    headers: dict[str, str] | None = None,
) -> AsyncGenerator[Json, None]:
    """Yields the events of one connection. Raises if the stream does not start, and returns if it disconnects."""
    has_started = False
    try:
        async with session.open_response(
            "POST", "/rpc", idempotency_key=idempotency_key, json=body, headers=_build_headers() | (headers or {})
        ) as response:
            if "text/event-stream" not in response.headers.get("Content-Type", ""):
                await response.aread()
                raise parse_error_response(response)
            has_started = True
            async for event in EventSource(response).aiter_sse():
                if not event.data:
                    continue
                rpc_response = event.json()
                if "error" in rpc_response:
                    logger.debug("the hub closed a stream with an error: %s", rpc_response["error"])
                    if rpc_response["error"].get("code") == _TOO_MANY_CODE:
                        backoff.retry_after = _TOO_MANY_RETRY_AFTER_SECONDS
                    return
                yield rpc_response["result"]
    except HubUnreachable:
        if not has_started:
            raise
