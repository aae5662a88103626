"""Agent cards in both versions: defaults, caching and signatures."""

import base64
import json
import time
from email.utils import parsedate_to_datetime

import jwt
import pytest
from a2a.compat.v0_3.types import AgentCard as V03Card
from a2a.types import AgentCard
from a2a.utils.signing import InvalidSignaturesError, create_signature_verifier
from google.protobuf.json_format import ParseDict

from harness import assert_success, make_unique_name
from protocol.assertions import expect_a2a_error, expect_auth_error
from protocol.bindings import Rest, assert_matches_schema

CARD_PATH = ".well-known/agent-card.json"
V03_HEADER = {"A2A-Version": "0.3"}
FULL_CARD = {
    "name": "Übersetzer 翻訳",
    "description": 'Translates "anything"\u2028to anything.',
    "version": "2.1.0",
    "provider": {"organization": "Sample Ltd", "url": "https://sample.invalid"},
    "documentationUrl": "https://sample.invalid/docs",
    "defaultInputModes": ["text/plain"],
    "defaultOutputModes": ["text/markdown"],
    "skills": [{"id": "translate", "name": "Translate", "description": "Text.", "tags": ["i18n"], "examples": ["Hi"]}],
}


def get_card(agent):
    return assert_matches_schema(assert_success(agent.get(agent.url + CARD_PATH)), AgentCard)


def verify_signature(hub, card):
    keys = jwt.PyJWKSet.from_dict(assert_success(hub.get("/.well-known/jwks.json")))
    create_signature_verifier(lambda key_id, _: keys[key_id], ["ES256", "EdDSA", "RS256"])(ParseDict(card, AgentCard()))


def test_a_card_with_only_a_name_gets_defaults(hub):
    card = get_card(hub.register(card={"name": "Bare"}))
    assert card["name"] == "Bare"
    assert all(card[field] for field in ("description", "version", "defaultInputModes", "defaultOutputModes", "skills"))
    assert card["capabilities"]["streaming"] is card["capabilities"]["pushNotifications"] is True


def test_a_skill_with_only_a_name_gets_defaults(hub):
    [skill] = get_card(hub.register(card={"name": "Bare", "skills": [{"name": "Sum up"}]}))["skills"]
    assert skill["name"] == "Sum up"
    assert all(skill[field] for field in ("id", "description", "tags"))


def test_descriptive_card_fields_are_preserved(hub):
    card = get_card(hub.register(card=FULL_CARD))
    assert {field: card[field] for field in FULL_CARD} == FULL_CARD


def test_the_hub_overrides_urls_security_schemes_and_capabilities(hub):
    declared_fields = {
        "url": "http://laptop.invalid",
        "supportedInterfaces": [{"url": "http://laptop.invalid", "protocolBinding": "GRPC", "protocolVersion": "1.0"}],
        "capabilities": {"streaming": False},
        "securitySchemes": {"laptop": {"type": "apiKey", "in": "header", "name": "X-Key"}},
    }
    agent = hub.register(card=FULL_CARD | declared_fields)
    card, base_url = get_card(agent), agent.url.rstrip("/")
    assert "laptop" not in json.dumps(card)
    assert card["capabilities"]["streaming"]
    interfaces = {
        (interface["protocolBinding"], interface["protocolVersion"]): interface
        for interface in card["supportedInterfaces"]
    }
    assert [version for _, version in interfaces] == ["1.0", "1.0", "1.0", "0.3"]
    assert (interfaces["GRPC", "1.0"]["url"], interfaces["GRPC", "1.0"]["tenant"]) == (hub.url, agent.id)
    for key in (("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3")):
        assert interfaces[key]["url"].startswith(base_url) and not interfaces[key]["url"].endswith("/")
    [required_scheme] = card["securityRequirements"][0]["schemes"]
    assert card["securitySchemes"][required_scheme]["httpAuthSecurityScheme"]["scheme"].lower() == "bearer"


