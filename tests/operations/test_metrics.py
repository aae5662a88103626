"""The metrics on the ops ports of the five services."""

import secrets
import time
from contextlib import contextmanager

import grpc
import pytest

from harness import assert_success, build_message, make_unique_name, wait_until
from isolation.isolation_helpers import set_limits
from operations.cluster import complete_file_task
from operations.ops_port import INTERNAL_ROLES, OpsPort, allocate_split_ports
from protocol.bindings import ALL_BINDINGS, A2aError, Grpc

REQUEST_COUNT = "http_server_request_duration_seconds_count"
CALL_COUNT = "rpc_server_call_duration_seconds_count"
OLDEST_TASK_AGE = "a2a_oldest_waiting_task_age_seconds"
WRITE_FAILURES = "a2a_write_failures_total"
SWEEP_INTERVAL_SECONDS = 0.2
MIB = 1 << 20


@pytest.fixture(scope="module")
def ports():
    return allocate_split_ports()


@pytest.fixture(scope="module")
def hub(make_module_hub, ports):
    """A shared hub. Each test must end with no waiting task and no open stream."""
    return make_module_hub(
        split=True, A2A_OPS_LISTEN=ports["gateway"].address, A2A_SWEEP_INTERVAL=SWEEP_INTERVAL_SECONDS
    )


@contextmanager
def assert_increase(port, name, expected_increase, **labels):
    initial_value = port.sum_metric(name, **labels) or 0
    yield
    port.wait_for_metric(name, initial_value + expected_increase, **labels)


def get_label_sets(port):
    return {
        (sample.name, *sorted(sample.labels.items()))
        for sample in port.read_samples()
        if sample.name.endswith("_count")
    }


def test_public_port_serves_no_metrics_and_ops_port_serves_no_api(hub, ports):
    assert hub.get("/metrics").status_code == hub.get("/metrics", hub.admin_token).status_code == 404
    assert ports["gateway"].get("/metrics").headers["Content-Type"].startswith("text/plain")
    assert ports["gateway"].get_status("/.well-known/jwks.json") == 404


def test_requests_are_counted_by_route_and_calls_by_method(hub, ports):
    caller, executor = hub.register_pair()
    task = caller.send(executor)
    route_labels = {"http_request_method": "POST", "http_route": "/relay/tasks/{id}/cancel"}
    method_labels = {"rpc_method": "hub.v1.Router/CancelTask"}
    with (
        assert_increase(ports["gateway"], REQUEST_COUNT, 3, http_response_status_code="200", **route_labels),
        assert_increase(ports["gateway"], REQUEST_COUNT, 1, http_response_status_code="404", **route_labels),
        assert_increase(ports["router"], CALL_COUNT, 3, rpc_response_status_code="OK", **method_labels),
        assert_increase(ports["router"], CALL_COUNT, 1, rpc_response_status_code="NOT_FOUND", **method_labels),
    ):
        for _ in range(3):
            caller.cancel(task)
        assert hub.register().post(f"/relay/tasks/{task['id']}/cancel").status_code == 404


def test_each_internal_service_records_call_and_pool_wait_durations(hub, ports):
    complete_file_task(*hub.register_pair())
    for role in INTERNAL_ROLES:
        samples = ports[role].read_samples()
        services = {sample.labels["rpc_method"].split("/")[0] for sample in samples if sample.name == CALL_COUNT}
        assert services == {f"hub.v1.{role.title()}"}
        assert ports[role].sum_metric("db_client_connection_wait_time_seconds_count") > 0


@pytest.mark.parametrize("state", ["completed", "failed", "canceled", "rejected"])
def test_a_terminal_task_is_counted_once(hub, ports, state):
    caller, executor = hub.register_pair()
    with (
        assert_increase(ports["router"], "a2a_tasks_ended_total", 1, state=state),
        assert_increase(ports["router"], "a2a_tasks_ended_total", 1),
    ):
        task = caller.send(executor)
        caller.cancel(task) if state == "canceled" else executor.update_task(task, state)
        assert executor.try_update_task(task, "completed").status_code == 409


def test_writes_are_counted_with_their_batches(hub, ports):
    caller, executor = hub.register_pair()
    with (
        assert_increase(ports["router"], "a2a_write_batch_size_sum", 3),
        assert_increase(ports["router"], "a2a_write_batch_size_count", 3),
        assert_increase(ports["router"], "a2a_write_batch_duration_seconds_count", 3),
    ):
        task = caller.send(executor)
        executor.update_task(task, "working")
        executor.update_task(task, "completed")


