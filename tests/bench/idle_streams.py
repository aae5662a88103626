"""The memory and CPU usage of idle inbox streams."""

import resource
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from . import usage
from .environment import Environment
from .report import Row


def run_benchmark(environment: Environment) -> Iterator[Row]:
    # Streams receive a keep-alive comment every 3 s, so the duration is a multiple of 3 s.
    stream_count, agent_count, duration_seconds = environment.options.select_size((15_000, 100, 9), (200, 10, 3))
    # A gateway uses at most 3/4 of its descriptor limit for connections, and 3/4 of those for streams.
    max_stream_count = resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 9 // 16
    stream_count = min(stream_count, max_stream_count // agent_count * agent_count)
    with environment.start_hub() as hub, ExitStack() as open_sockets:
        agents, services = [hub.register() for _ in range(agent_count)], usage.find_services(hub).values()
        initial_rss, streams = usage.get_rss_bytes(services), []
        for _ in range(stream_count // agent_count):
            batch = [open_sockets.enter_context(socket.create_connection(("127.0.0.1", hub.port), 30)) for _ in agents]
            for stream, agent in zip(batch, agents, strict=True):
                request_head = (
                    f"GET /relay/stream/{agent.id} HTTP/1.1\r\nHost: hub\r\nAuthorization: Bearer {agent.token}"
                )
                stream.sendall(f"{request_head}\r\n\r\n".encode())
            streams += [stream for stream in batch if stream.recv(4096).startswith(b"HTTP/1.1 200")]
        initial_cpu_seconds = usage.get_cpu_seconds(services)
        time.sleep(duration_seconds)
        cpu_fraction = (usage.get_cpu_seconds(services) - initial_cpu_seconds) / duration_seconds
        bytes_per_stream = (usage.get_rss_bytes(services) - initial_rss) / stream_count
        failed_count = stream_count - sum(map(_is_open, streams))
    environment.record_results(stream_count - failed_count, failed_count, "an inbox stream was rejected or closed")
    name = f"{stream_count:,} idle inbox streams of {agent_count} agents"
    yield Row(
        f"{name}: memory",
        f"{bytes_per_stream / 1000:.1f} KB each",
        "under 30 KB",
        bytes_per_stream < 30_000,
        failed_count,
        {"bytes": bytes_per_stream},
    )
    yield Row(
        f"{name}: CPU",
        f"{cpu_fraction:.1%} of a core",
        "under 5%",
        cpu_fraction < 0.05,
        failed_count,
        {"cpu_fraction": cpu_fraction},
    )


def _is_open(stream: socket.socket) -> bool:
    stream.setblocking(False)
    with suppress(ConnectionError):
        try:
            # The last chunk of a response is empty.
            while (data := stream.recv(4096)) and not data.endswith(b"0\r\n\r\n"):
                pass
        except BlockingIOError:
            return True
    return False
