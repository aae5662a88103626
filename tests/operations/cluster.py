"""Runs each service as an `a2a-hub serve` process with its own settings, as in a cluster."""

import subprocess
from urllib.parse import urlsplit

from harness import build_clean_env, find_binary, find_free_port, get_state, wait_until

from .ops_port import INTERNAL_ROLES, ROLES, OpsPort


def run_migrations(hub):
    result = subprocess.run(
        [find_binary("a2a-hub"), "migrate"], env=build_clean_env(**hub.settings), capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


def configure_role(hub, role, host="127.0.0.1"):
    """Configures the unstarted `hub` to run `serve <role>`, and sets `hub.ops_port`."""
    hub.ops_port = OpsPort()
    hub.command = [find_binary("a2a-hub"), "serve", role]
    hub.settings |= {"A2A_LISTEN": f"{host}:{hub.port}", "A2A_OPS_LISTEN": hub.ops_port.address}
    return hub


def create_services(make_hub, origin="http://127.0.0.1", **settings):
    """Returns the five services of one hub by role, neither migrated nor started."""
    ports = {role: find_free_port() for role in INTERNAL_ROLES}
    urls = {f"A2A_{role.upper()}_URL": f"{origin}:{port}" for role, port in ports.items()}
    hubs = {"gateway": make_hub(start=False, **urls | settings)}
    hubs |= {role: make_hub(replica_of=hubs["gateway"], start=False, port=port) for role, port in ports.items()}
    return {role: configure_role(hubs[role], role) for role in ROLES}


def wait_until_live(*services):
    wait_until(lambda: all(service.ops_port.get_status("/healthz") == 200 for service in services), 60, "liveness")


def start_services(*services):
    for service in services:
        service.spawn()
    for service in services:
        service.ops_port.wait_until_ready()


def stop_services(*services):
    for service in services:
        service.process.terminate()
    for service in services:
        assert service.process.wait(20) == 0, service.read_log()


def complete_file_task(caller, executor):
    """Completes a task with a file artifact, which uses all five services and all three stores."""
    task = caller.send(executor, "request")
    uploaded_file = executor.upload(task, b"120,135,150")
    executor.update_task(task, "completed")
    assert get_state(caller.get_task(task)) == "COMPLETED"
    assert caller.get(urlsplit(uploaded_file["url"]).path).text == "120,135,150"
