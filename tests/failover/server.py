"""A store's server process, which can be crashed and started again on the same port."""

import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from harness import build_clean_env, find_free_port, make_unique_name, wait_until
from harness.system import is_alive, kill_processes, list_descendants


class Server:
    def __init__(self, parent_directory: Path, name: str) -> None:
        self.name, self.port = name, find_free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.directory = parent_directory / make_unique_name(name)
        self.directory.mkdir()
        self.log_path = self.directory / "server.log"
        self.process: subprocess.Popen | None = None

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def spawn(self, command: list[Any], **options: Any) -> None:
        with self.log_path.open("ab") as log_file:
            options |= {"stdin": subprocess.DEVNULL, "stdout": log_file, "stderr": log_file}
            self.process = subprocess.Popen(
                list(map(str, command)), cwd=self.directory, env=build_clean_env(LC_ALL="C"), **options
            )

    def wait_for_probe(self, probe: Callable[[], Any], error_type: type[Exception]) -> None:
        """Waits until `probe` returns without raising `error_type`."""

        def is_ready() -> bool:
            assert self.running, f"{self.name} exited:\n{self.log_path.read_text()[-2000:]}"
            with suppress(error_type):
                probe()
                return True
            return False

        wait_until(is_ready, 90, f"{self.name} to start", interval=0.02)

    def list_processes(self) -> list[psutil.Process]:
        return [psutil.Process(self.process.pid), *list_descendants(self.process.pid)]

    def suspend(self) -> list[psutil.Process]:
        """Sends SIGSTOP to every process, and returns them."""
        # Suspends the parent first, so that it forks no child after the processes are listed.
        psutil.Process(self.process.pid).suspend()
        processes = self.list_processes()
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        return processes

    def crash(self) -> None:
        """Kills the server, if it is running. As in a machine failure, no process observes the exit of another."""
        if self.running:
            processes = self.suspend()
            kill_processes(processes[::-1])
            self.process.wait()
            wait_until(lambda: not any(map(is_alive, processes)), description=f"{self.name} to exit", interval=0.02)
