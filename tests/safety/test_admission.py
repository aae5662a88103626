"""Registration under each admission mode, and name validation."""

import pytest
from safety_helpers import assert_error, create_active_account, get_identity, log_in, renew_token, try_register

from harness import assert_success, make_unique_name


def test_open_admits_a_new_owner_once_and_then_requires_owner_proof(hub):
    agent, other_agent = hub.register(), hub.register()
    assert get_identity(agent.with_token(agent.user_token))["kind"] == "owner"
    for token in (None, agent.token, other_agent.user_token):
        assert_error(try_register(hub, owner=agent.owner, token=token), 403)
    assert_error(try_register(hub, owner=agent.owner.upper()), 403)

    assert "userToken" not in assert_success(try_register(hub, owner=agent.owner, ownerToken=agent.user_token))
    assert "userToken" not in assert_success(try_register(hub, owner=agent.owner, token=agent.user_token))


@pytest.mark.parametrize("mode", ["jwt", ""], ids=["named", "by-default-with-a-secret"])
def test_jwt_admits_only_owners_with_a_token(hub, make_hub, mode):
    jwt_hub = make_hub(replica_of=hub, A2A_ADMISSION=mode, start=False)
    if not mode:
        # `up` would default to `open`.
        jwt_hub.command = [jwt_hub.command[0], "serve", "all"]
        jwt_hub.settings["A2A_LISTEN"] = jwt_hub.address
    jwt_hub.start()
    assert_error(try_register(jwt_hub), 403)

    external_user, account_user = make_unique_name("user"), create_active_account(jwt_hub)
    renew_token(jwt_hub.register(owner=external_user, ownerToken=jwt_hub.sign_owner_jwt(external_user)))
    jwt_hub.register(owner=account_user, ownerToken=log_in(jwt_hub, account_user))


def test_allowlist_admits_only_the_listed_owners(hub, make_hub):
    first_owner, second_owner, unlisted_owner = (
        make_unique_name("one"),
        make_unique_name("two"),
        make_unique_name("unlisted"),
    )
    allowlist_hub = make_hub(
        replica_of=hub, A2A_ADMISSION="allowlist", A2A_ALLOWLIST=f"{first_owner}, {second_owner.upper()}"
    )
    assert_error(try_register(allowlist_hub, owner=unlisted_owner), 403)
    assert_error(
        try_register(allowlist_hub, owner=unlisted_owner, ownerToken=allowlist_hub.sign_owner_jwt(unlisted_owner)), 403
    )

    agent = allowlist_hub.register(owner=first_owner)
    allowlist_hub.register(owner=second_owner)
    assert_error(try_register(allowlist_hub, owner=first_owner), 403)
    assert get_identity(agent.register_sibling())["userId"] == first_owner


def test_closed_admits_only_renewals(hub, make_hub):
    closed_hub = make_hub(replica_of=hub, A2A_ADMISSION="closed")
    agent, user = hub.register(), make_unique_name("user")
    assert_error(try_register(closed_hub), 403)
    assert_error(try_register(closed_hub, owner=user, ownerToken=closed_hub.sign_owner_jwt(user)), 403)
    assert_error(try_register(closed_hub, owner=agent.owner, ownerToken=agent.user_token), 403)

    assert get_identity(renew_token(agent.with_hub(closed_hub)))["agentId"] == agent.id
    assert_success(try_register(closed_hub, agent.id, agent.owner, ownerToken=agent.user_token))


def test_the_admin_api_is_disabled_without_a_token(hub, make_hub):
    replica = make_hub(replica_of=hub, A2A_ADMIN_TOKEN=None, start=False)
    replica.command = [replica.command[0], "serve", "all"]
    replica.settings["A2A_LISTEN"] = replica.address
    replica.start()
    for token in (None, hub.admin_token):
        assert_error(replica.get("/relay/admin/accounts", token), 403, "admin API disabled")
    assert_error(hub.get("/relay/admin/accounts", hub.admin_token[:-1]), 403, "invalid admin credential")


RESERVED_NAMES = ["agent", "agent-card", "agents", "a2a", "jwks", "relay", "tasks", "v1", "v0.3", "Relay"]
MALFORMED_NAMES = ["-dash", ".dot", "a b", "a/b", "guest:x", "nul\0", "é", "a" * 129]


@pytest.mark.parametrize("name", RESERVED_NAMES + MALFORMED_NAMES, ids=lambda name: ascii(name[:12]))
def test_reserved_and_malformed_names_are_rejected(hub, name):
    assert_error(try_register(hub, agent_id=name), 400)
    assert_error(try_register(hub, owner=name), 400)


def test_a_name_belongs_to_one_tenant_regardless_of_its_case_or_kind(hub):
    existing_agent = hub.register(make_unique_name("A.b_c@d+e").ljust(128, "x"))
    assert_error(try_register(hub, existing_agent.id.swapcase()), 409)
    assert_error(try_register(hub, agent_id=existing_agent.owner), 409)
    assert_error(try_register(hub, owner=existing_agent.id), 409)


def test_a_rejected_registration_does_not_reserve_the_owner_name(hub):
    owner = make_unique_name("owner")
    assert_error(try_register(hub, hub.register().id, owner), 409)
    assert hub.register(owner=owner).user_token
