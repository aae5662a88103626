"""Concurrent requests are batched into one router call, and each gets the same response as without batching."""

import json
import signal
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection

import pytest

from harness import assert_success, build_message, connect_agents, make_unique_name, wait_until
from operations.ops_port import OpsPort


@pytest.fixture(scope="module")
def ops_port():
    return OpsPort()


@pytest.fixture(scope="module")
def hub(make_module_hub, ops_port):
    return make_module_hub(A2A_OPS_LISTEN=ops_port.address)


def get_call_count(ops_port, method):
    return ops_port.sum_metric("rpc_server_call_duration_seconds_count", rpc_method=f"hub.v1.Router/{method}") or 0


@contextmanager
def send_concurrently(hub, requests):
    """Yields a connection per `(agent, path)` or `(agent, path, body)`. The hub is paused until all are sent."""
    with ExitStack() as stack:
        connections = [stack.enter_context(closing(HTTPConnection(hub.address, timeout=20))) for _ in requests]
        hub.process.send_signal(signal.SIGSTOP)
        try:
            for connection, (agent, path, *body) in zip(connections, requests, strict=True):
                headers = {"Authorization": f"Bearer {agent.token}", "Content-Type": "application/json"}
                connection.request("POST" if body else "GET", path, json.dumps(*body) if body else None, headers)
        finally:
            hub.process.send_signal(signal.SIGCONT)
        yield connections


def read_response(connection):
    response = connection.getresponse()
    return response.status, json.load(response)


def collect_responses(hub, requests):
    with send_concurrently(hub, requests) as connections:
        return list(map(read_response, connections))


def test_each_batched_read_gets_its_own_result_or_error(hub, ops_port):
    caller, executor = hub.register_pair()
    member, unrelated_agent, sibling = hub.register(), hub.register(), executor.register_sibling()
    guest, other_guest = (executor.with_token(executor.create_guest_token(subject)) for subject in ("one", "other"))
    connect_agents(caller, member)

    def submit_task(sender, text, **fields):
        params = {"message": build_message(text, **fields), "configuration": {"returnImmediately": True}}
        return assert_success(sender.call_a2a_method(executor, "SendMessage", params))["task"]

    small_task, large_task = (
        submit_task(caller, "small", contextId=make_unique_name("private")),
        submit_task(caller, "large" * 10_000),
    )
    shared_task, guest_task = submit_task(caller, "shared"), submit_task(guest, "of a guest")
    assert_success(caller.post(f"/relay/contexts/{shared_task['contextId']}/members", {"agentId": member.id}))
    executor.update_task(small_task, "working", "halfway")
    executor.update_task(small_task, "completed", "done")
    paths = [
        path
        for task in (
            small_task["id"],
            large_task["id"],
            shared_task["id"],
            guest_task["id"],
            "t-" + "0" * 32,
            "nonsense",
        )
        for path in (
            f"/agents/{executor.id}/tasks/{task}?historyLength=1",
            f"/agents/{executor.id}/a2a/tasks/{task}/output",
            f"/agents/{sibling.id}/tasks/{task}",
        )
    ]
    read_requests = [
        (reader, path) for path in paths for reader in (caller, executor, member, unrelated_agent, guest, other_guest)
    ]
    sequential_responses = [collect_responses(hub, [read_request])[0] for read_request in read_requests]
    assert {status for status, _ in sequential_responses} >= {200, 404}

    def are_reads_batched():
        initial_counts = {method: get_call_count(ops_port, method) for method in ("ServeBatch", "GetTask")}
        assert collect_responses(hub, read_requests) == sequential_responses
        batch_count, fallback_count = (
            get_call_count(ops_port, method) - initial_count for method, initial_count in initial_counts.items()
        )
        # Reads that need no `GetTask`: 2 routes * 3 small tasks * 2 parties.
        return batch_count < len(read_requests) // 4 and fallback_count <= len(read_requests) - 2 * 3 * 2

    wait_until(are_reads_batched, description="the reads to be batched")


def test_each_batched_update_gets_its_own_outcome(hub, ops_port):
    caller, executor = hub.register_pair()
    unrelated_agent = hub.register()

    def are_updates_batched():
        requests = []
        for state in ("TASK_STATE_COMPLETED", "TASK_STATE_FAILED", "TASK_STATE_REJECTED"):
            path = f"/relay/tasks/{caller.send(executor)['id']}/update"
            requests += [(agent, path, {"state": state}) for agent in (caller, executor, unrelated_agent)]
        initial_call_count = get_call_count(ops_port, "ServeBatch")
        responses = collect_responses(hub, requests)
        assert [status for status, _ in responses] == [403, 200, 404] * 3
        assert [body["state"] for _, body in responses[1::3]] == [body["state"] for *_, body in requests[1::3]]
        return get_call_count(ops_port, "ServeBatch") - initial_call_count in (1, 2)

    wait_until(are_updates_batched, description="the updates to be batched")


def test_a_disconnected_claim_gets_no_task_and_the_other_claims_of_its_batch_stay_pending(hub, ops_port):
    caller = hub.register()
    workers = [caller.register_sibling() for _ in range(12)]
    claims = [(worker, "/relay/tasks/claim", {"wait": 60, "leaseSeconds": 600}) for worker in workers]

    def are_claims_batched():
        for worker in workers:
            assert worker.claim_tasks() == []
        initial_call_count = get_call_count(ops_port, "ServeBatch")
        with send_concurrently(hub, claims) as connections:
            # Once a later request has completed, the gateway has processed the claims.
            assert caller.claim_tasks() == []
            for connection in connections[::2]:
                connection.close()
            for worker, connection in zip(workers[1::2], connections[1::2], strict=True):
                task = caller.send(worker)
                assert [claim["task"]["id"] for claim in read_response(connection)[1]["tasks"]] == [task["id"]]
        for worker in workers[::2]:
            task = caller.send(worker)
            assert [(claim["task"]["id"], claim["attempt"]) for claim in worker.claim_tasks(leaseSeconds=600)] == [
                (task["id"], 1)
            ]
        # Each sequential request is also a call: the caller's claim, a send per worker, and the repeated claims.
        sequential_call_count = 1 + len(workers) + len(workers[::2])
        return get_call_count(ops_port, "ServeBatch") - initial_call_count - sequential_call_count in (1, 2)

    wait_until(are_claims_batched, 60, "the claims to be batched")
