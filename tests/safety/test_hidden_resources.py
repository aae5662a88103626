"""A resource that the caller may not read gets the same response as a nonexistent one."""

from types import SimpleNamespace

import pytest

from harness import STAMP_URI, assert_success, build_message, build_rpc_body, connect_agents


def build_send_params(target_id, **fields):
    params = {"message": build_message(messageId="m-1", **fields), "metadata": {"to": target_id}}
    return params | {"configuration": {"returnImmediately": True}}


def build_get_request(path):
    return "GET", path, {}


def build_post_request(path, body=None):
    return "POST", path, {"json": body}


def build_rpc_request(path, method, params):
    return build_post_request(path, build_rpc_body(method, params))


# Each probe takes its resource ids from `ids`. `ids.peer` is an agent that `unauthorized_agent` is authorized to call.
PROBES = {
    "agent: card": lambda ids: build_get_request(f"/.well-known/{ids.agent}.json"),
    "agent: standard card": lambda ids: build_get_request(f"/agents/{ids.agent}/.well-known/agent-card.json"),
    "agent: v0.3 card": lambda ids: build_get_request(f"/agents/{ids.agent}/v0.3/.well-known/agent-card.json"),
    "agent: extended card": lambda ids: build_get_request(f"/agents/{ids.agent}/extendedAgentCard"),
    "agent: relay send": lambda ids: build_rpc_request("/rpc", "message/send", build_send_params(ids.agent)),
    "agent: JSON-RPC send": lambda ids: build_rpc_request(
        f"/agents/{ids.agent}/", "SendMessage", build_send_params(ids.agent)
    ),
    "agent: REST send": lambda ids: build_post_request(
        f"/agents/{ids.agent}/message:send", build_send_params(ids.agent)
    ),
    "agent: unknown skill": lambda ids: build_post_request(
        f"/agents/{ids.agent}/message:send", build_send_params(ids.agent) | {"metadata": {"skill": "none"}}
    ),
    "agent: its tasks": lambda ids: build_get_request(f"/agents/{ids.agent}/tasks"),
    "agent: job": lambda ids: build_post_request(f"/agents/{ids.agent}/a2a/tasks", {"prompt": "go"}),
    "agent: inbox": lambda ids: build_get_request(f"/relay/inbox/{ids.agent}"),
    "agent: inbox stream": lambda ids: build_get_request(f"/relay/stream/{ids.agent}"),
    "agent: change card": lambda ids: ("PUT", f"/relay/agents/{ids.agent}/card", {"json": {"card": {"name": "x"}}}),
    "agent: revoke": lambda ids: build_post_request(f"/relay/agents/{ids.agent}/revoke"),
    "agent: list tokens": lambda ids: build_get_request(f"/relay/agents/{ids.agent}/tokens"),
    "agent: mint": lambda ids: build_post_request(
        f"/relay/agents/{ids.agent}/tokens", {"subject": "s", "scopes": ["*"]}
    ),
    "agent: add to channel": lambda ids: build_post_request(
        f"/relay/contexts/{ids.own_channel}/members", {"agentId": ids.agent}
    ),
    "task: read": lambda ids: build_get_request(f"/relay/tasks/{ids.task}"),
    "task: tree": lambda ids: build_get_request(f"/relay/tasks/{ids.task}/tree"),
    "task: token": lambda ids: build_post_request(f"/relay/tasks/{ids.task}/token"),
    "task: parent": lambda ids: build_post_request(
        f"/agents/{ids.peer}/message:send",
        build_send_params(ids.peer) | {"metadata": {STAMP_URI: {"parentTaskId": ids.task}}},
    ),
    "task: retry": lambda ids: build_post_request(
        f"/agents/{ids.peer}/message:send",
        build_send_params(ids.peer) | {"metadata": {STAMP_URI: {"retryOf": ids.task}}},
    ),
    "task: cancel": lambda ids: build_post_request(f"/relay/tasks/{ids.task}/cancel"),
    "task: update": lambda ids: build_post_request(
        f"/relay/tasks/{ids.task}/update", {"state": "TASK_STATE_COMPLETED"}
    ),
    "task: lease": lambda ids: build_post_request(f"/relay/tasks/{ids.task}/lease", {"lease": "1"}),
    "task: upload": lambda ids: ("POST", f"/relay/tasks/{ids.task}/artifacts", {"files": {"file": ("a", b"a")}}),
    "task: tasks/get": lambda ids: build_rpc_request("/rpc", "tasks/get", {"id": ids.task}),
    "task: tasks/cancel": lambda ids: build_rpc_request("/rpc", "tasks/cancel", {"id": ids.task}),
    "task: tasks/resubscribe": lambda ids: build_rpc_request("/rpc", "tasks/resubscribe", {"id": ids.task}),
    "task: GetTask": lambda ids: build_rpc_request(f"/agents/{ids.peer}/", "GetTask", {"id": ids.task}),
    "task: REST read": lambda ids: build_get_request(f"/agents/{ids.peer}/tasks/{ids.task}"),
    "task: push configs": lambda ids: build_get_request(f"/agents/{ids.peer}/tasks/{ids.task}/pushNotificationConfigs"),
    "task: job output": lambda ids: build_get_request(f"/agents/{ids.peer}/a2a/tasks/{ids.task}/output"),
    "task: continue": lambda ids: build_rpc_request(
        "/rpc", "message/send", build_send_params(ids.peer, taskId=ids.task)
    ),
    "task: reference": lambda ids: build_post_request(
        f"/agents/{ids.peer}/message:send", build_send_params(ids.peer, referenceTaskIds=[ids.task])
    ),
    "channel: read": lambda ids: build_get_request(f"/relay/contexts/{ids.channel}"),
    "channel: tasks": lambda ids: build_get_request(f"/relay/contexts/{ids.channel}/tasks"),
    "channel: task filter": lambda ids: build_get_request(f"/relay/tasks?contextId={ids.channel}"),
    "channel: add": lambda ids: build_post_request(f"/relay/contexts/{ids.channel}/members", {"agentId": ids.peer}),
    "channel: remove": lambda ids: ("DELETE", f"/relay/contexts/{ids.channel}/members/{ids.peer}", {}),
    "file: read": lambda ids: build_get_request(f"/relay/artifacts/{ids.file}"),
    "file: head": lambda ids: ("HEAD", f"/relay/artifacts/{ids.file}", {}),
    "file: range past the end": lambda ids: (
        "GET",
        f"/relay/artifacts/{ids.file}",
        {"headers": {"Range": "bytes=99-"}},
    ),
    "file: if changed": lambda ids: ("GET", f"/relay/artifacts/{ids.file}", {"headers": {"If-None-Match": "*"}}),
    "file: unreferenced": lambda ids: build_get_request(f"/relay/artifacts/{ids.unreferenced_file}"),
    "file: by name": lambda ids: build_get_request(f"/v1/outputs/{ids.task}/files/report.txt"),
    "file: reference": lambda ids: build_rpc_request(
        "/rpc", "message/send", build_send_params(ids.peer, parts=[{"url": f"{ids.origin}/relay/artifacts/{ids.file}"}])
    ),
}


