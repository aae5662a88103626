"""The forwarder reads cards with malformed or missing fields, selects an interface, and publishes changes."""

import pytest

from harness import wait_until
from interop.mock_agent import assert_default_response, open_agent_factory
from interop.mock_server import CARD_PATH, MockServer, Response

MALFORMED_FIELDS = {
    "version": 2,
    "description": None,
    "provider": "Ferries Ltd",
    "capabilities": None,
    "defaultInputModes": "text",
    "skills": [{"name": "Plan", "tags": "travel", "examples": {}}, "book", {"id": 7}, None],
}


def build_interface(url, protocol_binding, version, **fields):
    return {"url": url, "protocolBinding": protocol_binding, "protocolVersion": version, **fields}


def list_send_targets(server):
    return [(request.binding, request.path) for request in server.list_sends()]


@pytest.fixture(scope="module")
def cross_origin_server():
    with MockServer() as server:
        yield server


@pytest.fixture(scope="module")
def agents(hub, tmp_path_factory, cross_origin_server):
    """One agent for each test."""
    minimal_server, proxied_server = MockServer(), MockServer(card_path=f"/proxy{CARD_PATH}")
    minimal_server.card = {"name": "Minimal"}
    proxied_server.interceptor = lambda request: None if request.path.startswith("/proxy") else Response(404)
    interfaces = [
        build_interface("/v2", "JSONRPC", "2.0"),
        build_interface("/v10", "JSONRPC", "10.0"),
        build_interface("/grpc", "GRPC", "1.0"),
        build_interface("/v03", "JSONRPC", "0.3"),
        build_interface(f"{cross_origin_server.url}/rest/", "HTTP+JSON", "1.0", tenant="north"),
    ]
    with open_agent_factory(hub, tmp_path_factory.mktemp("forwarder")) as create_agent:
        yield {
            "changing": create_agent(MockServer(), "--description", "From the option"),
            "malformed": create_agent(MockServer(**MALFORMED_FIELDS)),
            "minimal": create_agent(minimal_server, url=minimal_server.url + CARD_PATH),
            "many interfaces": create_agent(MockServer(supportedInterfaces=interfaces)),
            "unusable": create_agent(MockServer(supportedInterfaces=interfaces[:3])),
            "proxied": create_agent(proxied_server, url=f"{proxied_server.url}/proxy"),
        }


def test_malformed_fields_are_converted_or_omitted(agents):
    agent = agents["malformed"]
    agent.wait_for_card()
    card = agent.get_card()
    assert (card["version"], card["provider"]["organization"]) == ("2", "Ferries Ltd")
    assert [skill["id"] for skill in card["skills"]] == ["Plan", "book", "7", "skill-4"]
    assert (card["defaultInputModes"], card["skills"][0]["tags"]) == (["text"], ["travel"])
    # The server, not the hub, validates the media types of files.
    assert_default_response(agent.client.send_message(parts=[{"raw": "iVBORw==", "mediaType": "image/png"}]))


def test_a_card_with_only_a_name_is_v03_at_the_configured_url(agents):
    agent = agents["minimal"]
    assert_default_response(agent.client.send_message())
    assert list_send_targets(agent.server) == [("jsonrpc-0.3", "/")]


def test_an_unknown_version_is_skipped_and_the_cards_host_is_not_contacted(agents, cross_origin_server):
    agent = agents["many interfaces"]
    assert_default_response(agent.client.send_message())
    assert list_send_targets(agent.server) == [("http-json", "/rest/north/message:stream")]
    assert cross_origin_server.requests == []


def test_a_card_without_a_usable_interface_is_rejected(agents):
    agent = agents["unusable"]
    assert agent.forwarder.wait(20) != 0
    assert "JSONRPC 2.0" in agent.read_forwarder_log()


def test_the_configured_url_is_used_if_a_proxy_adds_a_prefix_to_the_cards_path(agents):
    agent = agents["proxied"]
    assert_default_response(agent.client.send_message())
    assert list_send_targets(agent.server)[-1] == ("jsonrpc-1.0", "/proxy")


def test_a_changed_card_is_used_after_a_task_and_options_still_override_it(agents):
    agent = agents["changing"]
    assert_default_response(agent.client.send_message())
    interface = build_interface("/moved", "JSONRPC", "0.3")
    agent.server.card |= {"version": "2.0.0", "description": "From the server", "supportedInterfaces": [interface]}

    def is_new_interface_used():
        assert_default_response(agent.client.send_message())
        return list_send_targets(agent.server)[-1] == ("jsonrpc-0.3", "/moved")

    # An idle forwarder reads the card every 30 s.
    wait_until(is_new_interface_used, 15, "a send to the new interface", interval=0.3)
    wait_until(lambda: agent.get_card()["version"] == "2.0.0", description="the changed card")
    assert agent.get_card()["description"] == "From the option"
