"""Invalid requests get the specification's code in each binding, and change nothing."""

import json

import pytest

from harness import build_message, build_rpc_body, get_state, make_unique_name
from protocol import v03
from protocol.assertions import expect_a2a_error, expect_auth_error, expect_invalid_params
from protocol.bindings import Grpc, JsonRpc, Rest

TASK_OPERATIONS = {
    "get": lambda client, task: client.get_task(task),
    "cancel": lambda client, task: client.cancel_task(task),
    "subscribe": lambda client, task: client.subscribe_to_task(task).read_event(),
    "continue": lambda client, task: client.submit_task(taskId=task["id"]),
    "list push": lambda client, task: client.call_method("ListTaskPushNotificationConfigs", {"taskId": task["id"]}),
}


@pytest.fixture(scope="module")
def other_caller(hub, executor):
    """An agent that may call the executor, but is not a party to the tasks of `pair`."""
    agent = hub.register()
    agent.allow(executor)
    executor.allow(agent)
    return agent


@pytest.mark.parametrize("operation", TASK_OPERATIONS.values(), ids=TASK_OPERATIONS)
def test_an_absent_or_hidden_task_is_not_found(binding, client, other_caller, executor, operation):
    task = client.submit_task()
    with expect_a2a_error(client, "TASK_NOT_FOUND"):
        operation(client, {"id": "no-such-task"})
    with expect_a2a_error(client, "TASK_NOT_FOUND"):
        operation(binding(other_caller, executor), task)
    assert client.get_task(task) == task


def test_a_task_is_found_only_at_its_own_agent(binding, pair):
    caller, _ = pair
    task = binding(*pair).submit_task()
    sibling_client = binding(caller, caller.register_sibling())
    with expect_a2a_error(sibling_client, "TASK_NOT_FOUND"):
        sibling_client.get_task(task)


def test_a_terminal_task_rejects_send_subscribe_and_cancel(client, executor):
    task = client.submit_task()
    executor.update_task(task, "completed")
    with expect_a2a_error(client, "UNSUPPORTED_OPERATION"):
        client.submit_task(taskId=task["id"])
    with expect_a2a_error(client, "UNSUPPORTED_OPERATION"):
        client.subscribe_to_task(task).read_event()
    with expect_a2a_error(client, "TASK_NOT_CANCELABLE"):
        client.cancel_task(task)
    assert get_state(client.get_task(task)) == "COMPLETED"


def test_a_leased_task_rejects_a_follow_up(scripted_client, scripted_pair):
    task = scripted_pair[1].wait_for_state(scripted_client.submit_task("hang"), "working")
    with expect_a2a_error(scripted_client, "UNSUPPORTED_OPERATION"):
        scripted_client.submit_task(taskId=task["id"])


def test_a_follow_up_cannot_name_another_context(client, executor):
    task = client.submit_task()
    executor.update_task(task, "input_required", "Which?")
    with expect_invalid_params(client, "contextId"):
        client.submit_task(taskId=task["id"], contextId="another")


@pytest.mark.parametrize(
    ("field", "invalid_message"),
    [
        ("messageId", v03.omit_keys(build_message(), "messageId")),
        ("role", v03.omit_keys(build_message(), "role")),
        ("parts", build_message(parts=[])),
        ("parts", build_message(parts=[{"filename": "nothing.txt"}])),
    ],
)
def test_an_invalid_message_is_rejected_with_its_field_and_not_delivered(client, executor, field, invalid_message):
    initial_items = executor.read_inbox(limit=1000)
    with expect_invalid_params(client, field):
        client.call_method("SendMessage", {"message": invalid_message})
    with expect_invalid_params(client, field):
        client.open_stream("SendStreamingMessage", {"message": invalid_message}).read_event()
    assert len(executor.read_inbox(limit=1000)) == len(initial_items)


@pytest.mark.parametrize("binding", [JsonRpc, Rest])
@pytest.mark.parametrize("part", [{"text": "a", "data": {}}, {"raw": "not base64!"}, {"text": 7}])
def test_a_part_has_exactly_one_well_formed_content(client, part):
    with expect_invalid_params(client, "parts"):
        client.submit_task(parts=[part])


def test_a_send_needs_a_message(v1_binding, pair):
    client = v1_binding(*pair)
    with expect_invalid_params(client, "message"):
        client.call_method("SendMessage", {})


