"""Executable lookup, environments, port allocation, polling and process control."""

import os
import pwd
import random
import secrets
import shutil
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).resolve().parents[2]
BIN_DIR = Path(os.environ.get("HUB_BIN_DIR") or ROOT / "target/debug").resolve()
SEARCH_PATH = os.pathsep.join([os.environ["PATH"], str(ROOT / ".tools/bin")])

# Each pytest worker has a disjoint port range, because a port is allocated some time before it is bound.
_WORKER_INDEX = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_PORT_RANGE = range(12000 + _WORKER_INDEX, 32000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))
_allocated_ports: set[int] = set()


def find_binary(name: str) -> Path:
    """Returns the path of a project binary: `a2a-hub`, `hubctl`, `examples/greeter`."""
    path = BIN_DIR / name
    assert path.exists(), f"{path} is missing: run `make test`, or set HUB_BIN_DIR to the directory of the binaries"
    return path


def find_program(*names: str) -> Path:
    """Returns the path of the first external program in `names` that is installed."""
    debian_directories = sorted(
        Path("/usr/lib/postgresql").glob("*/bin"), key=lambda directory: float(directory.parent.name), reverse=True
    )
    for name in names:
        if path := shutil.which(name, path=os.pathsep.join([SEARCH_PATH, *map(str, debian_directories)])):
            return Path(path)
    raise AssertionError(f"{names[0]} is not installed: run scripts/setup-tests.sh")


def build_clean_env(**settings: Any) -> dict[str, str]:
    """Returns this process's environment without the developer's own hub settings, plus `settings` (None unsets)."""
    inherited_env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("A2A_", "AWS_", "OTEL_", "MINIO_", "PG"))
    }
    merged_env = inherited_env | {"PATH": SEARCH_PATH, "AWS_EC2_METADATA_DISABLED": "true"} | settings
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in merged_env.items()
        if value is not None
    }


def get_unprivileged_options() -> dict[str, Any]:
    """Returns the `Popen` arguments that drop root privileges, or an empty dict for a non-root user."""
    if os.geteuid() != 0:
        return {}
    nobody_user = pwd.getpwnam("nobody")
    return {"user": nobody_user.pw_uid, "group": nobody_user.pw_gid, "extra_groups": []}


def find_free_port() -> int:
    """Returns a free loopback port below the ephemeral range, so no outgoing connection binds it during a restart."""
    while True:
        port = random.SystemRandom().choice(_PORT_RANGE)
        if port not in _allocated_ports:
            with socket.socket() as probe_socket, suppress(OSError):
                probe_socket.bind(("127.0.0.1", port))
                _allocated_ports.add(port)
                return port


def make_unique_name(prefix: str) -> str:
    return f"{prefix}-{secrets.token_hex(5)}"


def get_poll_interval(elapsed_seconds: float) -> float:
    """Returns a quarter of `elapsed_seconds`, from 0.05 to 0.25 s. Most polls are requests, which use CPU."""
    return min(max(elapsed_seconds / 4, 0.05), 0.25)


def wait_until(
    condition: Callable[[], Any], timeout: float = 20, description: str = "", interval: float | None = None
) -> Any:
    """Polls until `condition` returns a truthy value, and returns that value. Without `interval`, it backs off."""
    start_time = time.monotonic()
    while not (value := condition()):
        elapsed_seconds = time.monotonic() - start_time
        assert elapsed_seconds < timeout, (
            f"waited {timeout} s for {description or 'a condition'}; last value: {value!r}"
        )
        time.sleep(get_poll_interval(elapsed_seconds) if interval is None else interval)
    return value


def list_descendants(pid: int) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.NoSuchProcess:
        return []


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill_processes(processes: list[psutil.Process]) -> None:
    """Sends SIGKILL. psutil compares start times, so a process with a reused id is never signaled."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
