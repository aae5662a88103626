"""Single-caller latency of each common operation on a large dataset, relative to one a tenth of its size."""

import random
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg

from harness import Agent, Hub, build_rpc_body

from . import population, startup, workloads
from .environment import Environment
from .report import Row, compute_ratio
from .runs import RunResult, RunSet
from .workloads import CallWorkload, Route

TASKS_PER_AGENT = 10
PAGE_SIZE = 20
# The tasks that the Get operation reads, sampled uniformly over all ages.
SAMPLE_TASKS_QUERY = "SELECT id, sender_name FROM router.task WHERE sender_name = ANY(%s) ORDER BY random() LIMIT 5000"
INBOX_HEADS_QUERY = (
    "SELECT a.name, c.value FROM identity.agent a JOIN router.counter c USING (key) WHERE a.name = ANY(%s)"
)
ROW_COUNTS_QUERY = "SELECT (SELECT count(*) FROM router.task), (SELECT count(*) FROM directory.agent)"


@dataclass
class Dataset:
    hub: Hub
    size_label: str
    # The agents registered through the API, each with the executor that it sends to.
    pairs: list[tuple[Agent, Agent]]
    tasks: list[tuple[Agent, str]]
    inbox_heads: dict[str, int]


def _build_registration(tenant_index: int) -> dict[str, Any]:
    """One tenant in ten is public. seed.sql removes `quartz` from the copies and retains `invoices`."""
    description = "Reads invoices for a quartz mine" if tenant_index == 0 else "Translates letters and contracts"
    card = {"name": "Clerk", "description": description, "skills": [{"id": "office", "name": "Office work"}]}
    return {"card": card, "visibility": "private" if tenant_index % 10 else "public"}


def _seed_dataset(environment: Environment, hub: Hub, scale_factor: int) -> Dataset:
    agents = [
        agent
        for agent, _ in population.register_agents(hub, environment.options.select_size(20, 3), 1, _build_registration)
    ]
    step = population.AGENTS_PER_TENANT
    pairs = list(zip(agents, agents[step:] + agents[:step], strict=True))
    agents_by_name = {agent.id: agent for agent in agents}
    workload = workloads.build_echo_workload([workloads.build_route(*pair) for pair in pairs])
    with environment.start_executors(agents):
        environment.run_calls(workload.with_callers(16, call_count=len(agents) * TASKS_PER_AGENT))
    hub.stop()
    with psycopg.connect(hub.settings["A2A_DATABASE_URL"], autocommit=True) as database:
        database.execute("SELECT set_config('bench.copies', %s, false)", [str(scale_factor - 1)])
        database.execute(Path(__file__).with_name("seed.sql").read_text())
        database.execute("VACUUM ANALYZE")
        database.execute("CHECKPOINT")
        size_label = "{:,} tasks and {:,} agents".format(*database.execute(ROW_COUNTS_QUERY).fetchone())
        tasks = [
            (agents_by_name[name], f"t-{key.hex}")
            for key, name in database.execute(SAMPLE_TASKS_QUERY, [list(agents_by_name)])
        ]
        inbox_heads = dict(database.execute(INBOX_HEADS_QUERY, [list(agents_by_name)]).fetchall())
    return Dataset(hub.start(), size_label, pairs, tasks, inbox_heads)


