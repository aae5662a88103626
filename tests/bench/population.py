"""Registers many agents through the API."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from harness import Agent, Hub

AGENTS_PER_TENANT = 5


def register_agents(
    hub: Hub, tenant_count: int, contact_distance: int, get_fields: Callable[[int], dict[str, Any]] = lambda _: {}
) -> list[tuple[Agent, list[Agent]]]:
    """Returns each agent with the agents that it may send to.

    The tenants form a ring, and each allows the `contact_distance` nearest tenants in both directions.
    `get_fields(tenant_index)` returns additional registration fields for that tenant's agents.
    """

    def register_tenant(tenant_index: int) -> list[Agent]:
        first_agent = hub.register(**get_fields(tenant_index))
        return [
            first_agent,
            *(first_agent.register_sibling(**get_fields(tenant_index)) for _ in range(AGENTS_PER_TENANT - 1)),
        ]

    def allow_contacts(tenant_index: int) -> list[tuple[Agent, list[Agent]]]:
        neighbor_indexes = {
            (tenant_index + offset) % tenant_count for offset in range(-contact_distance, contact_distance + 1)
        }
        for neighbor_index in neighbor_indexes - {tenant_index}:
            tenants[tenant_index][0].allow(tenants[neighbor_index][0].owner)
        reachable_agents = [agent for neighbor_index in neighbor_indexes for agent in tenants[neighbor_index]]
        return [
            (agent, [contact for contact in reachable_agents if contact is not agent])
            for agent in tenants[tenant_index]
        ]

    with ThreadPoolExecutor(8) as pool:
        tenants = list(pool.map(register_tenant, range(tenant_count)))
        return [entry for entries in pool.map(allow_contacts, range(tenant_count)) for entry in entries]
