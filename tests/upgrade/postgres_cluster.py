"""A Postgres cluster with the role, database, authentication and file owner that format 1's `up` creates."""

import os
import pwd
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import build_clean_env, find_free_port
from harness.system import find_program, get_unprivileged_options


def get_postgres_program(name: str) -> Path:
    return find_program("initdb").resolve().with_name(name)


def get_postgres_user_options() -> dict:
    """Returns `Popen` arguments for the Postgres user of `up`: under root, `postgres` if it exists, else `nobody`."""
    if os.geteuid() != 0:
        return {}
    try:
        user = pwd.getpwnam("postgres")
    except KeyError:
        return get_unprivileged_options()
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


@contextmanager
def run_new_cluster(directory: Path, password: str, **environment: str) -> Iterator[str]:
    """Creates a cluster in `directory` and yields its URL while it runs. Other users need access to the parents."""
    user_options = get_postgres_user_options()
    directory.mkdir(mode=0o700)
    password_path = directory.with_name("postgres-password")
    password_path.write_text(password)
    if user_options:
        for path in (directory, password_path):
            os.chown(path, user_options["user"], user_options["group"])

    def run_program(name: str, *arguments: str) -> None:
        command = [get_postgres_program(name), "-D", directory, *arguments]
        env = build_clean_env(LC_ALL="C", **environment)
        result = subprocess.run(command, cwd=directory, env=env, capture_output=True, text=True, **user_options)
        assert result.returncode == 0, f"{name} exited with {result.returncode}:\n{result.stdout}{result.stderr}"

    run_program("initdb", "-U", "hub", "-A", "scram-sha-256", "-E", "UTF8", f"--pwfile={password_path}", "--no-sync")
    password_path.unlink()
    port = find_free_port()
    server_options = f"-p {port} --listen_addresses=127.0.0.1 --unix_socket_directories= --fsync=off"
    run_program("pg_ctl", "start", "--log=server.log", "-o", server_options)
    try:
        yield f"postgres://hub:{password}@127.0.0.1:{port}/postgres"
    finally:
        run_program("pg_ctl", "stop")
