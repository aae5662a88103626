"""The official A2A clients, each in its own process, given only an agent's URL and a token."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT, build_clean_env, make_unique_name
from protocol.worker import Worker

CLIENTS_DIRECTORY = Path(__file__).parent / "clients"
TRANSPORTS = ["JSONRPC", "HTTP+JSON", "GRPC"]
EXPECTED_RESULTS = {
    "send": ["COMPLETED", "good morning"],
    "get": "good morning",
    "stream": ["one ", "two ", "three", "COMPLETED", "Counted"],
    "question": ["INPUT_REQUIRED", "Which city?", "COMPLETED", "Oslo"],
    "cancel": "CANCELED",
    "missing": "not found",
}
EXPECTED_V1_RESULTS = EXPECTED_RESULTS | {
    "list": ["ask", "count", "good morning", "hang"],
    "signature": "invalid after the card is modified",
}


@pytest.fixture(scope="module")
def agent(hub):
    """Its card is registered with a third-party signature, and with text that tests the verifiers' canonical form."""
    signatures = [{"protected": "e30", "signature": "c2lnbmVk"}]
    agent = hub.register(card={"name": 'Écho "😀"', "skills": [{"name": "Echo"}], "signatures": signatures})
    with Worker(agent):
        yield agent


def run_command(agent, *command):
    environment = build_clean_env(AGENT_URL=agent.url, TOKEN=agent.create_guest_token(make_unique_name("client")))
    result = subprocess.run(
        command, env=environment, cwd=CLIENTS_DIRECTORY, capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def get_base_url(agent, transport):
    """The gRPC clients need the card whose gRPC address has no scheme."""
    return f"{agent.url}grpc/" if transport == "GRPC" else agent.url


def run_client(agent, *command):
    return json.loads(run_command(agent, *command))


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_the_python_sdk_can_use_an_agent(agent, transport):
    assert (
        run_client(agent, sys.executable, CLIENTS_DIRECTORY / "python_v1.py", get_base_url(agent, transport), transport)
        == EXPECTED_V1_RESULTS
    )


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_the_javascript_sdk_can_use_an_agent(agent, transport):
    assert (
        run_client(agent, "node", CLIENTS_DIRECTORY / "javascript.js", get_base_url(agent, transport), transport)
        == EXPECTED_V1_RESULTS
    )


def test_the_python_sdk_for_v03_can_use_an_agent(agent):
    python = ROOT / ".tools/venv-a2a-v03/bin/python"
    assert run_client(agent, python, CLIENTS_DIRECTORY / "python_v03.py", f"{agent.url}v0.3/") == EXPECTED_RESULTS


@pytest.mark.parametrize(
    ("language", "command"),
    [("sh", ["sh", "-ec"]), ("python", [sys.executable, "-c"]), ("js", ["node", "--input-type=module", "-e"])],
)
def test_the_documented_call_examples_succeed(agent, language, command):
    section = (ROOT / "docs/a2a.md").read_text().split("\n## Call an agent\n")[1].split("\n## ")[0]
    code = re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)[-1]
    stdout = run_command(agent, *command, code)
    assert "COMPLETED" in stdout and "Hello" in stdout
