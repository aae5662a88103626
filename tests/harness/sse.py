"""Reads server-sent events in the background."""

import json
import queue
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import httpx


@dataclass
class Event:
    data: str
    id: str | None = None
    event: str | None = None

    @property
    def json(self) -> Any:
        return json.loads(self.data)


class Stream:
    """An open request. If the response is not an event stream, `response` holds the whole body and there are no events.

    `ended_cleanly` is None while the stream is open, True after a complete HTTP body, False after a truncated one.
    """

    def __init__(self, method: str, url: str, **options: Any) -> None:
        self.comments: list[str] = []
        self.ended_cleanly: bool | None = None
        self._event_queue: queue.Queue[Event | None] = queue.Queue()
        self._client = httpx.Client(timeout=httpx.Timeout(40, read=120), trust_env=False, verify=False)
        self.response = self._client.send(self._client.build_request(method, url, **options), stream=True)
        self.status_code = self.response.status_code
        self.is_sse = self.response.headers.get("content-type", "").startswith("text/event-stream")
        if not self.is_sse:
            self.response.read()
        self._reader_thread = threading.Thread(target=self._enqueue_events, daemon=True)
        self._reader_thread.start()

    def read_event(self, timeout: float = 20) -> Event:
        event = self._dequeue_event(timeout)
        response_details = "" if self.is_sse else f": {self.status_code} {self.response.text[:2000]}"
        assert event is not None, f"the stream ended{response_details}"
        return event

    def read_events(self, event_count: int, timeout: float = 20) -> list[Event]:
        return [self.read_event(timeout) for _ in range(event_count)]

    def read_remaining_events(self, timeout: float = 20) -> list[Event]:
        """Waits for the stream to end, and returns the events not yet read."""
        self._reader_thread.join(timeout)
        assert not self._reader_thread.is_alive(), f"the stream was still open after {timeout} s"
        return list(iter(lambda: self._dequeue_event(1), None))

    def close(self) -> None:
        if self._reader_thread.is_alive():
            # Closing a socket does not wake a thread that is reading it; shutting it down does.
            with suppress(OSError):
                self.response.extensions["network_stream"].get_extra_info("socket").shutdown(socket.SHUT_RDWR)
            self._reader_thread.join(5)
        self._client.close()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _dequeue_event(self, timeout: float) -> Event | None:
        try:
            event = self._event_queue.get(timeout=timeout)
        except queue.Empty:
            raise AssertionError(f"no event within {timeout} s") from None
        if event is None:
            self._event_queue.put(None)
        return event

    def _enqueue_events(self) -> None:
        try:
            if self.is_sse:
                self._parse_events()
            self.ended_cleanly = True
        except httpx.TransportError:
            self.ended_cleanly = False
        finally:
            self._event_queue.put(None)

    def _parse_events(self) -> None:
        # httpx's own line reader also splits at U+2028, which is ordinary text in an event.
        partial_line, data_lines, fields = b"", [], {}
        for chunk in self.response.iter_bytes():
            *lines, partial_line = (partial_line + chunk).split(b"\n")
            for line in (raw_line.removesuffix(b"\r").decode() for raw_line in lines):
                name, _, value = line.partition(":")
                value = value.removeprefix(" ")
                if not line:
                    if data_lines:
                        self._event_queue.put(Event("\n".join(data_lines), fields.get("id"), fields.get("event")))
                    data_lines, fields = [], {}
                elif not name:
                    self.comments.append(value)
                elif name == "data":
                    data_lines.append(value)
                else:
                    fields[name] = value
