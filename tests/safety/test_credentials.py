"""Agent tokens: rotation, retries, instances, expiry, suspension and the audit log."""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from safety_helpers import (
    INVALID_CREDENTIAL_MESSAGE,
    PASSWORD,
    assert_error,
    assert_invalid_credential,
    assert_suspended,
    create_active_account,
    get_identity,
    get_owner_client,
    list_all_entries,
    log_in,
    mint_guest_token,
    post_as_admin,
    renew_token,
    revoke_agent,
    revoke_contact,
    try_login,
    try_register,
)

from harness import assert_success, make_unique_name, wait_until


def create_idempotency_header():
    return {"Idempotency-Key": secrets.token_hex(24)}


def test_whoami_describes_each_kind_of_credential(hub):
    agent = hub.register()
    identity = get_identity(agent)
    assert (identity["kind"], identity["agentId"], identity["userId"]) == ("agent", agent.id, agent.owner)
    assert identity["expiresAt"] == pytest.approx(time.time() + 86400, abs=60)
    owner_identity = get_identity(get_owner_client(agent))
    assert (owner_identity["kind"], owner_identity["userId"]) == ("owner", agent.owner)
    guest_identity = get_identity(agent.with_token(agent.create_guest_token("visitor", ["*", "agentic"])))
    assert (guest_identity["kind"], guest_identity["agentId"], guest_identity["subject"]) == (
        "guest",
        agent.id,
        "visitor",
    )
    assert sorted(guest_identity["scopes"]) == ["*", "agentic"]
    assert get_identity(agent.with_token(hub.admin_token))["kind"] == "admin"


def test_registering_again_rotates_the_token_and_updates_the_card(hub):
    old_client = hub.register()
    new_client = renew_token(old_client, card={"name": "Renamed"})
    assert_invalid_credential(old_client)
    assert assert_success(new_client.get(f"/.well-known/{new_client.id}.json"))["name"] == "Renamed"


def test_an_agent_cannot_be_taken_over_or_moved(hub):
    agent, other_agent = hub.register(), hub.register()
    assert_error(try_register(hub, agent.id, agent.owner), 409)
    assert_error(try_register(hub, agent.id, agent.owner, agent.register_sibling().token), 409)
    assert_error(try_register(hub, agent.id, other_agent.owner, ownerToken=other_agent.user_token), 409)
    assert_error(try_register(hub, agent.id, other_agent.owner, agent.token), 409)
    assert get_identity(agent)["userId"] == agent.owner


def test_changing_the_card_does_not_rotate_the_token(hub):
    agent = hub.register()
    assert_success(agent.request("PUT", f"/relay/agents/{agent.id}/card", json={"card": {"name": "Renamed"}}))
    assert assert_success(agent.get(f"/.well-known/{agent.id}.json"))["name"] == "Renamed"


def test_a_repeated_first_registration_gets_the_same_tokens(replicas):
    agent_id, owner, idempotency_header = (
        make_unique_name("agent"),
        make_unique_name("owner"),
        create_idempotency_header(),
    )
    original_response, replayed_response = (
        assert_success(try_register(replica, agent_id, owner, headers=idempotency_header)) for replica in replicas
    )
    assert (replayed_response["token"], replayed_response["userToken"]) == (
        original_response["token"],
        original_response["userToken"],
    )
    assert_error(try_register(replicas[0], agent_id, owner, headers=create_idempotency_header()), 409)


def test_a_short_idempotency_key_does_not_replay_tokens(hub):
    agent_id, owner, idempotency_header = make_unique_name("agent"), make_unique_name("owner"), {"Idempotency-Key": "1"}
    try_register(hub, agent_id, owner, headers=idempotency_header)
    assert try_register(hub, agent_id, owner, headers=idempotency_header).status_code in (400, 409)


def test_a_rotation_whose_response_was_lost_can_be_retried(replicas):
    first_replica, second_replica = replicas
    old_client, idempotency_header = first_replica.register(), create_idempotency_header()
    original_response, replayed_response = (
        assert_success(try_register(replica, old_client.id, old_client.owner, old_client.token, idempotency_header))
        for replica in replicas
    )
    assert replayed_response["token"] == original_response["token"]
    new_client = old_client.with_token(replayed_response["token"])
    get_identity(new_client)

    assert_error(
        try_register(second_replica, old_client.id, old_client.owner, old_client.token, create_idempotency_header()),
        403,
        INVALID_CREDENTIAL_MESSAGE,
    )
    assert_error(
        try_register(
            second_replica,
            old_client.id,
            old_client.owner,
            old_client.token,
            idempotency_header,
            card={"name": "Other"},
        ),
        403,
        INVALID_CREDENTIAL_MESSAGE,
    )
    assert_error(try_register(second_replica, old_client.id, old_client.owner, None, idempotency_header), 409)
    renew_token(new_client)
    assert_error(
        try_register(second_replica, old_client.id, old_client.owner, old_client.token, idempotency_header),
        403,
        INVALID_CREDENTIAL_MESSAGE,
    )


def test_exactly_one_of_several_concurrent_rotations_with_one_token_succeeds(replicas):
    agent = replicas[0].register()
    with ThreadPoolExecutor(6) as pool:
        responses = list(pool.map(lambda hub: try_register(hub, agent.id, agent.owner, agent.token), replicas * 3))
    (successful_response,) = [response for response in responses if response.status_code == 200]
    assert {response.status_code for response in responses} <= {200, 403, 409}
    assert get_identity(agent.with_token(successful_response.json()["token"]))["agentId"] == agent.id


