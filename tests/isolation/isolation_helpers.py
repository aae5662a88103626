"""Admin requests, raw connections and Postgres locks for the isolation tests."""

import json
import select
import socket
from contextlib import contextmanager
from http.client import HTTPResponse

import psycopg

from harness import assert_success, wait_until
from reliability.reliability_helpers import execute_sql

KIB, MIB = 1 << 10, 1 << 20
TRAFFIC_FIELDS = ("tasksSent", "tasksReceived", "bytesSent", "bytesReceived")


def get_as_admin(hub, path, **params):
    return assert_success(hub.get(f"/relay/admin/{path}", hub.admin_token, params=params))


def try_set_limits(hub, user, body, method="PUT"):
    return hub.request(method, f"/relay/admin/tenants/{user}/limits", hub.admin_token, json=body)


def set_limits(agent, **limits):
    """Replaces the overrides of the tenant of `agent`, and returns all its limits."""
    return assert_success(try_set_limits(agent.hub, agent.owner, limits))["limits"]


def get_limits(agent):
    return get_as_admin(agent.hub, f"tenants/{agent.owner}/limits")["limits"]


def get_overrides(limits):
    return {name: entry["limit"] for name, entry in limits.items() if entry["overridden"]}


def get_usage(agent, **params):
    return assert_success(agent.get("/relay/my/usage", params=params))


def get_stored_bytes(agent):
    return get_usage(agent)["limits"]["storageBytes"]["used"]


def list_audit_entries(hub, path, token, action):
    """Returns the actor and the subject of the recent entries with `action`, newest first."""
    entries = assert_success(hub.get(path, token))
    return [(entry["actor"], entry["subject"]) for entry in entries if entry["action"] == action]


def create_guest(agent, subject="visitor", **options):
    return agent.with_token(agent.create_guest_token(subject, **options))


def get_owner_client(agent):
    return agent.with_token(agent.user_token)


def build_artifact(text, artifact_id="output", **fields):
    return {"artifactId": artifact_id, "parts": [{"text": text}], **fields}


def send_large_task(agent, size_bytes):
    """Sends `agent` a task from itself with a text of `size_bytes`."""
    return agent.send(agent, "x" * size_bytes, configuration={"historyLength": 0})


def wait_until_online(agent):
    """A waiting claim or inbox read marks its agent online, so this detects that one has started."""

    def is_online():
        entries = assert_success(get_owner_client(agent).get("/relay/my/agents"))
        return any(entry["id"] == agent.id and entry["online"] for entry in entries)

    wait_until(is_online, description=f"{agent.id} to be online")


def assert_refused(response, expected_status):
    assert response.status_code == expected_status, f"{response.status_code} {response.text[:500]}"
    if expected_status in (429, 503):
        assert int(response.headers["Retry-After"]) >= 1


class Connection:
    """An HTTP/1.1 connection whose responses stay unread until the test reads them."""

    def __init__(self, hub, source_address="127.0.0.1"):
        self.hub, self.response = hub, None
        self.socket = socket.socket()
        # The server's send buffer grows with the segment size. These options keep both buffers far below 1 MiB.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8 * KIB)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1000)
        self.socket.settimeout(60)
        self.socket.bind((source_address, 0))
        self.socket.connect(("127.0.0.1", hub.port))

    def send_request(self, request_line, token=None, body=None):
        content = b"" if body is None else json.dumps(body).encode()
        lines = [f"{request_line} HTTP/1.1", f"Host: {self.hub.address}", f"Content-Length: {len(content)}"]
        lines += [f"Authorization: Bearer {token}"] if token else []
        self.socket.sendall("\r\n".join([*lines, "", ""]).encode() + content)
        return self

    def read_status(self):
        """Reads the response's headers, and asserts that a 429 or 503 has `Retry-After`."""
        self.response = HTTPResponse(self.socket)
        self.response.begin()
        assert self.response.status not in (429, 503) or int(self.response.getheader("Retry-After")) >= 1
        return self.response.status

    def read_json(self):
        return json.loads(self.response.read())

    def read_event(self):
        """Returns the JSON of the next server-sent event."""
        while not (line := self.response.readline()).startswith(b"data:"):
            assert line, "EOF before the next `data:` line"
        return json.loads(line.removeprefix(b"data:"))

    def close(self):
        if self.response:
            self.response.close()
        self.socket.close()


def start_request(agent, request_line, body=None):
    return Connection(agent.hub).send_request(request_line, agent.token, body)


def list_readable_connections(connections):
    """Returns the `connections` that have unread bytes, or that the hub has closed."""
    poller = select.poll()
    for connection in connections:
        poller.register(connection.socket, select.POLLIN)
    descriptors = {descriptor for descriptor, _ in poller.poll(0)}
    return [connection for connection in connections if connection.socket.fileno() in descriptors]


def wait_for_responses(connections, response_count):
    """Waits until at least `response_count` of `connections` have a response, and returns all that do."""
    wait_until(
        lambda: len(list_readable_connections(connections)) >= response_count,
        description=f"{response_count} of {len(connections)} requests to have a response",
    )
    return list_readable_connections(connections)


@contextmanager
def hold_lock(hub, statement):
    """Holds the locks of `statement`, and yields a function that counts the connections that wait for them."""
    with psycopg.connect(hub.settings["A2A_DATABASE_URL"]) as database:
        database.execute(statement)
        # A second waiter for a row lock is blocked by the first waiter, not by the holder.
        count_statement = """
            WITH RECURSIVE blocked (pid) AS (
                SELECT pg_backend_pid()
                UNION SELECT l.pid FROM pg_locks l, blocked b WHERE NOT granted AND b.pid = ANY(pg_blocking_pids(l.pid))
            ) SELECT count(*) - 1 FROM blocked"""
        yield lambda: database.execute(count_statement).fetchone()[0]


def wait_for_blocked_query(hub, min_age_seconds):
    """Waits until a query of `hub` has waited for a lock for `min_age_seconds`."""
    statement = """
        SELECT FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event_type = 'Lock' AND query_start < now() - %s * interval '1 s'"""
    wait_until(lambda: execute_sql(hub, statement, min_age_seconds), description="a blocked query", interval=0.25)
