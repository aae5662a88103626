"""Rate limits apply across replicas, and X-Forwarded-For is accepted only from a trusted proxy."""

import time

import httpx
from safety_helpers import (
    allocate_address,
    assert_error,
    build_forwarded_header,
    build_registration,
    renew_token,
    run_with_sync_delay,
    sign_up,
    try_register,
)

from harness import Agent, assert_success, build_message, make_unique_name

TASKS_PER_MINUTE, REGISTRATIONS_PER_HOUR = 10, 3


def register_with_headers(hub, headers):
    body = build_registration()
    response = assert_success(hub.post("/relay/register", json=body, headers=headers))
    return Agent(hub, body["agentId"], body["ownerUserId"], response["token"], response["userToken"])


def get_audited_address(hub, user_token):
    return assert_success(hub.get("/relay/my/audit", user_token))[0]["address"]


def test_a_callers_task_rate_is_shared_by_replicas_and_dialects(proxied_replicas):
    first_replica, second_replica = proxied_replicas

    def exhaust_rate_limit(delay):
        caller = register_with_headers(first_replica, build_forwarded_header(allocate_address()))
        executor = caller.register_sibling()
        for replica in proxied_replicas * (TASKS_PER_MINUTE // 2):
            caller.with_hub(replica).send(executor)
        time.sleep(delay)
        for replica in proxied_replicas:
            response = assert_error(caller.with_hub(replica).try_send_task(executor), 429)
            assert int(response.headers["Retry-After"]) <= 60
        return caller, executor

    caller, executor = run_with_sync_delay(exhaust_rate_limit)
    assert_error(caller.call_a2a_method(executor, "SendMessage", {"message": build_message()}), 429)
    assert_error(caller.post(f"/agents/{executor.id}/a2a/tasks", {"prompt": "go"}), 429)
    assert len(executor.read_inbox()) == TASKS_PER_MINUTE
    executor.with_hub(second_replica).send(caller)


def test_a_new_token_does_not_reset_a_guests_rate(proxied_replicas):
    host_agent = register_with_headers(proxied_replicas[0], build_forwarded_header(allocate_address()))
    guest = host_agent.with_token(host_agent.create_guest_token("limited"))
    for _ in range(TASKS_PER_MINUTE):
        guest.send(host_agent)
    assert_error(host_agent.with_token(host_agent.create_guest_token("limited")).try_send_task(host_agent), 429)
    host_agent.with_token(host_agent.create_guest_token("other")).send(host_agent)


def test_new_tenants_and_accounts_share_one_rate_per_address_across_replicas(proxied_replicas):
    first_replica, second_replica = proxied_replicas
    client_headers = build_forwarded_header(allocate_address())
    agent = register_with_headers(first_replica, client_headers)
    register_with_headers(second_replica, client_headers)
    assert_success(sign_up(first_replica, make_unique_name("user"), headers=client_headers))

    for replica in proxied_replicas:
        response = assert_error(try_register(replica, headers=client_headers), 429)
        assert int(response.headers["Retry-After"]) <= 3600
        assert_error(sign_up(replica, make_unique_name("user"), headers=client_headers), 429)
    assert_success(try_register(first_replica, owner=agent.owner, ownerToken=agent.user_token, headers=client_headers))
    renew_token(agent, headers=client_headers)
    register_with_headers(first_replica, build_forwarded_header(allocate_address()))


def test_the_client_is_the_last_address_that_is_not_a_trusted_proxy(proxied_replicas):
    hub, spoofed_address, client_address = proxied_replicas[0], allocate_address(), allocate_address()
    for address_chain in (
        [client_address],
        [spoofed_address, client_address],
        [spoofed_address, client_address, "127.0.0.1"],
    ):
        assert (
            get_audited_address(hub, register_with_headers(hub, build_forwarded_header(*address_chain)).user_token)
            == client_address
        )
    assert_error(try_register(hub, headers=build_forwarded_header(allocate_address(), client_address)), 429)


def test_one_ipv6_network_counts_as_one_address(proxied_replicas):
    for host_number in range(REGISTRATIONS_PER_HOUR):
        register_with_headers(proxied_replicas[0], build_forwarded_header(f"2001:db8:0:1::{host_number}"))
    assert_error(try_register(proxied_replicas[0], headers=build_forwarded_header("2001:db8:0:1:ffff::1")), 429)
    register_with_headers(proxied_replicas[0], build_forwarded_header("2001:db8:0:2::1"))


def test_a_peer_that_is_not_a_trusted_proxy_cannot_choose_its_address(proxied_replicas):
    hub = proxied_replicas[0]
    with httpx.Client(transport=httpx.HTTPTransport(local_address="127.0.0.2"), timeout=40) as client:
        responses = [
            client.post(
                f"{hub.url}/relay/register",
                json=build_registration(),
                headers=build_forwarded_header(allocate_address()),
            )
            for _ in range(REGISTRATIONS_PER_HOUR + 1)
        ]
    assert get_audited_address(hub, assert_success(responses[0])["userToken"]) == "127.0.0.2"
    assert [response.status_code for response in responses] == [200] * REGISTRATIONS_PER_HOUR + [429]


def test_no_proxy_is_trusted_by_default(hub):
    assert (
        get_audited_address(hub, register_with_headers(hub, build_forwarded_header(allocate_address())).user_token)
        == "127.0.0.1"
    )
