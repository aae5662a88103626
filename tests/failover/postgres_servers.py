"""Postgres servers with streaming replication, and the steps of a failover manager such as Patroni."""

import os
import shutil
import signal
import subprocess
from pathlib import Path
from typing import Any

import psycopg
from psycopg import sql

from harness import build_clean_env, wait_until
from harness.stores import build_scram_verifier
from harness.system import find_program, get_unprivileged_options

from .server import Server

SERVER_SETTINGS = (
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "max_connections=300",
    "fsync=off",
    # Unlike POSIX shared memory, these files are deleted with the data directory after a crash.
    "dynamic_shared_memory_type=mmap",
    "wal_keep_size=256MB",
    "wal_retrieve_retry_interval=100ms",
)


def find_postgres_program(name: str) -> Path:
    return find_program("initdb").resolve().with_name(name)


def build_database_url(password: str, ports: list[int], database: str) -> str:
    return f"postgres://hub:{password}@{','.join(f'127.0.0.1:{port}' for port in ports)}/{database}"


class PostgresServer(Server):
    def __init__(self, parent_directory: Path, password: str) -> None:
        super().__init__(parent_directory, "postgres")
        self.password, self.data_directory = password, self.directory / "data"
        self._user_options = get_unprivileged_options()
        self._change_owner(self.directory)

    def build_url(self, database: str = "postgres") -> str:
        return build_database_url(self.password, [self.port], database)

    def execute_sql(self, statement: Any, *values: Any) -> list[tuple]:
        with psycopg.connect(self.build_url(), autocommit=True) as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description is not None else []

    def write_file(self, path: Path, content: bytes) -> None:
        """Writes a file that only the server's user can read."""
        path.write_bytes(content)
        path.chmod(0o600)
        self._change_owner(path)

    def initialize_data(self) -> None:
        self.write_file(self.directory / "password", build_scram_verifier(self.password).encode())
        authentication_options = ["-U", "hub", "--pwfile=password", "-A", "scram-sha-256"]
        self._run_program("initdb", *authentication_options, "-E", "UTF8", "--no-locale", "--wal-segsize=1")

    def copy_data(self, primary: "PostgresServer") -> None:
        shutil.rmtree(self.data_directory, ignore_errors=True)
        self._run_program("pg_basebackup", "--dbname", primary.build_url(), "--checkpoint=fast", "--no-manifest")

    def start(self, *settings: str) -> None:
        options = [f"--{setting}" for setting in (*SERVER_SETTINGS, *settings)]
        self.spawn([find_postgres_program("postgres"), "-D", "data", "-p", self.port, *options], **self._user_options)
        self.wait_for_probe(lambda: self.execute_sql("SELECT"), psycopg.OperationalError)

    def start_as_standby(self, primary: "PostgresServer") -> None:
        """Also clears `synchronous_standby_names`, so that the server can commit as soon as it is promoted."""
        settings = f"primary_conninfo = '{primary.build_url()}'\n"
        self.write_file(self.data_directory / "postgresql.auto.conf", settings.encode())
        self.write_file(self.data_directory / "standby.signal", b"")
        self.start()

    def stop(self) -> None:
        """Performs a fast shutdown, which first sends all WAL to a connected standby."""
        self.process.send_signal(signal.SIGINT)
        assert self.process.wait(60) == 0

    def close(self) -> None:
        """Performs an immediate shutdown, which releases the System V shared memory that SIGKILL would leak."""
        if self.running:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()

    def change_setting(self, name: str, value: str) -> None:
        self.execute_sql(sql.SQL("ALTER SYSTEM SET {} = {}").format(sql.Identifier(name), value))
        self.execute_sql("SELECT pg_reload_conf()")
        wait_until(lambda: self.execute_sql("SELECT current_setting(%s)", name) == [(value,)], description=name)

    def _change_owner(self, path: Path) -> None:
        if self._user_options:
            os.chown(path, self._user_options["user"], self._user_options["group"])

    def _run_program(self, name: str, *arguments: str) -> None:
        command = [find_postgres_program(name), "-D", "data", "--no-sync", *arguments]
        result = subprocess.run(
            command, cwd=self.directory, env=build_clean_env(), capture_output=True, text=True, **self._user_options
        )
        assert result.returncode == 0, f"{name} exited with {result.returncode}:\n{result.stderr}"


class PostgresPair:
    """A primary and a synchronous standby, which exchange roles at each promotion."""

    def __init__(self, parent_directory: Path, password: str) -> None:
        self.primary, self.standby = (PostgresServer(parent_directory, password) for _ in range(2))
        self.ports = [self.primary.port, self.standby.port]

    def start(self) -> None:
        self.primary.initialize_data()
        self.primary.start()
        self.restore_replication()

    def close(self) -> None:
        self.standby.close()
        self.primary.close()

    def restore_replication(self) -> None:
        """Rebuilds the standby if it is not running, and waits until it has every commit and is synchronous."""
        if not self.standby.running:
            self.standby.copy_data(self.primary)
            self.standby.start_as_standby(self.primary)
        self._wait_for_standby("state = 'streaming'")
        if self.primary.execute_sql("SHOW synchronous_standby_names") != [("*",)]:
            self.primary.change_setting("synchronous_standby_names", "*")
        self.wait_for_replay()

    def wait_for_replay(self) -> None:
        [(lsn,)] = self.primary.execute_sql("SELECT pg_current_wal_flush_lsn()::text")
        self._wait_for_standby(f"sync_state = 'sync' AND flush_lsn >= '{lsn}'")

    def disconnect_standby(self) -> None:
        """Makes replication asynchronous and stops it, so that a promotion loses all later commits."""
        self.wait_for_replay()
        self.primary.change_setting("synchronous_standby_names", "")
        self.standby.change_setting("primary_conninfo", "")
        wait_until(
            lambda: not self.standby.execute_sql("SELECT FROM pg_stat_wal_receiver"), description="replication to stop"
        )

    def demote_primary(self) -> None:
        """Restarts the primary as a standby of the other server. Both are read-only until `promote_standby`."""
        self.primary.stop()
        self.primary.start_as_standby(self.standby)

    def promote_standby(self) -> None:
        assert self.standby.execute_sql("SELECT pg_promote()") == [(True,)]
        self.primary, self.standby = self.standby, self.primary

    def _wait_for_standby(self, condition: str) -> None:
        statement = f"SELECT FROM pg_stat_replication WHERE {condition}"
        wait_until(lambda: self.primary.execute_sql(statement), 60, f"a standby with {condition}")
