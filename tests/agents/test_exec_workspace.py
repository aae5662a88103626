"""`hubctl agent --exec`: workspaces and files. The command is `sh`, so each prompt is the script to run."""

import base64
import subprocess
from pathlib import Path

import pytest
from agent_helpers import download_files, get_output, send_and_wait, wait_for_turn_end

from harness import find_binary, get_state, get_text, wait_until


def build_inline_part(name, content):
    return {"raw": base64.b64encode(content).decode(), "filename": name}


@pytest.fixture
def start_shell_agent(run_agent, tmp_path):
    return lambda *options: run_agent("--exec", "sh", "--workspaces", tmp_path / "workspaces", *options)


def test_files_persist_between_turns_and_are_isolated_between_channels(start_shell_agent):
    caller, executor = start_shell_agent()
    first_task = send_and_wait(caller, executor, "echo remembered > memory")

    same_channel_task = send_and_wait(caller, executor, "cat memory", contextId=first_task["contextId"])
    other_channel_task = send_and_wait(caller, executor, "ls -A")

    assert get_output(same_channel_task) == "remembered\n"
    assert (get_state(other_channel_task), get_output(other_channel_task)) == ("COMPLETED", "")


def test_two_callers_with_the_same_channel_name_share_no_workspace(start_shell_agent):
    caller, executor = start_shell_agent()
    guest = caller.with_token(executor.create_guest_token())
    send_and_wait(caller, executor, "echo mine > memory", contextId="default")

    assert get_output(send_and_wait(guest, executor, "ls -A", contextId="default")) == ""
    assert get_output(send_and_wait(caller, executor, "ls -A", contextId="default")) == "memory\n"


def test_a_channel_runs_one_task_at_a_time_even_on_two_replicas(start_shell_agent, hubctl, tmp_path):
    caller, executor = start_shell_agent("--concurrency", 2)
    replica_options = ["--exec", "sh", "--workspaces", tmp_path / "workspaces", "--concurrency", 2]
    hubctl.spawn("agent", "--id", executor.id, *replica_options, env={"A2A_TOKEN": executor.token})
    script = "mkdir busy || exit 1; sleep 0.2; rmdir busy; echo $PPID"

    tasks = [caller.send(executor, script, contextId="shared") for _ in range(8)]

    assert [get_state(wait_for_turn_end(caller, task)) for task in tasks] == ["COMPLETED"] * 8


def test_different_channels_run_concurrently(start_shell_agent, tmp_path):
    caller, executor = start_shell_agent("--concurrency", 2)
    barrier_script = f"touch {tmp_path}/{{}}; until [ -e {tmp_path}/{{}} ]; do sleep 0.05; done"

    tasks = [
        caller.send(executor, barrier_script.format("a", "b")),
        caller.send(executor, barrier_script.format("b", "a")),
    ]

    assert [get_state(wait_for_turn_end(caller, task)) for task in tasks] == ["COMPLETED"] * 2


def test_attachments_are_saved_in_the_workspace_and_not_returned(start_shell_agent):
    caller, executor = start_shell_agent()
    uploaded_file = caller.upload(None, b"from the hub\n", "big.txt")
    parts = [{"text": "cat big.txt small.txt"}, {"url": uploaded_file["url"], "filename": "big.txt"}]

    task = send_and_wait(caller, executor, parts=[*parts, build_inline_part("small.txt", b"inline\n")])

    assert get_output(task) == "from the hub\ninline\n"
    assert download_files(caller, task) == {}


def test_attachment_names_cannot_traverse_out_of_the_workspace(start_shell_agent, tmp_path):
    caller, executor = start_shell_agent()
    names = ["../escaped", "../../escaped", f"{tmp_path}/escaped", "a/../../escaped", "..", ".", "x" * 400]

    for name in names:
        task = send_and_wait(
            caller,
            executor,
            parts=[{"text": "pwd; find . -type f -exec cat {} +"}, build_inline_part(name, b"payload")],
        )
        workspace, content = get_output(task).split("\n")
        assert content == "payload", name
        assert Path(workspace).is_relative_to(tmp_path / "workspaces")

    assert [path for path in (tmp_path / "escaped", tmp_path / "workspaces/escaped") if path.exists()] == []


