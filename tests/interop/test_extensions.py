"""Extensions are served in cards, negotiated on every binding, and passed to executors and forwarded servers."""

import jwt
import pytest
from a2a.types import AgentCard, SendMessageRequest
from a2a.utils.signing import InvalidSignaturesError, create_signature_verifier
from google.protobuf.json_format import ParseDict
from grpc import insecure_channel

from harness import STAMP_URI, assert_success, build_message, build_rpc_body, get_state
from interop.mock_agent import assert_default_response, open_agent_factory
from interop.mock_server import MockServer
from protocol import v03
from protocol.assertions import expect_invalid_params
from protocol.bindings import ALL_BINDINGS, SERVICE, V03, A2aError, Grpc, JsonRpc, Rest

REQUIRED_URI, OPTIONAL_URI, UNDECLARED_URI = (f"https://ferries.example/{name}/v1" for name in ("fares", "maps", "ads"))
EXTENSIONS = [
    {"uri": REQUIRED_URI, "required": True, "params": {"currency": "€", "zones": [1, 2.5], "limits": {"on": False}}},
    {"uri": OPTIONAL_URI, "description": "Maps"},
]
CARD = {"name": "Ferries", "capabilities": {"extensions": EXTENSIONS}}
REQUEST_HEADER = f"{UNDECLARED_URI}, {REQUIRED_URI},{REQUIRED_URI}"
SEND_PARAMS = {"configuration": {"returnImmediately": True}}


@pytest.fixture(scope="module")
def agent_pair(hub):
    return hub.register_pair(CARD)


def verify_signature(hub, card):
    keys = jwt.PyJWKSet.from_dict(assert_success(hub.get("/.well-known/jwks.json")))
    create_signature_verifier(lambda key_id, _: keys[key_id], ["ES256", "EdDSA"])(ParseDict(card, AgentCard()))


def get_negotiated_fields(task):
    stamp = task["metadata"][STAMP_URI]
    return [stamp.get(name, []) for name in ("extensions", "undeclaredExtensions", "acceptedOutputModes")]


def test_extensions_are_served_in_both_versions_and_signed(hub, agent_pair):
    caller, executor = agent_pair
    card, v03_card = (assert_success(caller.get(executor.url + path)) for path in ("", "v0.3"))
    assert card["capabilities"]["extensions"] == v03_card["capabilities"]["extensions"] == EXTENSIONS
    verify_signature(hub, card)
    card["capabilities"]["extensions"][0]["params"]["currency"] = "$"
    with pytest.raises(InvalidSignaturesError):
        verify_signature(hub, card)


def test_the_signature_is_valid_for_parameters_with_empty_values(hub):
    params = {"note": "", "zones": [], "limits": {"daily": {}}, "default": None, "count": 0, "ratio": 1.0}
    executor = hub.register(card={"capabilities": {"extensions": [{"uri": OPTIONAL_URI, "params": params}]}})
    verify_signature(hub, assert_success(executor.get(executor.url)))


@pytest.mark.parametrize("binding", ALL_BINDINGS)
def test_the_executor_receives_the_extensions_and_output_modes_of_the_latest_message(agent_pair, binding):
    header_name = "X-A2A-Extensions" if binding is V03 else "A2A-Extensions"
    client, executor = binding(*agent_pair, {header_name: REQUEST_HEADER}), agent_pair[1]
    task = client.submit_task(configuration={"acceptedOutputModes": ["text/csv"]})
    assert get_negotiated_fields(executor.get_task(task)) == [[REQUIRED_URI], [UNDECLARED_URI], ["text/csv"]]
    executor.update_task(task, "input_required", "Which zone?")
    binding(*agent_pair, {header_name: f"{REQUIRED_URI},{OPTIONAL_URI}"}).submit_task(taskId=task["id"])
    assert get_negotiated_fields(executor.get_task(task)) == [[REQUIRED_URI, OPTIONAL_URI], [], []]


@pytest.mark.parametrize(
    ("binding", "expected_code"),
    [(JsonRpc, -32008), (V03, -32008), (Rest, "FAILED_PRECONDITION"), (Grpc, "FAILED_PRECONDITION")],
)
def test_a_send_without_a_required_extension_is_rejected(hub, binding, expected_code):
    caller, executor = hub.register_pair(CARD)
    client = binding(caller, executor, {"A2A-Extensions": f"{OPTIONAL_URI},{REQUIRED_URI}/other"})
    with pytest.raises(A2aError) as exception_info:
        client.submit_task()
    error = exception_info.value
    assert (error.code, error.get_detail("ErrorInfo")["reason"]) == (expected_code, "EXTENSION_SUPPORT_REQUIRED")
    assert REQUIRED_URI in error.message
    assert executor.read_inbox() == []


