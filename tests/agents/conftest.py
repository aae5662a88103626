import asyncio
import os
import subprocess
from contextlib import AsyncExitStack, ExitStack, closing
from unittest import mock

import pytest
from fault_proxy import FaultProxy

from a2a_hub import AgentClient, Persona
from harness import build_clean_env, make_unique_name
from harness.system import kill_processes, list_descendants


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def short_token_ttl_hub(make_module_hub):
    """A shared hub whose agent tokens expire after 5 s."""
    return make_module_hub(A2A_TOKEN_TTL=5)


@pytest.fixture
def fault_proxy(hub):
    with closing(FaultProxy(hub.url)) as proxy:
        yield proxy


@pytest.fixture
def run_agent(hub, hubctl):
    """`run_agent("--exec", "cat")`: returns a caller, and an agent of another tenant that `hubctl agent` serves."""

    def start_runner(*options, env=None):
        caller, executor = hub.register_pair()
        hubctl.spawn("agent", "--id", executor.id, *options, env={"A2A_TOKEN": executor.token} | (env or {}))
        return caller, executor

    return start_runner


@pytest.fixture
def spawn(tmp_path):
    """`spawn(command, NAME=value)`: starts a process that is killed after the test. Its output is in `log_path`."""

    def kill_process(process):
        if process.poll() is None:
            kill_processes(list_descendants(process.pid))
            process.kill()
            process.wait()

    with ExitStack() as stack:

        def spawn_process(command, cwd=tmp_path, **env):
            log_path = tmp_path / f"{make_unique_name('process')}.log"
            with log_path.open("wb") as log_file:
                process = subprocess.Popen(
                    command,
                    cwd=cwd,
                    env=build_clean_env(**env),
                    stdin=subprocess.DEVNULL,
                    stdout=log_file,
                    stderr=log_file,
                )
            process.log_path = log_path
            stack.callback(kill_process, process)
            return process

        yield spawn_process


class Sdk:
    """Creates SDK clients that share `token_dir`, and closes them after the test."""

    def __init__(self, hub, token_dir, stack):
        self.hub = hub
        self.token_dir = token_dir
        self._stack = stack

    def create_client(self, url=None, persona=None, **options):
        persona = persona or Persona(make_unique_name("bot"), make_unique_name("owner"))
        # The tests use plain HTTP. Without these variables, httpx loads its CA bundle for each client, in about 50 ms.
        with mock.patch.dict(os.environ, SSL_CERT_FILE="", SSL_CERT_DIR=str(self.token_dir)):
            client = AgentClient(url or self.hub.url, persona, **{"token_dir": self.token_dir} | options)
        self._stack.push_async_callback(client.aclose)
        return client

    async def register_client(self, url=None, persona=None, **options):
        client = self.create_client(url, persona, **options)
        await client.register()
        return client

    async def connect_clients(self, first_client, second_client):
        await first_client.allow(second_client.persona.pid)
        await second_client.allow(first_client.persona.pid)

    def start_serving(self, client, handler=None, **options):
        serve_task = asyncio.create_task(client.serve(handler, **{"grace_seconds": 0} | options))
        self._stack.push_async_callback(asyncio.wait, [serve_task])
        self._stack.callback(serve_task.cancel)
        return serve_task

    async def register_pair(self, handler=None, *, caller_url=None, executor_url=None, persona=None, **options):
        """Returns a caller, and the id of another tenant's agent that serves with `handler`."""
        caller, executor = await self.register_client(caller_url), await self.register_client(executor_url, persona)
        await self.connect_clients(caller, executor)
        self.start_serving(executor, handler, **options)
        return caller, executor.persona.pid


@pytest.fixture
async def sdk(hub, tmp_path, monkeypatch):
    monkeypatch.delenv("A2A_OWNER_TOKEN", raising=False)
    async with AsyncExitStack() as stack:
        yield Sdk(hub, tmp_path / ".tokens", stack)
