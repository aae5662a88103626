"""The state of a hub after `a2a-hub restore`, and after a restore with `pg_dump`."""

import signal
import subprocess
from types import SimpleNamespace

import pytest
from backup_helpers import (
    SMALLEST_15_DIGIT_SEQ,
    assert_gap_and_every_new_task,
    assert_no_gap,
    create_backup,
    create_empty_hub,
    is_token_valid,
    read_inbox_page,
    run_command,
    start_restored_hub,
)

from harness import assert_success, build_clean_env, get_state, wait_until
from harness.system import find_program
from reliability.reliability_helpers import execute_sql

READER_NAMES = ["newer", "older", "zero", "filtered", "registered_without_items"]


def run_postgres_program(name, hub, *arguments):
    command = [find_program("initdb").resolve().with_name(name), "--dbname", hub.settings["A2A_DATABASE_URL"]]
    result = subprocess.run([*command, *arguments], env=build_clean_env(), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.fixture(scope="module")
def source(make_module_hub, tmp_path_factory):
    """A hub that was backed up and dumped while running, processed more requests, and was killed."""
    hub, directory = make_module_hub(), tmp_path_factory.mktemp("backups")
    caller, executor = hub.register_pair()
    completed_task, open_task = caller.send(executor, "done"), caller.send(executor, "waiting")
    uploaded_file = executor.upload(completed_task, b"kept")
    executor.update_task(completed_task, "completed", "the answer")
    completed_task = caller.get_task(completed_task)
    revoked_agent, guest_token = executor.register_sibling(), executor.create_guest_token()
    renewed_agent = executor.register_sibling()
    task_token = assert_success(executor.post(f"/relay/tasks/{open_task['id']}/token"))["token"]
    readers = {name: caller.register_sibling() for name in READER_NAMES}
    old_tasks = {name: [caller.send(readers[name]) for _ in range(2)] for name in READER_NAMES[:-1]}

    backup_path, dump_path = create_backup(hub, directory), directory / "hub.dump"
    run_postgres_program("pg_dump", hub, "--format=custom", "--file", dump_path)

    executor.update_task(open_task, "completed")
    later_tasks = [caller.send(reader, "later") for reader in readers.values() for _ in range(3)]
    cursors = {name: read_inbox_page(reader, 0)["cursor"] for name, reader in readers.items()}
    assert_success(revoked_agent.post(f"/relay/agents/{revoked_agent.id}/revoke"))
    [token_entry] = assert_success(executor.get(f"/relay/agents/{executor.id}/tokens"))
    assert_success(executor.request("DELETE", f"/relay/agents/{executor.id}/tokens/{token_entry['id']}"))
    renewed_after_backup = executor.register_sibling(renewed_agent.id)
    jwks = assert_success(hub.get("/.well-known/jwks.json"))
    hub.kill()
    return SimpleNamespace(**locals())


def load_dump(create_hub, source):
    """Returns an unstarted hub with the dump in a new database, and the bucket of `source`."""
    settings = {"A2A_PUBLIC_URL": source.hub.url, "A2A_S3_BUCKET": source.hub.settings["A2A_S3_BUCKET"]}
    hub = create_empty_hub(create_hub, source.backup_path, **settings)
    run_postgres_program("pg_restore", hub, "--no-owner", "--single-transaction", source.dump_path)
    return hub


@pytest.fixture(scope="module", params=["restore --keep-tokens", "pg_dump"])
def restored_hub(request, make_module_hub, source):
    if request.param == "pg_dump":
        return load_dump(make_module_hub, source).start()
    return start_restored_hub(make_module_hub, source.backup_path, "--keep-tokens", A2A_PUBLIC_URL=source.hub.url)


def test_a_restore_contains_the_data_from_before_the_backup_only(source, restored_hub):
    caller, executor = source.caller.with_hub(restored_hub), source.executor.with_hub(restored_hub)
    assert caller.get_task(source.completed_task) == source.completed_task
    assert caller.get(source.uploaded_file["url"]).content == b"kept"
    assert assert_success(restored_hub.get("/.well-known/jwks.json")) == source.jwks
    assert {caller.get(f"/relay/tasks/{task['id']}").status_code for task in source.later_tasks} == {404}

    assert is_token_valid(restored_hub, source.task_token)

    # `open_task` was completed after the backup, so it runs a second time.
    [claim] = executor.claim_tasks(max=10)
    assert claim["task"]["id"] == source.open_task["id"]
    executor.update_task(source.open_task, "completed", lease=claim["lease"])
    assert get_state(caller.get_task(source.open_task)) == "COMPLETED"


def test_new_tenants_and_agents_get_unused_keys(source, restored_hub):
    caller, executor = restored_hub.register_pair()
    assert executor.read_inbox() == []
    assert caller.get(f"/relay/tasks/{source.completed_task['id']}").status_code == 404
    task = caller.send(executor)
    assert [item["snapshot"]["id"] for item in executor.read_inbox()] == [task["id"]]


@pytest.mark.parametrize("name", ["newer", "registered_without_items"])
def test_a_cursor_from_after_the_backup_gets_the_gap_flag_and_every_new_task(source, restored_hub, name):
    caller, reader = source.caller.with_hub(restored_hub), source.readers[name].with_hub(restored_hub)
    assert_gap_and_every_new_task(caller, reader, source.cursors[name])


@pytest.mark.parametrize(("name", "cursor"), [("zero", 0), ("older", 1)])
def test_a_cursor_from_before_the_backup_also_gets_the_restored_items(source, restored_hub, name, cursor):
    caller, reader = source.caller.with_hub(restored_hub), source.readers[name].with_hub(restored_hub)
    restored_task_ids = [item["snapshot"]["id"] for item in reader.read_inbox(cursor)]
    assert restored_task_ids == [task["id"] for task in source.old_tasks[name][cursor:]]
    assert_gap_and_every_new_task(caller, reader, cursor)


def test_a_filtered_reader_gets_the_gap_flag_before_any_new_item(source, restored_hub):
    caller, reader = source.caller.with_hub(restored_hub), source.readers["filtered"].with_hub(restored_hub)
    page = read_inbox_page(reader, source.cursors["filtered"], kinds="task_canceled")
    assert (page.get("gap"), page["items"]) == (True, [])
    assert page["cursor"] >= SMALLEST_15_DIGIT_SEQ

    task = caller.cancel(caller.send(reader))
    page = read_inbox_page(reader, page["cursor"], kinds="task_canceled")
    assert not page.get("gap")
    assert [(item["kind"], item["snapshot"]["id"]) for item in page["items"]] == [("task_canceled", task["id"])]


def test_credentials_revert_to_their_state_at_the_backup(source, restored_hub):
    invalidated_tokens = [source.revoked_agent.token, source.guest_token, source.renewed_agent.token]
    assert [is_token_valid(restored_hub, token) for token in invalidated_tokens] == [True] * 3
    assert not is_token_valid(restored_hub, source.renewed_after_backup.token)

    assert_success(restored_hub.post(f"/relay/agents/{source.revoked_agent.id}/revoke", source.executor.user_token))
    assert not is_token_valid(restored_hub, source.revoked_agent.token)


def test_a_restart_or_a_table_rewrite_after_a_restore_creates_no_second_gap(restored_hub):
    caller, executor = restored_hub.register_pair()
    caller.send(executor)
    cursor = read_inbox_page(executor, 0)["cursor"]
    restored_hub.kill()
    execute_sql(restored_hub, "VACUUM (FULL, FREEZE) router.database_origin")
    restored_hub.start()
    assert_no_gap(caller, executor, cursor)


@pytest.mark.parametrize("is_in_place", [False, True], ids=["restore", "restore --in-place"])
def test_a_restore_ends_agent_guest_and_task_tokens_and_owners_register_again(source, make_hub, is_in_place):
    if is_in_place:
        hub = load_dump(make_hub, source)
        run_command(hub, "restore", "--in-place")
        hub.start()
    else:
        hub = start_restored_hub(make_hub, source.backup_path)
    tokens = [source.revoked_agent.token, source.guest_token, source.renewed_agent.token, source.executor.token]
    assert [is_token_valid(hub, token) for token in [*tokens, source.task_token]] == [False] * 5

    executor = source.executor.with_hub(hub).register_sibling(source.executor.id)
    assert not is_token_valid(hub, source.task_token)
    assert is_token_valid(hub, assert_success(executor.post(f"/relay/tasks/{source.open_task['id']}/token"))["token"])
    assert [claim["task"]["id"] for claim in executor.claim_tasks(max=10)] == [source.open_task["id"]]
    assert is_token_valid(hub, executor.create_guest_token())
    caller, reader = (
        source.caller.with_hub(hub).register_sibling(agent.id) for agent in (source.caller, source.readers["newer"])
    )
    assert_gap_and_every_new_task(caller, reader, source.cursors["newer"])


def test_an_in_place_restore_forces_the_gap_on_a_database_with_an_unchanged_identity(make_hub):
    """A restored disk snapshot is such a database."""
    hub = make_hub()
    caller, executor = hub.register_pair()
    caller.send(executor)
    cursor = read_inbox_page(executor, 0)["cursor"]
    hub.kill()
    run_command(hub, "restore", "--in-place", "--keep-tokens")
    hub.start()
    assert_gap_and_every_new_task(caller, executor, cursor + 3)


def test_a_dump_that_is_loaded_under_a_running_hub_creates_the_gap(make_hub, tmp_path):
    hub = make_hub()
    caller, executor = hub.register_pair()
    run_postgres_program("pg_dump", hub, "--format=custom", "--file", tmp_path / "hub.dump")
    caller.send(executor)
    cursor = read_inbox_page(executor, 0)["cursor"]

    # The hub's periodic queries could deadlock with DROP TABLE. While it is stopped, its connections stay open.
    hub.process.send_signal(signal.SIGSTOP)
    run_postgres_program("pg_restore", hub, "--clean", "--single-transaction", tmp_path / "hub.dump")
    hub.process.send_signal(signal.SIGCONT)

    wait_until(
        lambda: executor.get(f"/relay/inbox/{executor.id}", params={"after": cursor}).json().get("gap"),
        description="the hub to detect the restore",
    )
    assert_gap_and_every_new_task(caller, executor, cursor)
