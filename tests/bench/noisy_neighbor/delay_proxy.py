"""A loopback TCP proxy that delays the server's bytes: delay_proxy.py SERVER_PORT DELAY_SECONDS. Prints its port.

It does not use asyncio, whose timers have a resolution of 1 ms. Writes block, so it supports only small messages.
"""

import select
import selectors
import socket
import sys
import time
from collections import deque
from contextlib import suppress


class DelayProxy:
    def __init__(self, server_port: int, delay_seconds: float) -> None:
        self.server_port, self.delay_seconds = server_port, delay_seconds
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.selector = selectors.DefaultSelector()
        self.selector.register(self.listener, selectors.EVENT_READ)
        # Due time, destination and data. The delay is constant, so the queue is ordered by due time.
        self.delayed_writes: deque[tuple[float, socket.socket, bytes]] = deque()

    def serve_forever(self) -> None:
        while True:
            if not (events := self.selector.select(0)):
                timeout = max(0, self.delayed_writes[0][0] - time.monotonic()) if self.delayed_writes else None
                # `select` has a timeout in microseconds, whereas epoll rounds up to milliseconds.
                select.select([self.selector], [], [], timeout)
            for key, _ in events:
                if key.fileobj is self.listener:
                    self._accept_connection()
                else:
                    self._forward_data(key.fileobj, *key.data)
            while self.delayed_writes and self.delayed_writes[0][0] <= time.monotonic():
                _write_data(*self.delayed_writes.popleft()[1:])

    def _accept_connection(self) -> None:
        client, server = self.listener.accept()[0], socket.create_connection(("127.0.0.1", self.server_port))
        for source, destination in ((client, server), (server, client)):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.selector.register(source, selectors.EVENT_READ, (destination, source is server))

    def _forward_data(self, source: socket.socket, destination: socket.socket, is_delayed: bool) -> None:
        data = b""
        with suppress(OSError):
            data = source.recv(1 << 16)
        if not data:
            self.selector.unregister(source)
            source.close()
        if is_delayed:
            self.delayed_writes.append((time.monotonic() + self.delay_seconds, destination, data))
        else:
            _write_data(destination, data)


def _write_data(destination: socket.socket, data: bytes) -> None:
    """Empty `data` shuts `destination` down, so that its next read closes it."""
    with suppress(OSError):
        if data:
            destination.sendall(data)
        else:
            destination.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    proxy = DelayProxy(int(sys.argv[1]), float(sys.argv[2]))
    print(proxy.listener.getsockname()[1], flush=True)
    proxy.serve_forever()
