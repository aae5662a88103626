"""The test harness's stores, with fsync and synchronous commit enabled in Postgres."""

from typing import Any

import psutil
import psycopg

from harness import Stores

# The sizes are those of `a2a-hub up`. If a setting is repeated, Postgres uses the last value.
DURABILITY_FLAGS = ["--fsync=on", "--synchronous_commit=on", "--shared_buffers=256MB", "--max_wal_size=2GB"]
# See `_preallocate_wal`.
WAL_SEGMENT_COUNT = 64
WAL_RETENTION_FLAGS = [f"--min_wal_size={WAL_SEGMENT_COUNT * 16}MB"]


class DurableStores(Stores):
    def start(self) -> None:
        super().start()
        for setting in ("fsync", "synchronous_commit"):
            assert self.execute_sql(f"SHOW {setting}") == "on", f"the Postgres setting {setting} is not `on`"
        self._preallocate_wal()

    def _preallocate_wal(self) -> None:
        """A long-running server recycles WAL segments. A new one blocks commits while it creates each segment."""
        for _ in range(WAL_SEGMENT_COUNT):
            self.execute_sql("SELECT pg_logical_emit_message(false, 'bench', ''), pg_switch_wal()")
        self.execute_sql("CHECKPOINT")

    def execute_sql(self, statement: str) -> Any:
        """Returns the first column of the first row, or None if `statement` has no result set."""
        with psycopg.connect(self.build_database_url("postgres"), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchone()[0] if cursor.description else None

    def get_process(self, name: str) -> psutil.Process:
        return psutil.Process(self._servers[name].pid)

    def _spawn_server(self, name: str, command: list, **options: Any) -> None:
        super()._spawn_server(
            name, command + (DURABILITY_FLAGS + WAL_RETENTION_FLAGS if name == "postgres" else []), **options
        )
