"""Many agents that send to each other at random, each with its own claim loop, against a single pair."""

import random
from collections.abc import Iterator

from . import population, workloads
from .environment import Environment
from .report import Row
from .runs import RunSet

RECIPIENT_COUNT = 10


def run_benchmark(environment: Environment) -> Iterator[Row]:
    tenant_count, saturating_caller_count = (
        environment.options.select_size(200, 4),
        environment.options.saturating_caller_count,
    )
    with (
        environment.start_hub() as hub,
        environment.start_hub() as other_hub,
        environment.start_echo_pair(other_hub) as (*_, pair_target),
    ):
        agents = population.register_agents(hub, tenant_count, contact_distance=5)
        routes = [
            workloads.build_route(agent, executor)
            for agent, reachable_agents in agents
            for executor in random.sample(reachable_agents, RECIPIENT_COUNT)
        ]
        random.shuffle(routes)
        with environment.start_executors([agent for agent, _ in agents]) as executor_process:
            process_groups = environment.get_process_groups(hub, executor_process)
            pair_workload = workloads.build_echo_workload([pair_target.route]).with_callers(saturating_caller_count)
            many_agents_workload = workloads.build_echo_workload(routes).with_callers(saturating_caller_count)
            cold_workload = workloads.build_echo_workload(routes).with_callers(
                saturating_caller_count, call_count=len(routes)
            )
            cold_run = RunSet([environment.run_calls(cold_workload, process_groups)])
            results = environment.run_interleaved(
                {"pair": (pair_workload, pair_target.process_groups), "many": (many_agents_workload, process_groups)}
            )
    name = f"{len(agents):,} agents in {tenant_count} tenants"
    yield results["pair"].build_row("A single pair")
    yield results["pair"].build_cpu_row("A single pair")
    yield results["many"].build_ratio_row(f"{name}, each with {RECIPIENT_COUNT} random partners", results["pair"], 0.7)
    yield results["many"].build_cpu_row(name)
    yield cold_run.build_row(f"The first task of each of those {len(routes):,} pairs, with cold caches")
    yield cold_run.build_cpu_row("Those first tasks")
