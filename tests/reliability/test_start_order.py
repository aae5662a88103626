"""Services start before their dependencies, and connect when those become available."""

import random

import pytest
from reliability_helpers import ROLES, create_services, start_service

from harness import get_state

START_ORDERS = [ROLES, ROLES[::-1], *(random.Random(seed).sample(ROLES, len(ROLES)) for seed in (1, 2))]


def assert_file_round_trip(gateway):
    gateway.wait_until_ready()
    caller, executor = gateway.register_pair()
    task = caller.send(executor)
    uploaded_file = executor.upload(task, b"result")
    executor.update_task(task, "completed")
    assert (get_state(caller.get_task(task)), caller.get(uploaded_file["url"]).content) == ("COMPLETED", b"result")


@pytest.mark.parametrize("start_order", START_ORDERS, ids="-".join)
def test_services_form_a_hub_in_any_order_and_it_is_unready_until_the_required_ones_start(make_hub, start_order):
    services = create_services(make_hub)
    gateway = services["gateway"]
    for role in start_order:
        if gateway.running and role != "artifacts":
            assert (gateway.get("/healthz").status_code, gateway.get("/readyz").status_code) == (200, 503)
        start_service(services[role])
    assert_file_round_trip(gateway)


def test_services_that_start_before_every_store_wait_for_them(make_hub, make_proxy, stores):
    services = create_services(make_hub)
    ports = {"A2A_DATABASE_URL": stores.postgres_port, "A2A_REDIS_URL": stores.redis_port}
    proxies = {name: make_proxy(port) for name, port in (ports | {"A2A_S3_ENDPOINT": stores.s3_port}).items()}
    for proxy in proxies.values():
        proxy.drop_connections()
    for service in services.values():
        service.settings |= {name: proxy.rewrite_url(service.settings[name]) for name, proxy in proxies.items()}
        start_service(service)
    assert services["gateway"].get("/readyz").status_code == 503
    for proxy in proxies.values():
        proxy.restore_traffic()
    assert_file_round_trip(services["gateway"])
