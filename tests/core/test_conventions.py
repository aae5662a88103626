"""Conventions common to all /relay and /rpc routes, and responses to invalid input."""

import json
import random
import re
import time

import pytest

from harness import assert_success, build_message, build_rpc_body, get_state, make_unique_name

MALFORMED_BODIES = {
    "truncated": b'{"state": ',
    "not an object": b'"text"',
    "invalid UTF-8": b'{"state": "\xff\xfe"}',
    "trailing text": b"{} and more",
    "excessive nesting": b'{"message":' + b"[" * 100_000 + b"]" * 100_000 + b"}",
}


def get_relay_error(response, status=400):
    """Asserts a relay error with `status`, and returns its text."""
    assert response.status_code == status, response.text
    body = response.json()
    assert body["ok"] is False
    assert body["hint"]
    return body["error"]


def get_rpc_error(response):
    assert response.status_code < 500, response.text
    return response.json()["error"]


def build_send_body(recipient, **fields):
    return build_rpc_body("message/send", {"message": build_message(**fields), "metadata": {"to": recipient.id}})


@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
def test_probes_need_no_credential(hub, path):
    assert hub.get(path).status_code == 200


@pytest.mark.parametrize("content_type", [None, "application/x-www-form-urlencoded", "text/plain"])
def test_a_body_is_parsed_as_json_regardless_of_content_type(caller, executor, content_type):
    headers = {"Content-Type": content_type} if content_type else {}
    task = assert_success(caller.post("/rpc", content=json.dumps(build_send_body(executor)), headers=headers))
    update_response = executor.post(
        f"/relay/tasks/{task['id']}/update", content='{"state":"TASK_STATE_WORKING"}', headers=headers
    )
    assert assert_success(update_response) == {"ok": True, "state": "TASK_STATE_WORKING"}


def test_a_byte_order_mark_is_ignored(caller, executor):
    task = assert_success(caller.post("/rpc", content=json.dumps(build_send_body(executor)).encode("utf-8-sig")))
    assert get_state(task) == "SUBMITTED"


def test_a_missing_body_is_parsed_as_an_empty_object(executor):
    assert assert_success(executor.post("/relay/tasks/claim"))["tasks"] == []


@pytest.mark.parametrize("body", MALFORMED_BODIES.values(), ids=MALFORMED_BODIES)
def test_a_malformed_body_is_a_client_error_and_changes_nothing(caller, executor, body):
    task = caller.send(executor)
    for path in ["/relay/register", "/relay/contacts/allow", "/relay/tasks/claim", f"/relay/tasks/{task['id']}/update"]:
        if b"[[" in body and path.endswith("claim"):
            continue  # A claim has no `message`, and an unknown field may be skipped unread.
        assert get_relay_error(executor.post(path, content=body)), path
    assert get_rpc_error(caller.post("/rpc", content=body))["code"] in (-32700, -32600)
    assert caller.get_task(task) == task


@pytest.mark.parametrize(
    "part",
    ['{"text":"\\ud800"}', '{"data":{"a":"\\udc00"}}', '{"data":' + "[" * 50_000 + "]" * 50_000 + "}"],
    ids=["lone surrogate in text", "lone surrogate in data", "excessive nesting in data"],
)
def test_a_part_that_clients_could_not_parse_is_rejected(caller, executor, part):
    body = json.dumps(build_send_body(executor, parts=["PART"])).replace('"PART"', part)
    assert get_rpc_error(caller.post("/rpc", content=body))["code"] in (-32700, -32600, -32602)
    assert executor.read_inbox() == []


@pytest.mark.parametrize("missing_field", ["agentId", "ownerUserId", "card"])
def test_a_registration_without_a_field_names_it(hub, missing_field):
    body = {"agentId": make_unique_name("agent"), "ownerUserId": make_unique_name("owner"), "card": {"name": "A"}}
    assert missing_field in get_relay_error(
        hub.post("/relay/register", json={name: value for name, value in body.items() if name != missing_field})
    )
    assert "userToken" in assert_success(hub.post("/relay/register", json=body))


@pytest.mark.parametrize(
    ("mutate_params", "expected_field"),
    [
        (lambda params: params.pop("message"), "message"),
        (lambda params: params.pop("metadata"), "to"),
        (lambda params: params["message"].pop("parts"), "part"),
        (lambda params: params["message"].update(parts=[]), "part"),
        (lambda params: params["message"].update(parts=[{"kind": "text"}]), "part"),
        (lambda params: params["message"].update(role="ROLE_PIRATE"), "role"),
    ],
    ids=["no message", "no target", "no parts", "empty parts", "empty part", "unknown role"],
)
def test_an_invalid_send_names_the_field_and_delivers_nothing(caller, executor, mutate_params, expected_field):
    body = build_send_body(executor)
    mutate_params(body["params"])
    error = get_rpc_error(caller.post("/rpc", body))
    assert error["code"] == -32602
    assert re.search(rf"\b{expected_field}", error["message"], re.IGNORECASE)
    assert executor.read_inbox() == []


def test_an_unknown_method_is_named_and_the_request_id_is_echoed(caller):
    response_body = caller.post("/rpc", {"jsonrpc": "2.0", "id": "abc", "method": "tasks/teleport"}).json()
    assert (response_body["id"], response_body["error"]["code"]) == ("abc", -32601)
    assert "tasks/teleport" in response_body["error"]["message"]


def test_an_unknown_state_is_named_and_the_whole_update_is_rejected(caller, executor):
    task = caller.send(executor)
    artifact = {"artifactId": "a", "parts": [{"text": "x"}]}
    assert "TASK_STATE_DONE" in get_relay_error(
        executor.try_update_task(task, "TASK_STATE_DONE", "hi", artifacts=[artifact])
    )
    assert caller.get_task(task) == task


