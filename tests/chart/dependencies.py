"""A release's external dependencies: certificates, stores behind TLS and a collector."""

import select
import socket
import socketserver
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler

import trustme

from harness import Stores


@dataclass
class PostRequest:
    path: str
    headers: Message
    body: bytes


def build_tls_secret(ca: trustme.CA, *hosts: str) -> dict[str, str]:
    leaf_certificate = ca.issue_cert(*hosts)
    files = {
        "tls.crt": leaf_certificate.cert_chain_pems[0],
        "tls.key": leaf_certificate.private_key_pem,
        "ca.crt": ca.cert_pem,
    }
    return {name: pem.bytes().decode() for name, pem in files.items()}


def count_redis_keys(address: tuple[str, int], password: str, database_index: str = "0") -> int:
    with socket.create_connection(address) as connection:
        connection.sendall(f"AUTH {password}\r\nSELECT {database_index}\r\nDBSIZE\r\nQUIT\r\n".encode())
        return int(connection.makefile().readlines()[2].removeprefix(":"))


@contextmanager
def _run_server(handler: type[socketserver.BaseRequestHandler]) -> Iterator[int]:
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@contextmanager
def run_collector() -> Iterator[tuple[str, list[PostRequest]]]:
    """Yields the collector's URL and the list of POST requests that it has received."""
    post_requests: list[PostRequest] = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            post_requests.append(
                PostRequest(self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"])))
            )
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    with _run_server(Handler) as port:
        yield f"http://127.0.0.1:{port}", post_requests


@contextmanager
def run_tls_proxy(port: int, ca: trustme.CA, is_postgres: bool = False) -> Iterator[int]:
    """Yields the port of a proxy that terminates TLS and forwards to the plaintext loopback `port`.

    For Postgres, it requires a client certificate from `ca`.
    """
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    ca.issue_cert("127.0.0.1").configure_cert(context)
    if is_postgres:
        context.verify_mode = ssl.CERT_REQUIRED
        ca.configure_trust(context)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            if is_postgres:
                # A Postgres client sends a plaintext SSLRequest before the handshake.
                self.request.recv(8, socket.MSG_WAITALL)
                self.request.sendall(b"S")
            with (
                suppress(OSError),
                context.wrap_socket(self.request, server_side=True) as client_connection,
                socket.create_connection(("127.0.0.1", port)) as store_connection,
            ):
                while True:
                    source = select.select([client_connection, store_connection], [], [])[0][0]
                    # Larger than a TLS record, so no decrypted data stays buffered, undetected by select.
                    if not (data := source.recv(65536)):
                        return
                    (store_connection if source is client_connection else client_connection).sendall(data)

    with _run_server(Handler) as proxy_port:
        yield proxy_port


@contextmanager
def proxy_stores_with_tls(stores: Stores, ca: trustme.CA, postgres_ca: trustme.CA) -> Iterator[dict[str, str]]:
    """Yields the settings of `Stores.allocate_storage`, with each store's URL pointing to a TLS proxy."""
    settings = stores.allocate_storage()
    with (
        run_tls_proxy(stores.postgres_port, postgres_ca, is_postgres=True) as postgres_port,
        run_tls_proxy(stores.redis_port, ca) as redis_port,
        run_tls_proxy(stores.s3_port, ca) as s3_port,
    ):
        database_url = settings["A2A_DATABASE_URL"].replace(f":{stores.postgres_port}/", f":{postgres_port}/")
        redis_url = settings["A2A_REDIS_URL"].replace(f":{stores.redis_port}/", f":{redis_port}/")
        yield settings | {
            "A2A_DATABASE_URL": database_url,
            "A2A_REDIS_URL": redis_url.replace("redis://", "rediss://"),
            "A2A_S3_ENDPOINT": f"https://127.0.0.1:{s3_port}",
        }
