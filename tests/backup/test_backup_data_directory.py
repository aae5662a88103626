"""The data directory of `a2a-hub up`: copies of it, and restores into it."""

import os
import stat
import subprocess
from types import SimpleNamespace

import pytest
from backup_helpers import (
    assert_gap_and_every_new_task,
    assert_no_gap,
    create_backup,
    is_token_valid,
    read_inbox_page,
    read_secrets,
    run_command,
    start_restored_hub,
)

from harness import ROOT
from harness.system import SEARCH_PATH, get_unprivileged_options
from reliability.reliability_helpers import execute_sql


@pytest.fixture(scope="module")
def source(make_module_hub, tmp_path_factory):
    """A stopped hub with its own stores, and a copy of its data directory that lacks the last three tasks."""
    hub = make_module_hub(own_stores=True)
    caller, executor = hub.register_pair()
    task = caller.send(executor)
    upload = executor.upload(task, b"content")
    hub.stop()
    copy_path = hub.data_dir.with_name("copy")
    subprocess.run(["cp", "-a", hub.data_dir, copy_path], check=True)
    hub.start()
    for cursor in (1, 2, 3):
        assert_no_gap(caller, executor, cursor)
    cursor = read_inbox_page(executor, 0)["cursor"]
    backup_path = create_backup(hub, tmp_path_factory.mktemp("backups"))
    error_while_running = run_command(hub, "restore", backup_path, status=1).stderr
    hub.stop()
    return SimpleNamespace(**locals())


def test_a_copy_is_detected_and_readers_get_the_gap_flag(source, make_hub):
    hub = make_hub(own_stores=True, start=False)
    subprocess.run(["cp", "-a", source.copy_path, hub.data_dir], check=True)
    caller, executor = source.caller.with_hub(hub.start()), source.executor.with_hub(hub)
    assert caller.get(source.upload["url"]).content == b"content"
    assert_gap_and_every_new_task(caller, executor, source.cursor)


def test_an_in_place_restore_of_a_copy_ends_its_tokens(source, make_hub):
    hub = make_hub(own_stores=True, start=False)
    subprocess.run(["cp", "-a", source.copy_path, hub.data_dir], check=True)
    run_command(hub, "restore", "--in-place")
    assert not is_token_valid(hub.start(), source.executor.token)
    caller, executor = (agent.with_hub(hub).register_sibling(agent.id) for agent in (source.caller, source.executor))
    assert_gap_and_every_new_task(caller, executor, source.cursor)


def test_a_restore_rejects_a_data_directory_that_is_in_use_or_has_tenants(source):
    assert "connected" in source.error_while_running
    original_secrets = read_secrets(source.hub.data_dir)
    assert "tenants" in run_command(source.hub, "restore", source.backup_path, status=1).stderr
    assert read_secrets(source.hub.data_dir) == original_secrets


def test_a_backup_rejects_a_missing_data_directory(make_hub, tmp_path):
    hub = make_hub(own_stores=True, start=False)
    assert str(hub.data_dir) in run_command(hub, "backup", tmp_path, status=1).stderr
    assert not hub.data_dir.exists()
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def other_postgres_directory(stores):
    """The program directory of the Postgres version that tests/backup/setup.sh installs."""
    prefix = ROOT / ".tools/conda/other-postgresql"
    assert prefix.exists(), f"{prefix} is missing: run scripts/setup-tests.sh"
    # Under root, Postgres runs as another user, who may have no access to the checkout. It cannot be relocated.
    if get_unprivileged_options() and any(not path.stat().st_mode & stat.S_IXOTH for path in prefix.parents):
        prefix = stores.directory / prefix.name
        subprocess.run(["bash", ROOT / "tests/backup/setup.sh", prefix], check=True)
    return prefix / "bin"


def test_a_backup_is_restored_to_another_postgres_major_version_and_back(
    source, make_hub, other_postgres_directory, tmp_path
):
    search_path = os.pathsep.join([str(other_postgres_directory), SEARCH_PATH])
    other_hub = make_hub(own_stores=True, start=False, PATH=search_path)
    run_command(other_hub, "restore", source.backup_path, "--keep-tokens")
    assert stat.S_IMODE(other_hub.data_dir.stat().st_mode) == 0o700
    assert stat.S_IMODE((other_hub.data_dir / "secrets.env").stat().st_mode) == 0o600
    caller, executor = source.caller.with_hub(other_hub.start()), source.executor.with_hub(other_hub)
    assert_gap_and_every_new_task(caller, executor, source.cursor)
    new_upload = executor.upload(source.task, b"new content", "new.bin")
    expected_task, page = caller.get_task(source.task), read_inbox_page(executor, 0)

    backup_path = create_backup(other_hub, tmp_path)
    hub = start_restored_hub(make_hub, backup_path, "--keep-tokens", A2A_PUBLIC_URL=other_hub.url)
    caller, executor = caller.with_hub(hub), executor.with_hub(hub)
    assert caller.get_task(source.task) == expected_task
    assert [caller.get(upload["url"]).content for upload in (source.upload, new_upload)] == [b"content", b"new content"]
    assert [item["seq"] for item in executor.read_inbox()] == [item["seq"] for item in page["items"]]
    assert_gap_and_every_new_task(caller, executor, page["cursor"])

    versions = [int((entry.data_dir / "postgres/PG_VERSION").read_text()) for entry in (source.hub, other_hub)]
    [(final_version,)] = execute_sql(hub, "SELECT current_setting('server_version_num')::int / 10000")
    assert versions[0] != versions[1] != final_version