@pytest.mark.parametrize(
    "security_fields",
    [
        {"security": [{"oauth": ["read"]}]},
        {"securityRequirements": [{"schemes": {"oauth": ["read"]}}]},
        {"securityRequirements": [{"schemes": {"oauth": {"list": ["read"]}}}]},
    ],
)
def test_security_scopes_are_accepted_as_an_array_or_a_list_object(hub, security_fields):
    card = get_card(
        hub.register(card=FULL_CARD | security_fields | {"skills": [FULL_CARD["skills"][0] | security_fields]})
    )
    assert card["skills"][0]["id"] == "translate"
    verify_signature(hub, card)


@pytest.mark.parametrize(("path", "headers"), [(CARD_PATH, V03_HEADER), (f"v0.3/{CARD_PATH}", {})])
def test_a_v03_card_is_served_by_header_or_at_its_own_base(hub, path, headers):
    agent = hub.register(card=FULL_CARD)
    card = assert_success(agent.get(agent.url + path, headers=headers))
    parsed_card = V03Card.model_validate(card)
    assert (parsed_card.name, parsed_card.preferred_transport, card["protocolVersion"][:3]) == (
        FULL_CARD["name"],
        "JSONRPC",
        "0.3",
    )
    assert parsed_card.url.startswith(agent.url.rstrip("/"))
    assert parsed_card.security and parsed_card.security_schemes
    assert "supportedInterfaces" not in card


def test_a_card_is_cacheable_until_it_changes(replicas):
    first_replica, second_replica = replicas
    agent = first_replica.register(card=FULL_CARD)
    first_response = agent.get(agent.url + CARD_PATH)
    assert {"private", "max-age"} <= {
        directive.strip().split("=")[0] for directive in first_response.headers["Cache-Control"].split(",")
    }
    assert {"authorization", "a2a-version"} <= set(first_response.headers["Vary"].lower().replace(" ", "").split(","))
    assert parsedate_to_datetime(first_response.headers["Last-Modified"]).year > 2000

    def revalidate_card(**headers):
        return agent.with_hub(second_replica).get(
            f"/agents/{agent.id}/{CARD_PATH}", headers={"If-None-Match": first_response.headers["ETag"], **headers}
        )

    assert (revalidate_card().status_code, revalidate_card().content) == (304, b"")
    assert revalidate_card(**V03_HEADER).status_code == 200
    assert_success(agent.request("PUT", f"/relay/agents/{agent.id}/card", json={"card": FULL_CARD | {"version": "3"}}))
    assert assert_success(revalidate_card())["version"] == "3"


def test_a_signed_card_is_served_with_only_the_hubs_signature(replicas):
    first_replica, second_replica = replicas
    header = base64.urlsafe_b64encode(b'{"alg":"ES256","kid":"own","typ":"JOSE"}').decode().rstrip("=")
    card = get_card(
        first_replica.register(card=FULL_CARD | {"signatures": [{"protected": header, "signature": "c2lnbmVk"}]})
    )
    [signature] = card["signatures"]
    protected_header = json.loads(base64.urlsafe_b64decode(signature["protected"] + "=="))
    assert protected_header["typ"] == "JOSE"
    verify_signature(second_replica, card)
    with pytest.raises(InvalidSignaturesError):
        verify_signature(second_replica, card | {"description": "Edited on the way"})


def test_the_signature_is_valid_for_a_card_registered_with_empty_values(hub):
    skills = [{"id": "s", "name": "S", "description": "", "tags": [], "examples": [""], "inputModes": []}]
    verify_signature(hub, get_card(hub.register(card=FULL_CARD | {"skills": skills, "iconUrl": "", "provider": {}})))


def test_the_key_set_contains_no_private_key(hub):
    keys = assert_success(hub.get("/.well-known/jwks.json"))["keys"]
    assert keys
    assert not any({"d", "k"} & set(key) for key in keys)


def test_a_private_card_is_not_found_and_a_public_card_needs_no_credential(hub):
    private_agent, public_agent, unrelated_agent = hub.register(), hub.register(visibility="public"), hub.register()
    for token in (None, unrelated_agent.token):
        private_response, absent_response = (
            hub.get(f"/agents/{name}/{CARD_PATH}", token) for name in (private_agent.id, make_unique_name("nobody"))
        )
        assert (private_response.status_code, private_response.content) == (404, absent_response.content)
        assert "WWW-Authenticate" not in private_response.headers
        assert assert_success(hub.get(public_agent.url + CARD_PATH, token))["name"] == public_agent.id
    assert hub.get(public_agent.url + CARD_PATH, "forged").status_code == 401


