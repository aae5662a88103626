"""Runs the commands of each guide against a real hub.

A guide's `sh` blocks run in order in one shell. A block with `title="NAME"` is first saved as that file, and each line
of a `text` block must match a line that the commands print, where `…` is a wildcard.
"""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from agent_helpers import CODE_BLOCK, read_guide_file, wait_for_output

from harness import BIN_DIR, ROOT, build_clean_env, find_free_port, wait_until
from harness.system import is_alive, kill_processes, list_descendants

GUIDES = ["hubctl", "exec", "forward", "mcp", "python", "rust-client"]
# The guides' sample port, which may be in use on the test host.
SAMPLE_PORT = re.compile(r"\b9999\b")


@pytest.fixture(scope="module")
def guide_hub(make_module_hub):
    """The guides use fixed names, so they use a separate hub."""
    return make_module_hub()


def create_checkout(directory):
    """Creates in `directory` the paths of a built checkout that the guides use."""
    (directory / "target").mkdir(parents=True)
    (directory / "target/debug").symlink_to(BIN_DIR)
    (directory / "sdk").symlink_to(ROOT / "sdk")
    return directory


def build_environment(hub, directory):
    # pip builds and installs the SDK offline, into a directory that precedes the editable install in sys.path.
    package_directory = directory / "packages"
    pip_env = {"PIP_TARGET": package_directory, "PIP_NO_DEPS": 1, "PIP_NO_INDEX": 1, "PIP_NO_BUILD_ISOLATION": 0}
    env = build_clean_env(A2A_HUB_URL=hub.url, A2A_HOME=directory / "home", PYTHONPATH=package_directory, **pip_env)
    return env | {"PATH": os.pathsep.join([str(BIN_DIR), str(Path(sys.executable).parent), env["PATH"]])}


def run_bash_script(script, cwd, env):
    with (cwd.parent / "output").open("w+") as output:
        command = ["bash", "-euo", "pipefail", "-c", script]
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        shell = subprocess.Popen(command, cwd=cwd, env=env, start_new_session=True, **streams)
        try:
            with suppress(subprocess.TimeoutExpired):
                shell.wait(120)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        output.seek(0)
        return shell.wait(), output.read()


@pytest.mark.parametrize("guide", GUIDES)
def test_a_guides_commands_succeed_and_print_the_documented_output(guide_hub, tmp_path, guide):
    page = SAMPLE_PORT.sub(str(find_free_port()), (ROOT / f"docs/{guide}.md").read_text())
    blocks = CODE_BLOCK.findall(page)
    cwd = create_checkout(tmp_path / "checkout")
    for _, title, body in blocks:
        if title:
            (cwd / title).write_text(body)
    script = "".join(body for language, title, body in blocks if language == "sh" and not title)
    expected_lines = [line for language, _, body in blocks if language == "text" for line in body.splitlines()]
    assert script
    assert expected_lines

    exit_status, output = run_bash_script(script, cwd, build_environment(guide_hub, tmp_path))

    assert exit_status == 0, output
    for line in expected_lines:
        pattern = ".*".join(map(re.escape, line.split("…")))
        assert re.search(f"^{pattern} *$", output, re.MULTILINE), f"{line!r} is not in:\n{output}"


def test_the_rust_guide_quotes_the_examples_that_are_compiled():
    examples = "".join(path.read_text() for path in (ROOT / "crates/client/examples").glob("*.rs"))
    blocks = CODE_BLOCK.findall((ROOT / "docs/rust-client.md").read_text())

    assert [body in examples for language, _, body in blocks if language == "rust"] == [True, True]


def test_killing_a_runner_terminates_every_process_in_the_guides_sandbox(guide_hub, make_hubctl, tmp_path):
    (tmp_path / "sandbox.sh").write_text(read_guide_file("exec", "sandbox.sh"))
    (caller, executor), hubctl = guide_hub.register_pair(), make_hubctl(guide_hub)
    command = f"exec sh {tmp_path}/sandbox.sh sh"
    runner = hubctl.spawn("agent", "--id", executor.id, "--exec", command, env={"A2A_TOKEN": executor.token})
    wait_for_output(caller, caller.send(executor, "setsid sh -c 'echo escaped; sleep 120' & wait"))
    sandbox_processes = list_descendants(runner.pid)
    assert sandbox_processes

    runner.kill()

    try:
        wait_until(lambda: not any(map(is_alive, sandbox_processes)), description="the sandbox's processes to exit")
    finally:
        kill_processes(sandbox_processes)
