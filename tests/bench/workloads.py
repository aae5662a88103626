"""Workloads for the load generator. The dataclass fields are the JSON keys that peer/src/load reads."""

import json
import random
import string
from dataclasses import dataclass, field, replace
from typing import Any

from a2a.types import Artifact, SendMessageRequest, TaskState, TaskStatus
from google.protobuf.json_format import ParseDict

from harness import Agent, build_rpc_body

# The generator overwrites this with a unique id for each call.
ID_PLACEHOLDER = "@" * 24
COMPLETED_STATE = "TASK_STATE_COMPLETED"
SMALL_TEXT_BYTES = 256


@dataclass
class Route:
    url: str
    token: str = ""
    expected_substrings: list[str] = field(default_factory=lambda: [COMPLETED_STATE])


@dataclass
class CallWorkload:
    routes: list[Route]
    body: bytes = b""
    expect: str | dict[str, Any] = "substrings"
    grpc: bool = False
    callers: int = 1
    # If None, the duration is `Options.seconds`.
    count: int | None = None

    def with_callers(self, caller_count: int, call_count: int | None = None) -> "CallWorkload":
        return replace(self, callers=caller_count, count=call_count)


def generate_text(text_bytes: int) -> str:
    """Returns `text_bytes` random characters, which Postgres cannot compress and JSON does not escape."""
    return "".join(random.choices(string.ascii_letters + string.digits, k=text_bytes))


def encode_json(body: dict[str, Any]) -> bytes:
    return json.dumps(body, separators=(",", ":")).encode()


def build_params(text: str, **configuration: Any) -> dict[str, Any]:
    """Sets `historyLength` to 0, so that `text` is in the response only if the agent echoes it."""
    message = {"messageId": ID_PLACEHOLDER, "role": "ROLE_USER", "parts": [{"text": text}]}
    return {"message": message, "configuration": {"historyLength": 0, **configuration}}


def build_route(caller: Agent, executor: Agent) -> Route:
    return Route(executor.url, caller.token)


def build_echo_workload(routes: list[Route], text_bytes: int = SMALL_TEXT_BYTES) -> CallWorkload:
    """Blocking JSON-RPC sends, each of which must return a completed task with the same text."""
    padding = generate_text(text_bytes - len(ID_PLACEHOLDER))
    return CallWorkload(
        routes, encode_json(build_rpc_body("SendMessage", build_params(ID_PLACEHOLDER + padding))), {"echo": padding}
    )


def build_submit_workload(routes: list[Route]) -> CallWorkload:
    """Sends that do not wait for the agent."""
    body = build_rpc_body(
        "SendMessage",
        build_params(ID_PLACEHOLDER + generate_text(SMALL_TEXT_BYTES - len(ID_PLACEHOLDER)), returnImmediately=True),
    )
    return CallWorkload(
        [replace(route, expected_substrings=['"task":', "TASK_STATE_"]) for route in routes], encode_json(body)
    )


def build_binding_workloads(caller: Agent, executor: Agent) -> dict[str, CallWorkload]:
    padding = generate_text(SMALL_TEXT_BYTES - len(ID_PLACEHOLDER))
    text, base_url = ID_PLACEHOLDER + padding, executor.url
    standard_params, blocking_params = build_params(text), build_params(text, blocking=True)
    legacy_message = {
        "kind": "message",
        "messageId": ID_PLACEHOLDER,
        "role": "user",
        "parts": [{"kind": "text", "text": text}],
    }

    def build_workload(
        url: str, body: dict[str, Any], state: str = COMPLETED_STATE, expect: str = "echo"
    ) -> CallWorkload:
        return CallWorkload([Route(url, caller.token, [state])], encode_json(body), {expect: padding})

    relay_body = build_rpc_body("message/send", blocking_params | {"metadata": {"to": executor.id}})
    return {
        "JSON-RPC": build_workload(base_url, build_rpc_body("SendMessage", standard_params)),
        "`/rpc`": build_workload(f"{executor.hub.url}/rpc", relay_body),
        "HTTP+JSON": build_workload(base_url + "message:send", standard_params),
        "gRPC": _build_grpc_workload(caller, executor, padding),
        "v0.3": build_workload(
            base_url, build_rpc_body("message/send", blocking_params | {"message": legacy_message}), '"completed"'
        ),
        "Streaming": build_workload(base_url, build_rpc_body("SendStreamingMessage", standard_params)),
        "Jobs, with output polled every 50 ms": build_workload(base_url + "a2a/tasks", {"prompt": text}, expect="job"),
    }


def _build_grpc_workload(caller: Agent, executor: Agent, padding: str) -> CallWorkload:
    request = ParseDict(
        build_params(ID_PLACEHOLDER + padding) | {"tenant": executor.id}, SendMessageRequest()
    ).SerializeToString()
    frame = b"\0" + len(request).to_bytes(4, "big") + request
    expected_messages = [TaskStatus(state=TaskState.TASK_STATE_COMPLETED), Artifact(artifact_id="response")]
    url = f"{executor.hub.url}/lf.a2a.v1.A2AService/SendMessage"
    route = Route(url, caller.token, [message.SerializeToString().decode() for message in expected_messages])
    return CallWorkload([route], frame, {"echo": padding}, grpc=True)


def build_chunk_workload(route: Route, chunk_count: int) -> CallWorkload:
    """Streaming sends, each of which must return `chunk_count` chunks with 24 characters of text."""
    padding = generate_text(24)
    body = build_rpc_body("SendStreamingMessage", build_params(f"{chunk_count} {padding}"))
    return CallWorkload([route], encode_json(body), {"chunks": {"count": chunk_count, "text": padding}})
