"""Runs the commands in the README, the hub's startup message and docs/relay-api.md verbatim."""

import os
import re
import signal
import subprocess
from contextlib import suppress

from harness import BIN_DIR, ROOT, build_clean_env, wait_until


def read_shell_blocks(page):
    return re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


START_COMMAND, FIRST_TASK_COMMANDS = read_shell_blocks("README.md")[:2]


def run_commands(commands, hub, directory):
    """Runs `commands` in a mock checkout, whose `target/release` holds the binaries under test."""
    (directory / "target").mkdir()
    (directory / "target/release").symlink_to(BIN_DIR)
    env = build_clean_env(A2A_HUB_URL=hub.url, A2A_HOME=directory / "home")
    output_path = directory / "output"
    with output_path.open("w") as output_file:
        shell = subprocess.Popen(
            ["sh", "-e", "-c", commands],
            cwd=directory,
            env=env,
            stdout=output_file,
            stderr=output_file,
            start_new_session=True,
        )
    try:
        assert shell.wait(60) == 0, output_path.read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)  # Kills any agent that `commands` started in the background.
    return output_path.read_text().splitlines()


def test_the_readme_commands_get_a_response_from_a_new_hub(make_hub, tmp_path):
    assert "Hello, hub" in run_commands(FIRST_TASK_COMMANDS, make_hub(own_stores=True), tmp_path)


def test_the_commands_that_a_new_hub_prints_get_a_response(make_hub, tmp_path):
    hub = make_hub(own_stores=True)
    wait_until(lambda: "hubctl send" in hub.read_log())
    printed_commands = "\n".join(re.findall(r"^  ((?:export|hubctl) .*)", hub.read_log(), re.MULTILINE))
    assert "Hello" in run_commands(printed_commands, hub, tmp_path)


def test_the_relay_api_examples_complete_two_tasks(make_hub, tmp_path):
    output = run_commands("".join(read_shell_blocks("docs/relay-api.md")), make_hub(), tmp_path)
    assert [line for line in output if line.startswith("Good")] == ["Good morning", "Good night"]
    assert not any("error" in line for line in output)


def test_make_run_starts_a_hub_for_the_readme_commands(make_hub, tmp_path):
    hub = make_hub(own_stores=True, start=False)
    # The dev profile is already built, so `make` does not compile again.
    hub.settings |= {"PROFILE": "dev", "LISTEN": hub.address, "DATA_DIR": hub.data_dir, "MAKEFLAGS": None}
    hub.command, hub.popen_options = START_COMMAND.split(), {"cwd": ROOT}
    hub.start()

    wait_until(lambda: hub.url in hub.read_log(), description="the URL to be printed")
    assert "Hello, hub" in run_commands(FIRST_TASK_COMMANDS, hub, tmp_path)
