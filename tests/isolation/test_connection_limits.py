"""Idle connections, streams and long requests cannot use all of a gateway's connections or descriptors."""

import resource
import struct
from collections import Counter
from contextlib import closing
from http.client import IncompleteRead

import pytest
from isolation_helpers import (
    Connection,
    list_readable_connections,
    start_request,
    wait_for_responses,
    wait_until_online,
)

DESCRIPTOR_LIMIT = 512
MAX_CONNECTIONS = 160
MAX_REQUESTS = MAX_CONNECTIONS * 7 // 8
HEADERS_FRAME, SETTINGS_FRAME, END_STREAM_AND_HEADERS, INITIAL_WINDOW_SIZE, HPACK_STATUS_200 = 1, 4, 5, 4, 0x88


@pytest.fixture(scope="module", autouse=True)
def raise_descriptor_limit():
    """The tests open more sockets than some systems' default soft limit permits."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, 4 * DESCRIPTOR_LIMIT), hard_limit))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))


@pytest.fixture(scope="module")
def hub(make_module_hub):
    """A replica of the shared hub would also serve other tests' remote agents, whose workers use connections."""
    return make_module_hub()


@pytest.fixture(scope="module")
def gateway(hub, make_module_hub):
    return make_module_hub(replica_of=hub, A2A_MAX_CONNECTIONS=MAX_CONNECTIONS)


def get_response_status(hub, request_line, token=None):
    """Sends a request on a new connection."""
    with closing(Connection(hub)) as connection:
        return connection.send_request(request_line, token).read_status()


def encode_frame(frame_type, flags, stream_id, payload):
    return len(payload).to_bytes(3) + struct.pack(">BBI", frame_type, flags, stream_id) + payload


def start_stalled_http2_request(connection, token=None):
    """Lists tasks with a flow-control window of 0, so the body stays unsent. Returns whether the status is 200."""
    headers = {":method": "GET", ":scheme": "http", ":authority": connection.hub.address, ":path": "/relay/tasks"}
    headers |= {"authorization": f"Bearer {token}"} if token else {}
    # HPACK literals without indexing. Each length must be below 127.
    header_block = b"".join(
        b"\0" + b"".join(bytes([len(text)]) + text.encode() for text in header) for header in headers.items()
    )
    connection.socket.sendall(
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
        + encode_frame(SETTINGS_FRAME, 0, 0, struct.pack(">HI", INITIAL_WINDOW_SIZE, 0))
        + encode_frame(HEADERS_FRAME, END_STREAM_AND_HEADERS, 1, header_block)
    )
    with connection.socket.makefile("rb") as frames:
        while True:
            frame_header = frames.read(9)
            payload = frames.read(int.from_bytes(frame_header[:3]))
            if frame_header[3] == HEADERS_FRAME:
                return payload[0] == HPACK_STATUS_200


def open_streams(agent, stream_count, auto_close):
    """Returns the number of responses with each status, and the open streams."""
    statuses, streams = Counter(), []
    for _ in range(stream_count):
        connection = auto_close(start_request(agent, f"GET /relay/stream/{agent.id}"))
        statuses[connection.read_status()] += 1
        if connection.response.status == 200:
            streams.append(connection)
        else:
            connection.close()
    return statuses, streams


