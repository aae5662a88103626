"""`a2a-hub restore` rejects an unsuitable backup or target without writing to the database, and can be repeated."""

import json
import os
import shutil
from contextlib import suppress
from types import SimpleNamespace

import pytest
from backup_helpers import (
    block_requests,
    create_backup,
    create_empty_hub,
    get_object_key,
    is_token_valid,
    run_command,
    spawn_command,
    wait_for_command,
)

from harness import assert_success, wait_until
from reliability.reliability_helpers import count_rows, execute_sql


@pytest.fixture(scope="module")
def source(make_module_hub, tmp_path_factory):
    hub = make_module_hub()
    caller, executor = hub.register_pair()
    task = caller.send(executor)
    uploads = {content: executor.upload(task, content, content.decode()) for content in (b"first", b"second")}
    task = caller.get_task(task)
    backup_path = create_backup(hub, tmp_path_factory.mktemp("backups"))
    hub.kill()
    return SimpleNamespace(**locals())


@pytest.fixture
def target(make_hub, source):
    return create_empty_hub(make_hub, source.backup_path, A2A_PUBLIC_URL=source.hub.url)


@pytest.fixture
def backup_copy(source, tmp_path):
    return shutil.copytree(source.backup_path, tmp_path / source.backup_path.name)


def assert_restore_fails(hub, backup_path, expected_text, **settings):
    """Returns the error output."""
    stderr = run_command(hub, "restore", backup_path, status=1, **settings).stderr
    assert expected_text in stderr
    if execute_sql(hub, "SELECT to_regclass('identity.tenant')") != [(None,)]:
        assert count_rows(hub, "identity.tenant") == 0
    return stderr


def assert_restore_succeeds(hub, source, backup_path=None):
    run_command(hub, "restore", backup_path or source.backup_path, "--keep-tokens")
    caller = source.caller.with_hub(hub.start())
    assert caller.get_task(source.task) == source.task
    assert [caller.get(upload["url"]).content for upload in source.uploads.values()] == list(source.uploads)


def wait_for_disconnection(hub):
    query = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'a2a-hub%'"
    wait_until(lambda: not execute_sql(hub, query), description="the hub's connections to close")


def test_a_database_with_tenants_is_rejected(source):
    wait_for_disconnection(source.hub)
    assert "tenants" in run_command(source.hub, "restore", source.backup_path, status=1).stderr
    assert count_rows(source.hub, "identity.agent_token") == 2


def test_a_database_with_only_an_account_is_rejected(source, target):
    target.start()
    assert_success(target.post("/relay/accounts", json={"userId": "cleo", "password": "a long password"}))
    target.kill()
    wait_for_disconnection(target)
    assert "accounts" in run_command(target, "restore", source.backup_path, status=1).stderr


def test_an_empty_database_is_rejected_only_while_a_hub_is_connected(source, target):
    target.start()
    assert_restore_fails(target, source.backup_path, "connected")
    assert not is_token_valid(target, source.caller.token)
    target.kill()
    wait_for_disconnection(target)
    assert_restore_succeeds(target, source)


def test_a_different_secret_key_is_rejected(source, target):
    stderr = assert_restore_fails(target, source.backup_path, "A2A_SECRET_KEY", A2A_SECRET_KEY="k" * 48)
    assert "k" * 48 not in stderr and target.settings["A2A_SECRET_KEY"] not in stderr


def test_a_backup_of_a_newer_release_is_rejected(target, backup_copy):
    manifest_path = backup_copy / "manifest.json"
    manifest = json.loads(manifest_path.read_text())
    newer_schemas = manifest["schemas"] | {"router": manifest["schemas"]["router"] | {"version": 1000}}
    for changes in ({"format": manifest["format"] + 1}, {"schemas": newer_schemas}):
        manifest_path.write_text(json.dumps(manifest | changes))
        assert_restore_fails(target, backup_copy, "newer release")


def invert_middle_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0xFF
    path.write_bytes(content)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-3])


def test_corrupt_data_is_rejected_and_an_intact_backup_is_then_restored(source, target, backup_copy):
    file_key = get_object_key(source.uploads[b"second"])
    [file_path] = backup_copy.glob(f"files/*{file_key}")
    for path, expected_text in [(file_path, file_key), (backup_copy / "database/router.task.zst", "router.task")]:
        original_content = path.read_bytes()
        for corrupt_file in (invert_middle_byte, truncate_file, type(path).unlink):
            corrupt_file(path)
            assert_restore_fails(target, backup_copy, expected_text)
            path.write_bytes(original_content)
    assert_restore_succeeds(target, source, backup_copy)


def test_a_directory_without_a_complete_backup_is_rejected(target, backup_copy):
    (backup_copy / "manifest.json").unlink()
    for path in (backup_copy, backup_copy.parent, backup_copy.parent / "missing"):
        assert_restore_fails(target, path, str(path))


def try_open_fifo(path):
    """Returns a descriptor for writing, or None while no process is reading `path`."""
    with suppress(OSError):
        return os.open(path, os.O_WRONLY | os.O_NONBLOCK)


def test_a_restore_that_was_killed_while_copying_files_or_tables_can_be_repeated(source, target, backup_copy, s3_proxy):
    with (
        block_requests(s3_proxy, "PutObject", skipped_count=1) as is_blocked,
        spawn_command(target, "restore", source.backup_path, A2A_S3_ENDPOINT=s3_proxy.url) as process,
    ):
        is_copying_files = is_blocked.wait(60)
        process.kill()
    assert is_copying_files

    # The restore blocks on this FIFO, after it has loaded the tenants.
    table_path = backup_copy / "database/router.task.zst"
    table_path.unlink()
    os.mkfifo(table_path)
    with spawn_command(target, "restore", backup_copy) as process:
        try:
            descriptor = wait_until(lambda: try_open_fifo(table_path), 60, "the restore to open the table's file")
        finally:
            process.kill()
    os.close(descriptor)
    assert_restore_succeeds(target, source)


def test_a_hub_that_starts_during_a_restore_serves_the_restored_data(source, target, s3_proxy):
    with block_requests(s3_proxy, "PutObject") as is_blocked:
        process = spawn_command(target, "restore", source.backup_path, "--keep-tokens", A2A_S3_ENDPOINT=s3_proxy.url)
        assert is_blocked.wait(60)
        target.spawn()
        wait_until(lambda: "a restore is running" in target.read_log(), description="the hub to wait for the restore")
    wait_for_command(process)
    target.wait_until_ready()
    assert source.caller.with_hub(target).get_task(source.task) == source.task