def test_the_extended_card_is_for_authenticated_callers(hub, binding):
    extra_skill = {"id": "audit", "name": "Audit", "description": "For customers.", "tags": ["private"]}
    agent = hub.register(
        card=FULL_CARD, visibility="public", extendedCard=FULL_CARD | {"skills": [*FULL_CARD["skills"], extra_skill]}
    )
    public_card = assert_success(hub.get(agent.url + CARD_PATH))
    assert public_card["capabilities"]["extendedAgentCard"]
    assert "audit" not in json.dumps(public_card["skills"])
    extended_card = binding(agent.with_token(agent.create_guest_token()), agent).call_method("GetExtendedAgentCard", {})
    assert [skill["id"] for skill in extended_card["skills"]] == ["translate", "audit"]
    anonymous_client = binding(agent.with_token(None), agent)
    with expect_auth_error(anonymous_client, 401):
        anonymous_client.call_method("GetExtendedAgentCard", {})


def test_an_agent_without_an_extended_card_returns_unsupported_operation(binding, pair):
    assert not get_card(pair[1])["capabilities"].get("extendedAgentCard")
    client = binding(*pair)
    with expect_a2a_error(client, "UNSUPPORTED_OPERATION"):
        client.call_method("GetExtendedAgentCard", {})


def test_the_extended_card_is_signed_too(hub):
    agent = hub.register(card=FULL_CARD, extendedCard=FULL_CARD | {"description": "The longer story."})
    card = Rest(agent, agent).call_method("GetExtendedAgentCard", {})
    assert card["description"] == "The longer story."
    verify_signature(hub, card)


def test_published_addresses_use_the_public_url_with_its_prefix_once(make_hub):
    public_url = "https://hub.test/prefix"
    hub = make_hub(A2A_PUBLIC_URL=public_url)
    caller, executor = hub.register_pair()
    base_url = f"{public_url}/agents/{executor.id}"
    card = assert_success(caller.get(executor.url + CARD_PATH))
    task = Rest(caller, executor).submit_task()
    upload = executor.upload(task, b"report", "report.txt")
    assert (
        Rest(caller, executor).get_task(task)["artifacts"][0]["parts"][0]["url"].startswith(public_url + upload["url"])
    )
    urls = {interface["protocolBinding"]: interface["url"] for interface in card["supportedInterfaces"]}
    assert urls.pop("GRPC") == "https://hub.test"
    grpc_interface = assert_success(caller.get(f"{executor.url}grpc/{CARD_PATH}"))["supportedInterfaces"][0]
    assert (grpc_interface["protocolBinding"], grpc_interface["url"]) == ("GRPC", "hub.test:443")
    for url in (*urls.values(), assert_success(caller.get(executor.url + CARD_PATH, headers=V03_HEADER))["url"]):
        assert url.startswith(base_url) and url.count("prefix") == 1
    assert f"{base_url}/" in [agent["url"] for agent in assert_success(caller.get("/relay/agents"))]
    assert hub.address not in json.dumps(card)


def test_a_card_is_reported_as_modified_after_the_signing_key_changes(make_hub):
    hub = make_hub()
    agent = hub.register()
    conditional_headers = {"If-Modified-Since": agent.get(agent.url + CARD_PATH).headers["Last-Modified"]}
    assert agent.get(agent.url + CARD_PATH, headers=conditional_headers).status_code == 304
    # Last-Modified has a resolution of 1 s.
    time.sleep(1)
    hub.restart(
        A2A_SECRET_KEY="another key, of at least 32 characters", A2A_SECRET_KEY_SECONDARY=hub.settings["A2A_SECRET_KEY"]
    )
    assert agent.get(agent.url + CARD_PATH, headers=conditional_headers).status_code == 200
