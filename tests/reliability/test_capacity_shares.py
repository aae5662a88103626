"""How a gateway's capacity is divided between a tenant, its guests and callers without a credential."""

import json
import select
import socket
from collections import Counter
from contextlib import ExitStack, suppress
from http.client import HTTPResponse

import pytest

from harness import assert_success, build_message, wait_until

MAX_SUBMISSIONS, MAX_UPLOADS, MAX_TIMELINE_STREAMS, MAX_UPDATES = 100, 128, 256, 8000
MAX_REQUEST_BYTES, MAX_BUFFERED_REQUESTS = 128 << 10, 16


@pytest.fixture(scope="module")
def gateway(make_module_hub):
    return make_module_hub(
        A2A_MAX_CONCURRENT_SUBMISSIONS=MAX_SUBMISSIONS,
        A2A_MAX_REQUEST_BYTES=MAX_REQUEST_BYTES,
        A2A_MAX_BUFFERED_BYTES=MAX_BUFFERED_REQUESTS * MAX_REQUEST_BYTES,
        A2A_TRUSTED_PROXIES="127.0.0.1/32",
    )


class Connections(ExitStack):
    """Requests that stay in progress until the test completes them or exits this context."""

    def __init__(self, hub):
        super().__init__()
        self.hub = hub

    def start_request(self, request_line, headers, body=b"", missing_bytes=0):
        connection = self.enter_context(socket.create_connection(("127.0.0.1", self.hub.port), timeout=40))
        headers = {"Host": self.hub.address, "Content-Length": len(body) + missing_bytes} | headers
        lines = [f"{request_line} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
        with suppress(ConnectionError):
            connection.sendall("\r\n".join(lines).encode() + body)
        return connection

    def start_blocking_send(self, caller):
        body = json.dumps({"message": build_message()}).encode()
        return self.start_request(f"POST /agents/{caller.id}/message:send", build_authorization_header(caller), body)

    def start_upload(self, caller):
        headers = build_authorization_header(caller) | {"Content-Type": "multipart/form-data; boundary=edge"}
        return self.start_request("POST /relay/artifacts", headers, missing_bytes=1000)

    def start_large_body(self, headers):
        return self.start_request("POST /relay/register", headers, b"{}".ljust(MAX_REQUEST_BYTES - 1), missing_bytes=1)

    def open_timeline(self, headers):
        return read_status(self.start_request("GET /relay/events", headers))


@pytest.fixture
def connections(gateway):
    with Connections(gateway) as connections:
        yield connections


def build_authorization_header(caller):
    return {"Authorization": f"Bearer {caller.token}"}


def build_forwarded_header(host_number):
    """Uses a documentation address (RFC 5737), which is only sent as a header value."""
    return {"X-Forwarded-For": f"198.51.100.{host_number}"}


def create_guests(agent):
    """Returns guests of two subjects at each of two agents of one tenant."""
    return [
        host_agent.with_token(host_agent.create_guest_token(subject))
        for host_agent in (agent, agent.register_sibling())
        for subject in ("a", "b")
    ]


def read_status(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        assert response.status not in (429, 503) or response.getheader("Retry-After")
        return response.status


def list_rejected_sockets(sockets):
    """Returns the `sockets` with a status other than 200. A blocking send in progress gets 200 after 15 s."""
    success_prefix = b"HTTP/1.1 200"
    readable_sockets = select.select(sockets, [], [], 0)[0]
    return [
        connection
        for connection in readable_sockets
        if not success_prefix.startswith(connection.recv(len(success_prefix), socket.MSG_PEEK))
    ]


def assert_slot_count(start_request, callers, expected_count):
    """Asserts that exactly 3 of `expected_count` + 3 concurrent requests by `callers` get 429."""
    sockets = [start_request(callers[index % len(callers)]) for index in range(expected_count + 3)]
    wait_until(
        lambda: len(list_rejected_sockets(sockets)) >= 3,
        description=f"the requests beyond {expected_count} to be rejected",
    )
    assert [read_status(connection) for connection in list_rejected_sockets(sockets)] == [429] * 3


def assert_tenant_share(agent, start_request, capacity, guests_first):
    guests, tenant_clients = create_guests(agent), [agent, agent.with_token(agent.user_token)]
    if guests_first:
        assert_slot_count(start_request, guests, capacity // 4)
        assert_slot_count(start_request, tenant_clients, capacity // 4)
    else:
        assert_slot_count(start_request, tenant_clients, capacity // 2)
        assert_slot_count(start_request, guests, 0)


@pytest.mark.parametrize("guests_first", [True, False], ids=["guests first", "tenant first"])
def test_a_tenant_with_its_guests_holds_half_of_the_submissions_and_guests_a_quarter(
    gateway, connections, guests_first
):
    agent, other_agent = gateway.register(), gateway.register()
    assert_tenant_share(agent, connections.start_blocking_send, MAX_SUBMISSIONS, guests_first)
    for caller in (other_agent, other_agent.with_token(other_agent.create_guest_token())):
        assert_success(caller.try_send_task(other_agent))

    # A send whose caller only disconnects would hold its slot into the next test.
    owner = agent.with_token(agent.user_token)
    wait_until(
        lambda: len(assert_success(owner.get("/relay/tasks"))) == MAX_SUBMISSIONS // 2,
        description="every admitted send's task",
    )
    for task in assert_success(owner.get("/relay/tasks")):
        owner.cancel(task)


@pytest.mark.parametrize("guests_first", [True, False], ids=["guests first", "tenant first"])
def test_a_tenant_with_its_guests_holds_half_of_the_uploads_and_guests_a_quarter(gateway, connections, guests_first):
    assert_tenant_share(gateway.register(), connections.start_upload, MAX_UPLOADS, guests_first)
    other_agent = gateway.register()
    for caller in (other_agent, other_agent.with_token(other_agent.create_guest_token())):
        assert_success(caller.try_upload_file(None, b"content"))


def test_a_tenants_agents_together_hold_half_of_the_updates(gateway, connections):
    agent, other_agent = gateway.register(), gateway.register()
    batch_size = 1000
    body = {"wait": 60, "updates": [{"taskId": "t-absent", "state": "working"}] * batch_size}

    def start_claim(worker):
        return connections.start_request(
            "POST /relay/tasks/claim", build_authorization_header(worker), json.dumps(body).encode()
        )

    assert_slot_count(start_claim, [agent, agent.register_sibling()], MAX_UPDATES // 2 // batch_size)
    other_agent.update_task(other_agent.send(other_agent), "completed")


def test_callers_without_a_credential_hold_a_quarter_of_the_timeline_streams_and_each_address_an_eighth(
    gateway, connections
):
    def open_timelines(headers, stream_count):
        return Counter(connections.open_timeline(headers) for _ in range(stream_count))

    address_share = MAX_TIMELINE_STREAMS // 8
    for host_number in (1, 2):
        assert open_timelines(build_forwarded_header(host_number), address_share + 1) == {200: address_share, 429: 1}
    assert connections.open_timeline(build_forwarded_header(3)) in (429, 503)

    tenant_share = MAX_TIMELINE_STREAMS // 2
    assert open_timelines(build_authorization_header(gateway.register()), tenant_share + 1) == {
        200: tenant_share,
        429: 1,
    }
    assert connections.open_timeline(build_authorization_header(gateway.register())) == 200


def assert_buffer_share(gateway, header_sets, extra_headers):
    """Asserts that the buffer holds a large body for each of `header_sets`, but no further one with `extra_headers`."""

    def send_bodies_concurrently():
        with Connections(gateway) as connections:
            sockets = [connections.start_large_body(headers) for headers in header_sets]
            for connection in sockets:
                with suppress(ConnectionError):
                    connection.sendall(b" ")
            return {read_status(connection) for connection in sockets} <= {400, 403}

    wait_until(send_bodies_concurrently, description=f"{len(header_sets)} large bodies to be read")
    with Connections(gateway) as connections:
        sockets = [connections.start_large_body(headers) for headers in [*header_sets, extra_headers]]
        rejected_sockets = wait_until(
            lambda: list_rejected_sockets(sockets), description=f"one of {len(sockets)} large bodies to be rejected"
        )
        assert {read_status(connection) for connection in rejected_sockets} == {503}
        other_agent = gateway.register()
        assert_success(other_agent.try_send_task(other_agent, "x" * (MAX_REQUEST_BYTES // 2)))


def test_a_tenant_with_its_guests_holds_half_of_the_buffer(gateway):
    agent = gateway.register()
    guest_headers = build_authorization_header(agent.with_token(agent.create_guest_token()))
    assert_buffer_share(gateway, [build_authorization_header(agent)] * (MAX_BUFFERED_REQUESTS // 2), guest_headers)


def test_a_tenants_guests_hold_a_quarter_of_the_buffer(gateway):
    header_sets = [build_authorization_header(guest) for guest in create_guests(gateway.register())]
    assert len(header_sets) == MAX_BUFFERED_REQUESTS // 4
    assert_buffer_share(gateway, header_sets, header_sets[0])


def test_one_address_holds_an_eighth_of_the_buffer(gateway):
    headers = build_forwarded_header(10)
    assert_buffer_share(gateway, [headers] * (MAX_BUFFERED_REQUESTS // 8), headers)


def test_callers_without_a_credential_hold_a_quarter_of_the_buffer(gateway):
    header_sets = [build_forwarded_header(20 + index) for index in range(MAX_BUFFERED_REQUESTS // 4)]
    assert_buffer_share(gateway, header_sets, build_forwarded_header(30))


def test_the_smallest_buffer_accepts_a_maximum_size_request_from_a_guest_or_an_anonymous_caller(gateway, make_hub):
    replica = make_hub(replica_of=gateway, A2A_MAX_BUFFERED_BYTES=2 * MAX_REQUEST_BYTES)
    registration = json.dumps({"agentId": "large-agent", "ownerUserId": "large-owner", "card": {"name": "Large"}})
    token = assert_success(replica.post("/relay/register", content=registration.ljust(MAX_REQUEST_BYTES)))["token"]
    guest_token = assert_success(
        replica.post("/relay/agents/large-agent/tokens", token, {"subject": "a", "scopes": ["*"]})
    )["token"]

    send_body = json.dumps({"message": build_message(), "configuration": {"returnImmediately": True}})
    response = replica.post("/agents/large-agent/message:send", guest_token, content=send_body.ljust(MAX_REQUEST_BYTES))
    assert assert_success(response)["task"]["status"]["state"] == "TASK_STATE_SUBMITTED"
