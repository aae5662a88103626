"""A suspended tenant gets TENANT_SUSPENDED, and its credentials are valid again after the resume."""

import time

import pytest
from safety_helpers import (
    SUSPENDED_MESSAGE,
    assert_error,
    assert_error_code,
    assert_invalid_credential,
    assert_suspended,
    build_registration,
    create_active_account,
    get_identity,
    get_owner_client,
    log_in,
    post_as_admin,
    renew_token,
    revoke_agent,
    try_login,
    try_register,
)

from harness import assert_success, build_message, build_rpc_body, wait_until
from protocol.bindings import ALL_BINDINGS, A2aError, Grpc
from reliability.product_timers import run_with_timer, sleep_until


@pytest.fixture(scope="module")
def suspended_credentials(hub):
    """An agent token, a user token, a guest token and an owner JWT of one suspended tenant."""
    agent = hub.register()
    create_active_account(hub, agent.owner, agent.user_token)
    tokens = [agent.token, agent.user_token, agent.create_guest_token(), log_in(hub, agent.owner)]
    post_as_admin(hub, f"tenants/{agent.owner}/suspend")
    return [agent.with_token(token) for token in tokens]


def test_every_kind_of_route_returns_403_with_retry_after(hub, suspended_credentials):
    agent = suspended_credentials[0]
    send_params = {"message": build_message(), "metadata": {"to": agent.id}}
    requests = [
        ("GET", "/relay/whoami", None),
        ("POST", "/relay/register", build_registration(agent.id, agent.owner)),
        ("POST", "/relay/tasks/claim", {}),
        ("POST", "/relay/artifacts", None),
        ("GET", "/relay/events", None),
        ("GET", f"/relay/stream/{agent.id}", None),
        ("POST", "/rpc", build_rpc_body("message/send", send_params)),
        ("POST", f"/agents/{agent.id}/", build_rpc_body("SendMessage", send_params)),
        ("POST", f"/agents/{agent.id}/message:stream", send_params),
        ("POST", f"/agents/{agent.id}/a2a/tasks", {"prompt": "go"}),
        ("GET", f"/agents/{agent.id}/.well-known/agent-card.json", None),
    ]
    for credential in suspended_credentials:
        for method, path, body in requests:
            response = assert_error(credential.request(method, path, json=body), 403, SUSPENDED_MESSAGE)
            assert "TENANT_SUSPENDED" in response.text, path
            assert int(response.headers["Retry-After"]) >= 1, path
            assert "WWW-Authenticate" not in response.headers, path


@pytest.mark.parametrize("binding", ALL_BINDINGS)
def test_every_binding_reports_the_suspension(suspended_credentials, binding):
    for credential in suspended_credentials:
        with pytest.raises(A2aError) as exception_info:
            binding(credential, credential.id).submit_task()
        assert exception_info.value.message == SUSPENDED_MESSAGE
        assert exception_info.value.get_detail("ErrorInfo")["metadata"]["code"] == "TENANT_SUSPENDED"
        if binding is Grpc:
            assert exception_info.value.code == "PERMISSION_DENIED"


def test_login_and_registration_report_the_suspension(hub, suspended_credentials):
    agent = suspended_credentials[0]
    assert_error_code(assert_error(try_login(hub, agent.owner), 403, "account suspended"), 403, "TENANT_SUSPENDED")
    assert_error_code(try_register(hub, owner=agent.owner, ownerToken=agent.user_token), 403, "TENANT_SUSPENDED")
    assert "suspend" not in assert_error(try_login(hub, agent.owner, "wrong password"), 403).text.lower()


def test_a_revoked_or_rotated_token_stays_invalid_through_a_suspension(hub):
    rotated_agent = hub.register()
    revoked_agent = rotated_agent.register_sibling()
    renew_token(rotated_agent)
    revoke_agent(revoked_agent)
    for action in ("suspend", "resume"):
        post_as_admin(hub, f"tenants/{rotated_agent.owner}/{action}")
        assert_invalid_credential(rotated_agent)
        assert_invalid_credential(revoked_agent)


def test_only_a_token_that_expires_during_the_suspension_works_after_the_resume(
    hub, get_replica_with_ttl, short_token_ttl_hub
):
    expired_agent = short_token_ttl_hub.register().with_hub(hub)
    wait_until(lambda: expired_agent.get("/relay/whoami").status_code == 403, description="the first token to expire")
    post_as_admin(hub, f"tenants/{expired_agent.owner}/suspend")

    def suspend_before_expiry(ttl, stopwatch):
        replica = get_replica_with_ttl(ttl)
        stopwatch.reset()
        agent = replica.register().with_hub(hub)
        expiry = get_identity(agent)["expiresAt"]
        post_as_admin(hub, f"tenants/{agent.owner}/suspend")
        assert time.time() < expiry
        return agent, expiry

    agent, expiry = run_with_timer(suspend_before_expiry, margin=1)
    sleep_until(expiry + 1)
    assert_suspended(agent)
    assert_invalid_credential(expired_agent)

    resume_time = time.time()
    for tenant in (agent.owner, expired_agent.owner):
        post_as_admin(hub, f"tenants/{tenant}/resume")
    assert get_identity(agent)["expiresAt"] >= resume_time + 3600 - 1
    assert get_identity(renew_token(agent))["agentId"] == agent.id
    assert_invalid_credential(expired_agent)


def test_a_lease_expires_during_a_suspension_and_the_task_is_claimed_again(hub):
    caller, executor = hub.register_pair()
    task = caller.send(executor)
    [claim] = executor.claim_tasks(leaseSeconds=2)
    post_as_admin(hub, f"tenants/{executor.owner}/suspend")
    assert_suspended(get_owner_client(executor))
    caller.wait_for_state(task, "submitted")

    post_as_admin(hub, f"tenants/{executor.owner}/resume")
    expired_lease = claim["lease"]
    [claim] = executor.claim_tasks(wait=10, leaseSeconds=300)
    assert (claim["task"]["id"], claim["attempt"]) == (task["id"], 2)
    assert_error(executor.try_update_task(task, "completed", lease=expired_lease), 409)
    assert_success(executor.try_update_task(task, "completed", lease=claim["lease"]))
