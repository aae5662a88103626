"""A client that sends or reads slowly uses bounded memory and time, and does not block other clients."""

import hashlib
import json
import socket
import time
from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace

import pytest
from reliability_helpers import MIB, PeakMemory, RawRequest, count_rows, start_upload

from harness import EXACT_MEMORY_SETTINGS, assert_success, wait_until
from protocol.http2 import PING, Http2Connection

MAX_BUFFERED_BYTES = 16 * MIB
HTTP1_IDLE_CASES = {
    "no bytes": b"",
    "incomplete headers": b"GET / HTTP/1.1\r\nHost: hub\r\n",
    "one request": b"GET / HTTP/1.1\r\nHost: hub\r\n\r\n",
}


@pytest.fixture(scope="module")
def small_buffer_hub(make_module_hub):
    return make_module_hub(A2A_MAX_BUFFERED_BYTES=MAX_BUFFERED_BYTES, A2A_MAX_REQUEST_BYTES=2 * MIB)


@pytest.fixture(scope="module", autouse=True)
def stalled_requests(make_module_hub):
    """A hub and two requests with incomplete bodies. Their 30 s timeout elapses while the other tests run."""
    hub = make_module_hub()
    agent = hub.register()
    with (
        closing(RawRequest(hub, "POST /relay/tasks/claim", agent.token, 100).send(b'{"max":')) as claim_request,
        closing(start_upload(agent, MIB).send(b"the start")) as upload_request,
    ):
        yield hub, [claim_request, upload_request]


@pytest.fixture(scope="module", autouse=True)
def idle_connections(make_module_hub):
    """Connections to a hub with a short idle timeout. The first HTTP/2 ping is sent while the other tests run."""
    hub = make_module_hub(A2A_IDLE_TIMEOUT=3)
    agent = hub.register()
    with ExitStack() as stack:
        http1_sockets = {}
        for name, data in HTTP1_IDLE_CASES.items():
            http1_sockets[name] = stack.enter_context(socket.create_connection(("127.0.0.1", hub.port), timeout=20))
            http1_sockets[name].sendall(data)
        http2_connection = stack.enter_context(closing(Http2Connection(hub)))
        http2_connection.assert_get_succeeds("/")
        inbox_stream = stack.enter_context(agent.stream_inbox())
        yield SimpleNamespace(http1=http1_sockets, http2=http2_connection, agent=agent, inbox_stream=inbox_stream)


def start_incomplete_requests(hub, token, request_count, auto_close, request_line="POST /rpc"):
    """Starts `request_count` requests of 2 MiB, and sends all but the last byte of each."""
    requests = [auto_close(RawRequest(hub, request_line, token, 2 * MIB)) for _ in range(request_count)]
    for request in requests:
        with suppress(ConnectionError):
            request.send(b" " * (2 * MIB - 1))
    return requests


def wait_for_rejections(requests, rejection_count):
    wait_until(
        lambda: sum(request.has_response() for request in requests) >= rejection_count,
        description=f"{rejection_count} rejections",
    )
    responses = [request.read_response() for request in requests if request.has_response()]
    assert all(response.getheader("Retry-After") for response in responses)
    return {response.status for response in responses}


def test_a_tenants_unfinished_bodies_hold_at_most_half_the_buffer(small_buffer_hub, auto_close):
    slow_agent, (caller, executor) = small_buffer_hub.register(), small_buffer_hub.register_pair()
    with PeakMemory(small_buffer_hub) as peak_memory:
        requests = start_incomplete_requests(small_buffer_hub, slow_agent.token, 100, auto_close)
        assert wait_for_rejections(requests, 96) <= {429, 503}
    assert peak_memory.growth_bytes < 100 * MIB
    assert_success(caller.try_send_task(executor, "x" * MIB))


def test_anonymous_bodies_of_one_address_share_an_eighth_of_the_buffer(small_buffer_hub, auto_close):
    caller, executor = small_buffer_hub.register_pair()
    requests = start_incomplete_requests(small_buffer_hub, None, 12, auto_close, "POST /relay/register")
    assert wait_for_rejections(requests, 11) <= {429, 503}
    wait_until(
        lambda: caller.try_send_task(executor, "x" * MIB).status_code == 200, description="a 1 MiB send to succeed"
    )
    assert not all(request.has_response() for request in requests)


