"""A revocation on one replica applies on the other by the time of its response, including to open streams."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from safety_helpers import (
    INVALID_CREDENTIAL_MESSAGE,
    STREAM_CLOSE_TIMEOUT_SECONDS,
    SUSPENDED_MESSAGE,
    assert_error,
    get_identity,
    get_owner_client,
    mint_guest_token,
    post_as_admin,
    renew_token,
    replace_tenant,
    revoke_agent,
    revoke_contact,
)

from harness import assert_success, build_rpc_body, connect_agents, wait_until
from reliability.product_timers import run_with_timer

INVALIDATIONS = {
    "revocation": revoke_agent,
    "rotation": renew_token,
    "suspension": lambda agent: post_as_admin(agent.hub, f"tenants/{agent.owner}/suspend"),
    "replacement": replace_tenant,
}


def subscribe_to_task(reader, agent_id, task):
    stream = reader.hub.stream(
        f"/agents/{agent_id}/", reader.token, build_rpc_body("SubscribeToTask", {"id": task["id"]})
    )
    assert stream.read_event().json["result"]["task"]["id"] == task["id"]
    return stream


def open_streams(stack, agent, peer):
    """Opens one stream of each kind that is available to `agent`."""
    task = agent.send(peer)
    streams = [
        agent.stream_inbox(),
        agent.hub.stream("/relay/events", agent.token),
        subscribe_to_task(agent, peer.id, task),
    ]
    for stream in streams:
        stack.enter_context(stream)
        assert stream.is_sse
        assert stream.ended_cleanly is None
    return streams


def assert_streams_end(streams, invalidated_at):
    for stream in streams:
        stream.read_remaining_events(max(0, invalidated_at + STREAM_CLOSE_TIMEOUT_SECONDS - time.time()))


@pytest.mark.parametrize("invalidation", INVALIDATIONS)
def test_the_next_request_to_the_other_replica_is_rejected_and_streams_end(replicas, invalidation):
    first_replica, second_replica = replicas
    agent, peer = first_replica.register_pair()
    remote_client = agent.with_hub(second_replica)
    with ExitStack() as stack:
        streams = open_streams(stack, remote_client, peer) + open_streams(stack, agent, peer)
        unaffected_stream = stack.enter_context(peer.with_hub(second_replica).stream_inbox(after=2))
        get_identity(remote_client)  # The replica now has the credential cached.

        INVALIDATIONS[invalidation](agent)
        invalidated_at = time.time()
        assert_error(
            remote_client.try_send_task(peer),
            403,
            SUSPENDED_MESSAGE if invalidation == "suspension" else INVALID_CREDENTIAL_MESSAGE,
        )
        assert_streams_end(streams, invalidated_at)

        task = peer.register_sibling().send(peer)
        assert unaffected_stream.read_event().json["snapshot"]["id"] == task["id"]


@pytest.mark.parametrize("revocation_target", ["token", "agent"])
def test_a_revoked_guest_is_rejected_immediately_and_its_stream_ends_in_an_error(replicas, revocation_target):
    first_replica, second_replica = replicas
    host_agent = first_replica.register()
    minted_token = mint_guest_token(host_agent)
    guest = host_agent.with_hub(second_replica).with_token(minted_token["token"])
    with subscribe_to_task(guest, host_agent.id, guest.send(host_agent)) as stream:
        if revocation_target == "token":
            assert_success(host_agent.request("DELETE", f"/relay/agents/{host_agent.id}/tokens/{minted_token['id']}"))
        else:
            revoke_agent(host_agent)
        assert_error(guest.try_send_task(host_agent), 403, INVALID_CREDENTIAL_MESSAGE)
        events = stream.read_remaining_events(STREAM_CLOSE_TIMEOUT_SECONDS)
        assert stream.ended_cleanly is False or "error" in events[-1].json


@pytest.mark.parametrize("revoking_party", ["sender", "receiver"])
def test_a_removed_contact_stops_the_next_message_on_the_other_replica(replicas, revoking_party):
    first_replica, second_replica = replicas
    sender, receiver = first_replica.register_pair()
    remote_client = sender.with_hub(second_replica)
    task = remote_client.send(receiver)
    receiver.update_task(task, "input-required", "which one?")

    revoke_contact(*((sender, receiver.id) if revoking_party == "sender" else (receiver, sender.id)))
    assert_error(remote_client.try_send_task(receiver), 403, "not authorized")
    assert_error(remote_client.try_send_task(receiver, taskId=task["id"]), 403, "not authorized")
    assert_error(remote_client.get(f"/.well-known/{receiver.id}.json"), 404)
    assert remote_client.get_task(task)["id"] == task["id"]

    connect_agents(sender, receiver)
    remote_client.send(receiver)


@pytest.mark.parametrize("invalidation", ["revocation", "suspension"])
def test_a_disabled_agent_gets_no_more_tasks(replicas, invalidation):
    first_replica, second_replica = replicas
    sender, receiver = first_replica.register_pair()
    sender.with_hub(second_replica).send(receiver)
    INVALIDATIONS[invalidation](receiver)
    assert_error(sender.with_hub(second_replica).try_send_task(receiver), 403, "not authorized")


def test_a_claim_that_was_waiting_returns_no_task_to_a_rotated_token(replicas):
    first_replica, second_replica = replicas
    sender, worker = first_replica.register_pair()
    with ThreadPoolExecutor(1) as pool:
        pending_claim = pool.submit(worker.with_hub(second_replica).post, "/relay/tasks/claim", {"wait": 20})
        wait_until(
            lambda: assert_success(get_owner_client(worker).get("/relay/my/agents"))[0]["online"],
            description="the claim to be waiting",
        )
        rotated_client = renew_token(worker)
        task = sender.with_hub(second_replica).send(worker)
        assert task["id"] not in pending_claim.result(STREAM_CLOSE_TIMEOUT_SECONDS).text
    assert [claim["task"]["id"] for claim in rotated_client.claim_tasks(wait=10)] == [task["id"]]


def test_streams_end_when_their_credential_expires(hub, get_replica_with_ttl):
    peer = hub.register()

    def run_scenario(ttl, stopwatch):
        replica = get_replica_with_ttl(ttl)
        stopwatch.reset()
        agent = replica.register(owner=peer.owner, ownerToken=peer.user_token).with_hub(hub)
        with ExitStack() as stack:
            expiry = get_identity(agent)["expiresAt"]
            streams = open_streams(stack, agent, peer)
            minted_token = mint_guest_token(peer, ttl=ttl)
            guest = peer.with_token(minted_token["token"])
            guest_stream = stack.enter_context(subscribe_to_task(guest, peer.id, guest.send(peer)))
            stopwatch.stop()

            assert_streams_end(streams, expiry)
            assert_streams_end([guest_stream], minted_token["expiresAt"])
        assert_error(agent.try_send_task(peer), 403, INVALID_CREDENTIAL_MESSAGE)
        assert_error(guest.try_send_task(peer), 403, INVALID_CREDENTIAL_MESSAGE)

    run_with_timer(run_scenario, margin=1)


def test_a_replica_disconnected_from_its_database_ignores_its_cache_and_returns_503(hub, make_hub, make_proxy):
    agent = hub.register()
    database_proxy = make_proxy(int(hub.settings["A2A_DATABASE_URL"].rsplit(":", 1)[1].split("/")[0]))
    replica = make_hub(replica_of=hub, A2A_DATABASE_URL=database_proxy.rewrite_url(hub.settings["A2A_DATABASE_URL"]))
    revoked_agent = agent.register_sibling()
    for client in (agent, revoked_agent):
        get_identity(client.with_hub(replica))

    database_proxy.drop_connections()
    revoke_agent(revoked_agent)
    for client in (revoked_agent, agent):
        assert_error(client.with_hub(replica).get("/relay/whoami"), 503)

    database_proxy.restore_traffic()
    wait_until(
        lambda: agent.with_hub(replica).get("/relay/whoami").status_code == 200, description="the replica to recover"
    )
    assert_error(revoked_agent.with_hub(replica).get("/relay/whoami"), 403, INVALID_CREDENTIAL_MESSAGE)


def test_a_replaced_user_token_is_rejected_by_the_other_replica_and_agent_tokens_stay_valid(replicas):
    first_replica, second_replica = replicas
    agent = first_replica.register()
    assert_success(second_replica.get("/relay/whoami", agent.user_token))

    new_user_token = assert_success(first_replica.post("/relay/my/user-token", agent.user_token))["userToken"]

    assert second_replica.get("/relay/whoami", agent.user_token).status_code == 403
    assert assert_success(second_replica.get("/relay/whoami", new_user_token))["userId"] == agent.owner
    assert assert_success(second_replica.get("/relay/whoami", agent.token))["agentId"] == agent.id
