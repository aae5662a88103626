"""`a2a-hub up` without settings: it runs its own stores and generates its own secrets."""

import os
import shutil
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil
import psycopg
import pytest

from harness import assert_success, find_binary, get_state, get_text, wait_until
from harness.stores import build_scram_verifier
from harness.system import get_unprivileged_options, is_alive

parametrize_split = pytest.mark.parametrize("split", [False, True], ids=["one process", "split"])


@pytest.fixture(scope="module")
def split_hub(make_module_hub):
    """A shared hub that runs its own stores, and one process per service. Never stop it."""
    return make_module_hub(own_stores=True, split=True)


@pytest.fixture(scope="module")
def template_directory(make_module_hub):
    """The data directory of a stopped hub, whose Postgres password verifier has 1 PBKDF2 iteration."""
    hub = make_module_hub(own_stores=True)
    port = (hub.data_dir / "postgres/postmaster.pid").read_text().splitlines()[3]
    password = read_secrets(hub)["A2A_STORE_PASSWORD"]
    with psycopg.connect(f"postgres://hub:{password}@127.0.0.1:{port}/postgres") as database:
        database.execute(f"ALTER ROLE hub PASSWORD '{build_scram_verifier(password)}'")
    hub.stop()
    return hub.data_dir


@pytest.fixture
def make_initialized_hub(make_hub, template_directory):
    """Like `make_hub(own_stores=True)`, but on a copy of `template_directory`, which avoids initdb and migrations."""

    def create_hub(split=False, start=True):
        hub = make_hub(own_stores=True, split=split, start=False)
        subprocess.run(["cp", "-a", template_directory, hub.data_dir], check=True)
        return hub.start() if start else hub

    return create_hub


def read_secrets(hub):
    return dict(line.split("=", 1) for line in (hub.data_dir / "secrets.env").read_text().splitlines() if "=" in line)


def create_test_data(hub):
    """Creates a completed task with a file, and a queued task. Returns a function that asserts they still exist."""
    caller, executor = hub.register_pair()
    completed_task, queued_task = caller.send(executor), caller.send(executor)
    upload = executor.upload(completed_task, b"figures")
    executor.update_task(completed_task, "completed", "attached")
    guest_token, first_seq = executor.create_guest_token(), executor.read_inbox()[0]["seq"]

    def assert_data_intact():
        assert get_text(caller.get_task(completed_task)) == "attached"
        assert caller.get(upload["url"]).content == b"figures"
        assert executor.wait_for_task(after=first_seq)["id"] == queued_task["id"]
        assert hub.get("/relay/whoami", guest_token).status_code == 200
        assert get_state(caller.send(executor)) == "SUBMITTED"

    return assert_data_intact


def read_page(agent, cursor):
    return assert_success(agent.get(f"/relay/inbox/{agent.id}", params={"after": cursor}))


def stop_and_assert_no_children(hub):
    children = hub.list_children()
    assert hub.stop(timeout=10) == 0
    wait_until(lambda: not any(map(is_alive, children)), timeout=10, description="the child processes to exit")


@parametrize_split
def test_sigterm_stops_all_processes_within_the_timeout_and_a_restart_keeps_the_data(make_initialized_hub, split):
    hub = make_initialized_hub(split)
    assert hub.url in wait_until(
        lambda: "hubctl" in hub.read_log() and hub.read_log(), description="the next steps to be printed"
    )
    services = [child for child in hub.list_children() if child.name() == "a2a-hub"]
    assert len(services) >= 4 if split else not services
    assert_data_intact = create_test_data(hub)

    with hub.register().stream_inbox() as stream:
        stop_and_assert_no_children(hub)
        stream.read_remaining_events()
    hub.start()
    assert_data_intact()


@parametrize_split
@pytest.mark.parametrize("children", [False, True], ids=["hub only", "hub and stores"])
def test_every_acknowledged_task_survives_kill_9(make_initialized_hub, split, children):
    hub = make_initialized_hub(split)
    assert_data_intact = create_test_data(hub)
    caller, executor = hub.register_pair()
    acknowledged_task_ids, initial_children, cursor = [], hub.list_children(), read_page(executor, 0)["cursor"]

    def send_until_killed():
        with suppress(httpx.TransportError):
            while hub.running and (response := caller.try_send_task(executor)).status_code == 200:
                acknowledged_task_ids.append(response.json()["result"]["id"])

    with ThreadPoolExecutor(4) as pool:
        sender_futures = [pool.submit(send_until_killed) for _ in range(4)]
        try:
            wait_until(lambda: len(acknowledged_task_ids) >= 20, interval=0.005)
        finally:
            hub.kill(children=children)
        for sender_future in sender_futures:
            sender_future.result()
    hub.start()

    assert_data_intact()
    items = executor.read_inbox(limit=1000)
    assert set(acknowledged_task_ids) <= {item["snapshot"]["id"] for item in items}
    assert [item["seq"] - cursor for item in items] == list(range(1, len(items) + 1))
    assert "gap" not in read_page(executor, cursor)
    stop_and_assert_no_children(hub)
    assert [process for process in initial_children if is_alive(process)] == []


