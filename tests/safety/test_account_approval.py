"""No account request or approval implicitly replaces a tenant, reassigns a name or removes a suspension."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from safety_helpers import (
    PASSWORD,
    assert_error,
    assert_error_code,
    assert_invalid_credential,
    assert_suspended,
    get_account,
    get_identity,
    get_owner_client,
    list_all_entries,
    log_in,
    post_as_admin,
    replace_tenant,
    sign_up,
    try_login,
    try_register,
)

from harness import assert_success, make_unique_name

OTHER_PASSWORD = "another password"


def try_approve(hub, user, body=None):
    return hub.post(f"/relay/admin/accounts/{user}/approve", hub.admin_token, body)


def get_warnings(agent):
    """Returns the warnings in whoami for `agent`, in whoami for its owner, and in a registration response."""
    registration = assert_success(try_register(agent.hub, owner=agent.owner, ownerToken=agent.user_token))
    return [
        body.get("warnings", []) for body in (get_identity(agent), get_identity(get_owner_client(agent)), registration)
    ]


@pytest.mark.parametrize("body", [None, {}, {"replaceTenant": False}], ids=["no body", "empty body", "false"])
def test_an_approval_that_would_replace_a_tenant_needs_replace_tenant(hub, body):
    agent = hub.register()
    assert_success(sign_up(hub, agent.owner))

    assert_error_code(try_approve(hub, agent.owner, body), 409, "TENANT_REPLACEMENT_UNCONFIRMED")
    assert get_identity(agent)["userId"] == agent.owner
    assert get_account(hub, agent.owner)["status"] == "pending"

    assert assert_success(try_approve(hub, agent.owner, {"replaceTenant": True}))["suspended"] is False
    assert_invalid_credential(agent)


def test_replace_tenant_keeps_a_tenant_that_requested_the_account_itself(hub):
    agent = hub.register()
    assert_success(sign_up(hub, agent.owner, token=agent.user_token))
    assert_success(try_approve(hub, agent.owner, {"replaceTenant": True}))
    assert get_identity(agent)["userId"] == agent.owner


def test_a_rejected_account_never_replaces_a_tenant(hub):
    user = make_unique_name("user")
    assert_success(sign_up(hub, user))
    post_as_admin(hub, f"accounts/{user}/reject")
    agent = hub.register(owner=user)

    for body in (None, {"replaceTenant": True}):
        assert_error_code(try_approve(hub, user, body), 409, "CONFLICT")
    assert get_identity(agent)["userId"] == user
    assert_error(try_login(hub, user), 403, "account rejected")


def test_approving_a_stale_row_is_a_conflict(hub):
    user = make_unique_name("user")
    assert_success(sign_up(hub, user))
    stale_row = get_account(hub, user)
    post_as_admin(hub, f"accounts/{user}/reject")
    assert_success(sign_up(hub, user, OTHER_PASSWORD))

    assert_error_code(try_approve(hub, user, {"createdAt": stale_row["createdAt"]}), 409, "CONFLICT")
    assert_error(try_login(hub, user, OTHER_PASSWORD), 403, "account pending")

    assert_success(try_approve(hub, user, {"createdAt": get_account(hub, user)["createdAt"]}))
    assert_success(try_login(hub, user, OTHER_PASSWORD))


def test_the_requester_is_warned_only_if_approval_would_replace_a_tenant(hub):
    replaceable_agent, requesting_agent = hub.register(), hub.register()
    response = assert_success(sign_up(hub, replaceable_agent.owner))
    assert response.get("replacesTenant") is True
    assert replaceable_agent.owner in response["warnings"][0]

    for user, token in ((requesting_agent.owner, requesting_agent.user_token), (make_unique_name("user"), None)):
        response = assert_success(sign_up(hub, user, token=token))
        assert (response["replacesTenant"], response.get("warnings", [])) == (False, [])
    assert get_warnings(requesting_agent) == [[], [], []]


def test_the_tenant_to_be_replaced_is_warned_on_every_replica_while_the_request_is_pending(replicas):
    first_replica, second_replica = replicas
    agent, unaffected_agent = second_replica.register(), second_replica.register()
    guest = agent.with_token(agent.create_guest_token())
    assert get_warnings(agent) == [[], [], []]

    assert_success(sign_up(first_replica, agent.owner))
    assert [len(warnings) for warnings in get_warnings(agent)] == [1, 1, 1]
    assert "warnings" not in get_identity(guest) | get_identity(unaffected_agent)
    audit_log = assert_success(agent.get("/relay/my/audit"))
    assert [entry["subject"] for entry in audit_log if entry["action"] == "replacement_requested"] == [agent.owner]

    post_as_admin(first_replica, f"accounts/{agent.owner}/reject")
    assert get_warnings(agent) == [[], [], []]


CREDENTIAL_FACTORIES = {
    "its agent token": lambda agent: agent.token,
    "its guest token": lambda agent: agent.create_guest_token(),
    "another tenant's agent token": lambda agent: agent.hub.register().token,
    "another tenant's user token": lambda agent: agent.hub.register().user_token,
    "another user's owner JWT": lambda agent: agent.hub.sign_owner_jwt(make_unique_name("user")),
    "the admin token": lambda agent: agent.hub.admin_token,
}


@pytest.mark.parametrize("credential_kind", CREDENTIAL_FACTORIES)
def test_a_request_with_a_credential_other_than_owner_proof_of_the_name_is_rejected(hub, credential_kind):
    agent, unused_name = hub.register(), make_unique_name("user")
    token = CREDENTIAL_FACTORIES[credential_kind](agent)
    for user in (agent.owner, unused_name):
        assert_error(sign_up(hub, user, token=token), 403)
        assert_error(hub.post("/relay/accounts", json={"userId": user, "password": PASSWORD, "ownerToken": token}), 403)
    requested_names = {row["user_id"] for row in list_all_entries(hub, "/relay/admin/accounts", hub.admin_token)}
    assert not requested_names & {agent.owner, unused_name}


def test_owner_proof_of_the_name_is_accepted_in_any_letter_case(hub):
    agent, external_user = hub.register(), make_unique_name("user")
    assert assert_success(sign_up(hub, agent.owner.upper(), token=agent.user_token))["replacesTenant"] is False
    assert (
        assert_success(sign_up(hub, external_user, token=hub.sign_owner_jwt(external_user)))["replacesTenant"] is False
    )


@pytest.mark.parametrize("first_has_proof", [False, True], ids=["first anonymous", "first with proof"])
@pytest.mark.parametrize("second_has_proof", [False, True], ids=["second anonymous", "second with proof"])
def test_a_second_request_does_not_overwrite_a_pending_one(hub, first_has_proof, second_has_proof):
    agent = hub.register()
    assert_success(sign_up(hub, agent.owner, token=agent.user_token if first_has_proof else None))
    pending_row = get_account(hub, agent.owner)

    assert_error(sign_up(hub, agent.owner.upper(), OTHER_PASSWORD, agent.user_token if second_has_proof else None), 409)
    assert get_account(hub, agent.owner) == pending_row
    assert_error(try_login(hub, agent.owner), 403, "account pending")


def test_one_of_several_concurrent_requests_for_a_name_is_stored(replicas):
    user = make_unique_name("user")
    with ThreadPoolExecutor(4) as pool:
        statuses = list(
            pool.map(lambda index: sign_up(replicas[index % 2], user, f"password {index}").status_code, range(4))
        )
    assert sorted(statuses) == [200, 409, 409, 409]
    post_as_admin(replicas[0], f"accounts/{user}/approve")
    assert_success(try_login(replicas[0], user, f"password {statuses.index(200)}"))


def test_a_tenant_can_request_its_name_once_the_admin_has_rejected_another_users_request(hub):
    agent = hub.register()
    assert_success(sign_up(hub, agent.owner))
    post_as_admin(hub, f"accounts/{agent.owner}/reject")
    assert_success(sign_up(hub, agent.owner, OTHER_PASSWORD, agent.user_token))
    post_as_admin(hub, f"accounts/{agent.owner}/approve")
    assert [
        row["id"] for row in assert_success(hub.get("/relay/my/agents", log_in(hub, agent.owner, OTHER_PASSWORD)))
    ] == [agent.id]


def test_a_pending_name_cannot_be_registered_as_an_agent_or_a_self_declared_tenant(hub):
    user, other_agent = make_unique_name("user"), hub.register()
    assert_success(sign_up(hub, user))
    for name in (user, user.upper()):
        assert_error(try_register(hub, agent_id=name), 409)
        assert_error(try_register(hub, name, other_agent.owner, ownerToken=other_agent.user_token), 409)
        assert_error(try_register(hub, owner=name), 409)

    post_as_admin(hub, f"accounts/{user}/approve")
    assert get_identity(hub.register(owner=user, ownerToken=log_in(hub, user)))["userId"] == user


def test_an_external_issuers_user_registers_despite_a_pending_request_and_is_not_taken_over(hub):
    user = make_unique_name("user")
    assert_success(sign_up(hub, user))
    agent = hub.register(owner=user, ownerToken=hub.sign_owner_jwt(user))

    assert_error(try_approve(hub, user), 409)
    assert_error(try_login(hub, user), 403)
    assert get_identity(agent)["userId"] == user


def test_replacing_the_user_token_rejects_a_request_made_with_the_old_one(hub):
    agent = hub.register()
    assert_success(sign_up(hub, agent.owner, token=agent.user_token))
    new_user_token = assert_success(get_owner_client(agent).post("/relay/my/user-token"))["userToken"]

    assert get_account(hub, agent.owner)["status"] == "rejected"
    assert_error(try_approve(hub, agent.owner), 409)
    assert_error(try_login(hub, agent.owner), 403, "account rejected")
    assert assert_success(sign_up(hub, agent.owner, OTHER_PASSWORD, new_user_token))["status"] == "pending"


def test_a_replacement_inherits_the_suspension(hub):
    agent = hub.register()
    post_as_admin(hub, f"tenants/{agent.owner}/suspend")

    assert replace_tenant(agent).get("suspended") is True
    assert_error_code(assert_error(try_login(hub, agent.owner), 403, "account suspended"), 403, "TENANT_SUSPENDED")

    post_as_admin(hub, f"tenants/{agent.owner}/resume")
    assert assert_success(hub.get("/relay/my/agents", log_in(hub, agent.owner))) == []
    assert_invalid_credential(agent)


def test_approving_a_tenants_own_request_leaves_it_suspended(hub):
    agent = hub.register()
    assert_success(sign_up(hub, agent.owner, token=agent.user_token))
    post_as_admin(hub, f"tenants/{agent.owner}/suspend")

    assert post_as_admin(hub, f"accounts/{agent.owner}/approve").get("suspended") is True
    assert_suspended(agent)
