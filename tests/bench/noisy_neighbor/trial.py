"""One load at one size: its hub, and the measurement of the other tenant, the CPU and the memory."""

import asyncio
import json
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import psycopg

from harness import Agent, Hub, make_unique_name

from .. import usage
from ..environment import LIMIT_SETTINGS, Environment
from ..workloads import encode_json
from .connection import Request
from .result import MEASURED_SERVICES, Measurement, ProbeSamples
from .traffic import Traffic, send_seed_requests

# None restores the hub's default for each limit that is raised during seeding.
DEFAULT_LIMIT_SETTINGS = dict.fromkeys(LIMIT_SETTINGS)
WARM_UP_SECONDS = 0.3
MEMORY_SAMPLE_INTERVAL_SECONDS = 0.05
# Below this much available memory, the hub is killed, so that unbounded growth cannot exhaust memory.
MIN_AVAILABLE_BYTES = 1 << 30


class Trial:
    """A load seeds `hub`, calls `measure_idle`, and then runs within `measure_load`."""

    def __init__(self, environment: Environment, hub: Hub, size_divisor: int, exit_stack: ExitStack) -> None:
        self.environment, self.hub, self.size_divisor, self.exit_stack = environment, hub, size_divisor, exit_stack
        self.load_seconds = 2 * environment.options.seconds
        self.traffic = Traffic(hub.port)
        self.measurement = Measurement()
        self.database_url = hub.settings["A2A_DATABASE_URL"]
        self._probe_pair = hub.register_pair()
        self._probe_process: subprocess.Popen | None = None

    def scale_size(self, full_size: int) -> int:
        return max(1, round(full_size / self.size_divisor))

    def start_script(self, name: str, *arguments: Any) -> subprocess.Popen:
        """Runs the script `name` of this package until the end of the trial."""
        command = [sys.executable, Path(__file__).with_name(name), *map(str, arguments)]
        process = self.exit_stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        self.exit_stack.callback(process.kill)
        return process

    def connect_to_database(self) -> psycopg.Connection:
        return psycopg.connect(self.database_url, autocommit=True)

    async def register_tenants(self, tenant_count: int, agents_per_tenant: int) -> list[list[Agent]]:
        first_agents = [self.hub.register() for _ in range(tenant_count)]
        first_agent_by_id = {
            make_unique_name("agent"): agent for _ in range(agents_per_tenant - 1) for agent in first_agents
        }
        bodies = (
            {"agentId": agent_id, "ownerUserId": agent.owner, "ownerToken": agent.user_token, "card": {"name": "Clerk"}}
            for agent_id, agent in first_agent_by_id.items()
        )
        requests = (Request("POST", "/relay/register", body=encode_json(body)) for body in bodies)
        agents_by_owner = {agent.owner: [agent] for agent in first_agents}
        response_bodies = await send_seed_requests(self.hub.port, requests)
        for (agent_id, first_agent), body in zip(first_agent_by_id.items(), response_bodies, strict=True):
            owner = first_agent.owner
            agents_by_owner[owner].append(Agent(self.hub, agent_id, owner, json.loads(body)["token"]))
        return list(agents_by_owner.values())

    async def measure_idle(self, reuses_connection: bool = True, **settings: Any) -> None:
        """Restarts the hub with the default limits and `settings`, which also releases the memory used by seeding."""
        with self.connect_to_database() as database:
            database.execute("VACUUM ANALYZE")
        self.hub.restart(**DEFAULT_LIMIT_SETTINGS | settings)
        caller, executor = self._probe_pair
        configuration = {
            "port": self.hub.port,
            "token": caller.token,
            "recipient_id": executor.id,
            "task_id": caller.send(executor)["id"],
            "reuses_connection": reuses_connection,
        }
        self._probe_process = self.start_script("probe.py")
        self._write_probe_line(json.dumps(configuration))
        for duration_seconds in (WARM_UP_SECONDS, self.environment.options.seconds):
            self._write_probe_line("start")
            await asyncio.sleep(duration_seconds)
            self.measurement.idle_samples = await self._stop_probe()
        failures = self.measurement.idle_samples.failures
        assert not failures, f"the probe's requests to an idle hub failed: {failures}"

    @asynccontextmanager
    async def measure_load(self) -> AsyncIterator[None]:
        """Measures the latency and the CPU during the block. Also samples the memory, from now until the trial ends."""
        self.exit_stack.enter_context(self._sample_memory())
        initial_cpu_times, initial_generator_seconds = psutil.cpu_times(), time.process_time()
        self._write_probe_line("start")
        yield
        cpu_seconds = {name: value - getattr(initial_cpu_times, name) for name, value in _get_cpu_times().items()}
        total_seconds = sum(cpu_seconds.values()) or 1
        self.measurement.cpu_fraction = 1 - (cpu_seconds["idle"] + cpu_seconds.get("iowait", 0)) / total_seconds
        self.measurement.generator_cpu_fraction = (time.process_time() - initial_generator_seconds) / total_seconds
        self.measurement.load_samples = await self._stop_probe()

    def _write_probe_line(self, line: str) -> None:
        print(line, file=self._probe_process.stdin, flush=True)

    async def _stop_probe(self) -> ProbeSamples:
        self._write_probe_line("stop")
        return ProbeSamples(**json.loads(await asyncio.to_thread(self._probe_process.stdout.readline)))

    @contextmanager
    def _sample_memory(self) -> Iterator[None]:
        services, peak_bytes, stop_event = usage.find_services(self.hub), self.measurement.peak_bytes, threading.Event()

        def collect_samples() -> None:
            while True:
                for name in MEASURED_SERVICES:
                    with suppress(psutil.NoSuchProcess):
                        peak_bytes[name] = max(peak_bytes[name], services[name].memory_info().rss)
                if psutil.virtual_memory().available < MIN_AVAILABLE_BYTES and self.hub.running:
                    print("Killing the hub, because the machine is low on memory.", file=sys.stderr)
                    self.hub.kill(children=True)
                if stop_event.wait(MEMORY_SAMPLE_INTERVAL_SECONDS):
                    return

        sampler_thread = threading.Thread(target=collect_samples)
        sampler_thread.start()
        try:
            yield
        finally:
            stop_event.set()
            sampler_thread.join()


def _get_cpu_times() -> dict[str, float]:
    """Omits guest time, which Linux also counts as user time."""
    return {name: value for name, value in psutil.cpu_times()._asdict().items() if not name.startswith("guest")}


@contextmanager
def pause_process(process: psutil.Process) -> Iterator[None]:
    process.suspend()
    try:
        yield
    finally:
        with suppress(psutil.NoSuchProcess):
            process.resume()