def test_a_full_buffer_rejects_large_bodies_only_until_their_senders_disconnect(small_buffer_hub, auto_close):
    caller, executor = small_buffer_hub.register_pair()
    requests = []

    def is_buffer_full():
        requests.extend(start_incomplete_requests(small_buffer_hub, small_buffer_hub.register().token, 1, auto_close))
        return caller.try_send_task(executor, "x" * MIB).status_code == 503

    wait_until(is_buffer_full, description="the buffer to fill")
    assert_success(caller.try_send_task(executor, "small"))
    for request in requests:
        request.close()
    wait_until(lambda: caller.try_send_task(executor, "x" * MIB).status_code == 200, description="the buffer to empty")


def read_sequence_number(stream, timeout=60):
    """Returns the `seq` of the next item. `timeout` is needed because keep-alives reset the socket timeout."""
    deadline = time.monotonic() + timeout
    while not (line := stream.readline()).startswith(b"data:"):
        assert line, "EOF before the next `data:` line"
        assert time.monotonic() < deadline, f"no item within {timeout} s"
    return json.loads(line.removeprefix(b"data:"))["seq"]


def test_a_stalled_inbox_reader_uses_bounded_memory_and_loses_no_item(make_hub, auto_close):
    hub = make_hub(**EXACT_MEMORY_SETTINGS)
    caller, executor = hub.register_pair()
    # The backlog is 64 MiB. The hub needs about 20 MiB, most of it for copies of one 8 MiB page.
    text, task_count = "x" * (MIB // 2), 128
    stalled_response = auto_close(
        RawRequest(hub, f"GET /relay/stream/{executor.id}?after=0", executor.token)
    ).read_response()
    with PeakMemory(hub) as peak_memory:
        for _ in range(task_count):
            caller.send(executor, text, configuration={"historyLength": 0})
    assert peak_memory.growth_bytes < 48 * MIB

    for expected_seq in range(1, task_count + 1):
        assert read_sequence_number(stalled_response) == expected_seq


def test_stalled_downloads_use_bounded_memory_and_block_no_other_download(make_hub, auto_close):
    hub = make_hub()
    agent, size_bytes = hub.register(), 64 * MIB
    uploaded_file = agent.upload(None, bytes(size_bytes))
    with PeakMemory(hub) as peak_memory:
        stalled_responses = [
            auto_close(RawRequest(hub, f"GET {uploaded_file['url']}", agent.token)).read_response() for _ in range(8)
        ]
        assert hashlib.sha256(agent.get(uploaded_file["url"]).content).hexdigest() == uploaded_file["sha256"]
    assert peak_memory.growth_bytes < 2 * size_bytes
    assert hashlib.sha256(stalled_responses[0].read()).hexdigest() == uploaded_file["sha256"]


@pytest.mark.parametrize("case", HTTP1_IDLE_CASES)
def test_an_idle_http1_connection_is_closed(idle_connections, case):
    with idle_connections.http1[case].makefile("rb") as reader:
        assert reader.read().startswith(b"HTTP/1.1 200") == (case == "one request")


def test_an_http2_connection_is_closed_if_a_ping_is_not_acknowledged(idle_connections):
    assert PING in [frame_type for frame_type, _ in idle_connections.http2.iter_frames()]


def test_a_stream_outlasts_the_idle_timeout(idle_connections):
    task = idle_connections.agent.send(idle_connections.agent)
    assert idle_connections.inbox_stream.read_event().json["snapshot"]["id"] == task["id"]


def test_a_body_or_upload_that_stalls_times_out_after_30_seconds(stalled_requests):
    hub, requests = stalled_requests
    expected_errors = ["request body was truncated", "the form is malformed or truncated"]
    for request, expected_error in zip(requests, expected_errors, strict=True):
        status, body = request.read_json_response()
        assert status == 400 and expected_error in body["error"], body
    wait_until(lambda: count_rows(hub, "artifacts.file") == 0, description="the upload to be deleted")
