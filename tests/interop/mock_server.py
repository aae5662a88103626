"""A scriptable A2A server on loopback, with the bindings JSON-RPC 1.0, JSON-RPC 0.3 and HTTP+JSON 1.0.

A handler is a generator that takes a `Turn` and yields v1.0 events. It runs on its own thread, so it outlives a closed
stream. The methods of `Turn` store a change and return its event: a change that is not yielded is only stored.
"""

import json
import queue
import threading
from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import build_message, find_free_port, format_state, get_state, make_unique_name
from protocol import v03

RESPONSE_TEXT = "Platform 4"
CARD_PATH = "/.well-known/agent-card.json"
BINDINGS = {"jsonrpc-1.0": ("JSONRPC", "1.0"), "jsonrpc-0.3": ("JSONRPC", "0.3"), "http-json": ("HTTP+JSON", "1.0")}
SEND_METHODS = ("SendMessage", "SendStreamingMessage")
END_OF_STREAM = object()
_V1_METHODS = {v03_method: v1_method for v1_method, v03_method in v03.METHODS.items()}
_V03_KINDS = {key: kind for kind, key in v03.PAYLOAD_KEYS.items()}
_REST_ERRORS = {-32001: (404, "TASK_NOT_FOUND"), -32602: (400, "INVALID_PARAMS")}


@dataclass
class Request:
    path: str
    headers: Message
    binding: str | None = None
    # The v1.0 name of the A2A method, or None for any other request.
    method: str | None = None
    params: dict = field(default_factory=dict)
    rpc_id: object = None


@dataclass
class Response:
    """`body` is a JSON object, bytes, or an iterable of byte chunks."""

    status: int = 200
    body: dict | bytes | Iterable[bytes] = b""
    headers: dict = field(default_factory=dict)


@dataclass
class RpcError(Exception):
    code: int
    message: str


class Turn:
    def __init__(self, request, task):
        self.request, self.task, self.message = request, task, request.params["message"]
        self._ids = {"taskId": task["id"], "contextId": task["contextId"]}

    def get_snapshot(self):
        return {"task": deepcopy(self.task)}

    def set_status(self, state, text=None, **event_fields):
        message_field = {"message": build_message(text, "ROLE_AGENT", **self._ids)} if text else {}
        self.task["status"] = {"state": format_state(state), **message_field}
        return {"statusUpdate": {**self._ids, "status": self.task["status"], **event_fields}}

    def add_chunk(self, content, artifact_id="answer", **event_fields):
        """`content` is a string or a part."""
        chunk = {"artifactId": artifact_id, "parts": [{"text": content} if isinstance(content, str) else content]}
        artifacts = {artifact["artifactId"]: artifact for artifact in self.task["artifacts"]}
        earlier_parts = artifacts.get(artifact_id, {}).get("parts", []) if event_fields.get("append") else []
        artifacts[artifact_id] = chunk | {"parts": earlier_parts + chunk["parts"]}
        self.task["artifacts"] = list(artifacts.values())
        return {"artifactUpdate": {**self._ids, "artifact": chunk, **event_fields}}


def complete_task(turn):
    yield turn.get_snapshot()
    yield turn.add_chunk(RESPONSE_TEXT)
    yield turn.set_status("completed")


def build_reply(text, **fields):
    """Returns a message event."""
    return {"message": build_message(text, "ROLE_AGENT", **fields)}


def convert_event_to_v03(event):
    [(key, body)] = deepcopy(event).items()
    if key == "message":
        return v03.write_message(body)
    if status := body.get("status"):
        status["state"] = get_state(body).lower().replace("_", "-")
        if "message" in status:
            status["message"] = v03.write_message(status["message"])
    for artifact in [body["artifact"]] if "artifact" in body else body.get("artifacts", []):
        artifact["parts"] = [v03.write_part(part) for part in artifact["parts"]]
    if "history" in body:
        body["history"] = [v03.write_message(message) for message in body["history"]]
    if key == "statusUpdate":
        body["final"] = status["state"] not in ("submitted", "working")
    return body | {"kind": _V03_KINDS[key]}


def encode_result(request, event):
    if request.binding == "jsonrpc-0.3":
        result = convert_event_to_v03(event)
    else:
        result = event if request.method in SEND_METHODS else event["task"]
    return result if request.binding == "http-json" else {"jsonrpc": "2.0", "id": request.rpc_id, "result": result}


def encode_error(request, error):
    if request.binding != "http-json":
        return Response(200, {"jsonrpc": "2.0", "id": request.rpc_id, "error": vars(error)})
    status, reason = _REST_ERRORS.get(error.code, (500, "INTERNAL"))
    return Response(status, {"error": {"code": status, "message": error.message, "details": [{"reason": reason}]}})


