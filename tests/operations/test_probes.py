"""Liveness, readiness and draining, on each process's ops port."""

import subprocess

import pytest

from harness import build_clean_env, wait_until
from operations.cluster import complete_file_task, create_services, run_migrations, start_services, wait_until_live
from operations.ops_port import INTERNAL_ROLES, ROLES


def test_services_are_unready_until_migrated_and_remain_ready_in_an_outage(make_hub, make_proxy, stores):
    services, postgres_proxy = create_services(make_hub), make_proxy(stores.postgres_port)
    gateway = services["gateway"]
    for service in services.values():
        service.settings["A2A_DATABASE_URL"] = postgres_proxy.rewrite_url(service.settings["A2A_DATABASE_URL"])
        service.spawn()
    wait_until_live(*services.values())
    assert [services[role].ops_port.get_status("/readyz") for role in ROLES] == [503] * 5

    run_migrations(gateway)
    for service in services.values():
        service.ops_port.wait_until_ready()
    complete_file_task(*gateway.register_pair())

    # If an outage removed every pod from its Service, clients would not receive a 503 with Retry-After.
    postgres_proxy.drop_connections()
    wait_until(lambda: gateway.get("/readyz").status_code == 503, description="the public /readyz to return 503")
    for service in services.values():
        assert (service.ops_port.get_status("/healthz"), service.ops_port.get_status("/readyz")) == (200, 200)
    assert gateway.get("/").status_code == 200
    assert gateway.get("/", headers={"Accept": "text/html"}).headers["Location"].endswith("/console/")

    for expected_value in (0, 1):
        for role in INTERNAL_ROLES:
            services[role].ops_port.wait_for_metric("a2a_postgres_up", expected_value)
        postgres_proxy.restore_traffic()
    assert gateway.ops_port.sum_metric("a2a_postgres_up") is None


def test_after_sigterm_each_process_is_unready_and_continues_to_serve(make_hub):
    """A2A_DRAIN_DELAY exceeds the test's duration. test_balancing.py covers the exit after the delay."""
    services = create_services(make_hub, A2A_DRAIN_DELAY=600)
    gateway = services["gateway"]
    run_migrations(gateway)
    start_services(*services.values())
    try:
        caller, executor = gateway.register_pair()
        for service in services.values():
            service.process.terminate()
            wait_until(
                lambda service=service: service.ops_port.get_status("/readyz") == 503, description="readiness to fail"
            )
            assert service.ops_port.get_status("/healthz") == 200
        assert gateway.get("/readyz").status_code == 503
        complete_file_task(caller, executor)
    finally:
        for service in services.values():
            service.kill()


@pytest.mark.parametrize(("name", "value"), [("A2A_OPS_LISTEN", "not an address"), ("A2A_DRAIN_DELAY", "not a number")])
def test_an_invalid_setting_is_reported_by_name(make_hub, name, value):
    gateway = create_services(make_hub)["gateway"]
    env = build_clean_env(**gateway.settings | {name: value})
    result = subprocess.run(gateway.command, env=env, capture_output=True, text=True, timeout=20)
    assert result.returncode == 1
    assert f"{name}:" in result.stderr