def test_an_attachment_is_not_written_through_a_symlink(start_shell_agent, tmp_path):
    caller, executor = start_shell_agent()
    (tmp_path / "protected").write_text("untouched")
    send_and_wait(caller, executor, f"ln -s {tmp_path}/protected notes", contextId="channel")

    task = send_and_wait(
        caller, executor, parts=[{"text": "cat notes"}, build_inline_part("notes", b"new")], contextId="channel"
    )

    assert get_output(task) == "new"
    assert (tmp_path / "protected").read_text() == "untouched"


def test_only_new_and_changed_files_are_returned(start_shell_agent):
    caller, executor = start_shell_agent()

    first_task = send_and_wait(caller, executor, "echo 1 > kept; echo 1 > changed", contextId="channel")
    second_task = send_and_wait(
        caller, executor, "echo 2 > changed; mkdir out; echo 3 > out/new; : > empty", contextId="channel"
    )

    assert download_files(caller, first_task) == {"kept": b"1\n", "changed": b"1\n"}
    returned_files = {Path(name).name: content for name, content in download_files(caller, second_task).items()}
    assert returned_files == {"changed": b"2\n", "new": b"3\n", "empty": b""}


def test_symlinks_and_pipes_are_never_returned(start_shell_agent, tmp_path):
    caller, executor = start_shell_agent()
    (tmp_path / "private").mkdir()
    (tmp_path / "private/key").write_text("secret")

    task = send_and_wait(
        caller, executor, f"ln -s {tmp_path}/private/key a; ln -s {tmp_path}/private b; mkfifo c; echo ok > d"
    )

    assert download_files(caller, task) == {"d": b"ok\n"}


@pytest.mark.parametrize("path", ["/report.pdf", "/relay/artifacts/f-0123"])
def test_a_url_outside_the_hub_is_rejected_and_never_fetched(start_shell_agent, fault_proxy, tmp_path, path):
    caller, executor = start_shell_agent()

    task = send_and_wait(caller, executor, parts=[{"text": f"touch {tmp_path}/ran"}, {"url": fault_proxy.url + path}])

    assert get_state(task) == "REJECTED"
    assert fault_proxy.requests == []
    assert not (tmp_path / "ran").exists()


def test_an_idle_workspace_is_removed_after_its_ttl_but_a_busy_one_is_not(start_shell_agent, tmp_path):
    caller, executor = start_shell_agent("--workspace-ttl", 1, "--concurrency", 2)
    busy_task = caller.send(
        executor, f"echo kept > memory; until [ -e {tmp_path}/signal ]; do sleep 0.05; done; cat memory"
    )
    caller.wait_for_state(busy_task, "working")
    idle_workspace = Path(get_output(send_and_wait(caller, executor, "touch memory; pwd")).strip())

    wait_until(lambda: not idle_workspace.exists(), description="the idle workspace to be removed")
    (tmp_path / "signal").touch()

    assert get_output(wait_for_turn_end(caller, busy_task)) == "kept\n"


def test_a_command_that_exceeds_the_workspace_size_limit_is_stopped(start_shell_agent):
    caller, executor = start_shell_agent("--max-workspace-bytes", 100_000)

    task = send_and_wait(caller, executor, "head -c 300000 /dev/zero > big; sleep 120")

    assert get_state(task) == "FAILED"
    assert "workspace" in get_text(task)


def test_a_task_that_requests_a_worktree_runs_in_a_copy_of_the_repository(start_shell_agent, tmp_path):
    repository = tmp_path / "repo"
    repository.mkdir()
    (repository / "README").write_text("original\n")
    (repository / "LICENSE").write_text("free\n")
    git_options = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        subprocess.run(["git", *git_options, *arguments], cwd=repository, check=True, capture_output=True)
    caller, executor = start_shell_agent("--repo", repository)

    worktree_task = send_and_wait(
        caller, executor, "echo edited >> README; git status --short", metadata={"worktree": True}
    )
    plain_task = send_and_wait(caller, executor, "ls -A")

    assert get_output(worktree_task) == " M README\n"
    assert download_files(caller, worktree_task) == {"README": b"original\nedited\n"}
    assert (repository / "README").read_text() == "original\n"
    assert get_output(plain_task) == ""


def test_a_command_finds_no_credential_in_parent_directories_or_through_hubctl(run_agent):
    caller, executor = run_agent("--exec", "sh")
    search_command = 'ls .. ../.. ../../.. "$A2A_HOME" 2>&1 | grep -c credentials.json'

    assert (
        get_output(send_and_wait(caller, executor, f"{search_command}; {find_binary('hubctl')} agents; echo $?"))
        == "0\n3\n"
    )
