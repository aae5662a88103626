"""Replicated Postgres and Redis, and one MinIO, each of which can be crashed and restarted."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import httpx
import psutil

from failover.postgres_servers import PostgresPair, PostgresServer, build_database_url
from failover.redis_servers import RedisServer, SentinelGroup
from harness import Stores


class ReplicatedStores(Stores):
    """The name `postgres` or `redis` selects the server that is currently writable."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self.postgres = PostgresPair(directory, self.password)
        self.redis = SentinelGroup(directory, self.password)

    def start(self) -> None:
        self.restart_server("minio")
        self.redis.start()
        self.postgres.start()

    def close(self) -> None:
        self.postgres.close()
        self.redis.close()
        super().close()

    def allocate_storage(self, is_migrated: bool = False) -> dict[str, str]:
        # Stream keys depend on the internal token, so hubs can share database 0.
        return super().allocate_storage(is_migrated) | {"A2A_REDIS_URL": self.redis.build_url()}

    def build_database_url(self, name: str) -> str:
        return f"{build_database_url(self.password, self.postgres.ports, name)}?target_session_attrs=read-write"

    def list_processes(self, name: str) -> list[psutil.Process]:
        if name == "minio":
            return [psutil.Process(self._servers[name].pid)]
        return self._get_writable_server(name).list_processes()

    def crash_server(self, name: str) -> None:
        if name == "minio":
            self._servers[name].kill()
            self._servers[name].wait()
        else:
            self._get_writable_server(name).crash()

    def restart_server(self, name: str) -> None:
        """Returns when the store accepts requests."""
        if name == "minio":
            self._start_minio()
            health_url = f"{self.s3_endpoint}/minio/health/cluster"
            self._wait_for_server(name, lambda: httpx.get(health_url, verify=False).raise_for_status())
        else:
            self._get_writable_server(name).start()

    def _get_writable_server(self, name: str) -> PostgresServer | RedisServer:
        return {"postgres": self.postgres.primary, "redis": self.redis.master}[name]


@contextmanager
def start_stores(stores_class: type[Stores] = ReplicatedStores, log_directory: Path | None = None) -> Iterator[Any]:
    """Copies the logs of the services, Postgres and Redis into `log_directory` on exit."""
    with tempfile.TemporaryDirectory(prefix="hub-chaos-", ignore_cleanup_errors=True) as directory:
        Path(directory).chmod(0o711)
        with closing(stores_class(Path(directory))) as stores:
            try:
                stores.start()
                yield stores
            finally:
                if log_directory:
                    for log_path in Path(directory).glob("*/*.log"):
                        (log_directory / f"{log_path.parent.name}.log").write_bytes(log_path.read_bytes())
