"""What `a2a-hub backup` writes to its directory, and what it deletes there."""

import os
import re
import secrets
import stat
import time
from pathlib import Path

import pytest
from backup_helpers import (
    block_requests,
    create_backup,
    create_empty_hub,
    get_object_key,
    read_secrets,
    run_command,
    spawn_command,
    start_restored_hub,
    wait_for_command,
)

from harness import wait_until
from harness.hub import SECRET_SETTING_NAMES
from reliability.reliability_helpers import list_object_keys

SHORT_RETENTION_SETTINGS = {"A2A_RETENTION": 0.1, "A2A_SWEEP_INTERVAL": 0.1}
# Five checks of each file.
NO_DELETION_WINDOW_SECONDS = 0.5


@pytest.fixture(scope="module")
def hub(make_module_hub):
    return make_module_hub(**SHORT_RETENTION_SETTINGS)


@pytest.fixture(scope="module")
def agent(hub):
    return hub.register()


@pytest.fixture(scope="module")
def upload(agent):
    agent.upload(None, b"")
    return agent.upload(None, b"content")


def find_file(backup_path, upload):
    [path] = backup_path.glob(f"files/*{get_object_key(upload)}")
    return path


def test_a_backup_has_the_documented_layout_and_only_its_owner_can_read_it(hub, upload, tmp_path):
    previous_umask = os.umask(0)
    try:
        backup_path = create_backup(hub, tmp_path / "new" / "backups")
    finally:
        os.umask(previous_umask)
    assert backup_path.parent == tmp_path / "new" / "backups"
    assert re.fullmatch(r"\d{8}T\d{6}\.\d{3}Z", backup_path.name)
    assert {path.name for path in backup_path.iterdir()} == {"manifest.json", "database", "files", "secrets.env"}
    assert (backup_path / "database/router.task.zst").is_file()
    assert find_file(backup_path, upload).read_bytes() == b"content"
    paths = [backup_path, *backup_path.rglob("*")]
    assert {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in paths} == {(True, 0o700), (False, 0o600)}


def test_a_backup_has_the_secrets_that_are_set_and_no_store_credentials(hub, tmp_path):
    overrides = {"A2A_SECRET_KEY_SECONDARY": secrets.token_hex(24), "A2A_ADMIN_TOKEN": None}
    settings = {name: hub.settings[name] for name in SECRET_SETTING_NAMES} | overrides
    expected_secrets = {name: value for name, value in settings.items() if value}
    assert read_secrets(create_backup(hub, tmp_path, **overrides)) == expected_secrets


def test_the_secret_key_is_required_without_no_secrets(hub, tmp_path):
    stderr = run_command(hub, "backup", tmp_path, status=1, A2A_SECRET_KEY=None).stderr
    assert "A2A_SECRET_KEY" in stderr and "--no-secrets" in stderr
    assert list(tmp_path.iterdir()) == []
    assert (create_backup(hub, tmp_path, "--no-secrets", A2A_SECRET_KEY=None) / "manifest.json").exists()


def test_a_backup_without_secrets_is_usable_only_with_the_same_secret_key(hub, agent, upload, make_hub, tmp_path):
    backup_path = create_backup(hub, tmp_path, "--no-secrets")
    assert not (backup_path / "secrets.env").exists()
    assert hub.settings["A2A_SECRET_KEY"] not in (backup_path / "manifest.json").read_text()

    target = make_hub(start=False)
    assert "A2A_SECRET_KEY" in run_command(target, "restore", backup_path, "--keep-tokens").stdout
    assert target.spawn().wait(60) == 1
    assert "A2A_SECRET_KEY" in target.read_log()
    target.settings["A2A_SECRET_KEY"] = hub.settings["A2A_SECRET_KEY"]
    assert agent.with_hub(target.start()).get(upload["url"]).content == b"content"


def test_keep_deletes_older_backups_and_unchanged_files_are_hard_links(hub, agent, upload, s3_proxy, tmp_path):
    unrelated_path = tmp_path / "0-notes"
    unrelated_path.mkdir()
    first_path = create_backup(hub, tmp_path, "--keep", "2")
    new_upload = agent.upload(None, b"new")
    second_path = create_backup(hub, tmp_path, "--keep", "2", A2A_S3_ENDPOINT=s3_proxy.url)
    assert find_file(second_path, upload).samefile(find_file(first_path, upload))
    assert [request.key for request in s3_proxy.list_requests("GetObject")] == [get_object_key(new_upload)]

    third_path = create_backup(hub, tmp_path, "--keep", "2")
    assert sorted(tmp_path.glob("[!.]*")) == [unrelated_path, second_path, third_path]
    assert find_file(third_path, upload).read_bytes() == b"content"
    assert find_file(third_path, upload).stat().st_nlink == 2


