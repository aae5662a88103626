"""Runs `hubctl` as one user, with its own home directory, credential store and working directory."""

import json
import subprocess
from pathlib import Path
from typing import Any

from .system import build_clean_env, find_binary, kill_processes, list_descendants, make_unique_name


class Hubctl:
    def __init__(self, hub_url: str, directory: Path) -> None:
        self.directory = directory
        self.home = directory / "home"
        self.cwd = directory / "work"
        self.cwd.mkdir(parents=True)
        user_home = directory / "user-home"
        user_home.mkdir()
        self.env: dict[str, Any] = {"A2A_HUB_URL": hub_url, "A2A_HOME": self.home, "HOME": user_home}
        self._background_processes: list[subprocess.Popen] = []

    def run_command(
        self, *args: Any, stdin: str = "", status: int | None = 0, env: dict | None = None, timeout: float = 60
    ) -> subprocess.CompletedProcess:
        """Runs one command and asserts its exit `status` (None accepts any)."""
        result = subprocess.run(
            **self._build_popen_options(args, env), input=stdin, capture_output=True, text=True, timeout=timeout
        )
        assert status in (None, result.returncode), (
            f"hubctl {args} exited {result.returncode}:\n{result.stdout}{result.stderr}"
        )
        return result

    def run_json(self, *args: Any, **options: Any) -> Any:
        return json.loads(self.run_command("--json", *args, **options).stdout)

    def spawn(self, *args: Any, env: dict | None = None, **popen_options: Any) -> subprocess.Popen:
        """Starts a command that runs until `close`. Unless redirected, its output is in the result's `log_path`."""
        log_path = self.directory / f"{make_unique_name('hubctl')}.log"
        with log_path.open("wb") as log_file:
            options = {"stdin": subprocess.DEVNULL, "stdout": log_file, "stderr": log_file} | popen_options
            process = subprocess.Popen(**self._build_popen_options(args, env), **options)
        process.log_path = log_path
        self._background_processes.append(process)
        return process

    def close(self) -> None:
        for process in self._background_processes:
            if process.poll() is None:
                descendants = list_descendants(process.pid)
                process.kill()
                kill_processes(descendants)
                process.wait()

    def _build_popen_options(self, args: tuple, env: dict | None) -> dict[str, Any]:
        return {
            "args": [find_binary("hubctl"), *map(str, args)],
            "cwd": self.cwd,
            "env": build_clean_env(**self.env | (env or {})),
        }
