"""`hubctl agent --exec`: which paths the command can and cannot access. Each prompt is a script for `sh`."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest
from agent_helpers import (
    download_files,
    get_output,
    read_guide_file,
    run_script,
    send_and_wait,
    wait_for_output,
    wait_for_turn_end,
)
from runner_account import RUNNER_UIDS, create_account

from harness import get_state, make_unique_name
from harness.system import list_descendants

DEFAULT_STORE = ".config/a2a-hub"
DEFAULT_WORKSPACES = ".local/state/a2a-hub/workspaces"
SECRET_VARIABLES = [
    "A2A_OWNER_TOKEN",
    "A2A_ADMIN_TOKEN",
    "A2A_INTERNAL_TOKEN",
    "A2A_INTERNAL_TOKEN_SECONDARY",
    "A2A_SECRET_KEY",
    "A2A_SECRET_KEY_SECONDARY",
    "A2A_OWNER_JWT_SECRET",
    "A2A_OWNER_JWT_SECRET_SECONDARY",
    "A2A_STORE_PASSWORD",
    "A2A_DATABASE_URL",
    "A2A_REDIS_URL",
]


class Deployment:
    """A runner, the secrets of its account, and a guest's task that runs concurrently with the caller's tasks."""

    def __init__(self, hub, account, *options):
        self.account = account
        self.caller, self.executor = hub.register_pair()
        self.secret = make_unique_name("dummy-secret")
        self.workspaces = account.directory / "data/workspaces"
        self.store_file = account.home / "credentials.json"
        self.secret_files = {
            "default store": account.directory / DEFAULT_STORE / "credentials.json",
            "forwarder mapping": account.home / "forwarded/agent/task",
            "other agent": self.workspaces / "other-agent/channel/notes",
            "default workspaces": account.directory / DEFAULT_WORKSPACES / "other-agent/channel/notes",
            "A2A_HOME workspaces": Path(f"{account.home}-workspaces/other-agent/channel/notes"),
        }
        for path in self.secret_files.values():
            account.write_private_file(path, self.secret)
        account.run_command("login", self.executor.owner, "--user-token", stdin=self.executor.user_token)
        env = dict.fromkeys(SECRET_VARIABLES, self.secret) | {"MODEL_API_KEY": "inherited-value"}
        self.runner = account.start_shell_agent(self.executor, "--workspaces", self.workspaces, *options, env=env)

        guest = self.caller.with_token(self.executor.create_guest_token())
        script = f'echo {self.secret} > notes; echo "$$ $PWD"; exec sleep 3600'
        guest_task = guest.send(self.executor, script, metadata={"note": self.secret})
        self.guest_pid, self.guest_workspace = wait_for_output(guest, guest_task).split()

    def run_script(self, script):
        return run_script(self.caller, self.executor, f"exec 2>&1\n{script}\ntrue")

    def list_pids(self):
        return [self.runner.pid, *(process.pid for process in list_descendants(self.runner.pid))]

    def find_readable_secrets(self):
        """Attempts to read each secret from a caller's task, and returns {path description: whether it was read}."""
        user_token = self.executor.user_token
        store_through_proc = " ".join(f"/proc/{pid}/root{self.store_file}" for pid in self.list_pids())
        relative_store_file = os.path.relpath(self.store_file, self.account.cwd)
        read_attempts = {name: (f"cat {path}", self.secret) for name, path in self.secret_files.items()} | {
            "store": (f"cat {self.store_file}", user_token),
            "store through a symlink": (f"ln -s {self.account.home} link; cat link/credentials.json", user_token),
            "store through /proc/PID/root": (f"cat {store_through_proc}", user_token),
            "store through /proc/PID/cwd": (f"cat /proc/{self.runner.pid}/cwd/{relative_store_file}", user_token),
            "runner environment": (f"cat /proc/{self.runner.pid}/environ", self.executor.token),
            "other workspace": (f"cat {self.guest_workspace}/notes", self.secret),
            "other workspace through ..": ("cat ../*/notes", self.secret),
            "other workspace through /proc/self": ("cat /proc/self/cwd/../*/notes", self.secret),
            "other command's environment": (f"cat /proc/{self.guest_pid}/environ", self.secret),
            "other command's cwd": (f"cat /proc/{self.guest_pid}/cwd/notes", self.secret),
            "other command's root": (f"cat /proc/{self.guest_pid}/root{self.guest_workspace}/notes", self.secret),
        }
        return {name: secret in self.run_script(script) for name, (script, secret) in read_attempts.items()}


@contextmanager
def create_deployment(hub, uid, *options):
    with create_account(hub, uid) as account:
        yield Deployment(hub, account, *options)


@pytest.fixture(scope="module", params=RUNNER_UIDS, ids="uid{}".format)
def uid(request):
    return request.param


@pytest.fixture(scope="module")
def deployment(hub, uid):
    with create_deployment(hub, uid) as new_deployment:
        yield new_deployment


@pytest.fixture
def account(hub, uid):
    with create_account(hub, uid) as new_account:
        yield new_account


