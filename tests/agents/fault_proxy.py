"""An HTTP proxy to a loopback hub that records requests, and injects proxy and network faults."""

import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

HOP_BY_HOP_HEADERS = {"connection", "transfer-encoding", "host", "date", "server"}


@dataclass
class RecordedRequest:
    path: str
    headers: Message
    received_at: float
    status: int | None = None


class FaultProxy(ThreadingHTTPServer):
    """Each suffix in `drop_response_paths` drops one response, and each in `throttle_paths` returns one 429.

    `dropped_bodies` holds the body of each JSON response that was dropped.
    `retry_after_seconds`, if set, replaces the value of each `Retry-After` header from the hub.
    `max_body_bytes`, if set, rejects a larger request with 413: by its `Content-Length` if `checks_content_length`, and
    otherwise once that many bytes have arrived.
    """

    request_queue_size = 128

    def __init__(self, target_url):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.upstream = httpx.Client(base_url=target_url, timeout=40, trust_env=False, verify=False)
        self.requests: list[RecordedRequest] = []
        self.drop_response_paths: list[str] = []
        self.dropped_bodies: list[bytes] = []
        self.throttle_paths: list[str] = []
        self.buffers_streams = False
        self.clock_offset = 0
        self.retry_after_seconds: int | None = None
        self.max_body_bytes: int | None = None
        self.checks_content_length = True
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def find_requests(self, suffix):
        return [request for request in self.requests if request.path.endswith(suffix)]

    def close(self):
        self.shutdown()
        self.server_close()


def _consume_suffix(suffixes, path):
    for suffix in suffixes:
        if path.endswith(suffix):
            suffixes.remove(suffix)
            return True
    return False


class _Handler(BaseHTTPRequestHandler):
    server: FaultProxy

    def forward_request(self):
        path = self.path.partition("?")[0]
        request = RecordedRequest(path, self.headers, time.monotonic())
        self.server.requests.append(request)
        if self.exceeds_size_limit():
            self.write_response(413, [("Content-Type", "text/html")], [b"<h1>413</h1>"])
            self.discard_body()
            return
        body = self.read_body()
        if _consume_suffix(self.server.throttle_paths, path):
            self.write_response(429, [("Retry-After", "1")], [b'{"ok":false,"error":"slow down"}'])
            return
        headers = [(name, value) for name, value in self.headers.items() if name.lower() not in HOP_BY_HOP_HEADERS]
        with (
            suppress(httpx.TransportError, OSError),
            self.server.upstream.stream(self.command, self.path, headers=headers, content=body) as response,
        ):
            request.status = response.status_code
            if self.server.retry_after_seconds and "Retry-After" in response.headers:
                response.headers["Retry-After"] = str(self.server.retry_after_seconds)
            if not _consume_suffix(self.server.drop_response_paths, path):
                chunks = list(response.iter_raw()) if self.server.buffers_streams else response.iter_raw()
                self.write_response(response.status_code, response.headers.multi_items(), chunks)
            elif response.headers.get("Content-Type", "").startswith("application/json"):
                self.server.dropped_bodies.append(response.read())

    def exceeds_size_limit(self):
        max_bytes = self.server.max_body_bytes
        if max_bytes is None or int(self.headers.get("Content-Length", 0)) <= max_bytes:
            return False
        return self.server.checks_content_length or len(self.rfile.read(max_bytes + 1)) > max_bytes

    def discard_body(self):
        """Closing a socket with unread data would reset the connection before the client reads the response."""
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_WR)
            while self.rfile.read1():
                pass

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while chunk_size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(chunk_size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def write_response(self, status, headers, chunks):
        self.send_response(status)
        for name, value in headers:
            if name.lower() not in HOP_BY_HOP_HEADERS:
                self.send_header(name, value)
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(chunk)

    def date_time_string(self, timestamp=None):
        return formatdate(time.time() + self.server.clock_offset, usegmt=True)

    def log_message(self, *_):
        pass

    do_GET = do_POST = do_PUT = do_DELETE = do_HEAD = forward_request