def parse_request(path, headers, body):
    if "jsonrpc" in body:
        is_v03, params = body["method"] in _V1_METHODS, body["params"]
        if is_v03 and "message" in params:
            params["message"] = v03.read_message(params["message"])
        binding, method = "jsonrpc-0.3" if is_v03 else "jsonrpc-1.0", _V1_METHODS.get(body["method"], body["method"])
        return Request(path, headers, binding, method, params, body["id"])
    match path.replace(":", "/").split("/"):
        case [*_, "message", "send" | "stream" as action]:
            return Request(path, headers, "http-json", SEND_METHODS[action == "stream"], body)
        case [*_, "tasks", task_id, "cancel"]:
            return Request(path, headers, "http-json", "CancelTask", {"id": task_id})
        case [*_, "tasks", task_id]:
            return Request(path, headers, "http-json", "GetTask", {"id": task_id})
    return Request(path, headers)


class MockServer:
    """A test may assign `card`, `handler` and `interceptor` while the server runs.

    `interceptor` receives each `Request` first, and returns a `Response`, or None for the default handling.
    """

    def __init__(self, binding="jsonrpc-1.0", card_path=CARD_PATH, **card_fields):
        self.binding, self.port = binding, find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        protocol_binding, version = BINDINGS[binding]
        interface = {"url": f"{self.url}/a2a", "protocolVersion": version}
        if version == "1.0":
            interface = {"supportedInterfaces": [interface | {"protocolBinding": protocol_binding}]}
        self.card = {"name": make_unique_name("mock"), "capabilities": {"streaming": True}, **interface, **card_fields}
        self.card_path, self.tasks = card_path, {}
        self._listener = None
        self.reset_script()

    def reset_script(self):
        self.handler, self.interceptor, self.requests = complete_task, lambda _: None, []

    def list_requests(self, *methods):
        return [request for request in self.requests if request.method in methods]

    def list_sends(self):
        return self.list_requests(*SEND_METHODS)

    def start_listening(self):
        self._listener = _Listener(("127.0.0.1", self.port), _HttpHandler)
        self._listener.mock_server = self
        threading.Thread(target=self._listener.serve_forever, args=(0.02,), daemon=True).start()

    def stop_listening(self):
        self._listener.shutdown()
        self._listener.server_close()

    def __enter__(self):
        self.start_listening()
        return self

    def __exit__(self, *_):
        self.stop_listening()

    def handle_request(self, request):
        self.requests.append(request)
        try:
            return self.interceptor(request) or self._route_request(request)
        except RpcError as error:
            return encode_error(request, error)

    def _route_request(self, request):
        if request.method is None:
            return Response(200, self.card) if request.path == self.card_path else Response(404)
        if request.method in SEND_METHODS:
            return self._run_turn(request)
        task = self._get_task(request.params["id"])
        if request.method == "CancelTask":
            task["status"] = {"state": format_state("canceled")}
        return Response(200, encode_result(request, {"task": task}))

    def _get_task(self, task_id):
        if task_id not in self.tasks:
            raise RpcError(-32001, "Task not found")
        return self.tasks[task_id]

    def _run_turn(self, request):
        message, configuration = request.params["message"], request.params.get("configuration", {})
        if "taskId" in message:
            task = self._get_task(message["taskId"])
        else:
            task_id, context_id = make_unique_name("task"), message.get("contextId") or make_unique_name("context")
            task = self.tasks[task_id] = {"id": task_id, "contextId": context_id, "history": [], "artifacts": []}
            task["status"] = {"state": format_state("submitted")}
        task["history"].append(message)
        turn, event_queue = Turn(request, task), queue.Queue()
        threading.Thread(target=_run_handler, args=(self.handler, turn, event_queue), daemon=True).start()
        events = iter(event_queue.get, END_OF_STREAM)
        if request.method == "SendStreamingMessage":
            chunks = (_encode_stream_item(request, event) for event in events)
            return Response(200, chunks, {"Content-Type": "text/event-stream"})
        is_blocking = configuration.get("blocking", not configuration.get("returnImmediately"))
        last_event = list(events)[-1] if is_blocking else next(events)
        if isinstance(last_event, RpcError):
            raise last_event
        return Response(200, encode_result(request, last_event if "message" in last_event else turn.get_snapshot()))


def _run_handler(handler, turn, event_queue):
    try:
        for event in handler(turn):
            event_queue.put(event)
    except RpcError as error:
        event_queue.put(error)
    finally:
        event_queue.put(END_OF_STREAM)


def _encode_stream_item(request, item):
    """`item` is an event, an `RpcError`, or bytes to write unchanged."""
    if isinstance(item, bytes):
        return item
    body = encode_error(request, item).body if isinstance(item, RpcError) else encode_result(request, item)
    return f"data: {json.dumps(body)}\n\n".encode()


class _Listener(ThreadingHTTPServer):
    request_queue_size = 64


class _HttpHandler(BaseHTTPRequestHandler):
    """Uses HTTP/1.0, so no pooled connection outlives `stop_listening`."""

    disable_nagle_algorithm = True

    def do_POST(self):
        request_body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        response = self.server.mock_server.handle_request(parse_request(self.path, self.headers, request_body))
        body = json.dumps(response.body).encode() if isinstance(response.body, dict) else response.body
        with suppress(ConnectionError):
            self.send_response(response.status)
            for name, value in ({"Content-Type": "application/json"} | response.headers).items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in [body] if isinstance(body, bytes) else body:
                self.wfile.write(chunk)

    do_GET = do_POST

    def log_message(self, *_):
        pass
