"""`a2a-hub migrate` and `a2a-hub serve`, as a cluster runs them."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

from harness import build_clean_env, find_binary, find_free_port, get_state, wait_until

SERVICES = ["identity", "directory", "router", "artifacts"]
STORE_SETTINGS = ("A2A_DATABASE_URL", "A2A_REDIS_URL", "A2A_S3_", "AWS_")


def run_subcommand(hub, *args):
    return subprocess.run(
        [find_binary("a2a-hub"), *args], env=build_clean_env(**hub.settings), capture_output=True, timeout=60
    )


def configure_service(hub, service):
    hub.command = [find_binary("a2a-hub"), "serve", service]
    hub.settings["A2A_LISTEN"] = hub.address
    return hub


def test_concurrent_migrations_all_succeed_and_a_later_one_keeps_the_data(make_hub):
    hub = configure_service(make_hub(start=False), "all")
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: run_subcommand(hub, "migrate"), range(4)):
            assert result.returncode == 0, result.stderr

    caller, executor = hub.start().register_pair()
    task = caller.send(executor)
    assert run_subcommand(hub, "migrate").returncode == 0
    assert executor.get_task(task) == task
    assert hub.stop(timeout=10) == 0


def test_a_hub_on_an_unmigrated_database_is_not_ready_until_migrate_has_run(make_hub):
    hub = configure_service(make_hub(start=False), "all")
    hub.spawn()
    wait_until(lambda: "started" in hub.read_log())
    readiness_response = hub.get("/readyz")
    assert readiness_response.status_code == 503
    assert "migrate" in readiness_response.json()["hint"]
    registration = {"agentId": "early", "ownerUserId": "owner", "card": {"name": "early"}}
    assert hub.post("/relay/register", json=registration).status_code == 503

    assert run_subcommand(hub, "migrate").returncode == 0
    hub.wait_until_ready()
    caller, executor = hub.register_pair()
    assert caller.send(executor)["id"] == executor.wait_for_task()["id"]
    assert '"level":"ERROR"' not in hub.read_log()


def test_five_services_form_a_hub_whose_gateway_holds_no_store_credentials(make_hub):
    gateway = make_hub(start=False)
    assert run_subcommand(gateway, "migrate").returncode == 0
    ports = {name: find_free_port() for name in SERVICES}
    gateway.settings |= {f"A2A_{name.upper()}_URL": f"http://127.0.0.1:{port}" for name, port in ports.items()}
    services = {
        name: configure_service(make_hub(replica_of=gateway, port=ports[name], start=False), name) for name in SERVICES
    }
    gateway.settings = {name: value for name, value in gateway.settings.items() if not name.startswith(STORE_SETTINGS)}

    configure_service(gateway, "gateway").spawn()
    for service in services.values():
        service.spawn()
    gateway.wait_until_ready()
    caller, executor = gateway.register_pair()
    task = caller.send(executor)
    upload_url = wait_until(
        lambda: executor.try_upload_file(task, b"figures").json().get("url"), description="the artifacts service"
    )
    assert caller.get(upload_url).content == b"figures"

    services["router"].kill()
    assert caller.try_send_task(executor).status_code == 503
    services["router"].spawn()
    wait_until(
        lambda: executor.try_update_task(task, "completed").status_code == 200, description="the router to restart"
    )
    assert get_state(caller.get_task(task)) == "COMPLETED"
