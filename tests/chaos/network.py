"""A loopback load balancer, like a Kubernetes Service, that can truncate writes and abort connections."""

import asyncio
import random
from contextlib import suppress
from typing import Any

from harness import find_free_port


class LoadBalancer:
    """Passes each new connection to the next backend that accepts it."""

    def __init__(self, backend_ports: list[int]) -> None:
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.truncated_count = 0
        self._backend_ports = backend_ports
        self._truncation_rng: random.Random | None = None
        self._endpoints: set[_Endpoint] = set()

    async def start_listening(self) -> None:
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(lambda: _Endpoint(self), "127.0.0.1", self.port, backlog=2048)

    def close(self) -> None:
        self._server.close()
        for endpoint in list(self._endpoints):
            endpoint.transport.abort()

    def start_truncating(self, rng: random.Random) -> None:
        """Until `stop_truncating`, 10% of writes in either direction are truncated and their connection is aborted."""
        self._truncation_rng = rng

    def stop_truncating(self) -> None:
        self._truncation_rng = None

    async def _connect_upstream(self, client: "_Endpoint") -> None:
        self._backend_ports = self._backend_ports[1:] + self._backend_ports[:1]
        for port in self._backend_ports:
            with suppress(OSError):
                await asyncio.get_running_loop().create_connection(lambda: _Endpoint(self, client), "127.0.0.1", port)
                return
        client.transport.abort()


class _Endpoint(asyncio.Protocol):
    """One of the two sockets of a connection. The client socket has no `peer` until a backend accepts."""

    def __init__(self, load_balancer: LoadBalancer, peer: "_Endpoint | None" = None) -> None:
        self.load_balancer, self.peer = load_balancer, peer
        self.buffered_data = b""

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        self.load_balancer._endpoints.add(self)
        if self.peer is None:
            self.connect_task = asyncio.create_task(self.load_balancer._connect_upstream(self))
        elif self.peer.transport.is_closing():
            transport.abort()
        else:
            self.peer.peer = self
            transport.write(self.peer.buffered_data)

    def data_received(self, data: bytes) -> None:
        if self.peer is None:
            self.buffered_data += data
        elif self.peer.transport.is_closing():
            self.transport.abort()
        elif (rng := self.load_balancer._truncation_rng) and rng.random() < 0.1:
            self.load_balancer.truncated_count += 1
            self.peer.transport.write(data[: rng.choice([0, rng.randrange(len(data)), len(data)])])
            self.transport.abort()
        else:
            self.peer.transport.write(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self.load_balancer._endpoints.discard(self)
        if self.peer:
            self.peer.transport.close()
