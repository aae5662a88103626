"""Requests and assertions shared by the safety tests."""

import itertools
from contextlib import suppress

import jwt

from harness import assert_success, make_unique_name

PASSWORD = "correct horse battery"
INVALID_CREDENTIAL_MESSAGE = "invalid or expired credential"
SUSPENDED_MESSAGE = "tenant suspended"
STREAM_CLOSE_TIMEOUT_SECONDS = 2  # Maximum time from a credential's invalidation to the end of its streams.

_host_numbers = itertools.count(1)


def get_error_message(response):
    error = response.json()["error"]
    return error if isinstance(error, str) else error["message"]


def assert_error(response, expected_status, expected_message=None):
    """Asserts `expected_status`, `expected_message` if given, and the fields and headers common to all errors."""
    assert response.status_code == expected_status, (
        f"{response.request.url.path}: {response.status_code} {response.text[:500]}"
    )
    body = response.json()
    if isinstance(body["error"], str):
        assert body["ok"] is False
        assert body["hint"]
    if expected_message is not None:
        assert get_error_message(response) == expected_message
    if expected_status in (429, 503):
        assert int(response.headers["Retry-After"]) >= 1
    return response


def assert_invalid_credential(agent):
    assert_error(agent.get("/relay/whoami"), 403, INVALID_CREDENTIAL_MESSAGE)


def assert_error_code(response, expected_status, expected_code):
    assert assert_error(response, expected_status).json().get("code") == expected_code, response.text
    return response


def assert_suspended(agent):
    response = assert_error_code(
        assert_error(agent.get("/relay/whoami"), 403, SUSPENDED_MESSAGE), 403, "TENANT_SUSPENDED"
    )
    assert int(response.headers["Retry-After"]) >= 1


def get_identity(agent):
    return assert_success(agent.get("/relay/whoami"))


def build_registration(agent_id=None, owner=None, **fields):
    agent_id = agent_id or make_unique_name("agent")
    return {
        "agentId": agent_id,
        "ownerUserId": owner or make_unique_name("owner"),
        "card": {"name": agent_id},
        **fields,
    }


def try_register(hub, agent_id=None, owner=None, token=None, headers=None, **fields):
    return hub.post("/relay/register", token, build_registration(agent_id, owner, **fields), headers=headers)


def renew_token(agent, **fields):
    """Rotates the agent's token, authenticating with the current one. Returns a client with the new token."""
    return agent.with_token(
        assert_success(try_register(agent.hub, agent.id, agent.owner, agent.token, **fields))["token"]
    )


def get_owner_client(agent):
    return agent.with_token(agent.user_token)


def revoke_agent(agent):
    assert_success(get_owner_client(agent).post(f"/relay/agents/{agent.id}/revoke"))


def revoke_contact(agent, principal, **fields):
    body = {"ownerUserId": agent.owner, "allowPrincipalId": principal, **fields}
    return assert_success(agent.post("/relay/contacts/revoke", body))


def mint_guest_token(agent, subject="visitor", scopes=("*",), **fields):
    return assert_success(
        agent.post(f"/relay/agents/{agent.id}/tokens", {"subject": subject, "scopes": list(scopes), **fields})
    )


def sign_jwt(claims, secret, algorithm="HS256"):
    return jwt.encode(claims, secret and jwt.Key.load(secret, algorithm), algorithm)


def sign_up(hub, user, password=PASSWORD, token=None, **options):
    return hub.post("/relay/accounts", token, {"userId": user, "password": password}, **options)


def try_login(hub, user, password=PASSWORD, **options):
    return hub.post("/relay/accounts/login", json={"userId": user, "password": password}, **options)


def log_in(hub, user, password=PASSWORD):
    return assert_success(try_login(hub, user, password))["ownerToken"]


def post_as_admin(hub, path, **body):
    return assert_success(hub.post(f"/relay/admin/{path}", hub.admin_token, body or None))


def get_account(hub, user):
    """Returns the row of `user` in the admin's list of accounts."""
    (row,) = [row for row in list_all_entries(hub, "/relay/admin/accounts", hub.admin_token) if row["user_id"] == user]
    return row


def replace_tenant(agent):
    """Replaces the agent's self-declared tenant by approving an account of its name."""
    assert_success(sign_up(agent.hub, agent.owner))
    return post_as_admin(agent.hub, f"accounts/{agent.owner}/approve", replaceTenant=True)


def create_active_account(hub, user=None, token=None):
    user = user or make_unique_name("user")
    assert_success(sign_up(hub, user, token=token))
    post_as_admin(hub, f"accounts/{user}/approve")
    return user


def iterate_pages(hub, path, token, **params):
    """Yields each page of a list, following its `Link` headers."""
    response = hub.get(path, token, params=params)
    yield assert_success(response)
    while "next" in response.links:
        response = hub.get(response.links["next"]["url"], token)
        yield assert_success(response)


def list_all_entries(hub, path, token, **params):
    return [entry for page in iterate_pages(hub, path, token, **params) for entry in page]


def get_ids(entries):
    return [entry["id"] for entry in entries]


def list_visible_agents(agent, **params):
    return {entry["id"]: entry for entry in list_all_entries(agent.hub, "/relay/agents", agent.token, **params)}


def build_card_with_skills(*skills):
    return {"name": "Skilled", "skills": [{"id": skill, "name": skill} for skill in skills]}


def allocate_address():
    """Returns an unused documentation address (RFC 5737), which is only sent as a header value."""
    return f"198.51.100.{next(_host_numbers)}"


def build_forwarded_header(*addresses):
    return {"X-Forwarded-For": ", ".join(addresses)}


def read_events_until(stream, is_last_event):
    """Returns the JSON events of `stream`, up to and including the first that satisfies `is_last_event`."""
    events = [stream.read_event().json]
    while not is_last_event(events[-1]):
        events.append(stream.read_event().json)
    return events


def run_with_sync_delay(scenario):
    """Calls `scenario(delay)`, which sleeps `delay` seconds for replicas to synchronize their counters.

    They synchronize every 100 ms, but a counter can be read only by incrementing it. A scenario that fails is therefore
    repeated with a longer delay, and fails at every delay if the counters are never synchronized.
    """
    for delay in (0.5, 4):
        with suppress(AssertionError):
            return scenario(delay)
    return scenario(15)