def test_the_http_response_lists_the_active_extensions(hub, agent_pair):
    caller, executor = agent_pair

    def build_params():
        return {"message": build_message(), **SEND_PARAMS}

    def build_v03_body(method):
        return build_rpc_body(v03.METHODS[method], v03.write_params(method, build_params()))

    for path, body, header_name in [
        ("", build_rpc_body("SendMessage", build_params()), "A2A-Extensions"),
        ("", build_rpc_body("SendStreamingMessage", build_params()), "A2A-Extensions"),
        ("message:send", build_params(), "A2A-Extensions"),
        ("message:stream", build_params(), "A2A-Extensions"),
        ("v0.3", build_v03_body("SendMessage"), "X-A2A-Extensions"),
        ("v0.3", build_v03_body("SendStreamingMessage"), "X-A2A-Extensions"),
    ]:
        with hub.stream(executor.url + path, caller.token, body, headers={header_name: REQUEST_HEADER}) as stream:
            assert stream.response.headers.get(header_name) == REQUIRED_URI, (path, body)


def test_the_grpc_response_lists_the_active_extensions(hub, agent_pair):
    caller, executor = agent_pair
    metadata = [("authorization", f"Bearer {caller.token}"), ("a2a-extensions", REQUEST_HEADER), ("a2a-version", "1.0")]
    with insecure_channel(hub.address, [("grpc.enable_http_proxy", 0)]) as channel:
        # A unary response is a stream of one message on the wire.
        for method in ("SendMessage", "SendStreamingMessage"):
            request = ParseDict(
                {"tenant": executor.id, "message": build_message(), **SEND_PARAMS}, SendMessageRequest()
            )
            stub = channel.unary_stream(f"/{SERVICE.full_name}/{method}")
            call = stub(request.SerializeToString(), metadata=metadata, timeout=20)
            assert dict(call.initial_metadata()).get("a2a-extensions") == REQUIRED_URI, method
            call.cancel()


def test_too_many_extensions_or_output_modes_are_rejected(agent_pair):
    client = JsonRpc(*agent_pair, {"A2A-Extensions": ",".join(f"urn:{index}" for index in range(101))})
    with expect_invalid_params(client, "A2A-Extensions"):
        client.submit_task()
    client = JsonRpc(*agent_pair, {"A2A-Extensions": REQUIRED_URI})
    with expect_invalid_params(client, "acceptedOutputModes"):
        client.submit_task(configuration={"acceptedOutputModes": [f"text/{index}" for index in range(101)]})


def test_hubctl_send_requests_extensions_and_output_modes(hub, hubctl):
    caller, executor = hub.register_pair(CARD)
    arguments, settings = ["send", executor.id, "hello", "--no-wait"], {"A2A_TOKEN": caller.token}
    result = hubctl.run_command(*arguments, env=settings, status=None)
    assert result.returncode != 0 and REQUIRED_URI in result.stderr
    options = [
        "--extension",
        REQUIRED_URI,
        "--extension",
        UNDECLARED_URI,
        "--accept",
        "text/csv",
        "--accept",
        "image/*",
    ]
    hubctl.run_command(*arguments, *options, env=settings)
    expected_fields = [[REQUIRED_URI], [UNDECLARED_URI], ["text/csv", "image/*"]]
    assert get_negotiated_fields(executor.wait_for_task()) == expected_fields


def test_a_forwarded_server_receives_the_requested_extensions(hub, tmp_path):
    """agentstack 2061, fasta2a 61."""
    header_names = {"http-json": "A2A-Extensions", "jsonrpc-0.3": "X-A2A-Extensions"}
    with open_agent_factory(hub, tmp_path) as create_agent:
        agents = [create_agent(MockServer(binding, capabilities=CARD["capabilities"])) for binding in header_names]
        for agent in agents:
            agent.wait_for_card()
            assert agent.get_card()["capabilities"]["extensions"] == EXTENSIONS
            client = JsonRpc(agent.caller, agent.executor, {"A2A-Extensions": REQUEST_HEADER})
            assert_default_response(client.send_message(extensions=[REQUIRED_URI]))
            [request] = agent.server.list_sends()
            assert set(request.headers[header_names[request.binding]].split(",")) == {REQUIRED_URI, UNDECLARED_URI}
            assert request.params["message"]["extensions"] == [REQUIRED_URI]


def test_a_changed_card_changes_the_required_extensions(hub):
    caller, executor = hub.register_pair()
    client = JsonRpc(caller, executor)
    assert get_state(client.submit_task()) == "SUBMITTED"
    assert_success(executor.request("PUT", f"/relay/agents/{executor.id}/card", json={"card": CARD}))
    with pytest.raises(A2aError, match="-32008"):
        client.submit_task()
