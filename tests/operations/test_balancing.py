"""Calls are balanced over the addresses of a service's host name, and fail over along its list of URLs."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from harness import get_state, wait_until
from operations.cluster import (
    complete_file_task,
    configure_role,
    create_services,
    run_migrations,
    start_services,
    stop_services,
    wait_until_live,
)
from operations.hosts_file import HOST_NAME, HostsFile
from operations.ops_port import INTERNAL_ROLES
from protocol.bindings import JsonRpc

FIRST_ADDRESS, SECOND_ADDRESS = "127.0.0.2", "127.0.0.3"


def count_batch_calls(router):
    return (
        router.ops_port.sum_metric("rpc_server_call_duration_seconds_count", rpc_method="hub.v1.Router/ServeBatch") or 0
    )


def test_calls_are_balanced_as_routers_are_added_and_removed(make_hub, tmp_path):
    services, hosts_file = create_services(make_hub), HostsFile(tmp_path)
    gateway, port = services["gateway"], services["router"].port
    first_router = configure_role(services["router"], "router", FIRST_ADDRESS)
    second_router = configure_role(make_hub(replica_of=first_router, start=False, port=port), "router", SECOND_ADDRESS)
    first_router.settings["A2A_DRAIN_DELAY"] = 600
    gateway.settings["A2A_ROUTER_URL"] = f"http://{HOST_NAME}:{port}"
    hosts_file.mount_into(gateway)
    run_migrations(gateway)

    # A host name with no address simulates a Service whose pods are not ready.
    hosts_file.set_addresses()
    gateway.spawn()
    start_services(services["identity"], services["directory"], first_router, second_router)
    wait_until_live(gateway)
    caller, executor = gateway.register_pair()
    assert caller.try_send_task(executor).status_code == 503
    assert gateway.ops_port.get_status("/readyz") == 503
    hosts_file.set_addresses(FIRST_ADDRESS)
    gateway.ops_port.wait_until_ready()
    task = caller.send(executor)

    def measure_distribution(call_count=60):
        initial_first_count, initial_second_count = map(count_batch_calls, (first_router, second_router))
        for _ in range(call_count):
            caller.get_task(task)
        first_count, second_count = map(count_batch_calls, (first_router, second_router))
        return first_count - initial_first_count, second_count - initial_second_count

    assert measure_distribution() == (60, 0)

    hosts_file.set_addresses(FIRST_ADDRESS, SECOND_ADDRESS)
    wait_until(lambda: measure_distribution(4)[1], description="the second router to receive a call")
    assert min(measure_distribution()) >= 10

    # A crashed router remains in DNS temporarily. Calls fail over, and reach it again after it restarts.
    second_router.kill()
    wait_until(
        lambda: all(caller.get(f"/relay/tasks/{task['id']}").is_success for _ in range(30)),
        description="failover to the first router",
    )
    start_services(second_router)
    wait_until(
        lambda: caller.get(f"/relay/tasks/{task['id']}") and count_batch_calls(second_router),
        description="the restarted router to receive a call",
    )

    # A deleted pod receives SIGTERM before its address is removed from DNS. No call fails.
    first_router.process.terminate()
    wait_until(lambda: caller.send(executor) and measure_distribution(10) == (0, 10), description="the calls to move")
    assert measure_distribution(20) == (0, 20)
    assert first_router.running


@contextmanager
def run_continuously(operation):
    """Repeats `operation` on another thread, and raises its first exception when the block ends."""
    stop_event = threading.Event()

    def repeat_operation():
        while not stop_event.wait(0.02):
            operation()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(repeat_operation)
        try:
            yield
        finally:
            stop_event.set()
            future.result()


def test_calls_use_the_first_url_with_a_serving_replica_and_none_fails_in_a_rollout(make_hub, tmp_path):
    services, hosts_file = create_services(make_hub, A2A_DRAIN_DELAY=1), HostsFile(tmp_path)
    gateway = services["gateway"]
    preferred = {role: services[role] for role in INTERNAL_ROLES}
    fallbacks = {role: configure_role(make_hub(replica_of=gateway, start=False), role) for role in INTERNAL_ROLES}
    for role in INTERNAL_ROLES:
        url_list = f"{preferred[role].url},{fallbacks[role].url}"
        for service in (*preferred.values(), *fallbacks.values()):
            service.settings[f"A2A_{role.upper()}_URL"] = url_list
        # The first host has no address, like a headless Service whose absence is cached.
        gateway.settings[f"A2A_{role.upper()}_URL"] = f"http://{HOST_NAME}:{preferred[role].port},{url_list}"
    hosts_file.mount_into(gateway)
    run_migrations(gateway)
    start_services(gateway, *preferred.values(), *fallbacks.values())
    caller, executor = gateway.register_pair()

    def count_calls(replicas):
        return [
            replica.ops_port.sum_metric("rpc_server_call_duration_seconds_count") or 0 for replica in replicas.values()
        ]

    def list_called_roles(replicas):
        """Returns the roles in `replicas` that receive a call during a task and a search."""
        initial_counts = count_calls(replicas)
        complete_file_task(caller, executor)
        assert caller.get("/relay/agents").status_code == caller.get("/relay/my/audit").status_code == 200
        counts = zip(replicas, initial_counts, count_calls(replicas), strict=True)
        return [role for role, initial_count, count in counts if count > initial_count]

    wait_until(lambda: list_called_roles(fallbacks) == [], description="only the preferred replicas to receive calls")
    slow_agent = caller.register_sibling()
    with ThreadPoolExecutor(1) as pool, run_continuously(lambda: complete_file_task(caller, executor)):
        blocking_send = pool.submit(JsonRpc(caller, slow_agent).send_message)
        slow_task = slow_agent.wait_for_task()
        stop_services(*preferred.values())
        slow_agent.update_task(slow_task, "completed")
        assert (blocking_send.result()["id"], get_state(blocking_send.result())) == (slow_task["id"], "COMPLETED")
        assert list_called_roles(fallbacks) == list(INTERNAL_ROLES)
        start_services(*preferred.values())
        wait_until(lambda: list_called_roles(fallbacks) == [], description="calls to return to the preferred replicas")