def test_each_instance_has_its_own_token_and_revocation_invalidates_all(hub):
    blue_instance = hub.register(instance="blue")
    assert_error(try_register(hub, blue_instance.id, blue_instance.owner, blue_instance.token, instance="green"), 403)
    green_instance = blue_instance.register_sibling(blue_instance.id, instance="green")
    rotated_instance = renew_token(blue_instance, instance="blue")
    assert_invalid_credential(blue_instance)
    assert [get_identity(instance)["instance"] for instance in (rotated_instance, green_instance)] == ["blue", "green"]

    assert_success(green_instance.post(f"/relay/agents/{green_instance.id}/revoke"))
    assert_invalid_credential(rotated_instance)
    assert_invalid_credential(green_instance)


def test_only_owner_proof_restores_a_revoked_agent(hub):
    agent = hub.register()
    guest = agent.with_token(agent.create_guest_token())
    revoke_agent(agent)
    assert [
        (entry["id"], entry["revoked"]) for entry in assert_success(get_owner_client(agent).get("/relay/my/agents"))
    ] == [(agent.id, True)]
    assert_error(try_register(hub, agent.id, agent.owner, agent.token), 403, INVALID_CREDENTIAL_MESSAGE)
    assert_error(try_register(hub, agent.id, agent.owner), 409)
    assert_error(try_register(hub, agent.id), 409)

    restored_agent = agent.register_sibling(agent.id)
    assert [(entry["id"], entry["revoked"]) for entry in assert_success(restored_agent.get("/relay/my/agents"))] == [
        (agent.id, False)
    ]
    assert_invalid_credential(agent)
    assert_invalid_credential(guest)


def test_only_owner_proof_restores_an_expired_agent(hub, short_token_ttl_hub):
    agent = short_token_ttl_hub.register().with_hub(hub)
    wait_until(lambda: agent.get("/relay/whoami").status_code == 403, description="the token to expire")
    assert_error(try_register(hub, agent.id, agent.owner, agent.token), 403, INVALID_CREDENTIAL_MESSAGE)
    assert get_identity(agent.register_sibling(agent.id))["agentId"] == agent.id


def test_suspension_disables_every_credential_of_a_tenant_until_it_is_resumed(hub):
    user = create_active_account(hub)
    agent, unaffected_agent = hub.register(owner=user, ownerToken=log_in(hub, user)), hub.register()
    credentials = [
        agent,
        get_owner_client(agent),
        agent.with_token(agent.create_guest_token()),
        agent.with_token(hub.sign_owner_jwt(user)),
    ]

    post_as_admin(hub, f"tenants/{user}/suspend")
    for credential in credentials:
        assert_suspended(credential)
    assert_error(try_login(hub, user), 403)
    assert_error(try_register(hub, owner=user, ownerToken=agent.user_token), 403)
    get_identity(unaffected_agent)

    post_as_admin(hub, f"tenants/{user}/resume")
    assert [get_identity(credential)["kind"] for credential in credentials] == ["agent", "owner", "guest", "owner"]


def test_the_audit_log_records_actor_action_time_and_address(hub):
    started_at = time.time()
    user = create_active_account(hub)
    agent, other_agent = renew_token(hub.register(owner=user, ownerToken=log_in(hub, user))), hub.register()
    assert_success(agent.request("PUT", f"/relay/agents/{agent.id}/card", json={"card": {"name": "Renamed"}}))
    agent.allow(other_agent)
    revoke_contact(agent, other_agent.id)
    minted_token = mint_guest_token(agent)
    assert_success(agent.request("DELETE", f"/relay/agents/{agent.id}/tokens/{minted_token['id']}"))
    revoke_agent(agent)
    post_as_admin(hub, f"tenants/{user}/suspend")
    post_as_admin(hub, f"tenants/{user}/resume")
    assert_success(
        get_owner_client(agent).post("/relay/accounts/password", {"password": PASSWORD, "newPassword": "a new secret"})
    )

    own_entries = list_all_entries(hub, "/relay/my/audit", log_in(hub, user, "a new secret"), limit=5)
    expected_actions = (
        "approved logged_in registered renewed card_changed granted grant_revoked minted token_revoked revoked"
        " suspended resumed password_changed logged_in"
    )
    assert [
        entry["action"] for entry in reversed(own_entries) if entry["action"] != "account_requested"
    ] == expected_actions.split()
    assert all(
        entry["address"] == "127.0.0.1" and started_at - 1 <= entry["time"] <= time.time() + 1 for entry in own_entries
    )
    entries_by_action = {entry["action"]: entry for entry in own_entries}
    assert (entries_by_action["granted"]["actor"], entries_by_action["granted"]["subject"]) == (
        agent.id,
        other_agent.id,
    )
    assert (entries_by_action["revoked"]["actor"], entries_by_action["revoked"]["subject"]) == (user, agent.id)
    assert not any(
        secret in str(own_entries) for secret in (agent.token, agent.user_token, minted_token["token"], PASSWORD)
    )

    assert [entry["action"] for entry in assert_success(get_owner_client(other_agent).get("/relay/my/audit"))] == [
        "registered"
    ]
    all_entries = assert_success(hub.get("/relay/admin/audit", hub.admin_token))
    assert all(entry in all_entries for entry in own_entries)
    assert {("account_requested", user), ("registered", other_agent.id)} <= {
        (entry["action"], entry["subject"]) for entry in all_entries
    }
