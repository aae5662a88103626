"""A task token can send and manage children of one task, and has none of its agent's other permissions."""

import time
from types import SimpleNamespace

import pytest
from safety_helpers import assert_error, assert_invalid_credential, get_identity, get_ids, revoke_agent

from harness import assert_success, connect_agents, get_rpc_failure, get_stamp, get_state, wait_until

MAX_TTL_SECONDS = 30 * 86400


def try_mint_token(executor, task, **body):
    return executor.post(f"/relay/tasks/{task['id']}/token", body)


@pytest.fixture
def scenario(hub):
    """`executor` executes `task` of `caller`, and may call `peer`. `client` has a token for `task`."""
    caller, executor = hub.register_pair()
    peer = hub.register()
    connect_agents(executor, peer)
    task = caller.send(executor)
    client = executor.with_token(assert_success(try_mint_token(executor, task))["token"])
    return SimpleNamespace(caller=caller, executor=executor, peer=peer, task=task, client=client)


def test_every_send_is_a_child_from_the_agent(scenario):
    client, peer, task = scenario.client, scenario.peer, scenario.task

    children = [
        client.send(peer),
        client.delegate_task(task, peer),
        client.send(peer, send_options={"from": ""}),
    ]

    assert client.token.startswith("hub_task_")
    assert get_identity(client)["kind"] == "task"
    for stamp in map(get_stamp, children):
        assert (stamp["from"], stamp["parentTaskId"], stamp["depth"]) == (scenario.executor.id, task["id"], 1)


def test_a_send_outside_the_task_tree_is_rejected(hub, scenario):
    client, peer = scenario.client, scenario.peer
    other_task = scenario.caller.send(scenario.executor)
    forbidden_arguments = [
        {"send_options": {"parentTaskId": other_task["id"]}},
        {"send_options": {"detached": True}},
        {"contextId": scenario.executor.send(peer)["contextId"]},
        {"configuration": {"taskPushNotificationConfig": {"url": f"{hub.url}/healthz"}}},
    ]

    for arguments in forbidden_arguments:
        assert get_rpc_failure(client.try_send_task(peer, **arguments)) == (403, "PERMISSION_DENIED"), arguments
    assert get_rpc_failure(client.try_send_task(hub.register())) == (403, "CONTACT_REQUIRED")
    scenario.executor.update_task(scenario.task, "completed")
    assert get_rpc_failure(client.try_send_task(peer)) == (409, "CONFLICT")


def test_the_token_exchanges_files_with_subscribes_to_continues_and_cancels_a_child(hub, scenario):
    client, peer = scenario.client, scenario.peer
    assert peer.id in get_ids(assert_success(client.get("/relay/agents", params={"q": peer.id})))
    input_url = client.upload(None, b"input")["url"]
    child = client.send(peer, parts=[{"url": input_url}])
    assert peer.get(input_url).content == b"input"
    assert client.get(peer.upload(child, b"output")["url"]).content == b"output"
    peer.update_task(child, "input_required", "Which one?")

    assert get_state(client.get_task(child)) == "INPUT_REQUIRED"
    assert get_state(client.send(peer, "The first", taskId=child["id"])) == "SUBMITTED"
    with hub.stream(f"/agents/{peer.id}/tasks/{child['id']}:subscribe", client.token) as stream:
        assert stream.read_event().json["task"]["id"] == child["id"]
    assert get_state(client.cancel(child)) == "CANCELED"


def test_the_token_cannot_access_other_tasks_and_files_of_the_agent(scenario):
    client, executor, peer = scenario.client, scenario.executor, scenario.peer
    other_task = scenario.caller.send(executor)
    tasks_and_executors = {
        "its own task": (scenario.task, executor),
        "a received task": (other_task, executor),
        "a sent task": (executor.send(peer), peer),
        "a child of another task": (executor.delegate_task(other_task, peer), peer),
        "a grandchild": (peer.delegate_task(client.send(peer), executor), executor),
    }

    for name, (task, task_executor) in tasks_and_executors.items():
        file_url = task_executor.upload(task, b"secret", "secret.txt")["url"]
        task_path, send_path = f"/relay/tasks/{task['id']}", f"/agents/{peer.id}/message:send"
        message = {"messageId": name, "role": "ROLE_USER", "parts": [{"text": "hello"}]}
        send_body = {"configuration": {"returnImmediately": True}}
        responses = [
            *(client.get(task_path + suffix) for suffix in ("", "/log", "/tree")),
            client.post(f"{task_path}/cancel"),
            client.get(file_url),
            client.get(f"/v1/outputs/{task['id']}/files/secret.txt"),
            client.post(send_path, send_body | {"message": message | {"taskId": task["id"]}}),
            client.post(send_path, send_body | {"message": message | {"parts": [{"url": file_url}]}}),
        ]
        statuses = [response.status_code for response in responses]
        assert set(statuses) <= {400, 403, 404}, (name, statuses)
        assert get_state(task_executor.get_task(task)) == "SUBMITTED"
    assert client.get(executor.upload(None, b"secret")["url"]).status_code in (403, 404)


def test_the_token_cannot_act_as_the_executor_of_a_child(scenario):
    client = scenario.client
    child = client.send(scenario.executor)

    assert_error(client.try_update_task(child, "completed"), 403)
    assert_error(try_mint_token(client, child), 403)
    assert get_rpc_failure(client.try_delegate_task(child, scenario.peer)) == (403, "PERMISSION_DENIED")


def test_the_token_cannot_access_the_push_configurations_of_a_child(hub, scenario):
    client, body = scenario.client, {"url": f"{hub.url}/healthz"}
    path = f"/agents/{scenario.peer.id}/tasks/{client.send(scenario.peer)['id']}/pushNotificationConfigs"
    config_path = f"{path}/{assert_success(scenario.executor.post(path, body))['id']}"

    responses = [
        client.post(path, body),
        client.get(path),
        client.get(config_path),
        client.request("DELETE", config_path),
    ]

    assert [response.status_code for response in responses] == [403] * 4
    assert_success(scenario.executor.get(config_path))


def test_the_token_is_revoked_with_its_agent(scenario):
    revoke_agent(scenario.executor)
    assert_invalid_credential(scenario.client)

    scenario.executor.register_sibling(scenario.executor.id)
    assert_invalid_credential(scenario.client)


def test_the_token_expires(scenario):
    executor, task = scenario.executor, scenario.task
    assert assert_success(try_mint_token(executor, task))["expiresAt"] == pytest.approx(time.time() + 3600, abs=60)
    client = executor.with_token(assert_success(try_mint_token(executor, task, expiresIn=1))["token"])

    wait_until(lambda: client.get("/relay/whoami").status_code != 200, description="the token to expire")

    assert_invalid_credential(client)


def test_an_invalid_ttl_is_rejected(scenario):
    for ttl in (-1, "soon", MAX_TTL_SECONDS + 1):
        assert "expiresIn" in assert_error(try_mint_token(scenario.executor, scenario.task, expiresIn=ttl), 400).text


def test_a_modified_token_is_invalid(scenario):
    token = scenario.client.token
    for index in range(len("hub_task_"), len(token) - 1, 7):
        modified_token = token[:index] + ("1" if token[index] == "0" else "0") + token[index + 1 :]
        assert_invalid_credential(scenario.client.with_token(modified_token))
