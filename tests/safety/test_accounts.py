"""Accounts: approval, passwords, lockout and name ownership."""

import base64
import time

import jwt
import psycopg
import pytest
from safety_helpers import (
    INVALID_CREDENTIAL_MESSAGE,
    PASSWORD,
    allocate_address,
    assert_error,
    assert_invalid_credential,
    build_forwarded_header,
    create_active_account,
    get_account,
    get_identity,
    get_owner_client,
    log_in,
    post_as_admin,
    sign_jwt,
    sign_up,
    try_login,
    try_register,
)

from harness import assert_success, make_unique_name


def test_an_account_can_log_in_only_once_it_is_approved(hub):
    user = make_unique_name("user")
    assert assert_success(sign_up(hub, user)) == {
        "ok": True,
        "user_id": user,
        "status": "pending",
        "replacesTenant": False,
    }
    assert get_account(hub, user)["status"] == "pending"
    assert_error(try_login(hub, user), 403, "account pending")

    approval = post_as_admin(hub, f"accounts/{user}/approve")
    assert approval == {"ok": True, "user_id": user, "status": "active", "suspended": False}
    body = assert_success(try_login(hub, user.upper()))
    assert (body["tokenType"], body["expiresIn"]) == ("owner-jwt", 3600)
    key = jwt.Key.load(hub.owner_jwt_secret, "HS256")
    claims = jwt.decode(body["ownerToken"], key, ["HS256"], options={"verify_iat": False})
    assert claims["sub"] == user
    assert claims["exp"] == pytest.approx(time.time() + 3600, abs=60)
    assert get_identity(hub.register(owner=user, ownerToken=body["ownerToken"]))["userId"] == user


def test_a_rejected_account_cannot_log_in(hub):
    user = make_unique_name("user")
    assert_success(sign_up(hub, user))
    assert post_as_admin(hub, f"accounts/{user}/reject")["status"] == "rejected"
    assert_error(try_login(hub, user), 403, "account rejected")


def test_rejecting_an_active_account_invalidates_its_owner_tokens(hub):
    user = create_active_account(hub)
    token = log_in(hub, user)
    assert_success(hub.get("/relay/whoami", token))
    post_as_admin(hub, f"accounts/{user}/reject")
    assert_error(hub.get("/relay/whoami", token), 403, INVALID_CREDENTIAL_MESSAGE)


def test_an_unknown_user_and_an_incorrect_password_get_identical_responses(hub):
    pending_user = make_unique_name("user")
    assert_success(sign_up(hub, pending_user))
    users = (make_unique_name("nobody"), pending_user, create_active_account(hub))
    assert len({assert_error(try_login(hub, user, "not the password"), 403).content for user in users}) == 1


def test_a_password_needs_eight_characters(hub):
    assert_error(sign_up(hub, make_unique_name("user"), "1234567"), 400)
    assert_error(sign_up(hub, make_unique_name("user"), "é" * 7), 400)
    assert_success(sign_up(hub, make_unique_name("user"), "12345678"))


def test_signing_up_again_does_not_replace_the_password(hub):
    user = create_active_account(hub)
    assert_error(sign_up(hub, user.upper(), "another password"), 409)
    assert_error(try_login(hub, user, "another password"), 403)
    assert_success(try_login(hub, user))


def test_the_database_contains_argon2id_hashes_and_no_plaintext_secret(hub):
    user = create_active_account(hub)
    agent = hub.register()
    secrets = [PASSWORD, agent.token, agent.user_token, agent.create_guest_token(), log_in(hub, user)]
    with psycopg.connect(hub.settings["A2A_DATABASE_URL"]) as database:
        tables = database.execute(
            "SELECT format('%I.%I', schemaname, tablename) FROM pg_tables WHERE schemaname = 'identity'"
        ).fetchall()
        rows = [row for (table,) in tables for (row,) in database.execute(f"SELECT t::text FROM {table} t")]
    assert any(user in row and "$argon2id$" in row for row in rows)
    database_dump = "\n".join(rows)
    assert [secret for secret in secrets if secret in database_dump or secret.encode().hex() in database_dump] == []


def test_five_failures_lock_one_account_for_one_address_on_every_replica(proxied_replicas):
    first_replica, second_replica = proxied_replicas
    user, other_user = make_unique_name("user"), make_unique_name("user")
    for name in (user, other_user):
        assert_success(sign_up(first_replica, name, headers=build_forwarded_header(allocate_address())))
        post_as_admin(first_replica, f"accounts/{name}/approve")
    client_headers = build_forwarded_header(allocate_address())
    for replica in (first_replica, second_replica, first_replica, second_replica, first_replica):
        assert_error(try_login(replica, user, "not the password", headers=client_headers), 403)

    for replica in proxied_replicas:
        lockout_response = assert_error(try_login(replica, user.upper(), headers=client_headers), 429)
        assert int(lockout_response.headers["Retry-After"]) <= 60
    assert_success(try_login(first_replica, user, headers=build_forwarded_header(allocate_address())))
    assert_success(try_login(first_replica, other_user, headers=client_headers))


def test_an_unknown_user_is_locked_out_like_an_existing_one(hub):
    user = make_unique_name("nobody")
    assert [try_login(hub, user).status_code for _ in range(6)] == [403] * 5 + [429]


