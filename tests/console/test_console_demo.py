"""scripts/demo.sh, as `make demo` runs it."""

import os
import re
import signal
import subprocess

import httpx
import pytest
from playwright.sync_api import expect

from harness import BIN_DIR, ROOT, STAMP_URI, assert_success, build_clean_env, find_free_port, get_state, wait_until
from harness.system import is_alive, kill_processes, list_descendants

EXPECTED_EXECUTORS = {"editor", "reporter", "proofreader", "analyst", "archivist"}


@pytest.fixture
def demo(stores, tmp_path):
    # Not `tmp_path`, which the Postgres user cannot access when the tests run as root.
    directory, output_path = stores.directory / "demo", tmp_path / "output"
    directory.mkdir()
    env = build_clean_env(BIN_DIR=BIN_DIR, LISTEN=f"127.0.0.1:{find_free_port()}", TMPDIR=directory)
    with output_path.open("w") as output_file:
        process = subprocess.Popen(
            ROOT / "scripts/demo.sh",
            env=env,
            stdout=output_file,
            stderr=output_file,
            start_new_session=True,
            # A background job inherits an ignored SIGINT, which a shell cannot trap.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    yield process, output_path, directory
    if process.poll() is None:
        kill_processes(list_descendants(process.pid))
        process.kill()
        process.wait()


def test_the_demos_agents_complete_tasks_and_sigint_removes_all_processes_and_files(demo, make_tab):
    process, output_path, directory = demo
    wait_until(lambda: "Ctrl-C" in output_path.read_text() or process.poll() is not None, 120, "the demo to start")
    banner_match = re.search(r"at (\S+)/console/.*name: +(\S+).*Password: +(\S+)", output_path.read_text(), re.DOTALL)
    assert banner_match, output_path.read_text()
    url, user, password = banner_match.groups()

    tab = make_tab(url).open_route()
    tab.log_in(user, password)
    expect(tab.get_panel("Timeline")).to_contain_text("Completed")
    with httpx.Client(base_url=url, trust_env=False) as http_client:
        token = assert_success(http_client.post("/relay/accounts/login", json={"userId": user, "password": password}))[
            "ownerToken"
        ]

        def collect_completed_executors():
            tasks = assert_success(http_client.get("/relay/tasks", headers={"Authorization": f"Bearer {token}"}))
            return {task["metadata"][STAMP_URI]["to"] for task in tasks if get_state(task) == "COMPLETED"}

        wait_until(
            lambda: collect_completed_executors() == EXPECTED_EXECUTORS,
            60,
            "every agent to complete a task",
            interval=0.25,
        )
    tab.page.close()

    child_processes = list_descendants(process.pid)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(60) == 0, output_path.read_text()
    wait_until(lambda: not any(map(is_alive, child_processes)), description="the demo's processes to exit")
    assert list(directory.iterdir()) == []
