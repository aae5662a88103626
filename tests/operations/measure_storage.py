"""Prints the database, WAL and backup bytes per task, for the sizing section of docs/operations.md.

Each task is a blocking send through `/rpc` with an `Idempotency-Key`, which `hubctl agent --echo` completes.
"""

import secrets
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psycopg

from harness import Hubctl, HubFactory, Stores, build_clean_env, find_binary, get_state

TASK_COUNTS_BY_MESSAGE_BYTES = {256: 5000, 16 << 10: 2000, 1 << 20: 100}
CONCURRENCY = 4
SIZES_QUERY = "SELECT pg_database_size(current_database()), pg_current_wal_insert_lsn() - '0/0'"


def measure_backup_bytes(hub, directory):
    command = [find_binary("a2a-hub"), "backup", directory / "backups"]
    backup_path = Path(subprocess.check_output(command, env=build_clean_env(**hub.settings), text=True).strip())
    return sum(path.stat().st_size for path in backup_path.rglob("*") if path.is_file())


def measure_sizes(hub, directory):
    """Returns the bytes of the database, of all WAL so far, and of a backup."""
    with psycopg.connect(hub.settings["A2A_DATABASE_URL"], autocommit=True) as database:
        return *map(int, database.execute(SIZES_QUERY).fetchone()), measure_backup_bytes(hub, directory)


def measure_bytes_per_task(hub, directory, message_bytes, task_count):
    caller, executor = hub.register_pair()

    def complete_task(_):
        text = secrets.token_urlsafe(message_bytes)[:message_bytes]
        headers = {"Idempotency-Key": secrets.token_hex(16)}
        task = caller.send(executor, text, configuration={"blocking": True}, headers=headers)
        assert get_state(task) == "COMPLETED", task["status"]

    with closing(Hubctl(hub.url, directory)) as hubctl, ThreadPoolExecutor(CONCURRENCY) as pool:
        hubctl.spawn("agent", "--id", executor.id, "--echo", env={"A2A_TOKEN": executor.token})
        complete_task(None)
        initial_sizes = measure_sizes(hub, directory)
        list(pool.map(complete_task, range(task_count)))
    final_sizes = measure_sizes(hub, directory)
    return [(final - initial) // task_count for initial, final in zip(initial_sizes, final_sizes, strict=True)]


def main():
    with tempfile.TemporaryDirectory() as directory_name, closing(Stores(Path(directory_name))) as stores:
        # Under root, Postgres runs as `nobody`.
        stores.directory.chmod(0o711)
        stores.start()
        print("Message bytes", "Tasks", "Database", "WAL", "Backup", sep="\t")
        for message_bytes, task_count in TASK_COUNTS_BY_MESSAGE_BYTES.items():
            with closing(HubFactory(stores)) as make_hub:
                directory = stores.directory / str(message_bytes)
                sizes = measure_bytes_per_task(make_hub(), directory, message_bytes, task_count)
            print(message_bytes, task_count, *sizes, sep="\t", flush=True)


if __name__ == "__main__":
    main()