def test_waiting_task_age_increases_and_delivery_delay_is_recorded_on_claim(hub, ports):
    router, (caller, executor) = ports["router"], hub.register_pair()
    router.wait_for_metric(OLDEST_TASK_AGE, 0)
    initial_delay_sum = router.sum_metric("a2a_delivery_delay_seconds_sum") or 0
    start_time = time.time()
    with assert_increase(router, "a2a_delivery_delay_seconds_count", 1):
        task = caller.send(executor)
        wait_until(lambda: router.sum_metric(OLDEST_TASK_AGE) >= 1, description="the task's age to reach 1 s")
        age_seconds = router.sum_metric(OLDEST_TASK_AGE)
        [claim] = executor.claim_tasks()
        executor.update_task(task, "working", lease=claim["lease"])
    assert (
        1
        <= age_seconds
        <= router.sum_metric("a2a_delivery_delay_seconds_sum") - initial_delay_sum + 0.01
        <= time.time() - start_time + 0.02
    )
    router.wait_for_metric(OLDEST_TASK_AGE, 0)
    caller.cancel(task)


def test_queue_depth_counts_the_waiting_tasks_of_every_tenant(hub, ports):
    router, (caller, executor), other_agent = ports["router"], hub.register_pair(), hub.register()
    router.wait_for_metric("a2a_queued_tasks", 0)
    tasks, other_task = [caller.send(executor) for _ in range(3)], other_agent.send(other_agent)
    router.wait_for_metric("a2a_queued_tasks", 4)
    executor.update_task(tasks[0], "working")
    router.wait_for_metric("a2a_queued_tasks", 3)
    other_agent.cancel(other_task)
    for task in tasks:
        caller.cancel(task)
    router.wait_for_metric("a2a_queued_tasks", 0)


def test_stored_bytes_increase_by_the_size_of_a_message_and_a_file(hub, ports):
    caller, executor = hub.register_pair()

    def count_stored_mebibytes():
        kinds = ("database", "messages", "files")
        return {kind: (ports["router"].sum_metric("a2a_stored_bytes", kind=kind) or 0) / MIB for kind in kinds}

    wait_until(lambda: count_stored_mebibytes()["database"], description="the first measurement")
    initial_sizes = count_stored_mebibytes()
    caller.cancel(caller.send(executor, secrets.token_hex(MIB)))
    caller.upload(None, bytes(3 * MIB))

    def has_increased():
        increases = {kind: round(size - initial_sizes[kind]) for kind, size in count_stored_mebibytes().items()}
        return (increases["messages"], increases["files"]) == (2, 3) and increases["database"] >= 2

    wait_until(has_increased, description=f"an increase from {initial_sizes}")


def test_throttled_requests_are_counted_on_every_binding(hub, ports):
    caller, executor = hub.register_pair()
    set_limits(caller, activeTasks=1)
    task = caller.send(executor)
    with assert_increase(ports["gateway"], "a2a_throttled_requests_total", len(ALL_BINDINGS) + 1):
        # gRPC reports this error as RESOURCE_EXHAUSTED too, but it is not throttling.
        with pytest.raises(A2aError, match="TOO_LARGE"):
            Grpc(caller, executor).submit_task("x" * 4_000_001)
        assert caller.try_send_task(executor).status_code == 429
        for binding in ALL_BINDINGS:
            with pytest.raises(A2aError, match="TOO_MANY"):
                binding(caller, executor).submit_task()
    caller.cancel(task)


def test_a_rejected_write_is_not_a_write_failure(hub, ports):
    caller, executor = hub.register_pair()
    task = caller.cancel(caller.send(executor))
    assert executor.try_update_task(task, "completed").status_code == 409
    registration = {"agentId": caller.id, "ownerUserId": make_unique_name("owner"), "card": {"name": "Duplicate"}}
    assert hub.post("/relay/register", json=registration).is_client_error
    assert [ports[role].sum_metric(WRITE_FAILURES) for role in INTERNAL_ROLES] == [0] * 4


def test_only_an_expired_lease_is_counted_as_an_expiry(hub, ports):
    caller, executor = hub.register_pair()
    with assert_increase(ports["router"], "a2a_lease_expiries_total", 1):
        task = caller.send(executor)
        assert executor.claim_tasks(leaseSeconds=1)
        [second_claim] = executor.claim_tasks(wait=20)
        assert second_claim["attempt"] == 2
        executor.update_task(task, "completed", lease=second_claim["lease"])


