"""During `A2A_DRAIN_DELAY`, a gateway serves every request and asks its clients to reconnect."""

from contextlib import ExitStack, closing
from http.client import HTTPConnection
from types import SimpleNamespace

import pytest

from harness import get_state, wait_until
from operations.cluster import configure_role, run_migrations, start_services
from protocol.bindings import ALL_BINDINGS, Grpc
from protocol.http2 import NO_ERROR, Http2Connection


def send_get(connection, path, token=None):
    """Returns the response's status and its `Connection` header."""
    connection.request("GET", path, headers={"Authorization": f"Bearer {token}"} if token else {})
    with connection.getresponse() as response:
        response.read()
        return response.status, response.getheader("Connection")


@pytest.fixture(scope="module")
def draining(make_module_hub):
    """A hub that drains for longer than the tests take, and the connections that were opened before its SIGTERM."""
    hub = configure_role(make_module_hub(start=False, A2A_DRAIN_DELAY=600), "all")
    run_migrations(hub)
    start_services(hub)
    caller, executor = hub.register_pair()
    with ExitStack() as stack:
        http1_connection = stack.enter_context(closing(HTTPConnection(hub.address, timeout=20)))
        assert send_get(http1_connection, "/") == (200, None)
        http2_connection = stack.enter_context(closing(Http2Connection(hub)))
        http2_connection.assert_get_succeeds("/")
        task = caller.send(executor)
        streams = [stack.enter_context(binding(caller, executor).subscribe_to_task(task)) for binding in ALL_BINDINGS]
        assert [stream.read_event()["task"]["id"] for stream in streams] == [task["id"]] * len(streams)

        hub.process.terminate()
        wait_until(lambda: hub.ops_port.get_status("/readyz") == 503, description="readiness to fail")
        yield SimpleNamespace(
            hub=hub,
            caller=caller,
            executor=executor,
            http1_connection=http1_connection,
            http2_connection=http2_connection,
            task=task,
            streams=streams,
        )


def test_an_idle_http1_connection_serves_one_more_request_and_is_then_closed(draining):
    connection = draining.http1_connection
    with connection.sock.dup() as original_socket:
        assert send_get(connection, "/relay/whoami", draining.caller.token) == (200, "close")
        assert original_socket.recv(1) == b""


@pytest.mark.parametrize(
    ("path", "expected_status"),
    [("/healthz", 200), ("/", 503), ("/readyz", 503), ("/relay/whoami", 403), ("/relay/unknown", 404)],
)
def test_each_response_on_a_new_http1_connection_has_connection_close(draining, path, expected_status):
    with closing(HTTPConnection(draining.hub.address, timeout=20)) as connection:
        assert send_get(connection, path) == (expected_status, "close")


def test_an_idle_http2_connection_gets_goaway(draining):
    assert draining.http2_connection.read_goaway_code() == NO_ERROR


def test_grpc_calls_succeed_on_new_connections(draining):
    client = Grpc(draining.caller, draining.executor)
    for _ in range(10):
        assert get_state(client.get_task(client.submit_task())) == "SUBMITTED"


def test_open_streams_continue_on_every_binding(draining):
    draining.executor.update_task(draining.task, "completed")
    for stream in draining.streams:
        assert [get_state(event["statusUpdate"]) for event in stream.read_remaining_events()] == ["COMPLETED"]
