"""Large responses that their clients do not read count against `A2A_MAX_BUFFERED_RESPONSE_BYTES`."""

from http.client import IncompleteRead

import pytest
from isolation_helpers import (
    KIB,
    MIB,
    Connection,
    assert_refused,
    create_guest,
    get_owner_client,
    send_large_task,
    start_request,
    wait_until_online,
)

from harness import assert_success, build_message, build_rpc_body, get_state, get_text, wait_until

# One response counts as at most a quarter of the capacity, so the gateway holds 4 such tasks and a tenant 2.
CAPACITY_BYTES = TASK_BYTES = MIB


@pytest.fixture(scope="module")
def gateway(hub, make_module_hub):
    return make_module_hub(replica_of=hub, A2A_MAX_BUFFERED_RESPONSE_BYTES=CAPACITY_BYTES)


@pytest.fixture
def start_stalled_read(auto_close):
    """`start_stalled_read(client, task)` returns a connection whose response has status 200 and an unread body."""

    def start_read(client, task):
        def try_start_read():
            connection = auto_close(start_request(client, f"GET /relay/tasks/{task['id']}"))
            return connection.read_status() == 200 and connection

        # The gateway may not have detected yet that the previous test's connections are closed.
        return wait_until(try_start_read, description="a large response to start", interval=0.5)

    return start_read


@pytest.fixture
def stalled_tenant(gateway, start_stalled_read):
    """An agent, its large task, and the two stalled readers that hold its tenant's share."""
    agent = gateway.register()
    task = send_large_task(agent, TASK_BYTES)
    return agent, task, [start_stalled_read(agent, task) for _ in range(2)]


@pytest.fixture
def stall_claims(gateway, auto_close):
    """`stall_claims()` returns a new agent whose two unread claim responses hold its tenant's share."""

    def start_claims():
        agent = gateway.register()
        for _ in range(2):
            send_large_task(agent, TASK_BYTES)
            assert auto_close(start_request(agent, "POST /relay/tasks/claim")).read_status() == 200
        return agent

    return start_claims


def try_get_task(client, task):
    return client.get(f"/relay/tasks/{task['id']}")


def test_a_tenant_over_its_share_is_refused_only_large_responses(gateway, stalled_tenant):
    agent, task, _ = stalled_tenant
    for response in (
        try_get_task(agent, task),
        agent.get(f"/agents/{agent.id}/tasks/{task['id']}"),
        agent.call_a2a_method(agent, "GetTask", {"id": task["id"]}),
        agent.get(f"/relay/inbox/{agent.id}"),
    ):
        assert_refused(response, 429)
    agent.get_task(send_large_task(agent, 30 * KIB))
    other_agent = gateway.register()
    other_agent.get_task(send_large_task(other_agent, TASK_BYTES))


@pytest.mark.parametrize("reads_body", [True, False], ids=["read", "disconnected"])
def test_a_response_is_released_when_its_client_reads_it_or_disconnects(stalled_tenant, reads_body):
    agent, task, (reader, _) = stalled_tenant
    assert_refused(try_get_task(agent, task), 429)
    if reads_body:
        assert get_text(reader.read_json()["history"][0]) == "x" * TASK_BYTES
    else:
        reader.close()
    wait_until(lambda: try_get_task(agent, task).status_code == 200, description="the response to be released")


def test_unread_claim_responses_stop_further_claims_but_not_updates_or_reads(gateway, stall_claims):
    agent, other_agent = stall_claims(), gateway.register()
    task = send_large_task(agent, 40 * KIB)
    assert_refused(agent.post("/relay/tasks/claim"), 429)
    assert get_state(agent.get_task(task)) == "SUBMITTED"
    agent.claim_tasks(max=0, updates=[{"taskId": task["id"], "state": "TASK_STATE_COMPLETED"}])
    assert get_state(agent.get_task(task)) == "COMPLETED"
    send_large_task(other_agent, 40 * KIB)
    assert len(other_agent.claim_tasks()) == 1


def test_a_response_that_history_length_makes_small_is_not_refused(stalled_tenant):
    agent, task, _ = stalled_tenant
    assert "history" not in assert_success(agent.get(f"/agents/{agent.id}/tasks/{task['id']}?historyLength=0"))
    assert len(agent.read_inbox(historyLength=0)) == 1
    send_large_task(agent, 40 * KIB)


@pytest.mark.parametrize("method", ["message/send", "message/stream"])
def test_a_stored_send_whose_response_exceeds_the_share_gets_503_and_can_be_repeated(hub, stalled_tenant, method):
    """The status is 503, because 429 means that the task was not stored."""
    agent, *_ = stalled_tenant
    params = {"message": build_message("x" * 40 * KIB), "metadata": {"to": agent.id}}
    with agent.hub.stream("/rpc", agent.token, build_rpc_body(method, params)) as stream:
        body = stream.read_event().json if stream.is_sse else stream.response.json()
    [stored_id] = [item["snapshot"]["id"] for item in agent.with_hub(hub).read_inbox(after=1)]
    assert body["error"]["code"] == -31503, body
    assert assert_success(agent.with_hub(hub).call_rpc_method("message/send", params))["id"] == stored_id