def test_each_webhook_call_is_counted_by_its_outcome(hub, ports, webhook):
    caller, executor = hub.register_pair()
    initial_failure_count = ports["router"].sum_metric("a2a_push_attempts_total", outcome="failed")
    webhook.status = 500
    with assert_increase(ports["router"], "a2a_push_attempts_total", 1, outcome="delivered"):
        configuration = {"returnImmediately": True, "taskPushNotificationConfig": {"url": webhook.url}}
        result = assert_success(
            caller.call_a2a_method(
                executor, "SendMessage", {"message": build_message(), "configuration": configuration}
            )
        )
        executor.update_task(result["task"], "completed")
        webhook.wait_for_attempts(1)
        webhook.status = 200
        webhook.wait_for_completion()
    ports["router"].wait_for_metric(
        "a2a_push_attempts_total", initial_failure_count + len(webhook.attempts) - 1, outcome="failed"
    )


def test_streams_are_counted_while_they_are_open(hub, ports):
    gateway, (caller, executor) = ports["gateway"], hub.register_pair()
    task = caller.send(executor)
    subscribe_request = {"jsonrpc": "2.0", "id": 1, "method": "SubscribeToTask", "params": {"id": task["id"]}}
    gateway.wait_for_metric("a2a_open_streams", 0)
    with executor.stream_inbox(), hub.stream("/relay/events", caller.token):
        with hub.stream(executor.url, caller.token, subscribe_request):
            gateway.wait_for_metric("a2a_open_streams", 3)
            executor.update_task(task, "completed")
            gateway.wait_for_metric("a2a_open_streams", 2)
        assert hub.get(f"/relay/stream/{executor.id}", caller.token).status_code == 403
        assert gateway.sum_metric("a2a_open_streams") == 2
    gateway.wait_for_metric("a2a_open_streams", 0)


def test_unknown_paths_and_methods_create_no_series(hub, ports):
    agent = hub.register()

    def send_unknown_requests():
        name = make_unique_name("nonexistent")
        for path in (
            f"/{name}",
            f"/relay/{name}/x?{name}",
            f"/relay/tasks/{name}",
            f"/agents/{name}/",
            f"/agents/{name}/{name}",
        ):
            for method in ("GET", "POST", name.upper()):
                agent.request(method, path)
        agent.call_rpc_method(name, {})
        agent.post(f"/agents/{name}/tasks/{name}:{name}")
        with grpc.insecure_channel(hub.address, options=[("grpc.enable_http_proxy", 0)]) as channel:
            for method in (f"/lf.a2a.v1.A2AService/{name}", f"/{name}/{name}"):
                for metadata in ([], [("authorization", f"Bearer {agent.token}")]):
                    with pytest.raises(grpc.RpcError):
                        channel.unary_unary(method)(b"", metadata=metadata, timeout=20)

    send_unknown_requests()
    initial_label_sets = get_label_sets(ports["gateway"])
    send_unknown_requests()
    assert get_label_sets(ports["gateway"]) == initial_label_sets
    assert "nonexistent-" not in "".join(port.read_metrics() for port in ports.values()).lower()


def test_counters_start_at_zero_and_redis_is_reported_down_and_up_again(make_hub, make_proxy, stores):
    redis_proxy, ops_port = make_proxy(stores.redis_port), OpsPort()
    hub = make_hub(start=False, A2A_OPS_LISTEN=ops_port.address)
    hub.restart(A2A_REDIS_URL=redis_proxy.rewrite_url(hub.settings["A2A_REDIS_URL"]))

    def get_redis_up_values():
        return {sample.value for sample in ops_port.read_samples() if sample.name == "a2a_redis_up"}

    counter_names = ("a2a_tasks_ended_total", "a2a_lease_expiries_total", "a2a_push_attempts_total")
    assert [ops_port.sum_metric(name) for name in (*counter_names, "a2a_throttled_requests_total")] == [0] * 4
    assert [ops_port.sum_metric(WRITE_FAILURES, store=store) for store in ("postgres", "redis", "s3")] == [0] * 3
    caller, executor = hub.register_pair()

    wait_until(lambda: get_redis_up_values() == {1})
    redis_proxy.drop_connections()
    wait_until(lambda: get_redis_up_values() == {0})
    caller.send(executor)
    wait_until(lambda: ops_port.sum_metric(WRITE_FAILURES, store="redis"), description="a failed write to Redis")
    redis_proxy.restore_traffic()
    wait_until(lambda: get_redis_up_values() == {1})


def test_a_hub_without_a_metrics_reader_logs_no_error(make_hub):
    hub = make_hub()
    caller, executor = hub.register_pair()
    executor.update_task(caller.send(executor, "Hello"), "completed", "Done")
    hub.stop()
    assert '"level":"INFO"' in hub.read_log()
    assert '"level":"ERROR"' not in hub.read_log()
