"""One tenant's share of the Postgres pools and of large reads. A lock keeps its queries in progress."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from isolation_helpers import (
    KIB,
    MIB,
    assert_refused,
    create_guest,
    hold_lock,
    send_large_task,
    start_request,
    wait_for_blocked_query,
)

from harness import assert_success, wait_until
from reliability.reliability_helpers import execute_sql

# Exceeds the size of every Postgres connection pool.
REQUEST_COUNT = 12


@pytest.fixture(scope="module")
def lockable_hub(make_module_hub):
    """No sweep runs, so only requests wait for the tests' locks."""
    return make_module_hub(A2A_SWEEP_INTERVAL=3600)


def query_every_pool(agent):
    task = agent.send(agent)
    for path in (f"/relay/tasks/{task['id']}", "/relay/my/agents", "/relay/contacts"):
        assert_success(agent.get(path))
    assert_success(agent.post("/relay/contexts"))
    agent.upload(None, b"content")


def test_a_tenant_holds_only_its_share_of_each_pool_and_another_tenant_is_served(lockable_hub):
    agent, channel_admin, uploader, other_agent = (lockable_hub.register() for _ in range(4))
    guest = create_guest(agent)
    task, channel_id = guest.send(agent), assert_success(channel_admin.post("/relay/contexts"))["id"]
    upload_options = {"files": {"file": ("file.bin", b"content")}}
    # For each pool: the lock, a request that waits for it, and the tenant's share of the connections.
    scenarios = {
        "identity": ("LOCK identity.audit", lambda _: agent.get("/relay/my/audit"), 4 // 2),
        "directory": ("LOCK directory.contact_request", lambda _: agent.get("/relay/contacts/requests"), 5 // 2),
        "router, with guests": (
            "LOCK router.task_file",
            lambda index: (agent, guest)[index % 2].get(f"/v1/outputs/{task['id']}/files/absent"),
            10 // 2,
        ),
        "router transactions": (
            f"SELECT FROM router.channel WHERE id = '{channel_id.removeprefix('c-')}' FOR UPDATE",
            lambda _: channel_admin.post(f"/relay/contexts/{channel_id}/members", {"agentId": channel_admin.id}),
            10 // 4,
        ),
        "artifacts": (
            "LOCK artifacts.idempotency",
            lambda index: uploader.post("/relay/artifacts", headers={"Idempotency-Key": str(index)}, **upload_options),
            6 // 2,
        ),
    }
    with ThreadPoolExecutor(REQUEST_COUNT * len(scenarios)) as pool, ExitStack() as locks:
        blocked_query_counters, futures = {}, {}
        for name, (statement, send_request, _) in scenarios.items():
            blocked_query_counters[name] = locks.enter_context(hold_lock(lockable_hub, statement))
            futures[name] = [pool.submit(send_request, index) for index in range(REQUEST_COUNT)]
        shares = {name: share for name, (*_, share) in scenarios.items()}

        def are_excess_requests_done():
            query_every_pool(other_agent)
            return all(sum(not future.done() for future in futures[name]) <= shares[name] for name in scenarios)

        wait_until(are_excess_requests_done, description="the requests beyond each share to end", interval=1)
        assert {name: count_blocked() for name, count_blocked in blocked_query_counters.items()} == shares
        for name in scenarios:
            responses = [future.result() for future in futures[name] if future.done()]
            assert len(responses) == REQUEST_COUNT - shares[name]
            for response in responses:
                assert_refused(response, 429)
    query_every_pool(agent)


def test_blocked_credential_checks_do_not_stop_cache_polls(lockable_hub, auto_close):
    cached_agent, *uncached_agents = (lockable_hub.register() for _ in range(REQUEST_COUNT))
    task = cached_agent.send(cached_agent)
    with hold_lock(lockable_hub, "LOCK identity.agent_token"):
        for agent in uncached_agents:
            auto_close(start_request(agent, "GET /relay/tasks"))
        # Without polls, the cache would have expired after 0.5 s.
        wait_for_blocked_query(lockable_hub, 1)
        wait_until(
            lambda: cached_agent.get(f"/relay/tasks/{task['id']}").status_code == 200,
            timeout=8,
            description="a cached credential to be accepted",
        )


@pytest.mark.parametrize(
    ("task_bytes", "expected_count"),
    [(40 * KIB, 4), (2 * MIB + KIB, 1)],
    ids=["4 reads in a gateway", "4 MiB in a router"],
)
def test_a_tenants_large_reads_beyond_its_share_wait_without_delaying_another_tenants(
    lockable_hub, auto_close, task_bytes, expected_count
):
    agent, other_agent = lockable_hub.register(), lockable_hub.register()
    task, other_task = send_large_task(agent, task_bytes), send_large_task(other_agent, 40 * KIB)
    with hold_lock(lockable_hub, "LOCK router.event") as count_blocked:
        readers = [
            auto_close(start_request(agent, f"GET /relay/tasks/{task['id']}")) for _ in range(expected_count + 2)
        ]
        wait_for_blocked_query(lockable_hub, 0.5)
        wait_until(lambda: count_blocked() >= expected_count, description=f"{expected_count} reads to start")
        readers.append(auto_close(start_request(other_agent, f"GET /relay/tasks/{other_task['id']}")))
        wait_until(lambda: count_blocked() > expected_count, description="the other tenant's read to start")
        assert count_blocked() == expected_count + 1
    assert [reader.read_status() for reader in readers] == [200] * len(readers)


def test_a_tenants_batched_reads_of_small_tasks_hold_only_its_share_of_the_pool(lockable_hub, auto_close):
    agent, other_agent, share = lockable_hub.register(), lockable_hub.register(), 10 // 2
    task, other_task, readers = agent.send(agent), other_agent.send(other_agent), []
    with hold_lock(lockable_hub, "LOCK router.event") as count_blocked:
        # Each read starts after the previous one is blocked, so that it forms its own batch.
        for _ in range(share + 1):
            wait_until(lambda: count_blocked() >= len(readers), description="the previous read to start")
            readers.append(auto_close(start_request(agent, f"GET /relay/tasks/{task['id']}")))
        wait_for_blocked_query(lockable_hub, 1)
        assert count_blocked() == share
        readers.append(auto_close(start_request(other_agent, f"GET /relay/tasks/{other_task['id']}")))
        wait_until(lambda: count_blocked() > share, description="the other tenant's read to start")
    assert [reader.read_status() for reader in readers] == [200] * len(readers)


def test_the_size_limit_of_a_list_page_includes_progress_messages(hub):
    agent = hub.register()
    for _ in range(3):
        agent.update_task(agent.send(agent), "working", "x" * 3 * MIB)
    page = assert_success(agent.call_a2a_method(agent, "ListTasks", {"pageSize": 100}))
    assert len(page["tasks"]) == 2 and page["nextPageToken"]


def test_a_transaction_writes_at_most_8_mib_of_one_tenant(lockable_hub):
    agent, other_agent = lockable_hub.register(), lockable_hub.register()
    send_options = {"parts": [{"data": "x" * (4 * MIB + KIB)}], "configuration": {"historyLength": 0}}
    with ThreadPoolExecutor(3) as pool, hold_lock(lockable_hub, "LOCK router.event") as count_blocked:
        other_send = pool.submit(other_agent.send, other_agent)
        wait_until(count_blocked, description="the writer to wait for the lock")
        large_sends = [pool.submit(agent.send, agent, **send_options) for _ in range(2)]
        # Without the 8 MiB tenant limit, both sends would be queued within 3 s, and form the next batch together.
        wait_for_blocked_query(lockable_hub, 3)
    other_send.result()
    task_ids = [send.result()["id"].removeprefix("t-") for send in large_sends]
    statement = "SELECT DISTINCT xmin::text FROM router.event WHERE task = ANY(%s::uuid[])"
    assert len(execute_sql(lockable_hub, statement, task_ids)) == 2
