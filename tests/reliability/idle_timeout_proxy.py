"""A loopback TCP proxy that closes a connection which transfers no bytes for `idle_timeout` seconds."""

import select
import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class IdleTimeoutProxy(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, target_port, idle_timeout):
        super().__init__(("127.0.0.1", 0), ForwardingHandler)
        self.port, self.target_port, self.idle_timeout = self.server_address[1], target_port, idle_timeout
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class ForwardingHandler(BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.target_port)) as upstream:
            peers = {self.request: upstream, upstream: self.request}
            while readable_sockets := select.select(list(peers), [], [], self.server.idle_timeout)[0]:
                for source in readable_sockets:
                    data = source.recv(1 << 16)
                    if not data:
                        return
                    peers[source].sendall(data)
