"""The hub's downtime counts against no lease and no inactivity timeout, but does against `timeoutSeconds`."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest
from reliability_helpers import create_services, start_service

from harness import Proxy, get_state, get_text, wait_until
from reliability.product_timers import run_with_timer

# A gap in availability of up to this many seconds is not downtime.
DOWNTIME_THRESHOLD_SECONDS = 1
STOPPED_ROLES = ["gateway", "identity", "router"]


@contextmanager
def stop_process(service, is_killed=False):
    if is_killed:
        service.kill()
    else:
        service.stop()
    try:
        yield
    finally:
        service.spawn()


@contextmanager
def disconnect_proxy(proxy):
    proxy.drop_connections()
    try:
        yield
    finally:
        proxy.restore_traffic()


def run_outage(outage, duration, stopwatch, caller, executor):
    """Runs `outage` for more than `duration` seconds, and returns once the hub has processed the due timers."""
    deadline_task = caller.send(executor, metadata={"timeoutSeconds": duration})
    with outage, stopwatch.pause():
        time.sleep(duration + 0.5)
    caller.hub.wait_until_ready()

    def get_failed_task():
        response = caller.get(f"/relay/tasks/{deadline_task['id']}")
        return response.status_code == 200 and get_state(response.json()) == "FAILED" and response.json()

    assert "timeoutSeconds" in get_text(wait_until(get_failed_task, description="timeoutSeconds to elapse"))


def check_leases(hub, create_outage):
    def run_scenario(lease_seconds, stopwatch):
        hub.wait_until_ready()
        caller, executor = hub.register_pair()
        continued_task, abandoned_task = caller.send(executor), caller.send(executor)
        stopwatch.reset()
        leases = {
            claim["task"]["id"]: claim["lease"] for claim in executor.claim_tasks(max=2, leaseSeconds=lease_seconds)
        }

        def append_chunk(task, text, state=None):
            chunk = {"artifactId": "out", "append": True, "parts": [{"text": text}]}
            executor.update_task(task, state, lease=leases[task["id"]], artifacts=[chunk])

        append_chunk(continued_task, "before ")
        append_chunk(abandoned_task, "before ")
        run_outage(create_outage(), lease_seconds, stopwatch, caller, executor)
        append_chunk(continued_task, "after", "completed")
        assert get_state(caller.get_task(abandoned_task)) == "WORKING"
        stopwatch.stop()

        assert get_text(caller.get_task(continued_task)["artifacts"][0]) == "before after"
        assert "lease lapsed" in get_text(executor.claim_until_failed(abandoned_task, timeout=lease_seconds + 20))

    run_with_timer(run_scenario, margin=DOWNTIME_THRESHOLD_SECONDS)


def check_inactivity_timeouts(make_hub):
    def run_scenario(timeout, stopwatch):
        hub = make_hub(A2A_TASK_TIMEOUT=timeout, A2A_QUEUE_TIMEOUT=timeout)

        caller, executor = hub.register_pair()
        stopwatch.reset()
        tasks = {state: caller.send(executor) for state in ("SUBMITTED", "WORKING", "INPUT_REQUIRED")}
        executor.update_task(tasks["WORKING"], "working")
        executor.update_task(tasks["INPUT_REQUIRED"], "input_required", "Which one?")
        run_outage(stop_process(hub, is_killed=True), timeout, stopwatch, caller, executor)
        assert [get_state(caller.get_task(task)) for task in tasks.values()] == list(tasks)
        stopwatch.stop()

        for task in tasks.values():
            assert "Timed out" in get_text(caller.wait_for_state(task, "failed", timeout=timeout + 20))

    run_with_timer(run_scenario, margin=DOWNTIME_THRESHOLD_SECONDS)


@pytest.fixture(scope="module")
def scenario_futures(make_module_hub, stores):
    """The future of each scenario, by name. Scenarios mostly sleep, so they run concurrently, each on its own hub."""
    with Proxy(stores.postgres_port) as postgres_proxy, ThreadPoolExecutor(3 + len(STOPPED_ROLES)) as pool:
        restarted_hub, proxied_hub = make_module_hub(), make_module_hub(start=False)
        proxied_hub.restart(A2A_DATABASE_URL=postgres_proxy.rewrite_url(proxied_hub.settings["A2A_DATABASE_URL"]))
        futures = {
            "restart": pool.submit(check_leases, restarted_hub, partial(stop_process, restarted_hub)),
            "postgres outage": pool.submit(check_leases, proxied_hub, partial(disconnect_proxy, postgres_proxy)),
            "crash": pool.submit(check_inactivity_timeouts, make_module_hub),
        }
        for role in STOPPED_ROLES:
            services = create_services(make_module_hub)
            for service in services.values():
                start_service(service)
            futures[role] = pool.submit(check_leases, services["gateway"], partial(stop_process, services[role]))
        yield futures


def test_a_lease_survives_a_restart_and_expires_afterwards(scenario_futures):
    scenario_futures["restart"].result()


def test_a_lease_survives_a_postgres_outage_and_expires_afterwards(scenario_futures):
    scenario_futures["postgres outage"].result()


def test_inactivity_timeouts_survive_a_crash_and_expire_afterwards(scenario_futures):
    scenario_futures["crash"].result()


@pytest.mark.parametrize("role", STOPPED_ROLES)
def test_a_lease_survives_a_stopped_service_and_expires_afterwards(scenario_futures, role):
    scenario_futures[role].result()
