"""An HTTP proxy in front of the session's MinIO that records S3 requests and injects faults."""

import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from email.message import Message
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

HOP_BY_HOP_HEADERS = {"connection", "transfer-encoding", "expect"}
# By method, whether the path has an object key, and a query parameter that must be present. The first match applies.
OPERATIONS = [
    ("HEAD", False, None, "HeadBucket"),
    ("PUT", False, None, "CreateBucket"),
    ("PUT", True, "partNumber", "UploadPart"),
    ("PUT", True, None, "PutObject"),
    ("GET", True, None, "GetObject"),
]


@dataclass
class S3Request:
    operation: str | None
    key: str
    query: dict[str, list[str]]
    headers: Message
    body: bytes


@dataclass
class Fault:
    """`status` replaces the response. `body_bytes` closes the connection after that many bytes of the response body."""

    status: int | None = None
    body_bytes: int | None = None


class S3Proxy:
    """`intercept` runs before each request is forwarded. It may block, and may return a `Fault`."""

    def __init__(self, target_port: int) -> None:
        self.target_port = target_port
        self.requests: list[S3Request] = []
        self.intercept: Callable[[S3Request], Fault | None] = lambda _: None
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.proxy = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def list_requests(self, operation: str) -> list[S3Request]:
        return [request for request in self.requests if request.operation == operation]

    def inject_faults(self, operation: str, *faults: Fault) -> None:
        """Applies `faults` to the next requests of `operation`, one to each."""
        remaining_faults = iter(faults)
        self.intercept = lambda request: next(remaining_faults, None) if request.operation == operation else None

    def reset(self) -> None:
        self.requests, self.intercept = [], lambda _: None

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_: object) -> None:
        pass

    def _read_request(self) -> S3Request:
        url = urlsplit(self.path)
        key, query = url.path[1:].partition("/")[2], parse_qs(url.query, keep_blank_values=True)
        matching_operations = (
            operation
            for method, has_key, parameter, operation in OPERATIONS
            if (method, has_key) == (self.command, bool(key)) and parameter in (None, *query)
        )
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return S3Request(next(matching_operations, None), key, query, self.headers, body)

    def _forward_request(self) -> None:
        proxy, request = self.server.proxy, self._read_request()
        proxy.requests.append(request)
        fault = proxy.intercept(request) or Fault()
        if fault.status:
            self._send_head(fault.status, [("Content-Length", "0")])
            return
        with closing(HTTPConnection("127.0.0.1", proxy.target_port)) as connection:
            # The signature covers Host, so it is forwarded unchanged.
            headers = {name: value for name, value in self.headers.items() if name.lower() not in HOP_BY_HOP_HEADERS}
            connection.request(self.command, self.path, request.body, headers)
            response = connection.getresponse()
            body = response.read()
        length_headers = [] if "Content-Length" in response.headers else [("Content-Length", str(len(body)))]
        self._send_head(response.status, response.getheaders() + length_headers)
        self.wfile.write(body[: fault.body_bytes])
        self.close_connection = fault.body_bytes is not None

    def _send_head(self, status: int, headers: list[tuple[str, str]]) -> None:
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in HOP_BY_HOP_HEADERS:
                self.send_header(name, value)
        self.end_headers()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _forward_request