def test_a_cancel_over_the_share_is_never_both_applied_and_refused(hub, stalled_tenant):
    agent, task, _ = stalled_tenant
    status = agent.post(f"/relay/tasks/{task['id']}/cancel").status_code
    state = get_state(agent.with_hub(hub).get_task(task))
    assert (status, state) in [(200, "CANCELED"), (503, "CANCELED"), (429, "SUBMITTED")]


def test_a_stream_over_the_share_ends_with_the_error_and_can_be_resumed(stalled_tenant):
    agent, task, readers = stalled_tenant
    with agent.stream_inbox(after=0) as stream:
        assert (stream.read_remaining_events(), stream.ended_cleanly) == ([], False)
        assert "this tenant has too many" in stream.comments[-1]
    for reader in readers:
        reader.close()
    wait_until(lambda: try_get_task(agent, task).status_code == 200, description="the responses to be released")
    with agent.stream_inbox(after=0) as stream:
        assert stream.read_event().json["snapshot"]["id"] == task["id"]


def test_unread_stream_items_count_against_the_share(gateway, auto_close):
    agent = gateway.register()
    task = send_large_task(agent, TASK_BYTES)
    for path in (f"/relay/stream/{agent.id}?after=0", f"/agents/{agent.id}/tasks/{task['id']}:subscribe"):
        stream = auto_close(start_request(agent, f"GET {path}"))
        assert stream.read_status() == 200
        assert b"data:" in stream.response.read(KIB)
    assert_refused(try_get_task(agent, task), 429)


def test_guests_hold_half_of_their_hosts_share(gateway, start_stalled_read):
    agent = gateway.register()
    guest = create_guest(agent)
    task = send_large_task(guest, TASK_BYTES)
    start_stalled_read(guest, task)
    assert_refused(try_get_task(guest, task), 429)
    start_stalled_read(agent, task)
    assert_refused(try_get_task(agent, task), 429)


def test_a_full_gateway_refuses_large_responses_with_503_and_still_serves_claims(
    gateway, stalled_tenant, start_stalled_read
):
    second_agent, third_agent = gateway.register(), gateway.register()
    second_task = send_large_task(second_agent, TASK_BYTES)
    third_task = send_large_task(third_agent, 40 * KIB)
    for _ in range(2):
        start_stalled_read(second_agent, second_task)
    assert_refused(try_get_task(third_agent, third_task), 503)
    third_agent.get_task(third_agent.send(third_agent))
    assert [claim["task"]["id"] for claim in third_agent.claim_tasks()] == [third_task["id"]]


def test_a_waiting_claim_is_served_although_its_tenants_reads_hold_their_share(
    hub, gateway, start_stalled_read, auto_close
):
    agent = gateway.register()
    worker = agent.register_sibling()
    claim = auto_close(start_request(worker, "POST /relay/tasks/claim", {"wait": 60}))
    wait_until_online(worker)
    stalled_task = send_large_task(agent, TASK_BYTES)
    for _ in range(2):
        start_stalled_read(agent, stalled_task)

    task = send_large_task(worker.with_hub(hub), 40 * KIB)
    assert claim.read_status() == 200
    assert claim.read_json()["tasks"][0]["task"]["id"] == task["id"]


def test_other_tenants_unread_claim_responses_make_no_claim_abandon_its_lease(gateway, stall_claims):
    agent = gateway.register()
    task = send_large_task(agent, 40 * KIB)
    for _ in range(2):
        stall_claims()
    status = agent.post("/relay/tasks/claim").status_code
    assert (status, get_state(agent.get_task(task))) in [(200, "WORKING"), (503, "SUBMITTED")]


def test_unread_cards_count_against_the_share_of_an_address_or_a_tenant(gateway, auto_close):
    skills = [{"id": f"skill-{index}", "name": "Skill", "description": "x" * 3 * KIB} for index in range(75)]
    agent = gateway.register(card={"name": "Large", "skills": skills}, visibility="public")

    def start_card_read(token=None, source_address="127.0.0.1"):
        connection = auto_close(Connection(gateway, source_address))
        return connection.send_request(f"GET /agents/{agent.id}/.well-known/agent-card.json", token).read_status()

    assert [start_card_read() for _ in range(2)] == [200, 429]
    assert start_card_read(source_address="127.0.0.2") == 200
    assert [start_card_read(agent.token) for _ in range(3)] == [200, 200, 429]


def test_revocation_and_suspension_close_stalled_connections_and_release_their_responses(
    gateway, stalled_tenant, start_stalled_read
):
    revoked_agent, _, readers = stalled_tenant
    suspended_agent, *other_agents = (gateway.register() for _ in range(3))
    task, *other_tasks = (send_large_task(agent, TASK_BYTES) for agent in (suspended_agent, *other_agents))
    readers += [start_stalled_read(suspended_agent, task) for _ in range(2)]
    assert_refused(try_get_task(other_agents[0], other_tasks[0]), 503)

    assert_success(get_owner_client(revoked_agent).post(f"/relay/agents/{revoked_agent.id}/revoke"))
    assert_success(gateway.post(f"/relay/admin/tenants/{suspended_agent.owner}/suspend", gateway.admin_token))
    # These four reads need the whole capacity.
    for agent, task in 2 * list(zip(other_agents, other_tasks, strict=True)):
        start_stalled_read(agent, task)
    for reader in readers:
        with pytest.raises((IncompleteRead, ConnectionError)):
            reader.response.read()
