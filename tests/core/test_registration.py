"""Open registration, rotation and revocation."""

import secrets

import pytest

from harness import assert_success, make_unique_name


def try_register(hub, agent_id, owner, token=None, headers=None, **fields):
    body = {"agentId": agent_id, "ownerUserId": owner, "card": {"name": "Agent"}, **fields}
    return hub.post("/relay/register", token, body, headers=headers)


def check_token_on_hubs(hubs, token):
    return [hub.get("/relay/whoami", token).status_code == 200 for hub in hubs]


def test_only_the_first_registration_creates_the_tenant_and_returns_the_user_token(hub):
    agent_id, owner = make_unique_name("agent"), make_unique_name("owner")
    first_registration = assert_success(try_register(hub, agent_id, owner))
    second_registration = assert_success(
        try_register(hub, make_unique_name("agent"), owner, first_registration["userToken"])
    )

    assert first_registration["url"] == f"{hub.url}/agents/{agent_id}/"
    assert "userToken" not in second_registration
    identity = assert_success(hub.get("/relay/whoami", first_registration["token"]))
    assert (identity["kind"], identity["agentId"], identity["userId"]) == ("agent", agent_id, owner)
    assert len(assert_success(hub.get("/relay/my/agents", first_registration["token"]))) == 2


def test_joining_a_tenant_requires_its_owner_token(hub):
    member, unrelated_agent = hub.register(), hub.register()
    for token in (None, member.token, unrelated_agent.user_token):
        assert try_register(hub, make_unique_name("agent"), member.owner, token).status_code == 403


def test_name_uniqueness_is_case_insensitive(hub):
    agent = hub.register()
    assert try_register(hub, agent.id.upper(), make_unique_name("owner")).status_code == 409
    assert try_register(hub, agent.id, agent.owner).status_code == 409
    assert try_register(hub, agent.owner, make_unique_name("owner")).status_code == 409


def test_name_lookup_is_case_insensitive(caller, executor):
    assert caller.send(executor.id.upper())["id"] == executor.wait_for_task()["id"]


@pytest.mark.parametrize("name", ["", "-dash", "a b", "a/b", "é", "a\0", "x" * 129, "relay", "Agent-Card", "v0.3"])
def test_an_invalid_or_reserved_name_is_rejected(hub, name):
    assert try_register(hub, name, make_unique_name("owner")).status_code == 400
    assert try_register(hub, make_unique_name("agent"), name).status_code == 400


def test_a_maximum_length_name_with_every_special_character_works_in_paths(hub):
    agent = hub.register(f"{make_unique_name('A')}._@+-".ljust(128, "x"))
    assert agent.send(agent)["id"] == agent.wait_for_task()["id"]


@pytest.mark.parametrize("token_attribute", ["token", "user_token"])
def test_rotation_invalidates_the_old_token_on_every_replica_and_keeps_the_inbox(
    replicas, caller, executor, token_attribute
):
    task = caller.send(executor)
    assert check_token_on_hubs(replicas, executor.token) == [True, True]

    renewal_response = try_register(
        replicas[0], executor.id, executor.owner, getattr(executor, token_attribute), card={"name": "Renamed"}
    )

    assert check_token_on_hubs(replicas, executor.token) == [False, False]
    assert executor.with_token(assert_success(renewal_response)["token"]).wait_for_task()["id"] == task["id"]
    assert assert_success(caller.get(f"/.well-known/{executor.id}.json"))["name"] == "Renamed"


def test_a_registration_whose_response_was_lost_can_be_retried(replicas):
    names, key_header = (
        (make_unique_name("agent"), make_unique_name("owner")),
        {"Idempotency-Key": secrets.token_hex(24)},
    )
    first_registration, retried_registration = (
        assert_success(try_register(hub, *names, headers=key_header)) for hub in replicas
    )
    assert retried_registration == first_registration

    key_header = {"Idempotency-Key": secrets.token_hex(24)}
    rotated_registration, retried_registration = (
        assert_success(try_register(hub, *names, first_registration["token"], key_header)) for hub in replicas
    )
    assert retried_registration["token"] == rotated_registration["token"] != first_registration["token"]
    assert check_token_on_hubs(replicas, rotated_registration["token"]) == [True, True]


def test_changing_a_card_keeps_the_token_valid(caller, executor):
    assert_success(
        executor.request("PUT", f"/relay/agents/{executor.id}/card", json={"card": {"name": "Second edition"}})
    )
    assert assert_success(caller.get(f"/.well-known/{executor.id}.json"))["name"] == "Second edition"
    assert executor.read_inbox() == []


def test_revocation_invalidates_every_instance_and_stream_until_the_owner_registers_again(replicas):
    agent = replicas[0].register()
    second_instance = agent.register_sibling(agent.id, instance="second").with_hub(replicas[1])
    assert (
        check_token_on_hubs(replicas, agent.token) + check_token_on_hubs(replicas, second_instance.token) == [True] * 4
    )

    with second_instance.stream_inbox() as stream:
        assert_success(agent.with_token(agent.user_token).post(f"/relay/agents/{agent.id}/revoke"))
        assert (
            check_token_on_hubs(replicas, agent.token) + check_token_on_hubs(replicas, second_instance.token)
            == [False] * 4
        )
        stream.read_remaining_events(timeout=2)

    assert try_register(replicas[0], agent.id, agent.owner, agent.token).status_code == 403
    assert check_token_on_hubs(replicas, agent.register_sibling(agent.id).token) == [True, True]


def test_a_heartbeat_shows_the_agent_online_on_the_other_replica(caller, executor):
    assert assert_success(executor.post("/relay/heartbeat")).items() >= {"ok": True, "online": True}.items()
    assert executor.id in [entry["id"] for entry in assert_success(caller.get("/relay/agents?online=true"))]


def test_removing_a_grant_blocks_the_next_message_on_every_replica(replicas, caller, executor):
    for hub in replicas:
        caller.with_hub(hub).send(executor)
    assert_success(
        executor.post("/relay/contacts/revoke", {"ownerUserId": executor.owner, "allowPrincipalId": caller.id})
    )
    assert [caller.with_hub(hub).try_send_task(executor).status_code for hub in replicas] == [403, 403]
