"""Loopback HTTP servers that record their requests: a webhook listener and an A2A server."""

import errno
import json
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import build_message, make_unique_name, wait_until

# The fixture stores webhook URLs encrypted, so the address is fixed. The port is outside the range of `find_free_port`.
WEBHOOK_HOST, WEBHOOK_PORT = "127.61.0.1", 11761
BIND_TIMEOUT_SECONDS = 120


@dataclass
class Request:
    path: str
    headers: Message
    body: dict | None


class RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.path, self.headers, json.loads(content) if content else None)
        self.server.requests.append(request)
        status, body = self.server.build_response(request)
        encoded_body = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(encoded_body)))
        self.end_headers()
        self.wfile.write(encoded_body)

    do_GET = do_POST

    def log_message(self, *_):
        pass


class RecordingServer(ThreadingHTTPServer):
    """Serves inside a `with` block. A subclass defines `build_response(request) -> (status, body)`."""

    request_queue_size = 64

    def __init__(self, host: str, port: int):
        super().__init__((host, port), RequestHandler)
        self.url = f"http://{host}:{self.server_address[1]}"
        self.requests: list[Request] = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class WebhookListener(RecordingServer):
    """Responds to every request with `status`."""

    def __init__(self, status: int):
        super().__init__(WEBHOOK_HOST, WEBHOOK_PORT)
        self.status = status

    def build_response(self, request: Request) -> tuple[int, dict]:
        return self.status, {}

    def get_deliveries(self, webhook_name: str) -> list[Request]:
        return [request for request in self.requests if request.path == f"/{webhook_name}"]


def bind_webhook_listener(status: int) -> WebhookListener:
    """Waits until the fixed address is free, which serializes concurrent test runs on one machine."""

    def try_bind_listener() -> WebhookListener | None:
        try:
            return WebhookListener(status)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            return None

    return wait_until(try_bind_listener, BIND_TIMEOUT_SECONDS, f"{WEBHOOK_HOST}:{WEBHOOK_PORT} to be free")


class A2aServer(RecordingServer):
    """Returns a new task as INPUT_REQUIRED, and completes it on a message that has a `taskId`."""

    def __init__(self):
        super().__init__("127.0.0.1", 0)
        self.returned_tasks: list[dict] = []

    def build_response(self, request: Request) -> tuple[int, dict]:
        if request.body is None:
            interface = {"url": "/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
            return 200, {"name": "Forwarded server", "supportedInterfaces": [interface]}
        received_message = request.body["params"]["message"]
        state = "TASK_STATE_COMPLETED" if "taskId" in received_message else "TASK_STATE_INPUT_REQUIRED"
        task = {
            "id": received_message.get("taskId") or make_unique_name("server-task"),
            "contextId": received_message.get("contextId") or make_unique_name("server-context"),
            "status": {"state": state, "message": build_message("server reply", "ROLE_AGENT")},
        }
        self.returned_tasks.append(task)
        return 200, {"jsonrpc": "2.0", "id": request.body["id"], "result": {"task": task}}
