"""Creates the fixture's client state: credential stores, a forwarder's mapping and an `--exec` workspace."""

import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from mock_servers import A2aServer

from harness import Hub, Hubctl, build_clean_env

INPUT_REQUIRED_EXIT_STATUS = 6
SDK_PROGRAM = """
import asyncio, sys
from a2a_hub import AgentClient, Persona

async def register_agent():
    async with AgentClient(sys.argv[1], Persona("sdk-agent", "sdk-owner")) as client:
        await client.register()

asyncio.run(register_agent())
"""


def record_hubctl_state(hub: Hub, work_directory: Path, output_directory: Path, environment: dict) -> dict:
    """Returns the ids of the forwarded task: the hub's, and those of the server behind the forwarder."""
    with closing(Hubctl(hub.url, work_directory / "hubctl")) as hubctl, A2aServer() as server:
        hubctl.env |= environment
        for agent_id in ("forwarder", "shell", "cli-caller"):
            hubctl.run_command("register", agent_id, "--owner", "cli-owner")
        hubctl.spawn("agent", "--id", "forwarder", "--forward", server.url)
        hubctl.spawn("agent", "--id", "shell", "--exec", "cat > notes.txt")
        hubctl.run_command("send", "shell", "written by format 1", "--context", "notes")
        hubctl.run_command("send", "forwarder", "question", "--context", "chat", status=INPUT_REQUIRED_EXIT_STATUS)
        [hub_task] = hubctl.run_json("tasks", "--context", "chat")
        [server_task] = server.returned_tasks
    for directory_name in ("home", "home-workspaces"):
        shutil.copytree(hubctl.home.with_name(directory_name), output_directory / "hubctl" / directory_name)
    return {"id": hub_task["id"], "server_task_id": server_task["id"], "server_context_id": server_task["contextId"]}


def record_sdk_tokens(hub: Hub, sdk_directory: Path, work_directory: Path, output_directory: Path, environment: dict):
    env = build_clean_env(PYTHONPATH=sdk_directory, **environment)
    subprocess.run([sys.executable, "-c", SDK_PROGRAM, hub.url], cwd=work_directory, env=env, check=True)
    # The copy is named `sdk_tokens`, because .gitignore excludes `.tokens`.
    shutil.copytree(work_directory / ".tokens", output_directory / "sdk_tokens")
