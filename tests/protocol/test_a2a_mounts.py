"""The URLs at which an agent is served: its own, the hub's root, and anonymous local mode."""

import pytest

from harness import assert_success, build_message, build_rpc_body, get_state, make_unique_name
from protocol.assertions import expect_auth_error, expect_invalid_params, get_relay_metadata
from protocol.bindings import Grpc, JsonRpc, Rest

ROOT_CARD_PATH = "/.well-known/agent-card.json"


def build_send_params(**fields):
    return {"message": build_message(), "configuration": {"returnImmediately": True}, **fields}


@pytest.fixture(scope="module")
def anonymous_mode_agents(make_module_hub):
    """The default agent and a sibling, on a hub that allows anonymous callers."""
    default_agent = make_module_hub(A2A_ALLOW_ANONYMOUS=True, A2A_DEFAULT_AGENT="fallback").register("fallback")
    return default_agent, default_agent.register_sibling()


@pytest.mark.parametrize("path", ["", "/", "/a2a", "/a2a/v1/jsonrpc", "/a2a/jsonrpc"])
def test_json_rpc_is_served_at_every_path_under_the_agent_and_the_root(pair, path):
    caller, executor = pair
    response = caller.post(f"/agents/{executor.id}{path}", build_rpc_body("SendMessage", build_send_params()))
    task = assert_success(response)["task"]
    assert (
        assert_success(caller.post(path or "/", build_rpc_body("GetTask", {"id": task["id"], "tenant": executor.id})))
        == task
    )


@pytest.mark.parametrize("path", ["v0.3", "v0.3/"])
def test_the_v03_base_serves_v03(pair, path):
    caller, executor = pair
    task = JsonRpc(*pair).submit_task()
    assert (
        assert_success(caller.post(executor.url + path, build_rpc_body("tasks/get", {"id": task["id"]})))["kind"]
        == "task"
    )


@pytest.mark.parametrize(
    "base_path",
    [
        "/agents/{id}/a2a/v1",
        "/agents/{id}/{id}",
        "/agents/{id}/a2a/v1/{id}",
        "/agents/{id}/{owner}",
        "/{id}",
        "/a2a/v1/{id}",
    ],
)
def test_rest_is_served_under_every_prefix_and_tenant_segment(pair, base_path):
    client, executor = Rest(*pair), pair[1]
    client.base_path = base_path.format(id=executor.id, owner=executor.owner)
    task = client.submit_task(contextId=make_unique_name("mount"))
    assert get_relay_metadata(task)["to"] == executor.id
    assert client.list_task_ids(contextId=task["contextId"]) == [task["id"]]
    assert get_state(client.cancel_task(task)) == "CANCELED"


def test_the_root_routes_by_metadata(binding, pair):
    caller, executor = pair
    assert get_relay_metadata(binding(caller).submit_task(metadata={"to": executor.id}))["to"] == executor.id


def test_the_root_routes_a_guest_to_its_tokens_agent(binding, executor):
    client = binding(executor.with_token(executor.create_guest_token()))
    task = client.submit_task()
    assert get_relay_metadata(task)["to"] == executor.id
    assert client.get_task(task) == task


def test_the_root_requires_a_target(binding, pair):
    client = binding(pair[0])
    with expect_invalid_params(client, ""):
        client.submit_task()


def test_target_precedence_is_tenant_then_metadata_then_default_agent(anonymous_mode_agents):
    default_agent, other_agent = anonymous_mode_agents
    caller = default_agent.register_sibling()

    def resolve_target(**fields):
        return get_relay_metadata(JsonRpc(caller).call_method("SendMessage", build_send_params(**fields))["task"])["to"]

    assert resolve_target() == default_agent.id
    assert resolve_target(metadata={"to": other_agent.id}) == other_agent.id
    assert resolve_target(tenant=default_agent.id, metadata={"to": other_agent.id}) == default_agent.id
    assert (
        get_relay_metadata(JsonRpc(caller.with_token(other_agent.create_guest_token())).submit_task())["to"]
        == other_agent.id
    )


def test_an_agents_own_address_ignores_a_target_in_metadata(pair):
    caller, executor = pair
    assert get_relay_metadata(JsonRpc(caller, executor).submit_task(metadata={"to": caller.id}))["to"] == executor.id


def test_a_guest_needs_the_tenant_scope_to_address_the_owner(executor):
    def create_client(*scopes):
        rest_client = Rest(executor.with_token(executor.create_guest_token(scopes=scopes)))
        rest_client.base_path = f"/{executor.owner}"
        return rest_client

    assert get_relay_metadata(create_client("*", f"tenant:{executor.owner}").submit_task())["to"] == executor.id
    unscoped_client = create_client("*")
    with expect_auth_error(unscoped_client):
        unscoped_client.submit_task()


def test_the_root_card_describes_the_agent_of_a_guest_token_or_else_no_agent(hub, executor):
    assert assert_success(hub.get(ROOT_CARD_PATH, executor.create_guest_token()))["name"] == executor.id
    anonymous_response = hub.get(ROOT_CARD_PATH)
    assert assert_success(anonymous_response)["supportedInterfaces"]
    assert executor.id not in anonymous_response.text


def test_the_default_agents_card_is_public_at_the_root(make_hub):
    hub = make_hub(A2A_DEFAULT_AGENT="fallback")
    default_agent = hub.register("fallback")
    assert assert_success(hub.get(ROOT_CARD_PATH))["name"] == "fallback"
    assert assert_success(hub.get(f"/agents/fallback{ROOT_CARD_PATH}"))["name"] == "fallback"
    anonymous_client = JsonRpc(default_agent.with_token(None))
    with expect_auth_error(anonymous_client, 401):
        anonymous_client.submit_task()


def test_anonymous_mode_makes_a_caller_without_a_credential_a_guest(binding, anonymous_mode_agents):
    default_agent, other_agent = anonymous_mode_agents
    for target, expected_agent in ((None, default_agent), (other_agent, other_agent)):
        client = binding(default_agent.with_token(None), target)
        task = client.submit_task()
        assert (get_relay_metadata(task)["from"], get_relay_metadata(task)["to"]) == (
            "guest:anonymous",
            expected_agent.id,
        )
        assert client.get_task(task) == task


def test_anonymous_mode_serves_the_card_without_a_credential(anonymous_mode_agents):
    _, other_agent = anonymous_mode_agents
    assert assert_success(other_agent.hub.get(f"/agents/{other_agent.id}{ROOT_CARD_PATH}"))["name"] == other_agent.id


def test_anonymous_mode_still_rejects_an_invalid_credential(anonymous_mode_agents):
    client = Grpc(anonymous_mode_agents[0].with_token("forged"), anonymous_mode_agents[0])
    with expect_auth_error(client, 401):
        client.submit_task()


@pytest.mark.parametrize(
    "header", [{"Host": "rebound.invalid"}, {"Origin": "https://page.invalid"}, {"Origin": "null"}]
)
def test_anonymous_mode_rejects_a_foreign_host_or_origin(anonymous_mode_agents, header):
    hub, body = anonymous_mode_agents[0].hub, build_rpc_body("SendMessage", build_send_params())
    assert hub.post("/", json=body, headers=header).status_code in (401, 403)
    assert "task" in assert_success(hub.post("/", json=body, headers={"Origin": hub.url}))
