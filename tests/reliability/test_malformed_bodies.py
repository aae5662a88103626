"""Oversized, nested and truncated bodies are rejected in bounded memory. A BOM, CRLF and nulls are accepted."""

import json
import socket
from http.client import HTTPResponse

import pytest
from reliability_helpers import MIB, PeakMemory, RawRequest, count_rows, start_upload

from harness import assert_success, build_message, build_rpc_body, get_text, make_unique_name, wait_until

MAX_REQUEST_BYTES = 2 * MIB
NESTING_DEPTH = MAX_REQUEST_BYTES // 8
NESTED_DOCUMENTS = {
    "arrays": "[" * NESTING_DEPTH + "]" * NESTING_DEPTH,
    "objects": '{"a":' * NESTING_DEPTH + "1" + "}" * NESTING_DEPTH,
    "unclosed": "[" * NESTING_DEPTH,
}


@pytest.fixture(scope="module")
def hub(make_module_hub):
    return make_module_hub(A2A_MAX_REQUEST_BYTES=MAX_REQUEST_BYTES)


def build_requests(caller, executor, task):
    """Returns a client, path and valid body for each parser. `"PLACEHOLDER"` can be replaced by any JSON value."""
    data_message = build_message(parts=[{"data": {"value": "PLACEHOLDER"}}])
    card = {"name": "n", "capabilities": {"extensions": [{"uri": "urn:x", "params": {"value": "PLACEHOLDER"}}]}}
    non_blocking_send = {"message": data_message, "configuration": {"returnImmediately": True}}
    return [
        (caller, "/rpc", build_rpc_body("message/send", {"message": data_message, "metadata": {"to": executor.id}})),
        (caller, f"/agents/{executor.id}/", build_rpc_body("SendMessage", non_blocking_send)),
        (caller, f"/agents/{executor.id}/message:send", non_blocking_send),
        (executor, f"/relay/tasks/{task['id']}/update", {"message": data_message}),
        (
            caller.with_token(None),
            "/relay/register",
            {"agentId": make_unique_name("a"), "ownerUserId": make_unique_name("o"), "card": card},
        ),
    ]


def is_client_error(status, body):
    return status in (400, 413) or (status == 200 and body.get("error", {}).get("code") in (-32700, -32600, -32602))


@pytest.mark.parametrize("nested_document", NESTED_DOCUMENTS.values(), ids=NESTED_DOCUMENTS)
def test_deep_nesting_is_rejected_on_every_route_in_bounded_memory(hub, nested_document):
    caller, executor = hub.register_pair()
    task = caller.send(executor)
    with PeakMemory(hub) as peak_memory:
        for agent, path, body in build_requests(caller, executor, task):
            response = agent.post(path, content=json.dumps(body).replace('"PLACEHOLDER"', nested_document))
            assert is_client_error(response.status_code, response.json()), (path, response.text[:300])
    assert peak_memory.growth_bytes < 20 * MAX_REQUEST_BYTES
    assert (len(executor.read_inbox()), caller.get_task(task)) == (1, task)
    for agent, path, body in build_requests(caller, executor, task):
        assert_success(agent.post(path, body))


def test_a_body_truncated_at_any_byte_is_rejected_and_changes_nothing(hub):
    caller, executor = hub.register_pair()
    task = caller.send(executor)
    for agent, path, body in build_requests(caller, executor, task):
        encoded_body = json.dumps(body, ensure_ascii=False).replace("PLACEHOLDER", "日本").encode()
        for length in range(1, len(encoded_body)):
            response = agent.post(path, content=encoded_body[:length])
            assert is_client_error(response.status_code, response.json()), (path, encoded_body[:length], response.text)
    assert (len(executor.read_inbox()), caller.get_task(task)) == (1, task)


def test_complete_json_in_a_body_that_ends_before_its_declared_length_has_no_effect(hub, auto_close):
    caller, executor = hub.register_pair()
    body = json.dumps(
        build_rpc_body("message/send", {"message": build_message(), "metadata": {"to": executor.id}})
    ).encode()
    request = auto_close(RawRequest(hub, "POST /rpc", caller.token, len(body) + 1)).send(body)
    request.socket.shutdown(socket.SHUT_WR)
    assert is_client_error(*request.read_json_response())
    assert executor.read_inbox() == []


def test_an_upload_that_ends_before_its_declared_length_leaves_no_file(hub, auto_close):
    initial_file_count = count_rows(hub, "artifacts.file")
    request = auto_close(start_upload(hub.register(), 1000)).send(bytes(999))
    request.socket.shutdown(socket.SHUT_WR)
    assert request.read_json_response()[0] == 400
    wait_until(lambda: count_rows(hub, "artifacts.file") == initial_file_count, description="the upload to be deleted")