def test_a_corrupt_file_of_the_previous_backup_is_downloaded_again(hub, upload, tmp_path):
    find_file(create_backup(hub, tmp_path), upload).write_bytes(b"CONTENT")
    assert find_file(create_backup(hub, tmp_path), upload).read_bytes() == b"content"


def test_a_wrong_secret_key_or_an_emptied_database_does_not_replace_a_backup(hub, agent, make_hub, tmp_path):
    backup_path = create_backup(hub, tmp_path)
    arguments = ["backup", tmp_path, "--keep", "1"]
    assert "A2A_SECRET_KEY" in run_command(hub, *arguments, status=1, A2A_SECRET_KEY="k" * 48).stderr
    assert str(backup_path) in run_command(make_hub(), *arguments, status=1).stderr
    assert list(tmp_path.iterdir()) == [backup_path]
    assert (backup_path / "manifest.json").exists()


def test_keep_must_be_at_least_one(hub, tmp_path):
    assert "--keep" in run_command(hub, "backup", tmp_path, "--keep", "0", status=2).stderr


def test_a_killed_backup_is_ignored_by_restore_and_by_keep(hub, agent, make_hub, s3_proxy, tmp_path):
    create_backup(hub, tmp_path)
    included_upload = agent.upload(None, b"included")
    complete_path = create_backup(hub, tmp_path)
    excluded_upload = agent.upload(None, b"excluded")
    with (
        block_requests(s3_proxy, "GetObject") as is_blocked,
        spawn_command(hub, "backup", tmp_path, "--keep", "1", A2A_S3_ENDPOINT=s3_proxy.url) as process,
    ):
        is_copying_files = is_blocked.wait(60)
        process.kill()
    assert is_copying_files
    assert len(list(tmp_path.glob("*/manifest.json"))) == 2

    target = create_empty_hub(make_hub, complete_path)
    output = run_command(target, "restore", tmp_path, "--keep-tokens")
    assert str(complete_path / "secrets.env") in output.stdout + output.stderr
    restored_agent = agent.with_hub(target.start())
    assert restored_agent.get(included_upload["url"]).content == b"included"
    assert restored_agent.get(excluded_upload["url"]).status_code == 404

    newest_path = create_backup(hub, tmp_path, "--keep", "2")
    assert sorted(path.parent for path in tmp_path.glob("*/manifest.json")) == [complete_path, newest_path]


def test_a_file_that_expires_during_a_backup_is_deleted_after_it(hub, s3, s3_proxy, tmp_path):
    caller, executor = hub.register_pair()
    task = caller.send(executor)
    expiring_upload = executor.upload(task, b"expiring")
    object_key = get_object_key(expiring_upload)
    with block_requests(s3_proxy, "GetObject") as is_blocked:
        process = spawn_command(hub, "backup", tmp_path, A2A_S3_ENDPOINT=s3_proxy.url)
        assert is_blocked.wait(60)
        assert "another backup" in run_command(hub, "backup", tmp_path, status=1).stderr
        executor.update_task(task, "completed")
        wait_until(
            lambda: caller.get(f"/relay/tasks/{task['id']}").status_code == 404, description="the task to expire"
        )
        time.sleep(NO_DELETION_WINDOW_SECONDS)
        assert object_key in list_object_keys(s3, hub)
    backup_path = Path(wait_for_command(process).stdout.strip())
    assert find_file(backup_path, expiring_upload).read_bytes() == b"expiring"
    wait_until(lambda: object_key not in list_object_keys(s3, hub), description="the file to be deleted")


def test_missing_and_corrupt_files_are_listed_and_the_rest_can_be_restored(make_hub, s3, tmp_path):
    hub = make_hub()
    agent, bucket = hub.register(), hub.settings["A2A_S3_BUCKET"]
    older_path = create_backup(hub, tmp_path)
    uploads = [agent.upload(None, b"content") for _ in range(6)]
    intact_upload, missing_upload, *corrupt_uploads = uploads
    s3.delete_object(Bucket=bucket, Key=get_object_key(missing_upload))
    for upload, content in zip(corrupt_uploads, [b"CONTENT", b"longer content", b"con", b""], strict=True):
        s3.put_object(Bucket=bucket, Key=get_object_key(upload), Body=content)

    output = run_command(hub, "backup", tmp_path, "--keep", "1", status=1)
    assert [upload for upload in uploads if get_object_key(upload) in output.stderr] == uploads[1:], output.stderr
    assert (older_path / "manifest.json").exists()

    restored_agent = agent.with_hub(start_restored_hub(make_hub, Path(output.stdout.strip()), "--keep-tokens"))
    assert restored_agent.get(intact_upload["url"]).content == b"content"
    assert restored_agent.get(corrupt_uploads[0]["url"]).status_code != 200
