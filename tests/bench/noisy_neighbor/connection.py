"""A minimal HTTP/1.1 client. It shares the CPU with the hub, so it counts response bytes instead of parsing them."""

import asyncio
import re
from collections.abc import Callable
from dataclasses import dataclass

# The status of a request that got no response head.
NO_RESPONSE = 0
MAX_RETAINED_BYTES = 4096
CONTENT_LENGTH_PATTERN = re.compile(rb"(?i)\r\ncontent-length: (\d+)")
RETRY_AFTER_PATTERN = re.compile(rb"(?i)\r\nretry-after: (\d+)")


@dataclass
class Request:
    method: str
    path: str
    token: str = ""
    body: bytes = b""
    content_type: str = "application/json"
    # If set, the caller writes the rest of the body with `Connection.write_body`.
    content_length: int | None = None

    def encode(self) -> bytes:
        authorization = f"Authorization: Bearer {self.token}\r\n" if self.token else ""
        return (
            f"{self.method} {self.path} HTTP/1.1\r\nHost: hub\r\n{authorization}Content-Type: {self.content_type}\r\n"
            f"Content-Length: {self.content_length or len(self.body)}\r\n\r\n"
        ).encode() + self.body


@dataclass
class Response:
    status: int = NO_RESPONSE
    retry_after_seconds: int = 0
    body_bytes: int = 0
    # At most the first `MAX_RETAINED_BYTES` of the body.
    body_prefix: bytes = b""
    is_complete: bool = False


class Connection(asyncio.Protocol):
    """Sends one request at a time. `head_received` and `response_ended` are also set if the connection closes."""

    def __init__(self) -> None:
        self.transport: asyncio.Transport | None = None
        self.response = Response()
        self.head_received, self.response_ended, self._writable = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._on_data: Callable[[bytes], None] | None = None
        self._unparsed_data = b""
        # The unread byte count of the body, or of the current chunk.
        self._remaining_bytes = 0
        self._is_chunked = False

    async def start_request(self, port: int, request: Request, on_data: Callable[[bytes], None] | None = None) -> None:
        """Connects if necessary and writes `request`. `on_data` is called with each part of the response body."""
        self.response, self._on_data, self._unparsed_data, self._remaining_bytes = Response(), on_data, b"", 0
        self.head_received.clear()
        self.response_ended.clear()
        try:
            if not self.transport:
                await asyncio.get_running_loop().create_connection(lambda: self, "127.0.0.1", port)
        except OSError:
            self.connection_lost(None)
        if self.transport:
            self.transport.write(request.encode())

    async def write_body(self, data: bytes) -> bool:
        """Waits for buffer space. Returns False without writing if the hub has responded or closed the connection."""
        await self._writable.wait()
        if self.head_received.is_set():
            return False
        self.transport.write(data)
        await asyncio.sleep(0)
        return True

    def close(self) -> None:
        if self.transport:
            self.transport.abort()

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self._writable.set()

    def connection_lost(self, _error: Exception | None) -> None:
        self.transport = None
        for event in (self.head_received, self.response_ended, self._writable):
            event.set()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def data_received(self, data: bytes) -> None:
        data, self._unparsed_data, offset = self._unparsed_data + data, b"", 0
        while offset < len(data) and not self.response.is_complete:
            if self._remaining_bytes:
                body_part = data[offset : offset + self._remaining_bytes]
                offset += len(body_part)
                self._consume_body(body_part)
                continue
            delimiter = b"\r\n" if self.response.status else b"\r\n\r\n"
            if (end_offset := data.find(delimiter, offset)) < 0:
                self._unparsed_data = data[offset:]
                return
            line, offset = data[offset:end_offset], end_offset + len(delimiter)
            if not self.response.status:
                self._parse_head(line)
            elif line == b"0":
                # The last chunk is followed by an empty line, which must not be left for the next response.
                if offset + 2 > len(data):
                    self._unparsed_data = b"0\r\n" + data[offset:]
                    return
                self._complete_response()
            elif line:
                self._remaining_bytes = int(line, 16)

    def _parse_head(self, head: bytes) -> None:
        self.response.status = int(head[9:12])
        if retry_after_match := RETRY_AFTER_PATTERN.search(head):
            self.response.retry_after_seconds = int(retry_after_match[1])
        length_match = CONTENT_LENGTH_PATTERN.search(head)
        self._is_chunked, self._remaining_bytes = not length_match, int(length_match[1]) if length_match else 0
        self.head_received.set()
        self._writable.set()
        if not self._is_chunked and not self._remaining_bytes:
            self._complete_response()

    def _consume_body(self, body_part: bytes) -> None:
        self._remaining_bytes -= len(body_part)
        self.response.body_bytes += len(body_part)
        self.response.body_prefix += body_part[: MAX_RETAINED_BYTES - len(self.response.body_prefix)]
        if self._on_data:
            self._on_data(body_part)
        if not self._is_chunked and not self._remaining_bytes:
            self._complete_response()

    def _complete_response(self) -> None:
        self.response.is_complete = True
        self.response_ended.set()