def test_an_upload_is_read_regardless_of_tcp_segment_boundaries(hub):
    form_body = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="f"\r\n\r\nbytes\r\n--edge--\r\n'
    request_head = (
        f"POST /relay/artifacts HTTP/1.1\r\nHost: {hub.address}\r\nAuthorization: Bearer {hub.register().token}\r\n"
    )
    request_head += f"Content-Type: multipart/form-data; boundary=edge\r\nContent-Length: {len(form_body)}\r\n\r\n"
    for split_offset in [len(form_body), *range(0, len(form_body), 3)]:
        with socket.create_connection(("127.0.0.1", hub.port), timeout=40) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.sendall(request_head.encode() + form_body[:split_offset])
            connection.sendall(form_body[split_offset:])
            response = HTTPResponse(connection)
            response.begin()
            body = json.load(response)
        assert body.get("size") == 5, (split_offset, body)


def test_a_body_far_over_the_limit_is_not_held_in_memory(hub):
    caller, _ = hub.register_pair()
    with PeakMemory(hub) as peak_memory:
        assert caller.post("/rpc", content=(b" " * MIB for _ in range(128))).status_code == 413
    assert peak_memory.growth_bytes < 10 * MAX_REQUEST_BYTES


@pytest.mark.parametrize("field", ["parts", "data", "metadata"])
def test_a_body_of_many_small_values_uses_a_bounded_multiple_of_its_size(make_hub, field):
    hub = make_hub()
    caller, executor = hub.register_pair()
    fields = {
        "parts": lambda: {"parts": [{"text": ""}] * (MAX_REQUEST_BYTES // 12)},
        "data": lambda: {"parts": [{"data": {"zeros": [0] * (MAX_REQUEST_BYTES // 2)}}]},
        "metadata": lambda: {"metadata": {f"{index:x}": 0 for index in range(MAX_REQUEST_BYTES // 10)}},
    }[field]()
    body = build_rpc_body("message/send", {"message": build_message(**fields), "metadata": {"to": executor.id}})
    with PeakMemory(hub) as peak_memory:
        response = caller.post("/rpc", content=json.dumps(body, separators=(",", ":")))
    assert response.status_code in (200, 400, 413)
    assert peak_memory.growth_bytes < 25 * MAX_REQUEST_BYTES


CARD_WITH_NULLS = {
    "name": "Переводчик 翻訳",
    "description": None,
    "provider": None,
    "capabilities": None,
    "skills": [{"id": "перевод", "name": "ترجمة", "tags": None, "examples": None}],
}


def encode_with_bom_and_crlf(value):
    return json.dumps(value, ensure_ascii=False, indent=2).replace("\n", "\r\n").encode("utf-8-sig")


def test_a_card_file_with_a_byte_order_mark_crlf_nulls_and_other_scripts_registers(hub, make_hubctl):
    hubctl, name = make_hubctl(hub), make_unique_name("agent")
    (hubctl.cwd / "карточка.json").write_bytes(encode_with_bom_and_crlf(CARD_WITH_NULLS))
    hubctl.run_command("register", name, "--card", "карточка.json", "--public")
    card = assert_success(hub.get(f"/agents/{name}/.well-known/agent-card.json"))
    assert (card["name"], card["skills"][0]["name"], card["skills"][0]["id"]) == ("Переводчик 翻訳", "ترجمة", "перевод")


def test_a_send_with_a_byte_order_mark_crlf_and_nulls_is_delivered(hub):
    caller, executor = hub.register_pair()
    message_with_nulls = build_message("Привет\r\n", taskId=None, contextId=None, metadata=None, referenceTaskIds=None)
    params = {"message": message_with_nulls, "configuration": None, "metadata": {"to": executor.id}}
    assert_success(caller.post("/rpc", content=encode_with_bom_and_crlf(build_rpc_body("message/send", params))))
    assert get_text(executor.wait_for_task()["history"][0]) == "Привет\r\n"


@pytest.mark.parametrize("encoding", ["utf-16", "cp1251"])
def test_a_card_in_another_encoding_is_rejected_with_the_cause(hub, make_hubctl, encoding):
    card, hubctl = {"name": "Переводчик"}, make_hubctl(hub)
    body = {"agentId": make_unique_name("agent"), "ownerUserId": make_unique_name("owner"), "card": card}
    response = hub.post("/relay/register", content=json.dumps(body, ensure_ascii=False).encode(encoding))
    assert response.status_code == 400 and "UTF-8" in response.text, response.text

    (hubctl.cwd / "card.json").write_bytes(json.dumps(card, ensure_ascii=False).encode(encoding))
    result = hubctl.run_command("card", "card.json", status=None)
    assert result.returncode != 0 and "UTF-8" in result.stderr, result.stderr


def test_a_grpc_body_is_rejected_unread_if_its_caller_is_unknown_or_it_is_too_large(hub, auto_close):
    def get_grpc_status(token, length):
        request = RawRequest(hub, "POST /lf.a2a.v1.A2AService/SendMessage", token, length, "application/grpc")
        return auto_close(request).read_response().getheader("grpc-status")

    unauthenticated_code, resource_exhausted_code = "16", "8"
    assert get_grpc_status(None, MIB) == unauthenticated_code
    assert get_grpc_status(hub.register().token, 1024 * MIB) == resource_exhausted_code