def test_each_killed_child_is_restarted(make_initialized_hub):
    hub = make_initialized_hub(split=True)
    assert_data_intact = create_test_data(hub)

    def find_child(child_command):
        with suppress(psutil.NoSuchProcess):
            children = psutil.Process(hub.process.pid).children()
            return next((child for child in children if child_command in " ".join(child.cmdline())), None)

    def has_recovered():
        with suppress(AssertionError):
            assert_data_intact()
            return True

    def kill_child_and_assert_recovery(child_command):
        killed_child = find_child(child_command)
        killed_child.kill()
        wait_until(lambda: find_child(child_command) not in (None, killed_child), description=f"a new {child_command}")
        wait_until(has_recovered, 40, f"the hub to recover after {child_command} was killed")

    for child_command in ("postgres", "redis-server", "serve router"):
        kill_child_and_assert_recovery(child_command)
    stop_and_assert_no_children(hub)


def test_the_data_directory_may_be_under_a_private_directory(make_hub):
    hub = make_hub(own_stores=True, start=False)
    hub.data_dir.parent.chmod(0o700)
    assert_data_intact = create_test_data(hub.start())
    hub.restart()
    assert_data_intact()


def test_a_copy_of_a_stopped_hubs_data_directory_is_a_backup_whose_readers_get_a_gap(make_initialized_hub):
    hub = make_initialized_hub()
    assert_data_intact = create_test_data(hub)
    caller, executor = hub.register_pair()
    cursor = read_page(executor, 0)["cursor"]
    hub.stop()
    backup_directory = hub.data_dir.with_name("restored")
    subprocess.run(["cp", "-a", hub.data_dir, backup_directory], check=True)
    shutil.rmtree(hub.data_dir)
    hub.command[hub.command.index(hub.data_dir)] = backup_directory
    hub.start()
    assert_data_intact()
    task = caller.send(executor)
    page = read_page(executor, cursor)
    assert (page["gap"], [item["snapshot"]["id"] for item in page["items"]]) == (True, [task["id"]])


def test_an_unprivileged_user_can_run_a_hub(make_hub):
    hub = make_hub(own_stores=True, start=False)
    if user_options := get_unprivileged_options():
        home_directory = hub.data_dir.parent
        os.chown(home_directory, user_options["user"], user_options["group"])
        hub.command[0] = shutil.copy(
            find_binary("a2a-hub"), home_directory
        )  # The checkout may be inaccessible to that user.
        hub.popen_options |= user_options
        hub.settings["HOME"] = home_directory
    assert_data_intact = create_test_data(hub.start())
    assert psutil.Process(hub.process.pid).uids().effective != 0
    stop_and_assert_no_children(hub)
    hub.start()
    assert_data_intact()


def test_secrets_are_private_and_everything_listens_on_loopback(split_hub):
    assert stat.S_IMODE((split_hub.data_dir / "secrets.env").stat().st_mode) == 0o600
    secrets_by_name = read_secrets(split_hub)
    assert split_hub.get("/relay/admin/accounts", secrets_by_name["A2A_ADMIN_TOKEN"]).status_code == 200
    assert not any(value in split_hub.read_log() for value in secrets_by_name.values())

    listen_addresses = set()
    for process in [psutil.Process(split_hub.process.pid), *split_hub.list_children()]:
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            listen_addresses |= {
                connection.laddr.ip
                for connection in process.net_connections("tcp")
                if connection.status == psutil.CONN_LISTEN
            }
    assert listen_addresses == {"127.0.0.1"}


def test_a_second_hub_on_one_data_directory_exits_without_affecting_the_first(split_hub, make_hub):
    first_hub, second_hub = split_hub, make_hub(own_stores=True, start=False)
    assert_data_intact = create_test_data(first_hub)
    second_hub.command[second_hub.command.index(second_hub.data_dir)] = first_hub.data_dir

    assert second_hub.spawn().wait(30) != 0
    assert str(first_hub.data_dir) in second_hub.read_log()
    assert_data_intact()


def test_a_port_in_use_is_reported_and_no_process_remains(split_hub, make_hub):
    second_hub = make_hub(own_stores=True, port=split_hub.port, start=False)
    assert second_hub.spawn().wait(60) != 0
    assert second_hub.address in second_hub.read_log()
    remaining_processes = [
        process
        for process in psutil.process_iter(["cwd"])
        if (process.info["cwd"] or "").startswith(str(second_hub.data_dir))
    ]
    assert remaining_processes == []


def test_data_of_another_postgres_version_is_detected(make_initialized_hub):
    hub = make_initialized_hub(start=False)
    version_path = min(hub.data_dir.rglob("PG_VERSION"), key=lambda path: len(path.parts))
    version_path.write_text("11\n")

    assert hub.spawn().wait(30) != 0
    assert "Postgres 11" in hub.read_log()


def test_a_hub_with_external_stores_starts_no_child_process(make_hub):
    assert make_hub().list_children() == []


def test_git_ignores_the_hubs_files_in_the_data_directory(split_hub, tmp_path):
    split_hub.register().upload(None, b"content")
    (split_hub.data_dir / "unrelated.txt").touch()
    git_command = ["git", f"--git-dir={tmp_path / 'git'}", f"--work-tree={split_hub.data_dir}"]
    subprocess.run([*git_command, "init", "--quiet"], check=True)

    untracked_files = subprocess.check_output([*git_command, "ls-files", "--others", "--exclude-standard"], text=True)

    assert untracked_files.splitlines() == ["unrelated.txt"]