def _build_operations(dataset: Dataset, call_count: int) -> dict[str, CallWorkload]:
    """Returns one round's workloads. The Claim workload consumes the tasks that the Send workload creates."""
    url, agents = dataset.hub.url, [agent for agent, _ in dataset.pairs]

    def build_route(agent: Agent, path: str, *expected_substrings: str) -> Route:
        return Route(url + path, agent.token, list(expected_substrings))

    def build_inbox_route(agent: Agent) -> Route:
        start_seq = random.randrange(dataset.inbox_heads[agent.id] - PAGE_SIZE + 1)
        path = f"/relay/inbox/{agent.id}?after={start_seq}&limit={PAGE_SIZE}"
        return build_route(
            agent, path, f'"seq":{start_seq + 1},', f'"seq":{start_seq + PAGE_SIZE},', workloads.COMPLETED_STATE
        )

    def build_search_workload(*words: str) -> CallWorkload:
        return CallWorkload(
            [build_route(agent, f"/relay/agents?q={'+'.join(words)}&limit={PAGE_SIZE}", words[0]) for agent in agents]
        )

    def build_list_workload(**filters: str) -> CallWorkload:
        routes = [
            Route(executor.url, caller.token, [filters.get("status", "TASK_STATE_"), '"totalSize"'])
            for caller, executor in dataset.pairs
        ]
        return CallWorkload(
            routes, workloads.encode_json(build_rpc_body("ListTasks", {"pageSize": PAGE_SIZE, **filters}))
        )

    get_routes = [
        build_route(caller, f"/relay/tasks/{task_id}", task_id, workloads.COMPLETED_STATE)
        for caller, task_id in random.sample(dataset.tasks, call_count)
    ]
    claim_routes = [build_route(executor, "/relay/tasks/claim", '"lease"') for _, executor in dataset.pairs]
    return {
        "Send": workloads.build_submit_workload([workloads.build_route(*pair) for pair in dataset.pairs]),
        "Claim": CallWorkload(claim_routes, workloads.encode_json({"leaseSeconds": 3600})),
        "Get": CallWorkload(get_routes),
        f"List {PAGE_SIZE} tasks": CallWorkload(
            [build_route(caller, f"/relay/tasks?limit={PAGE_SIZE}", '"contextId"') for caller in agents]
        ),
        f"`ListTasks`, {PAGE_SIZE} completed tasks and their total": build_list_workload(
            status=workloads.COMPLETED_STATE
        ),
        f"`ListTasks`, {PAGE_SIZE} tasks of any state and their total": build_list_workload(),
        f"Inbox, {PAGE_SIZE} items from a random offset": CallWorkload([build_inbox_route(agent) for agent in agents]),
        f"List {PAGE_SIZE} agents": CallWorkload(
            [build_route(caller, f"/relay/agents?limit={PAGE_SIZE}", '"skills"') for caller in agents]
        ),
        "Search for a word that 5 agents have": build_search_workload("quartz"),
        "Search for a word that 1 agent in 20 has": build_search_workload("invoices"),
        "Search for both of those words": build_search_workload("quartz", "invoices"),
    }


def run_benchmark(environment: Environment) -> Iterator[Row]:
    scale_factors, call_count = environment.options.select_size(((100, 1000), 100), ((3, 30), 15))
    with ExitStack() as stack:
        datasets = [
            _seed_dataset(environment, stack.enter_context(environment.start_hub()), scale_factor)
            for scale_factor in scale_factors
        ]
        runs: dict[tuple[str, int], list[RunResult]] = {}
        # The first round only warms up.
        for _ in range(environment.options.round_count + 1):
            operations = [_build_operations(dataset, call_count) for dataset in datasets]
            for name in operations[0]:
                for dataset_index, dataset_operations in enumerate(operations):
                    runs.setdefault((name, dataset_index), []).append(
                        environment.run_calls(dataset_operations[name].with_callers(1, call_count))
                    )
        yield Row("Stored", f"{datasets[1].size_label}, against {datasets[0].size_label}")
        for name in operations[0]:
            small_runs, large_runs = RunSet(runs[name, 0][1:]), RunSet(runs[name, 1][1:])
            slowdown = compute_ratio(large_runs.p50, small_runs.p50)
            result = f"{slowdown:.2f}x: p50 {large_runs.p50:.2f} against {small_runs.p50:.2f} ms"
            metrics = {"large_ms": large_runs.p50, "small_ms": small_runs.p50}
            yield Row(
                name, result, "within 1.5x", slowdown <= 1.5, small_runs.failed_count + large_runs.failed_count, metrics
            )
        yield startup.measure_restart(
            environment, datasets[1].hub, "Start to ready on the larger dataset, with its stores running"
        )
