"""A TCP proxy between two loopback ports that a test can disconnect, stall and restore."""

import socket
import threading
from contextlib import suppress

from .system import find_free_port


class Proxy:
    def __init__(self, target_port: int) -> None:
        self.target_port = target_port
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._listener = socket.create_server(("127.0.0.1", self.port), backlog=512)
        self._sockets: set[socket.socket] = set()
        self._lock = threading.Lock()
        self._is_disconnected = False
        self._forwarding_enabled = threading.Event()
        self._forwarding_enabled.set()
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def rewrite_url(self, url: str) -> str:
        """Returns `url` with the target's port replaced by the proxy's."""
        return url.replace(f"127.0.0.1:{self.target_port}", f"127.0.0.1:{self.port}")

    def drop_connections(self) -> None:
        """Closes all current and new connections until `restore_traffic`, to simulate a crashed server."""
        with self._lock:
            self._is_disconnected = True
            for connection in self._sockets:
                _shut_down_socket(connection)
        self._forwarding_enabled.set()

    def stall_traffic(self) -> None:
        """Keeps connections open but forwards no bytes until `restore_traffic`, to simulate a network partition."""
        self._forwarding_enabled.clear()

    def restore_traffic(self) -> None:
        self._is_disconnected = False
        self._forwarding_enabled.set()

    def close(self) -> None:
        self.drop_connections()
        _shut_down_socket(self._listener)
        self._listener.close()

    def __enter__(self) -> "Proxy":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _accept_connections(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve_connection, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve_connection(self, client_socket: socket.socket) -> None:
        with (
            client_socket,
            suppress(OSError),
            socket.create_connection(("127.0.0.1", self.target_port)) as server_socket,
        ):
            with self._lock:
                if self._is_disconnected:
                    return
                self._sockets |= {client_socket, server_socket}
            response_thread = threading.Thread(
                target=self._forward_bytes, args=(server_socket, client_socket), daemon=True
            )
            response_thread.start()
            self._forward_bytes(client_socket, server_socket)
            response_thread.join()
            with self._lock:
                self._sockets -= {client_socket, server_socket}

    def _forward_bytes(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := source.recv(1 << 16):
                self._forwarding_enabled.wait()
                sink.sendall(chunk)
        _shut_down_socket(source)
        _shut_down_socket(sink)


def _shut_down_socket(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
