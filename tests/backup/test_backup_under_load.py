"""A backup of a hub under load is restored after its stores are destroyed."""

import os
import shutil

from backup_helpers import create_backup, read_secrets, run_command, start_restored_hub
from backup_load import SHORT_RETENTION_SETTINGS, Load

from harness.hub import PERMISSIVE_SETTINGS
from reliability.reliability_helpers import list_object_keys


def create_backup_under_load(hub, directory, list_keys):
    """Returns the load, the backup's path, and the number of records that were acknowledged before the backup."""
    with Load(hub) as load:
        load.wait_for_expiry(list_keys)
        acknowledged_count = len(load.records)
        backup_path = create_backup(hub, directory)
    return load, backup_path, acknowledged_count


def test_external_stores_are_restored(make_hub, stores, s3, tmp_path):
    hub = make_hub(**SHORT_RETENTION_SETTINGS)
    load, backup_path, acknowledged_count = create_backup_under_load(hub, tmp_path, lambda: list_object_keys(s3, hub))

    hub.kill()
    stores.drop_database(hub.settings["A2A_DATABASE_URL"])
    for key in list_object_keys(s3, hub):
        s3.delete_object(Bucket=hub.settings["A2A_S3_BUCKET"], Key=key)
    s3.delete_bucket(Bucket=hub.settings["A2A_S3_BUCKET"])

    restored_hub = start_restored_hub(make_hub, backup_path, "--keep-tokens", A2A_PUBLIC_URL=hub.url)
    load.assert_restored(restored_hub, acknowledged_count)


def test_a_data_directory_is_restored_from_a_running_and_from_a_stopped_hub(make_hub, tmp_path):
    hub = make_hub(own_stores=True, **PERMISSIVE_SETTINGS, **SHORT_RETENTION_SETTINGS)
    original_secrets = read_secrets(hub.data_dir)
    del original_secrets["A2A_STORE_PASSWORD"]
    load, running_backup_path, acknowledged_count = create_backup_under_load(
        hub, tmp_path, lambda: os.listdir(hub.data_dir / "files/a2a-hub")
    )
    hub.stop()
    stopped_backup_path = create_backup(hub, tmp_path / "stopped")
    assert not (hub.data_dir / "postgres/postmaster.pid").exists()

    shutil.rmtree(hub.data_dir)
    run_command(hub, "restore", running_backup_path, "--keep-tokens")
    assert read_secrets(hub.data_dir).items() >= original_secrets.items()
    load.assert_restored(hub.restart(A2A_RETENTION=None), acknowledged_count)

    external_hub = start_restored_hub(make_hub, stopped_backup_path, "--keep-tokens", A2A_PUBLIC_URL=hub.url)
    load.assert_restored(external_hub, len(load.records))
