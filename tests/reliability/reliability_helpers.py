"""Inspects a hub's database, bucket and memory, and sends requests over raw sockets."""

import json
import select
import socket
import subprocess
import threading
from http.client import HTTPResponse

import psutil
import psycopg

from harness import build_clean_env, find_binary, wait_until

MIB = 1 << 20
ROLES = ["identity", "directory", "router", "artifacts", "gateway"]


def execute_sql(hub, statement, *values):
    """Executes `statement` in the hub's database and returns its rows."""
    with psycopg.connect(hub.settings["A2A_DATABASE_URL"], autocommit=True) as database:
        cursor = database.execute(statement, values or None)
        return cursor.fetchall() if cursor.description is not None else []


def count_rows(hub, table):
    return execute_sql(hub, f"SELECT count(*) FROM {table}")[0][0]


def list_object_keys(s3, hub):
    return [entry["Key"] for entry in s3.list_objects_v2(Bucket=hub.settings["A2A_S3_BUCKET"]).get("Contents", [])]


def create_services(make_hub):
    """Returns one unstarted `a2a-hub serve` process for each role, by role name, on a migrated database."""
    gateway = make_hub(start=False)
    subprocess.run(
        [find_binary("a2a-hub"), "migrate"], env=build_clean_env(**gateway.settings), check=True, capture_output=True
    )
    services = {role: make_hub(start=False, replica_of=gateway) for role in ROLES[:-1]} | {"gateway": gateway}
    url_settings = {f"A2A_{role.upper()}_URL": services[role].url for role in ROLES[:-1]}
    for role, service in services.items():
        service.command = [find_binary("a2a-hub"), "serve", role]
        service.settings |= url_settings | {"A2A_LISTEN": service.address}
    return services


def start_service(service):
    def is_listening():
        assert service.running, service.read_log()
        with socket.socket() as probe_socket:
            return probe_socket.connect_ex(("127.0.0.1", service.port)) == 0

    service.spawn()
    wait_until(is_listening, description="the service to listen")


def get_rss_bytes(hub):
    return psutil.Process(hub.process.pid).memory_info().rss


class PeakMemory:
    """`growth_bytes` is the maximum increase of the hub's resident memory since `__enter__`."""

    def __init__(self, hub):
        self.hub, self.growth_bytes = hub, 0
        self._stop_event = threading.Event()

    def __enter__(self):
        self._sampler_thread = threading.Thread(target=self._sample_memory, args=(get_rss_bytes(self.hub),))
        self._sampler_thread.start()
        return self

    def __exit__(self, *_):
        self._stop_event.set()
        self._sampler_thread.join()

    def _sample_memory(self, initial_rss):
        while not self._stop_event.wait(0.01):
            self.growth_bytes = max(self.growth_bytes, get_rss_bytes(self.hub) - initial_rss)


class RawRequest:
    """An HTTP request for which the test controls when the body is sent and when the response is read."""

    def __init__(self, hub, request_line, token=None, content_length=0, content_type="application/json"):
        self._responses = []
        self.socket = socket.socket()
        # A small receive buffer, so that the hub gets backpressure soon after the test stops reading.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        self.socket.settimeout(60)
        self.socket.connect(("127.0.0.1", hub.port))
        headers = [f"{request_line} HTTP/1.1", f"Host: {hub.address}", f"Content-Type: {content_type}"]
        headers += [f"Content-Length: {content_length}"] + ([f"Authorization: Bearer {token}"] if token else [])
        self.send("\r\n".join([*headers, "", ""]).encode())

    def send(self, data):
        self.socket.sendall(data)
        return self

    def has_response(self):
        return bool(select.select([self.socket], [], [], 0)[0])

    def is_rejected(self):
        """Returns whether a status other than 200 has arrived, without consuming it."""
        success_prefix = b"HTTP/1.1 200"
        return self.has_response() and not success_prefix.startswith(
            self.socket.recv(len(success_prefix), socket.MSG_PEEK)
        )

    def read_response(self):
        response = HTTPResponse(self.socket)
        self._responses.append(response)
        response.begin()
        return response

    def read_json_response(self):
        response = self.read_response()
        return response.status, json.loads(response.read())

    def close(self):
        # An unread response keeps the connection open, which delays the hub's exit by its drain timeout.
        for response in self._responses:
            response.close()
        self.socket.close()


def start_upload(agent, size_bytes):
    """Sends the start of an upload of `size_bytes` that belongs to no task."""
    part_header = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="big.bin"\r\n\r\n'
    content_length = len(part_header) + size_bytes + len(b"\r\n--edge--\r\n")
    content_type = "multipart/form-data; boundary=edge"
    return RawRequest(agent.hub, "POST /relay/artifacts", agent.token, content_length, content_type).send(part_header)