def build_absent_id(real_id):
    """Returns a nonexistent id in the format of `real_id`."""
    return real_id[:-6] + ("000000" if not real_id.endswith("000000") else "111111")


@pytest.fixture(scope="module")
def resources(hub):
    caller, peer = hub.register_pair()
    unauthorized_agent = hub.register()
    connect_agents(unauthorized_agent, peer)
    task = caller.send(peer)
    existing_ids = {
        "agent": caller.id,
        "task": task["id"],
        "channel": task["contextId"],
        "file": peer.upload(task, b"secret", "report.txt")["artifactId"],
        "unreferenced_file": caller.upload(None, b"secret")["artifactId"],
    }
    accessible_ids = {
        "peer": peer.id,
        "origin": hub.url,
        "own_channel": assert_success(unauthorized_agent.post("/relay/contexts"))["id"],
    }
    return SimpleNamespace(
        hidden=SimpleNamespace(**existing_ids, **accessible_ids),
        absent=SimpleNamespace(
            **{kind: build_absent_id(resource_id) for kind, resource_id in existing_ids.items()}, **accessible_ids
        ),
        tokens={
            "agent": unauthorized_agent.token,
            "owner": unauthorized_agent.user_token,
            "guest": peer.create_guest_token(),
            "anonymous": None,
        },
        authorized_agent=caller,
    )


def send_probe(hub, token, probe):
    method, path, options = probe
    response = hub.request(method, path, token, **options)
    headers = [(name, value) for name, value in response.headers.raw if name.lower() not in (b"date", b"x-request-id")]
    return response.status_code, headers, response.content


@pytest.mark.parametrize("probe_name", PROBES)
def test_hidden_and_absent_resources_get_the_same_status_headers_and_bytes(hub, resources, probe_name):
    for caller, token in resources.tokens.items():
        hidden_response, absent_response = (
            send_probe(hub, token, PROBES[probe_name](ids)) for ids in (resources.hidden, resources.absent)
        )
        assert hidden_response == absent_response, caller
        assert hidden_response[0] < 500, caller


@pytest.mark.parametrize(
    "probe_name", ["agent: card", "task: read", "channel: read", "file: read", "file: unreferenced"]
)
def test_the_hidden_resources_exist(hub, resources, probe_name):
    statuses = [
        send_probe(hub, resources.authorized_agent.token, PROBES[probe_name](ids))[0]
        for ids in (resources.hidden, resources.absent)
    ]
    assert statuses == [200, 404]
