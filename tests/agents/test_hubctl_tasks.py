"""hubctl as a caller: send, tasks, cancel and download, and the exit status of each outcome."""

import os
import pty
import random
import subprocess
import termios
from contextlib import suppress

import pytest
from agent_helpers import get_output, send_and_wait

from harness import STAMP_URI, find_free_port, get_state, get_text


@pytest.fixture
def agent_pair(hub, hubctl):
    """A caller whose token hubctl uses, and an executor that the test controls."""
    caller, executor = hub.register_pair(
        {"name": "Clerk", "skills": [{"id": "a", "name": "A"}, {"id": "b", "name": "B"}]}
    )
    hubctl.env["A2A_TOKEN"] = caller.token
    return caller, executor


@pytest.fixture
def echo_pair(run_agent, hubctl):
    caller, executor = run_agent("--echo")
    hubctl.env["A2A_TOKEN"] = caller.token
    return caller, executor


def spawn_send(hubctl, *arguments):
    return hubctl.spawn("send", *arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_echo_responds_in_an_artifact_and_in_the_status(echo_pair):
    task = send_and_wait(*echo_pair, "ping")

    assert (get_state(task), get_output(task), get_text(task)) == ("COMPLETED", "ping", "ping")


def test_send_prints_the_response_once_and_reads_stdin(hubctl, echo_pair):
    _, executor = echo_pair

    assert hubctl.run_command("send", executor.id, "from an argument").stdout == "from an argument\n"
    assert hubctl.run_command("send", executor.id, stdin="from stdin\n").stdout == "from stdin\n"
    assert hubctl.run_command("send", executor.id, "-", stdin="from a dash\n").stdout == "from a dash\n"


def test_send_with_json_prints_only_the_final_task(hubctl, echo_pair):
    _, executor = echo_pair

    first_task = hubctl.run_json("send", executor.id, "one")
    second_task = hubctl.run_json("send", executor.id, "two", "--context", first_task["contextId"])

    assert (get_state(second_task), get_output(second_task), second_task["contextId"]) == (
        "COMPLETED",
        "two",
        first_task["contextId"],
    )


def test_send_streams_output_to_stdout_and_progress_to_stderr(hubctl, agent_pair):
    _, executor = agent_pair
    process = spawn_send(hubctl, executor.id, "report")
    task = executor.wait_for_task()

    executor.update_task(task, "working", "gathering", artifacts=[{"artifactId": "r", "parts": [{"text": "first\n"}]}])
    assert process.stdout.readline() == "first\n"
    executor.update_task(
        task, "completed", artifacts=[{"artifactId": "r", "append": True, "parts": [{"text": "last\n"}]}]
    )

    stdout, stderr = process.communicate(timeout=30)
    assert (process.returncode, stdout) == (0, "last\n")
    assert "gathering" in stderr


def test_send_resumes_a_disconnected_stream_without_repeating_output(hub, hubctl, agent_pair, make_proxy):
    _, executor = agent_pair
    proxy = make_proxy(hub.port)
    process = spawn_send(hubctl, "--hub", proxy.url, executor.id, "report")
    task = executor.wait_for_task()
    executor.update_task(task, "working", artifacts=[{"artifactId": "r", "parts": [{"text": "first\n"}]}])
    assert process.stdout.readline() == "first\n"

    proxy.drop_connections()
    executor.update_task(
        task, "completed", artifacts=[{"artifactId": "r", "append": True, "parts": [{"text": "last\n"}]}]
    )
    proxy.restore_traffic()

    assert (process.communicate(timeout=30)[0], process.returncode) == ("last\n", 0)


def test_a_send_whose_response_is_lost_creates_one_task(hubctl, agent_pair, fault_proxy):
    _, executor = agent_pair
    fault_proxy.drop_response_paths.append("/rpc")

    task = hubctl.run_json("--hub", fault_proxy.url, "send", executor.id, "once", "--no-wait")

    assert not fault_proxy.drop_response_paths
    assert [item["snapshot"]["id"] for item in executor.read_inbox()] == [task["id"]]


def test_send_includes_the_skill_and_metadata(hubctl, agent_pair):
    _, executor = agent_pair

    hubctl.run_command("send", executor.id, "hello", "--skill", "b", "--metadata", '{"ticket":17}', "--no-wait")

    metadata = executor.wait_for_task()["metadata"]
    assert (metadata[STAMP_URI]["skill"], metadata["ticket"]) == ("b", 17)


@pytest.mark.parametrize("state", ["failed", "rejected", "canceled"])
def test_a_task_that_does_not_complete_exits_with_5(hubctl, agent_pair, state):
    _, executor = agent_pair
    process = spawn_send(hubctl, executor.id, "hello")

    executor.update_task(executor.wait_for_task(), state, "invalid input")

    _, stderr = process.communicate(timeout=30)
    assert process.returncode == 5
    assert "invalid input" in stderr


def test_a_task_that_exceeds_its_timeout_exits_with_5(hubctl, agent_pair):
    _, executor = agent_pair

    assert get_state(hubctl.run_json("send", executor.id, "hello", "--timeout", 1, status=5)) == "FAILED"


def test_input_required_exits_with_6_and_prints_the_follow_up_option(hubctl, agent_pair):
    _, executor = agent_pair
    process = spawn_send(hubctl, executor.id, "book a room")
    task = executor.wait_for_task()
    executor.update_task(task, "input-required", "Which night?")

    stdout, stderr = process.communicate(timeout=30)
    hubctl.run_command("send", executor.id, "Friday", "--task", task["id"], "--no-wait")

    assert process.returncode == 6
    assert "Which night?" in stdout
    assert f"--task {task['id']}" in stderr
    assert [get_text(message) for message in executor.get_task(task)["history"]] == [
        "book a room",
        "Which night?",
        "Friday",
    ]


def test_missing_consent_exits_with_3_and_names_the_allow_command(hub, hubctl, agent_pair):
    stderr = hubctl.run_command("send", hub.register().id, "hello", status=3).stderr

    assert "not authorized" in stderr
    assert "allow" in stderr


def test_an_invalid_or_missing_credential_exits_with_3(hubctl):
    assert "invalid or expired credential" in hubctl.run_command("tasks", env={"A2A_TOKEN": "forged"}, status=3).stderr
    assert "hubctl register" in hubctl.run_command("send", "anyone", "hello", status=3).stderr


def test_an_unreachable_hub_exits_with_4(hubctl, agent_pair):
    url = f"http://127.0.0.1:{find_free_port()}"

    assert url in hubctl.run_command("--hub", url, "agents", status=4).stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["send"],
        ["send", "bot", "hello", "--metadata", "{"],
        ["agent", "--id", "bot"],
        ["agent", "--id", "bot", "--echo", "--exec", "cat"],
        ["agent", "--id", "bot", "--echo", "--concurrency", "0"],
        ["--token", "secret", "agents"],
    ],
    ids=" ".join,
)
def test_a_usage_error_exits_with_2(hubctl, arguments):
    assert hubctl.run_command(*arguments, status=2).stderr


