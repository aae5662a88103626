"""Uploads without a tenant, without a file part, or above the tenant's concurrency limit are rejected."""

import select
import socket
from contextlib import ExitStack

from harness import make_unique_name, wait_until

FORM_CONTENT_TYPE = "multipart/form-data; boundary=edge"


def test_an_owner_without_a_tenant_cannot_upload(hub):
    response = hub.post(
        "/relay/artifacts", hub.sign_owner_jwt(make_unique_name("user")), files={"file": ("a.txt", b"content")}
    )

    assert (response.status_code, response.json()["error"]) == (409, "this owner has no agents yet")


def test_a_form_without_a_file_part_is_rejected_before_its_end(hub):
    agent, content_length = hub.register(), 1 << 30
    with socket.create_connection(("127.0.0.1", hub.port), timeout=30) as connection:
        connection.sendall(build_upload_headers(agent, content_length) + b"x" * (9 << 20))

        assert connection.recv(64).startswith(b"HTTP/1.1 400")


def build_upload_headers(agent, content_length):
    header_lines = f"Host: hub\r\nAuthorization: Bearer {agent.token}\r\n"
    header_lines += f"Content-Type: {FORM_CONTENT_TYPE}\r\nContent-Length: {content_length}"
    return f"POST /relay/artifacts HTTP/1.1\r\n{header_lines}\r\n\r\n".encode()


def test_one_tenants_stalled_uploads_do_not_block_another_tenant(hub):
    stalled_agent, other_agent = hub.register(), hub.register()
    with ExitStack() as stack:
        connections = [stack.enter_context(socket.create_connection(("127.0.0.1", hub.port))) for _ in range(200)]
        for connection in connections:
            connection.sendall(build_upload_headers(stalled_agent, 1000))
        # A probe sent earlier could hold one of the tenant's 64 slots while the last stalled upload is rejected.
        wait_until(
            lambda: len(select.select(connections, [], [], 0)[0]) >= 200 - 64, description="136 uploads to be rejected"
        )

        assert stalled_agent.try_upload_file(None, b"content").status_code == 429
        assert other_agent.try_upload_file(None, b"content").status_code == 200


def test_another_tenants_output_cannot_be_referenced_by_name(hub):
    sender, executor = hub.register_pair()
    task = sender.send(executor)
    executor.upload(task, b"private", "report.txt")
    parts = [{"url": f"{hub.url}/v1/outputs/{task['id']}/files/report.txt"}]
    unrelated_agent = hub.register()

    assert unrelated_agent.try_send_task(unrelated_agent, parts=parts).json()["error"]["code"] == -32602
    assert "result" in sender.try_send_task(executor, parts=parts).json()