@pytest.mark.parametrize("invalid_id", ["a%00b", "a%0Ab", "%FF"])
def test_control_characters_in_an_id_are_a_client_error(caller, invalid_id):
    paths = ["/relay/tasks/{}", "/relay/artifacts/{}", "/relay/contexts/{}", "/relay/inbox/{}", "/.well-known/{}.json"]
    for path in paths:
        assert 400 <= caller.get(path.format(invalid_id)).status_code < 500, path


@pytest.mark.parametrize("field", ["contextId", "taskId", "messageId"])
def test_a_nul_in_a_message_id_is_rejected(caller, executor, field):
    assert get_rpc_error(caller.try_send_task(executor, **{field: "a\0b"}))["code"] in (-32602, -32001)
    assert executor.read_inbox() == []


@pytest.mark.parametrize("query", ["after=-1", "after=x", "limit=x", "wait=soon", "wait=-1", "wait=NaN"])
def test_an_invalid_query_value_is_a_client_error(executor, query):
    assert get_relay_error(executor.get(f"/relay/inbox/{executor.id}?{query}"))


def test_a_value_of_an_unexpected_type_never_causes_a_server_error(caller, executor):
    edge_values = [None, True, -1, 1e308, 2**64, "", "\0", "x" * 5000, [], [None], {}, {"": {}}]
    rng = random.Random(2)

    def mutate_value(value):
        if not isinstance(value, dict | list) or not value or rng.random() < 0.15:
            return rng.choice(edge_values)
        mutated_value = value.copy()
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        mutated_value[key] = mutate_value(value[key])
        return mutated_value

    send_body = build_send_body(executor, contextId="work", referenceTaskIds=[])
    send_body["params"]["metadata"]["timeoutSeconds"] = 60
    artifact = {"artifactId": "a", "parts": [{"text": "x"}], "append": False}
    update_body = {"state": "TASK_STATE_WORKING", "message": build_message(role="ROLE_AGENT"), "artifacts": [artifact]}
    for _ in range(60):
        task = caller.send(executor)
        calls = [
            (caller, "/rpc", send_body),
            (executor, f"/relay/tasks/{task['id']}/update", update_body),
            (executor, "/relay/tasks/claim", {"max": 1, "leaseSeconds": 30, "updates": [{"taskId": task["id"]}]}),
            (caller, "/relay/contacts/allow", {"ownerUserId": caller.owner, "allowPrincipalId": "x", "expiresIn": 5}),
            (caller, "/relay/contexts", {"id": make_unique_name("room")}),
        ]
        for agent, path, body in calls:
            mutated_body = mutate_value(body)
            response = agent.post(path, mutated_body)
            assert response.status_code < 500 and '"code":-32603' not in response.text, (
                path,
                mutated_body,
                response.text,
            )


def test_a_forged_credential_is_never_treated_as_anonymous(hub, executor):
    assert hub.get("/relay/tasks").status_code == 200
    assert get_relay_error(hub.get("/relay/tasks", "forged"), 403) == "invalid or expired credential"
    response = executor.with_token("forged").try_send_task(executor)
    assert (response.status_code, response.json()["error"]["message"]) == (403, "invalid or expired credential")


def test_a_missing_credential_is_403(hub):
    assert get_relay_error(hub.get("/relay/agents"), 403) == "directory requires a credential"
    assert get_relay_error(hub.post("/relay/heartbeat"), 403)


def test_times_are_epoch_seconds_and_task_timestamps_rfc_3339(caller, executor):
    assert assert_success(caller.get("/relay/whoami"))["expiresAt"] == pytest.approx(time.time() + 86400, abs=120)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z", caller.send(executor)["status"]["timestamp"])


def test_parts_are_accepted_tagged_or_untagged_and_read_back_tagged(caller, executor):
    tagged_parts = [
        {"kind": "text", "text": "a"},
        {"kind": "data", "data": {"n": 1}},
        {"kind": "file", "file": {"bytes": "aGk=", "name": "hi.txt", "mimeType": "text/plain"}},
    ]
    untagged_parts = [
        {"text": "a"},
        {"data": {"n": 1}},
        {"raw": "aGk=", "filename": "hi.txt", "mediaType": "text/plain"},
    ]
    for parts in (tagged_parts, untagged_parts):
        assert executor.get_task(caller.send(executor, parts=parts))["history"][0]["parts"] == tagged_parts


def test_text_and_numbers_pass_through_exactly(caller, executor):
    text, data = "nul \0 separator \u2028 emoji \U0001f980", {"z": 1, "a": 2**63 - 1, "half": 0.5}
    caller.send(executor, parts=[{"text": text}, {"data": data}])
    with executor.stream_inbox() as inbox_stream:
        parts = inbox_stream.read_event().json["snapshot"]["history"][0]["parts"]
    assert parts[0]["text"] == text
    assert json.dumps(parts[1]["data"]) == json.dumps(data)


@pytest.mark.parametrize("collection", ["tasks", "agents", "contexts"])
def test_following_link_headers_returns_every_entry_once(hub, collection):
    agent = hub.register()
    create_entry = {
        "tasks": lambda: agent.send(agent)["id"],
        "agents": lambda: agent.register_sibling().id,
        "contexts": lambda: assert_success(agent.post("/relay/contexts"))["id"],
    }[collection]
    created_ids = {create_entry() for _ in range(5)}

    listed_ids, url = [], f"/relay/{collection}?limit=2"
    while url:
        page = agent.get(url)
        assert len(assert_success(page)) <= 2
        listed_ids += [entry["id"] for entry in page.json()]
        url = page.links.get("next", {}).get("url")
    assert len(listed_ids) == len(set(listed_ids))
    assert created_ids <= set(listed_ids)