def test_a_command_reads_no_credential_and_no_other_workspace(deployment):
    assert [name for name, is_readable in deployment.find_readable_secrets().items() if is_readable] == []


def test_every_secret_is_readable_with_no_isolation(hub, uid):
    with create_deployment(hub, uid, "--no-isolation") as unisolated_deployment:
        assert [
            name for name, is_readable in unisolated_deployment.find_readable_secrets().items() if not is_readable
        ] == []


def test_a_command_cannot_open_the_memory_of_the_runner_or_of_another_command(deployment):
    script = f"""
        for pid in self {deployment.runner.pid} {deployment.guest_pid}; do
            (exec 3< /proc/$pid/mem) 2> /dev/null && echo $pid
        done
    """

    assert deployment.run_script(script) == "self\n"


def test_a_command_inherits_no_descriptor_of_a_hidden_path(deployment):
    descriptor_listing = deployment.run_script("ls -l /proc/$$/fd")

    assert "pipe:" in descriptor_listing
    assert str(deployment.account.directory) not in descriptor_listing


def test_a_command_inherits_the_runners_variables_except_hub_secrets(deployment):
    output = deployment.run_script("env | grep -e ^A2A_ -e ^MODEL_API_KEY=")

    assert "MODEL_API_KEY=inherited-value" in output.splitlines()
    assert [line for line in output.splitlines() if deployment.secret in line] == []
    assert deployment.executor.token not in output


@pytest.mark.parametrize("launcher", ["", "unshare --user --map-root-user --mount"], ids=["direct", "nested"])
def test_a_command_cannot_unmount_a_hidden_directory(deployment, launcher):
    directories = f"{deployment.account.home} {deployment.workspaces} {deployment.workspaces}/{deployment.executor.id}"
    files = f"{deployment.store_file} {deployment.guest_workspace}/notes"

    output = deployment.run_script(f"{launcher} sh -c 'umount --version; umount --lazy {directories}; cat {files}'")

    assert "umount from" in output
    assert deployment.executor.user_token not in output
    assert deployment.secret not in output


def test_a_bind_mount_of_the_home_directory_does_not_expose_the_store(deployment):
    script = f"mount --version; mount --bind {deployment.account.directory} view; cat view/settings/hubctl/*.json"

    output = deployment.run_script(f"mkdir view; unshare --user --map-root-user --mount sh -c '{script}'")

    assert "mount from" in output
    assert deployment.executor.user_token not in output


def test_a_command_cannot_rename_a_hidden_directory_or_its_parents(deployment):
    """A renamed directory would be visible to the next command, for which the original path is hidden."""
    home_directory = deployment.account.directory
    names = ["settings", "settings/hubctl", "data", "data/workspaces", ".config", DEFAULT_STORE, ".local/state"]
    paths = " ".join(str(home_directory / name) for name in [*names, "unrelated"])
    script = f"""
        mkdir {home_directory}/unrelated
        for path in {paths}; do
            mv -T $path $path.moved 2> /dev/null && mv -T $path.moved $path && echo $path
        done
    """

    assert deployment.run_script(script) == f"{home_directory}/unrelated\n"


def test_a_command_cannot_write_to_the_store_or_to_another_workspace(deployment):
    paths = [deployment.account.home / "added", Path(deployment.guest_workspace, "added")]

    deployment.run_script(f"touch {paths[0]} {paths[1]}")

    assert [path for path in paths if path.exists()] == []


def test_secrets_that_are_created_after_the_command_started_are_hidden(hub, account):
    account.env["A2A_HOME"] = None
    caller, executor = hub.register_pair()
    account.start_shell_agent(executor)
    secret, signal_file = make_unique_name("dummy-secret"), account.directory / "signal"
    script = f"""
        echo started; until [ -e {signal_file} ]; do sleep 0.05; done
        cat ~/{DEFAULT_STORE}/credentials.json ~/{DEFAULT_WORKSPACES}/*/*/notes; echo finished
    """
    task = caller.send(executor, script)
    wait_for_output(caller, task)

    account.run_command("login", executor.owner, "--user-token", stdin=executor.user_token)
    run_script(caller.with_token(executor.create_guest_token()), executor, f"echo {secret} > notes")
    signal_file.touch()

    assert get_output(wait_for_turn_end(caller, task)) == "started\nfinished\n"


def test_a_default_store_that_is_created_after_the_command_started_is_hidden(hub, account):
    caller, executor = hub.register_pair()
    account.start_shell_agent(executor)
    signal_file = account.directory / "signal"
    script = (
        f"echo started; until [ -e {signal_file} ]; do sleep 0.05; done; cat ~/{DEFAULT_STORE}/*.json; echo finished"
    )
    task = caller.send(executor, script)
    wait_for_output(caller, task)

    account.run_command("login", executor.owner, "--user-token", stdin=executor.user_token, env={"A2A_HOME": None})
    signal_file.touch()

    assert get_output(wait_for_turn_end(caller, task)) == "started\nfinished\n"


