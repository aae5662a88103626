"""The card at each of an agent's paths, the warnings about its fields, and the media type of HTTP+JSON."""

import json

import pytest

from harness import assert_success, build_message, make_unique_name

CARD_PATH = ".well-known/agent-card.json"
THIRD_PARTY_CARD = {
    "name": "Ferries",
    "url": "https://ferries.example/a2a",
    "securitySchemes": {"key": {"type": "apiKey"}},
    "pricing": "free",
    "capabilities": {"streaming": False, "stateTransitionHistory": True},
    "skills": [{"id": "plan", "cost": 1}],
}
EXPECTED_WARNINGS = {
    "replaces": {"url", "securitySchemes", "capabilities.streaming"},
    "drops": {"pricing", "capabilities.stateTransitionHistory", "skills[0].cost"},
}


@pytest.fixture(scope="module")
def agent_pair(hub):
    return hub.register_pair()


def parse_warnings(warnings):
    actions = (warning.partition("the hub ")[2].partition(" ") for warning in warnings)
    return {action: set(field_list.split(", ")) for action, _, field_list in actions}


def test_an_agents_url_serves_its_card_to_the_same_callers_as_the_well_known_path(hub, agent_pair):
    caller, executor = agent_pair
    card, v03_card = (assert_success(caller.get(f"{executor.url}{base}{CARD_PATH}")) for base in ("", "v0.3/"))
    for path, headers, expected_card in [
        ("", {}, card),
        ("/", {}, card),
        ("/", {"A2A-Version": "0.3"}, v03_card),
        ("/v0.3", {}, v03_card),
        ("/.well-known/agent.json", {}, v03_card),
        ("/.well-known/agent.json", {"A2A-Version": "1.0"}, card),
        ("/v0.3/.well-known/agent.json", {}, v03_card),
    ]:
        assert assert_success(caller.get(f"/agents/{executor.id}{path}", headers=headers)) == expected_card, path
    for token in (None, hub.register().token):
        for path in ("", "v0.3", ".well-known/agent.json", f"grpc/{CARD_PATH}"):
            assert hub.get(executor.url + path, token).status_code == 404, path


def test_only_the_grpc_card_has_an_interface_without_a_scheme(hub, agent_pair):
    caller, executor = agent_pair
    interfaces, grpc_interfaces = (
        assert_success(caller.get(f"{executor.url}{base}{CARD_PATH}"))["supportedInterfaces"] for base in ("", "grpc/")
    )
    grpc_fields = {"protocolBinding": "GRPC", "protocolVersion": "1.0", "tenant": executor.id}
    assert all(interface["url"].startswith("http://") for interface in interfaces)
    assert {"url": hub.url, **grpc_fields} in interfaces
    assert grpc_interfaces[0] == {"url": hub.address, **grpc_fields}


def test_replaced_and_dropped_fields_are_listed_in_warnings(hub, hubctl):
    body = {"agentId": make_unique_name("agent"), "ownerUserId": make_unique_name("owner"), "card": THIRD_PARTY_CARD}
    registration = assert_success(hub.post("/relay/register", json=body))
    assert parse_warnings(registration["warnings"]) == EXPECTED_WARNINGS
    for card, expected_warnings in [(THIRD_PARTY_CARD, EXPECTED_WARNINGS), ({"name": "Plain", "skills": []}, {})]:
        response = hub.request(
            "PUT", f"/relay/agents/{body['agentId']}/card", registration["token"], json={"card": card}
        )
        assert parse_warnings(assert_success(response).get("warnings", [])) == expected_warnings
    (hubctl.cwd / "card.json").write_text(json.dumps(THIRD_PARTY_CARD))
    result = hubctl.run_command(
        "register", make_unique_name("agent"), "--owner", make_unique_name("owner"), "--card", "card.json"
    )
    assert parse_warnings(line for line in result.stderr.splitlines() if "card: " in line) == EXPECTED_WARNINGS


@pytest.mark.parametrize(
    ("accept_header", "expected_type"),
    [
        ("*/*", "application/a2a+json"),
        ("application/a2a+json", "application/a2a+json"),
        ("application/json, application/a2a+json", "application/a2a+json"),
        ("application/json", "application/json"),
        ("Application/JSON; charset=utf-8", "application/json"),
    ],
)
def test_http_json_has_its_own_media_type_unless_only_json_is_accepted(agent_pair, accept_header, expected_type):
    caller, executor = agent_pair
    headers = {"Accept": accept_header, "Content-Type": "application/a2a+json"}
    body = {"message": build_message(), "configuration": {"returnImmediately": True}}
    responses = [
        caller.post(f"{executor.url}message:send", body, headers=headers),
        caller.get(f"{executor.url}tasks/unknown", headers=headers),
        caller.call_a2a_method(executor, "ListTasks", {}, headers=headers),
    ]
    expected_results = [(200, expected_type), (404, expected_type), (200, "application/json")]
    assert [(response.status_code, response.headers["Content-Type"]) for response in responses] == expected_results
