"""Starts hubs, peers and agents on one set of stores, and runs the load generator against them."""

import json
import resource
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import psutil

from harness import ROOT, Agent, Hub, Hubctl, HubFactory, build_clean_env, find_free_port, make_unique_name, wait_until

from . import usage, workloads
from .runs import RunResult, RunSet
from .stores import DurableStores
from .workloads import CallWorkload, Route

LOAD_GENERATOR = ROOT / "target/bench-peer/release/load"
PEER_COMMANDS = {
    "Rust peer": [LOAD_GENERATOR.with_name("peer")],
    "Python peer": [sys.executable, Path(__file__).with_name("python_peer.py")],
}
# Every limit is evaluated, but these are set too high to be reached.
LIMIT_SETTINGS = {
    "A2A_TASKS_PER_MINUTE": 10**9,
    "A2A_REGISTRATIONS_PER_HOUR": 10**6,
    "A2A_MAX_STREAMS_PER_OWNER": 10**6,
    "A2A_MAX_STORAGE_BYTES_PER_OWNER": 1 << 50,
}

T = TypeVar("T")
ProcessGroups = dict[str, list[psutil.Process]]


@dataclass
class Options:
    seconds: float
    round_count: int
    is_quick: bool
    has_python_peer: bool
    # The rows and sizes of the noisy-neighbor section.
    load_names: list[str]
    size_names: list[str]

    def select_size(self, full_size: T, quick_size: T) -> T:
        return quick_size if self.is_quick else full_size

    @property
    def saturating_caller_count(self) -> int:
        """The number of concurrent callers that saturates the hub with small tasks."""
        return self.select_size(256, 8)


@dataclass
class Target:
    """The route to an echo agent, and the processes whose CPU time is attributed to it."""

    route: Route
    process_groups: ProcessGroups = field(default_factory=dict)


class Environment:
    def __init__(self, stores: DurableStores, options: Options) -> None:
        self.stores = stores
        self.options = options
        # Totals of all runs, including warm-up and seeding.
        self.checked_count = self.failed_count = 0

    def create_directory(self, name: str) -> Path:
        path = self.stores.directory / make_unique_name(name)
        path.mkdir()
        return path

    @contextmanager
    def start_hub(self, **settings: Any) -> Iterator[Hub]:
        """Starts a hub of five processes on an empty database."""
        with closing(HubFactory(self.stores)) as hubs:
            yield hubs(split=True, **LIMIT_SETTINGS | settings)

    def get_process_groups(self, hub: Hub, agent_process: psutil.Process) -> ProcessGroups:
        services = usage.find_services(hub)
        return {
            "gateway": [services.pop("gateway")],
            "router": [services.pop("router")],
            "other services": list(services.values()),
            "Postgres": [self.stores.get_process("postgres")],
            "Redis": [self.stores.get_process("redis")],
            "agent": [agent_process],
        }

    @contextmanager
    def start_echo_pair(self, hub: Hub) -> Iterator[tuple[Agent, Agent, Target]]:
        """Registers a caller, starts `hubctl agent --echo` in another tenant, and runs a warm-up."""
        caller, executor = hub.register_pair()
        with closing(Hubctl(hub.url, self.create_directory("echo"))) as hubctl:
            arguments = ["--id", executor.id, "--echo", "--concurrency", 256]
            agent_process = hubctl.spawn("agent", *arguments, env={"A2A_TOKEN": executor.token})
            target = Target(
                workloads.build_route(caller, executor), self.get_process_groups(hub, psutil.Process(agent_process.pid))
            )
            self.warm_up(target)
            yield caller, executor, target

    @contextmanager
    def start_executors(self, agents: list[Agent], chunks_per_call: int | None = None) -> Iterator[psutil.Process]:
        """Serves the agents from one process, each with its own claim loop."""
        tokens = [agent.token for agent in agents]
        workload = {"executors": {"hub_url": agents[0].hub.url, "tokens": tokens, "chunks_per_call": chunks_per_call}}
        with _run_process([LOAD_GENERATOR], stdin=subprocess.PIPE) as process:
            process.stdin.write(json.dumps(workload).encode())
            process.stdin.close()
            yield psutil.Process(process.pid)

    @contextmanager
    def start_peer(self, name: str, mode: str = "echo") -> Iterator[Target]:
        """Starts an A2A server with an in-process agent and a Postgres task store. `mode` is `echo` or `chunks`."""
        port, database_url = find_free_port(), self.stores.allocate_storage()["A2A_DATABASE_URL"]
        with _run_process(
            [*PEER_COMMANDS[name], str(port), mode], env=build_clean_env(DATABASE_URL=database_url)
        ) as process:

            def is_listening() -> bool:
                assert process.poll() is None, f"the {name} exited with {process.returncode}"
                with socket.socket() as probe_socket:
                    return probe_socket.connect_ex(("127.0.0.1", port)) == 0

            wait_until(is_listening, 60, f"the {name}")
            process_groups = {
                "server": [psutil.Process(process.pid)],
                "Postgres": [self.stores.get_process("postgres")],
            }
            yield Target(Route(f"http://127.0.0.1:{port}/"), process_groups)
        self.stores.drop_database(database_url)

    def warm_up(self, target: Target) -> None:
        self.run_calls(
            workloads.build_echo_workload([target.route]).with_callers(8, call_count=self.options.select_size(200, 16))
        )

    def run_calls(self, workload: CallWorkload, process_groups: ProcessGroups | None = None) -> RunResult:
        seconds = None if workload.count else self.options.seconds
        return self.run_workload({"calls": asdict(workload) | {"seconds": seconds}}, process_groups)

    def run_workload(self, workload: dict[str, Any], process_groups: ProcessGroups | None = None) -> RunResult:
        def sample_cpu_seconds() -> dict[str, float]:
            exited_usage = resource.getrusage(resource.RUSAGE_CHILDREN)
            running_cpu_seconds = {
                name: usage.get_cpu_seconds(processes) for name, processes in (process_groups or {}).items()
            }
            return running_cpu_seconds | {"generator": exited_usage.ru_utime + exited_usage.ru_stime}

        workload_json, initial_cpu_seconds = json.dumps(workload, default=list), sample_cpu_seconds()
        output = subprocess.run(
            [LOAD_GENERATOR], input=workload_json, stdout=subprocess.PIPE, text=True, check=True
        ).stdout
        run_result = RunResult(
            **json.loads(output),
            cpu_seconds={
                name: total_seconds - initial_cpu_seconds[name] for name, total_seconds in sample_cpu_seconds().items()
            },
        )
        self.record_results(run_result.success_count, run_result.failure_count, run_result.first_error)
        return run_result

    def record_results(self, passed_count: int, failed_count: int, first_error: str | None) -> None:
        self.checked_count += passed_count + failed_count
        self.failed_count += failed_count
        if failed_count:
            print(
                f"{failed_count:,} of {passed_count + failed_count:,} failed; first error: {first_error}",
                file=sys.stderr,
            )

    def run_interleaved(
        self, cases: dict[str, tuple[CallWorkload, ProcessGroups]], units_per_call: int = 1
    ) -> dict[str, RunSet]:
        """Runs each case once per round, so that drift in machine performance affects all cases equally."""
        round_results = [
            {name: self.run_calls(*case) for name, case in cases.items()} for _ in range(self.options.round_count)
        ]
        return {name: RunSet([runs[name] for runs in round_results], units_per_call) for name in cases}

    def repeat_calls(self, workload: CallWorkload) -> RunSet:
        return RunSet([self.run_calls(workload) for _ in range(self.options.round_count)])


@contextmanager
def _run_process(command: list[Any], **options: Any) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()