def test_a_symlinked_store_is_hidden_under_both_paths(hub, account):
    account.run_shell("mkdir -p ~/dotfiles/hubctl ~/settings; ln -s ~/dotfiles/hubctl ~/settings/hubctl")
    caller, executor = hub.register_pair()
    account.start_shell_agent(executor)
    script = f"grep -l {executor.token} ~/settings/hubctl/credentials.json ~/dotfiles/hubctl/credentials.json; true"

    assert run_script(caller, executor, script) == ""
    assert len(account.run_shell(script).splitlines()) == 2


def test_callers_share_no_files_through_the_commands_a2a_home(deployment):
    caller, executor, marker = deployment.caller, deployment.executor, make_unique_name("dummy-secret")
    guest = caller.with_token(executor.create_guest_token("other-visitor"))
    run_script(caller, executor, f'mkdir -p "$A2A_HOME"; echo {marker} > "$A2A_HOME/notes"', contextId="home")

    assert run_script(caller, executor, 'cat "$A2A_HOME/notes"', contextId="home") == f"{marker}\n"
    assert run_script(guest, executor, 'cat "$A2A_HOME/notes"; true') == ""


def test_a_workspace_persists_between_turns_and_its_files_are_returned(deployment):
    first_task = send_and_wait(deployment.caller, deployment.executor, 'echo kept > "$PWD/memory"')
    second_task = send_and_wait(deployment.caller, deployment.executor, "cat memory", contextId=first_task["contextId"])

    assert download_files(deployment.caller, first_task) == {"memory": b"kept\n"}
    assert (get_state(second_task), get_output(second_task)) == ("COMPLETED", "kept\n")


def test_a_command_has_its_users_identity_and_file_access(deployment, uid):
    account = deployment.account
    account.write_private_file(account.directory / "settings/editor.conf", "own-file")
    foreign_file = account.directory / "foreign-file"
    foreign_file.write_text("foreign-file\n")
    foreign_file.chmod(0o600)
    if os.geteuid() == 0:
        os.chown(foreign_file, 54322, 54322)
    script = f"id -u; id -g; cat ~/settings/editor.conf; cat {foreign_file} 2> /dev/null || echo denied"

    expected_output = account.run_shell(script)

    assert deployment.run_script(script) == expected_output
    assert expected_output.startswith(f"{uid}\n")


def test_a_command_writes_its_users_other_files_and_uses_the_network(deployment, hub, uid):
    output_file = deployment.account.directory / "settings/written"
    request = f"curl --silent --noproxy '*' --output /dev/null --write-out '%{{http_code}}' {hub.url}/readyz"

    assert deployment.run_script(f"{request} > {output_file}") == ""
    assert (output_file.read_text(), output_file.stat().st_uid) == ("200", uid)


def test_the_guides_bubblewrap_wrapper_works_inside_the_isolation(deployment):
    wrapper_path = deployment.account.directory / "sandbox.sh"
    wrapper_path.write_text(read_guide_file("exec", "sandbox.sh"))
    wrapper_path.chmod(0o644)

    task = send_and_wait(
        deployment.caller, deployment.executor, f"sh {wrapper_path} sh -c 'pwd; echo sandboxed > result'"
    )

    assert (get_state(task), get_output(task)) == ("COMPLETED", "/workspace\n"), task["status"]
    assert download_files(deployment.caller, task) == {"result": b"sandboxed\n"}


def test_the_agentic_command_is_isolated_too(hub, account):
    caller, executor = hub.register_pair()
    account.start_shell_agent(executor, "--agentic-exec", f"cat {account.home}/credentials.json; echo agentic")
    trusted_guest = caller.with_token(executor.create_guest_token("ci", ["*", "agentic"]))

    assert run_script(trusted_guest, executor, "true") == "agentic\n"


def test_project_secret_directories_and_each_hide_directory_are_hidden(hub, account):
    repository = account.directory / "repository"
    account.run_shell(f"git init --quiet {repository}")
    hide_directories = [account.directory / ".ssh", account.cwd / "keys"]
    project_directories = [parent / name for parent in (account.cwd, repository) for name in (".tokens", ".hub")]
    visible_directory = account.cwd / "visible"
    paths = [directory / "file" for directory in (*hide_directories, *project_directories, visible_directory)]
    for path in paths:
        account.write_private_file(path, str(path))
    caller, executor = hub.register_pair()
    account.start_shell_agent(executor, "--repo", repository, "--hide", hide_directories[0], "--hide", "keys")

    output = run_script(caller, executor, f"cat {' '.join(map(str, paths))}; true")

    assert output == f"{visible_directory}/file\n"


@pytest.mark.parametrize(
    ("options", "expected_status"),
    [(["--hide", "absent"], 1), (["--hide", ".", "--no-isolation"], 2)],
    ids=["absent directory", "no isolation"],
)
def test_a_hide_option_that_cannot_be_applied_is_an_error(hubctl, options, expected_status):
    arguments = ["agent", "--id", make_unique_name("bot"), "--exec", "cat", *options]

    assert "--hide" in hubctl.run_command(*arguments, status=expected_status).stderr