def test_changing_the_password_invalidates_earlier_owner_tokens_but_not_agents(replicas):
    first_replica, second_replica = replicas
    user = create_active_account(first_replica)
    old_token = log_in(first_replica, user)
    agent = first_replica.register(owner=user, ownerToken=old_token)
    assert_success(second_replica.get("/relay/whoami", old_token))

    assert_error(
        first_replica.post(
            "/relay/accounts/password", old_token, {"password": "wrong one", "newPassword": "a new secret"}
        ),
        403,
    )
    assert_error(
        first_replica.post("/relay/accounts/password", old_token, {"password": PASSWORD, "newPassword": "short"}), 400
    )
    assert_success(
        first_replica.post("/relay/accounts/password", old_token, {"password": PASSWORD, "newPassword": "a new secret"})
    )

    assert_error(second_replica.get("/relay/whoami", old_token), 403, INVALID_CREDENTIAL_MESSAGE)
    assert_error(try_login(second_replica, user), 403)
    assert_success(second_replica.get("/relay/whoami", log_in(second_replica, user, "a new secret")))
    assert get_identity(agent)["agentId"] == agent.id


def test_an_owner_jwt_needs_a_valid_key_algorithm_and_claims(hub):
    user, secret = make_unique_name("user"), hub.owner_jwt_secret
    claims = {"sub": user, "exp": int(time.time()) + 600}
    valid_token = sign_jwt(claims, secret)
    other_claims = base64.urlsafe_b64encode(b'{"sub":"someone","exp":9999999999}').rstrip(b"=").decode()
    invalid_tokens = {
        "another key": sign_jwt(claims, "k" * 48),
        "unsigned": sign_jwt(claims, None, "none"),
        "another algorithm": sign_jwt(claims, secret, "HS384"),
        "just expired": sign_jwt(claims | {"exp": int(time.time()) - 2}, secret),
        "no exp": sign_jwt({"sub": user}, secret),
        "no sub": sign_jwt({"exp": claims["exp"]}, secret),
        "edited": valid_token.replace(valid_token.split(".")[1], other_claims),
    }
    for case_name, token in invalid_tokens.items():
        assert hub.get("/relay/whoami", token).status_code == 403, case_name
        assert try_register(hub, owner=user, ownerToken=token).status_code == 403, case_name
    assert_error(try_register(hub, owner=make_unique_name("other"), ownerToken=valid_token), 403)
    assert_success(try_register(hub, owner=user, ownerToken=valid_token))
    assert_success(try_register(hub, owner=user, token=valid_token))


def test_a_pending_account_changes_nothing_for_a_tenant_of_that_name(hub):
    caller, self_declared_agent = hub.register_pair()
    assert_success(sign_up(hub, self_declared_agent.owner))
    assert_error(
        try_register(hub, owner=self_declared_agent.owner, ownerToken=hub.sign_owner_jwt(self_declared_agent.owner)),
        409,
    )
    assert self_declared_agent.get_task(caller.send(self_declared_agent))
    assert get_identity(self_declared_agent.register_sibling())["userId"] == self_declared_agent.owner


def test_an_approved_account_takes_a_self_declared_name_and_inherits_nothing(hub):
    caller, self_declared_agent = hub.register_pair()
    task = caller.send(self_declared_agent)
    uploaded_file = self_declared_agent.upload(task, b"file of the replaced tenant")
    guest = self_declared_agent.with_token(self_declared_agent.create_guest_token())
    assert_success(sign_up(hub, self_declared_agent.owner))
    assert get_account(hub, self_declared_agent.owner)["replacesTenant"] is True

    post_as_admin(hub, f"accounts/{self_declared_agent.owner}/approve", replaceTenant=True)
    for credential in (self_declared_agent, get_owner_client(self_declared_agent), guest):
        assert_invalid_credential(credential)
    assert_error(try_register(hub, self_declared_agent.id), 409)
    new_agent = hub.register(
        self_declared_agent.id, self_declared_agent.owner, ownerToken=log_in(hub, self_declared_agent.owner)
    )

    assert new_agent.read_inbox() == []
    for reader in (new_agent, get_owner_client(new_agent)):
        assert assert_success(reader.get("/relay/tasks")) == []
        assert assert_success(reader.get("/relay/contacts")) == []
        for path in (f"/relay/tasks/{task['id']}", f"/relay/contexts/{task['contextId']}", uploaded_file["url"]):
            assert_error(reader.get(path), 404)
    new_agent.allow(caller)
    assert_error(new_agent.try_send_task(caller), 403, "not authorized")
    assert_error(caller.try_send_task(new_agent), 403, "not authorized")
    caller.allow(new_agent)
    new_agent.send(caller)


def test_an_account_made_with_the_user_token_keeps_its_tenant(hub):
    caller, agent = hub.register_pair()
    task = caller.send(agent)
    assert_success(sign_up(hub, agent.owner, token=agent.user_token))
    assert get_account(hub, agent.owner)["replacesTenant"] is False
    post_as_admin(hub, f"accounts/{agent.owner}/approve")

    assert agent.with_token(log_in(hub, agent.owner)).get_task(task)["id"] == task["id"]
    caller.send(agent)
    assert len(agent.read_inbox()) == 2


def test_another_tenants_user_token_does_not_keep_the_tenant(hub):
    agent, other_agent = hub.register(), hub.register()
    assert_error(sign_up(hub, agent.owner, token=other_agent.user_token), 403)


def test_the_name_of_an_approved_account_cannot_be_self_declared(hub):
    assert_error(try_register(hub, owner=create_active_account(hub)), 403)