def test_a_hub_at_its_descriptor_limit_serves_new_connections_and_keeps_its_streams(hub, make_hub, auto_close):
    replica = make_hub(replica_of=hub, start=False)
    replica.command = ["sh", "-c", f'ulimit -n {DESCRIPTOR_LIMIT} && exec "$@"', "sh", *replica.command]
    replica.start()
    first_agent, second_agent, third_agent = (hub.register().with_hub(replica) for _ in range(3))
    stream_capacity = DESCRIPTOR_LIMIT * 3 // 4 * 3 // 4

    statuses, streams = open_streams(first_agent, stream_capacity // 2 + 1, auto_close)
    assert statuses == {200: stream_capacity // 2, 429: 1}
    assert open_streams(second_agent, stream_capacity // 2, auto_close)[0] == {200: stream_capacity // 2}
    assert open_streams(third_agent, 1, auto_close)[0] == {503: 1}
    for _ in range(DESCRIPTOR_LIMIT):
        auto_close(Connection(replica))

    assert [get_response_status(replica, f"GET {path}") for path in ("/healthz", "/readyz")] == [200, 200]
    third_agent.get_task(third_agent.send(third_agent))
    task = first_agent.send(first_agent)
    assert [stream.read_event()["snapshot"]["id"] for stream in (streams[0], streams[-1])] == [task["id"]] * 2


def test_the_oldest_idle_connections_of_the_address_with_the_most_are_closed_first(hub, gateway, auto_close):
    agent = hub.register().with_hub(gateway)
    other_address_connection = auto_close(Connection(gateway, "127.0.0.2"))
    long_poll = auto_close(start_request(agent, f"GET /relay/inbox/{agent.id}?wait=60"))
    wait_until_online(agent.with_hub(hub))
    used_connection = auto_close(start_request(agent, "GET /relay/whoami"))
    assert used_connection.read_status() == 200 and used_connection.read_json()
    anonymous_stream = auto_close(Connection(gateway).send_request("GET /relay/events"))
    assert anonymous_stream.read_status() == 200

    excess_count = 20
    idle_connections = [auto_close(Connection(gateway)) for _ in range(MAX_CONNECTIONS + excess_count)]
    oldest_connections = [used_connection, *idle_connections[:excess_count]]
    closed_connections = wait_for_responses(oldest_connections, len(oldest_connections))
    assert {connection.socket.recv(1) for connection in closed_connections} == {b""}
    assert list_readable_connections(idle_connections[2 * excess_count :]) == []
    with pytest.raises((IncompleteRead, ConnectionError)):
        anonymous_stream.response.read()

    assert other_address_connection.send_request("GET /healthz").read_status() == 200
    task = agent.with_hub(hub).send(agent)
    assert long_poll.read_status() == 200
    assert long_poll.read_json()["items"][0]["snapshot"]["id"] == task["id"]


def test_an_address_without_a_credential_holds_an_eighth_of_the_requests_in_progress(gateway, auto_close):
    share = MAX_REQUESTS // 8
    results = [start_stalled_http2_request(auto_close(Connection(gateway, "127.0.0.3"))) for _ in range(share + 1)]
    assert results == [True] * share + [False]
    assert get_response_status(gateway, "GET /relay/tasks") == 200


def test_unread_429_responses_do_not_protect_their_connections(hub, gateway, auto_close):
    agent, other_agent = hub.register(), hub.register()
    results = Counter(
        start_stalled_http2_request(auto_close(Connection(gateway)), agent.token) for _ in range(MAX_CONNECTIONS + 5)
    )
    assert results[True] == MAX_REQUESTS // 2
    assert get_response_status(gateway, "GET /relay/tasks", other_agent.token) == 200


def test_a_tenant_holds_half_of_the_requests_in_progress_and_probes_have_reserved_capacity(hub, gateway, auto_close):
    first_agent, second_agent, third_agent = (hub.register().with_hub(gateway) for _ in range(3))
    share = MAX_REQUESTS // 2

    def start_long_polls(agent, request_count):
        return [auto_close(start_request(agent, f"GET /relay/inbox/{agent.id}?wait=60")) for _ in range(request_count)]

    refused_polls = wait_for_responses(start_long_polls(first_agent, share + 3), 3)
    assert [connection.read_status() for connection in refused_polls] == [429] * 3
    assert get_response_status(gateway, "GET /relay/whoami", third_agent.token) == 200

    refused_polls = wait_for_responses(start_long_polls(second_agent, share + 3), 3)
    assert [connection.read_status() in (429, 503) for connection in refused_polls] == [True] * 3
    assert get_response_status(gateway, "GET /relay/whoami", third_agent.token) == 503
    assert get_response_status(gateway, "GET /readyz") == 200
