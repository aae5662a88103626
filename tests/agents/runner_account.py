"""A Unix account with a temporary home directory, which runs hubctl. Its secrets are dummy test values."""

import os
import shutil
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from harness import Hubctl, build_clean_env, find_binary

# Not `nobody`, because a user namespace reports unmapped ids as that id.
UNPRIVILEGED_UID = 54321
RUNNER_UIDS = [0, UNPRIVILEGED_UID] if os.geteuid() == 0 else [os.geteuid()]


class RunnerAccount(Hubctl):
    """Runs hubctl as `uid`, with `directory` as its home directory. `launcher` is a prefix for the command line."""

    def __init__(self, hub_url, directory, uid):
        super().__init__(hub_url, directory)
        self.directory = directory
        self.launcher = []
        self.home = directory / "settings/hubctl"
        self.env |= {"HOME": directory, "A2A_HOME": self.home, "XDG_CONFIG_HOME": None}
        self._user_options = {} if uid == os.geteuid() else {"user": uid, "group": uid, "extra_groups": []}
        self.executable = find_binary("hubctl")
        if self._user_options:
            # The checkout may be inside a directory that only root can access.
            self.executable = Path(shutil.copy(self.executable, directory))
            for path in (directory, self.cwd):
                os.chown(path, uid, uid)

    def run_shell(self, script):
        """Runs `script` as this account, outside hubctl, and returns its stdout."""
        options = {"cwd": self.cwd, "env": build_clean_env(**self.env), **self._user_options}
        result = subprocess.run(["sh", "-e"], input=script, capture_output=True, text=True, **options)
        assert result.returncode == 0, f"{script!r} exited with {result.returncode}: {result.stderr}"
        return result.stdout

    def write_private_file(self, path, text):
        self.run_shell(f"umask 077; mkdir -p {path.parent}; echo {text} > {path}")

    def start_shell_agent(self, agent, *options, env=None):
        """Serves `agent` with `sh`, so each prompt is the script to run."""
        arguments = ["agent", "--id", agent.id, "--exec", "exec sh", *options]
        return self.spawn(*arguments, env={"A2A_TOKEN": agent.token} | (env or {}))

    def _build_popen_options(self, args, env):
        command = [*self.launcher, self.executable, *map(str, args)]
        return super()._build_popen_options(args, env) | self._user_options | {"args": command}


@contextmanager
def create_account(hub, uid):
    # Other users cannot access pytest's own temporary directory.
    with tempfile.TemporaryDirectory(prefix="hubctl-account-", ignore_cleanup_errors=True) as parent_directory:
        Path(parent_directory).chmod(0o755)
        with closing(RunnerAccount(hub.url, Path(parent_directory).resolve() / "user", uid)) as account:
            yield account