def test_tasks_can_be_listed_filtered_shown_and_canceled(hubctl, agent_pair):
    caller, executor = agent_pair
    open_task, canceled_task = caller.send(executor, "keep"), caller.send(executor, "drop")

    hubctl.run_command("cancel", canceled_task["id"])

    assert {task["id"] for task in hubctl.run_json("tasks")} == {open_task["id"], canceled_task["id"]}
    assert [task["id"] for task in hubctl.run_json("tasks", "--state", "canceled")] == [canceled_task["id"]]
    assert [task["id"] for task in hubctl.run_json("tasks", "--context", open_task["contextId"])] == [open_task["id"]]
    assert get_state(hubctl.run_json("tasks", open_task["id"])) == "SUBMITTED"
    [row] = [line for line in hubctl.run_command("tasks").stdout.splitlines() if canceled_task["id"] in line]
    assert "canceled" in row.lower()
    assert hubctl.run_command("tasks", "t-unknown", status=1).stderr


def test_send_uploads_files_and_download_saves_the_results(hubctl, run_agent):
    caller, executor = run_agent("--exec", "cat a.bin b.txt > joined.bin")
    hubctl.env["A2A_TOKEN"] = caller.token
    content = random.Random(5).randbytes(3_000_000)
    (hubctl.cwd / "a.bin").write_bytes(content)
    (hubctl.cwd / "b.txt").write_text("tail")

    task = hubctl.run_json("send", executor.id, "join", "--file", "a.bin", "--file", "b.txt")
    [url] = [part["url"] for artifact in task["artifacts"] for part in artifact["parts"] if "url" in part]
    hubctl.run_command("download", task["id"])
    hubctl.run_command("download", url.rpartition("/")[2], "-o", "by-id.bin")

    assert (hubctl.cwd / "joined.bin").read_bytes() == content + b"tail"
    assert (hubctl.cwd / "by-id.bin").read_bytes() == content + b"tail"


def test_a_missing_attachment_sends_nothing(hubctl, agent_pair):
    _, executor = agent_pair

    assert "absent.txt" in hubctl.run_command("send", executor.id, "hello", "--file", "absent.txt", status=1).stderr
    assert executor.read_inbox() == []


def test_download_writes_only_to_the_output_directory_and_contacts_only_the_hub(hubctl, agent_pair, fault_proxy):
    caller, executor = agent_pair
    task = caller.send(executor)
    executor.upload(task, b"inside", "../escaped.txt")
    external_artifact = {
        "artifactId": "external",
        "parts": [{"url": f"{fault_proxy.url}/relay/artifacts/f-0123", "filename": "external"}],
    }
    executor.update_task(task, "completed", artifacts=[external_artifact])

    hubctl.run_command("download", task["id"], status=None)

    assert [path.read_text() for path in hubctl.cwd.iterdir()] == ["inside"]
    assert not (hubctl.directory / "escaped.txt").exists()
    assert fault_proxy.requests == []


def test_a_transfer_shows_progress_on_a_terminal_and_none_in_a_pipe(hubctl, agent_pair):
    _, executor = agent_pair
    (hubctl.cwd / "large.bin").write_bytes(bytes(3_000_000))
    arguments = ["send", executor.id, "hello", "--file", "large.bin", "--no-wait"]
    master_fd, terminal_fd = pty.openpty()
    termios.tcsetwinsize(terminal_fd, (24, 120))

    process = hubctl.spawn(*arguments, stderr=terminal_fd, env={"TERM": "xterm"})
    os.close(terminal_fd)
    terminal_output = b""
    with open(master_fd, "rb", buffering=0) as reader, suppress(OSError):  # Linux reports a closed terminal as EIO
        while chunk := reader.read(4096):
            terminal_output += chunk

    assert process.wait(30) == 0
    assert b"large.bin" in terminal_output
    assert hubctl.run_command(*arguments).stderr == ""
