"""Runs the code and commands of docs/frameworks.md, with a scripted agent as `my_agent`."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from harness import BIN_DIR, ROOT, build_clean_env, find_free_port
from interop.deployment import OFFLINE_SETTINGS
from interop.frameworks.environments import FRAMEWORKS_DIRECTORY, find_python

GUIDE = (ROOT / "docs/frameworks.md").read_text()
SECTION_TITLES = {"adk": "Google ADK", "fasta2a": "FastA2A and Pydantic AI", "strands": "Strands Agents"}


def list_code_blocks(page, section_title):
    """Returns the `(file name or "", code)` pairs of a section."""
    section = page.split(f"\n## {section_title}\n")[1].split("\n## ")[0]
    return re.findall(r'```\w+(?: title="(.*?)")?\n(.*?)```', section, re.DOTALL)


def run_script(script, directory, environment):
    """Returns the exit status and output of `script`, after killing its background jobs."""
    log_path = directory / "script.log"
    with log_path.open("wb") as log_file:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log_file, "stderr": log_file}
        shell = subprocess.Popen(
            ["bash", "-euc", script], cwd=directory, env=environment, start_new_session=True, **streams
        )
    try:
        with suppress(subprocess.TimeoutExpired):
            shell.wait(120)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    return shell.wait(), log_path.read_text()


@pytest.mark.parametrize("framework", SECTION_TITLES)
def test_the_guides_client_reaches_the_guides_server(make_hub, tmp_path, framework):
    page = GUIDE.replace("9999", str(find_free_port()))
    shutil.copy(FRAMEWORKS_DIRECTORY / f"{framework}_server.py", tmp_path / "my_agent.py")
    files = dict(list_code_blocks(page, SECTION_TITLES[framework]))
    [(_, script)] = list_code_blocks(page, "Publish and call")
    if "client.py" not in files:
        official_blocks = list_code_blocks((ROOT / "docs/a2a.md").read_text(), "Call an agent")
        [files["client.py"]] = [code for _, code in official_blocks if "import asyncio" in code]
        script = script.replace("python client.py", f"{sys.executable} client.py")
    for name, code in files.items():
        (tmp_path / name).write_text(code)
    environment = build_clean_env(A2A_HUB_URL=make_hub().url, A2A_HOME=tmp_path / "home", **OFFLINE_SETTINGS)
    environment["PATH"] = os.pathsep.join([str(BIN_DIR), str(find_python(framework).parent), environment["PATH"]])

    exit_status, output = run_script(script, tmp_path, environment)

    assert exit_status == 0, output
    assert "You said: Hello" in output


@pytest.mark.parametrize("framework", SECTION_TITLES)
def test_the_guide_lists_the_pinned_versions(framework):
    package = {"adk": "google-adk", "strands": "strands-agents"}.get(framework, framework)
    requirements = (FRAMEWORKS_DIRECTORY / f"requirements-{framework}.txt").read_text()
    [version] = re.findall(f"^{package}==(.*)", requirements, re.MULTILINE)

    assert re.search(rf"^\| `{package}`[^|]*\| {re.escape(version)}\b", GUIDE, re.MULTILINE)
