"""A loopback listener that records the hub's push notifications."""

import json
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import wait_until


@dataclass
class Delivery:
    headers: Message
    body: dict | None
    status: int | None


class Webhook(ThreadingHTTPServer):
    """Responds with `status`, which a test may change. With None it holds the request open and never responds."""

    request_queue_size = 256

    def __init__(self, status=200, location=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.status, self.location = status, location
        self.url = f"http://127.0.0.1:{self.server_port}/hook"
        self.attempts: list[Delivery] = []
        self.close_event = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def list_accepted_bodies(self):
        return [attempt.body for attempt in self.attempts if attempt.status == 200]

    def wait_for_attempts(self, attempt_count):
        wait_until(lambda: len(self.attempts) >= attempt_count, 60, f"{attempt_count} deliveries")

    def wait_for_completion(self, timeout=60):
        """Waits for a notification of a completed task, and returns all accepted bodies."""
        wait_until(
            lambda: "completed" in json.dumps(self.list_accepted_bodies()).lower(), timeout, "the last notification"
        )
        return self.list_accepted_bodies()

    def __exit__(self, *_):
        self.close_event.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        webhook, status = self.server, self.server.status
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        webhook.attempts.append(Delivery(self.headers, json.loads(body) if body else None, status))
        if status is None:
            webhook.close_event.wait()
            return
        self.send_response(status)
        if webhook.location:
            self.send_header("Location", webhook.location)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_HEAD = do_POST

    def log_message(self, *_):
        pass