def test_only_supported_versions_are_accepted(v1_binding, pair):
    unsupported_client = v1_binding(*pair, {"A2A-Version": "9.9"})
    with expect_a2a_error(unsupported_client, "VERSION_NOT_SUPPORTED"):
        unsupported_client.submit_task()
    assert get_state(v1_binding(*pair, {"A2A-Version": "1.0.7"}).submit_task()) == "SUBMITTED"


def test_the_version_may_be_a_query_parameter(pair):
    caller, executor = pair
    response_body = caller.call_a2a_method(executor, "ListTasks", {}).json()
    assert "result" in response_body
    response_body = caller.post(f"{executor.url}?A2A-Version=9.9", build_rpc_body("ListTasks", {})).json()
    assert response_body["error"]["code"] == -32009


def test_unknown_extensions_are_ignored(v1_binding, pair):
    client = v1_binding(*pair, {"A2A-Extensions": "urn:example:one, urn:example:two"})
    assert get_state(client.submit_task()) == "SUBMITTED"


@pytest.mark.parametrize("token", [None, "forged"])
def test_a_missing_or_invalid_credential_is_unauthenticated(binding, pair, token):
    client = binding(pair[0].with_token(token), pair[1])
    with expect_auth_error(client, 401):
        client.submit_task()
    with expect_auth_error(client, 401):
        client.get_task({"id": "t-1"})


@pytest.mark.parametrize("path", ["", "message:send", "a2a/tasks"])
def test_an_unauthenticated_response_has_a_challenge(hub, executor, path):
    response = hub.post(executor.url + path, json=build_rpc_body("SendMessage", {"message": build_message()}))
    assert response.status_code == 401
    assert response.headers["WWW-Authenticate"].startswith("Bearer")


def test_an_agent_without_a_grant_and_an_absent_agent_are_both_forbidden(binding, pair, other_caller):
    for target in (other_caller, make_unique_name("nobody")):
        client = binding(pair[0], target)
        with expect_auth_error(client):
            client.submit_task()


def test_grpc_requires_a_target_agent(pair):
    client = Grpc(pair[0])
    with expect_invalid_params(client, ""):
        client.submit_task()


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"{not json", -32700),
        (b'{"jsonrpc":"2.0","id":1,"method":"\xff"}', -32700),
        (b'{"jsonrpc":"1.0","id":1,"method":"GetTask"}', -32600),
        (b'{"jsonrpc":"2.0","id":1}', -32600),
        (b"[]", -32600),
        (b'{"jsonrpc":"2.0","id":1,"method":"Teleport"}', -32601),
        (b'{"jsonrpc":"2.0","id":1,"method":"GetTask"}', -32602),
        (b'{"jsonrpc":"2.0","id":1,"method":"GetTask","params":"t-1"}', -32602),
    ],
)
def test_an_invalid_envelope_gets_the_json_rpc_code(pair, body, code):
    caller, executor = pair
    response_body = caller.post(executor.url, content=body, headers={"Content-Type": "application/json"}).json()
    assert response_body["error"]["code"] == code
    assert "id" in response_body


@pytest.mark.parametrize("request_id", ["abc", 0, 2**62])
def test_the_request_id_is_echoed_unchanged(pair, request_id):
    caller, executor = pair
    assert (
        caller.post(executor.url, build_rpc_body("GetTask", {"id": "x"}) | {"id": request_id}).json()["id"]
        == request_id
    )


def test_a_body_of_another_media_type_is_rejected(pair):
    caller, executor = pair
    params, text_headers = {"message": build_message()}, {"Content-Type": "text/plain"}
    response_body = caller.post(
        executor.url, content=json.dumps(build_rpc_body("SendMessage", params)), headers=text_headers
    ).json()
    assert response_body["error"]["code"] == -32005
    response = caller.post(f"{executor.url}message:send", content=json.dumps(params), headers=text_headers)
    assert response.status_code == 400
    assert response.json()["error"]["details"][0]["reason"] == "CONTENT_TYPE_NOT_SUPPORTED"


def test_a_stream_error_is_plain_json_in_v1_and_one_event_in_v03(hub, pair):
    caller, executor = pair
    with hub.stream(executor.url, caller.token, build_rpc_body("SubscribeToTask", {"id": "x"})) as stream:
        assert stream.response.json()["error"]["code"] == -32001
    with hub.stream(executor.url, caller.token, build_rpc_body("tasks/resubscribe", {"id": "x"})) as stream:
        assert [event.json["error"]["code"] for event in stream.read_remaining_events()] == [-32001]
