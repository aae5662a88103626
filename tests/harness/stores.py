"""One Postgres, Redis and MinIO for the whole test session."""

import base64
import hashlib
import hmac
import itertools
import os
import secrets
import signal
import socket
import subprocess
import threading
from functools import cached_property
from pathlib import Path
from typing import Any

import httpx
import psycopg

from .system import build_clean_env, find_binary, find_free_port, find_program, get_unprivileged_options, wait_until

REDIS_DATABASES = 1024


def build_scram_verifier(password: str) -> str:
    """Returns a verifier with 1 PBKDF2 iteration. The default of 4096 slows each connection of a debug build."""
    salt = secrets.token_bytes(16)
    salted_password = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, 1)
    stored_key = hashlib.sha256(hmac.digest(salted_password, b"Client Key", "sha256")).digest()
    server_key = hmac.digest(salted_password, b"Server Key", "sha256")
    return "SCRAM-SHA-256$1:{}${}:{}".format(
        *(base64.b64encode(value).decode() for value in (salt, stored_key, server_key))
    )


class Stores:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.password = secrets.token_hex(16)
        self.postgres_port, self.redis_port, self.s3_port = find_free_port(), find_free_port(), find_free_port()
        self.s3_endpoint = f"http://127.0.0.1:{self.s3_port}"
        self._servers: dict[str, subprocess.Popen] = {}
        self._hub_numbers = itertools.count(1)
        self._template_lock = threading.Lock()

    def start(self) -> None:
        self._start_minio()
        self._start_redis()
        self._start_postgres()
        self._wait_for_server("postgres", lambda: psycopg.connect(self.build_database_url("postgres")).close())
        self._wait_for_server("redis", lambda: socket.create_connection(("127.0.0.1", self.redis_port)).close())
        health_url = f"{self.s3_endpoint}/minio/health/cluster"
        self._wait_for_server("minio", lambda: httpx.get(health_url, verify=False).raise_for_status())

    def close(self) -> None:
        for name, server in self._servers.items():
            server.send_signal(signal.SIGQUIT if name == "postgres" else signal.SIGKILL)
            server.wait()

    def allocate_storage(self, is_migrated: bool = False) -> dict[str, str]:
        """Returns hub settings for an empty Postgres database, Redis database and bucket.

        With `is_migrated`, the database has the hub's schemas.
        """
        hub_number = next(self._hub_numbers)
        with self._template_lock:
            template_name = self._migrated_template if is_migrated else "template1"
        self._execute_sql(f"CREATE DATABASE hub_{hub_number} TEMPLATE {template_name}")
        if is_migrated:
            self._reset_origin(f"hub_{hub_number}")
        return {
            "A2A_DATABASE_URL": self.build_database_url(f"hub_{hub_number}"),
            "A2A_REDIS_URL": f"redis://:{self.password}@127.0.0.1:{self.redis_port}/{hub_number}",
            "A2A_S3_ENDPOINT": self.s3_endpoint,
            "A2A_S3_BUCKET": f"hub-{hub_number}",
            "AWS_ACCESS_KEY_ID": "hub-tests",
            "AWS_SECRET_ACCESS_KEY": self.password,
            "AWS_REGION": "us-east-1",
        }

    def drop_database(self, database_url: str) -> None:
        self._execute_sql(f"DROP DATABASE IF EXISTS {database_url.rpartition('/')[2]} WITH (FORCE)")

    def build_database_url(self, name: str) -> str:
        return f"postgres://hub:{self.password}@127.0.0.1:{self.postgres_port}/{name}"

    def create_s3_client(self) -> Any:
        """Returns a boto3 client for inspecting a hub's bucket."""
        import boto3  # Imported lazily: it is slow to load, and few tests need it.

        credentials = {"aws_access_key_id": "hub-tests", "aws_secret_access_key": self.password}
        return boto3.client("s3", endpoint_url=self.s3_endpoint, region_name="us-east-1", **credentials)

    def _execute_sql(self, statement: str) -> None:
        with psycopg.connect(self.build_database_url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def _reset_origin(self, database_name: str) -> None:
        """Prevents the hub from treating a copy of the template as a restored database."""
        with psycopg.connect(self.build_database_url(database_name)) as connection:
            for schema in ("identity", "directory", "router", "artifacts"):
                connection.execute(
                    f"UPDATE {schema}.database_origin"
                    f" SET origin = {schema}.get_database_origin(), writer_xid = pg_current_xact_id()::xid"
                )

    @cached_property
    def _migrated_template(self) -> str:
        """The name of a database that `a2a-hub migrate` has run on. Copying it is faster than migrating."""
        self._execute_sql("CREATE DATABASE migrated")
        env = build_clean_env(A2A_DATABASE_URL=self.build_database_url("migrated"))
        result = subprocess.run([find_binary("a2a-hub"), "migrate"], env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return "migrated"

    def _start_postgres(self) -> None:
        postgres_directory, user_options = (
            self.directory / "postgres",
            get_unprivileged_options(),
        )  # Postgres cannot run as root.
        postgres_directory.mkdir(mode=0o700)
        (postgres_directory / "password").write_text(build_scram_verifier(self.password))
        if user_options:
            for path in (postgres_directory, postgres_directory / "password"):
                os.chown(path, user_options["user"], user_options["group"])
        initdb_path = find_program("initdb").resolve()
        options = ["-D", "data", "-U", "hub", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale"]
        result = subprocess.run(
            [initdb_path, *options, "--no-sync"], cwd=postgres_directory, capture_output=True, text=True, **user_options
        )
        assert result.returncode == 0, result.stderr
        # No test crashes the machine, so this server does not need fsync.
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "max_connections=900", "fsync=off"]
        command = [initdb_path.with_name("postgres"), "-D", "data", "-p", self.postgres_port]
        self._spawn_server(
            "postgres", command + [f"--{setting}" for setting in settings], cwd=postgres_directory, **user_options
        )

    def _start_redis(self) -> None:
        command = [find_program("redis-server", "valkey-server"), "--bind", "127.0.0.1", "--port", self.redis_port]
        options = ["--save", "", "--databases", REDIS_DATABASES, "--requirepass", self.password]
        self._spawn_server("redis", command + options, cwd=self.directory)

    def _start_minio(self) -> None:
        env = build_clean_env(
            HOME=self.directory,
            MINIO_ROOT_USER="hub-tests",
            MINIO_ROOT_PASSWORD=self.password,
            MINIO_BROWSER="off",
            MINIO_UPDATE="off",
            GOGC=400,
        )
        address = f"127.0.0.1:{self.s3_port}"
        self._spawn_server(
            "minio", [find_program("minio"), "server", "--quiet", "--address", address, self.directory / "s3"], env=env
        )

    def _spawn_server(self, name: str, command: list, **options: Any) -> None:
        with (self.directory / f"{name}.log").open("wb") as log_file:
            self._servers[name] = subprocess.Popen(list(map(str, command)), stdout=log_file, stderr=log_file, **options)

    def _wait_for_server(self, name: str, probe: Any) -> None:
        def is_ready() -> bool:
            assert self._servers[name].poll() is None, (self.directory / f"{name}.log").read_text()
            try:
                probe()
            except (OSError, httpx.HTTPError, psycopg.OperationalError):
                return False
            return True

        wait_until(is_ready, 90, f"{name} to start")
