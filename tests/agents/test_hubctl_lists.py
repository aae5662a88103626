"""A list is either complete or followed by a notice that there are more rows."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from mcp_client import connect_mcp

from harness import Agent, make_unique_name

DEFAULT_ROW_LIMIT = 100
ROW_COUNT = 105
MCP_AGENT_LIMIT = 50


@dataclass
class Tenant:
    """`ROW_COUNT` agents with the skill `skill`, of which `MCP_AGENT_LIMIT` match `keyword`, and as many tasks."""

    caller: Agent
    skill: str
    keyword: str
    agent_ids: list[str]
    task_ids: list[str]


@pytest.fixture(scope="module")
def tenant(hub):
    skill, keyword = make_unique_name("skill"), make_unique_name("keyword").replace("-", "")
    card = {"name": "Clerk", "skills": [{"id": skill, "name": skill}]}
    caller = hub.register(card=card)

    def register_agent(index):
        return caller.register_sibling(card=card | {"description": keyword if index < MCP_AGENT_LIMIT else "other"}).id

    with ThreadPoolExecutor(4) as thread_pool:
        agent_ids = list(thread_pool.map(register_agent, range(ROW_COUNT - 1)))
        task_ids = list(thread_pool.map(lambda _: caller.send(agent_ids[0])["id"], range(ROW_COUNT)))
    return Tenant(caller, skill, keyword, [caller.id, *agent_ids], task_ids)


@pytest.fixture(autouse=True)
def set_credentials(hub, hubctl, tenant):
    hubctl.env |= {"A2A_TOKEN": tenant.caller.token, "A2A_ADMIN_TOKEN": hub.admin_token}


@pytest.fixture(params=["tasks", "own agents", "directory"])
def listing(request, tenant):
    """Returns a command and the ids of all its rows."""
    return {
        "tasks": (["tasks"], tenant.task_ids),
        "own agents": (["agents", "--mine"], tenant.agent_ids),
        "directory": (["agents", "--skill", tenant.skill], tenant.agent_ids),
    }[request.param]


def parse_table_ids(result):
    return sorted(line.split()[0] for line in result.stdout.splitlines()[1:])


def parse_json_ids(result):
    return sorted(row["id"] for row in json.loads(result.stdout))


def has_notice(result):
    return "more" in result.stderr.lower() and "--all" in result.stderr


@pytest.mark.parametrize("command", [["tasks"], ["admin", "audit"]], ids=" ".join)
def test_a_table_stops_at_the_default_limit_with_a_notice(hubctl, command):
    result = hubctl.run_command(*command)

    assert len(parse_table_ids(result)) == DEFAULT_ROW_LIMIT
    assert has_notice(result)


def test_json_without_a_limit_lists_every_row(hubctl, listing):
    command, expected_ids = listing

    result = hubctl.run_command("--json", *command)

    assert (parse_json_ids(result), result.stderr) == (sorted(expected_ids), "")


def test_all_lists_every_row(hubctl, listing):
    command, expected_ids = listing

    result = hubctl.run_command(*command, "--all")

    assert (parse_table_ids(result), result.stderr) == (sorted(expected_ids), "")


@pytest.mark.parametrize(("options", "parse_ids"), [([], parse_table_ids), (["--json"], parse_json_ids)])
def test_a_limit_prints_a_notice_only_if_rows_are_omitted(hubctl, listing, options, parse_ids):
    command, expected_ids = listing

    truncated_result = hubctl.run_command(*options, *command, "--limit", ROW_COUNT - 1)
    complete_result = hubctl.run_command(*options, *command, "--limit", ROW_COUNT)

    assert len(parse_ids(truncated_result)) == ROW_COUNT - 1
    assert has_notice(truncated_result)
    assert (parse_ids(complete_result), complete_result.stderr) == (sorted(expected_ids), "")


def test_the_audit_log_is_complete_with_json_or_all(hubctl, tenant):
    json_result, table_result = (
        hubctl.run_command("--json", "admin", "audit"),
        hubctl.run_command("admin", "audit", "--all"),
    )

    assert set(tenant.agent_ids) <= {entry["subject"] for entry in json.loads(json_result.stdout)}
    assert set(tenant.agent_ids) <= set(table_result.stdout.split())
    assert json_result.stderr == table_result.stderr == ""


def test_the_audit_log_as_json_with_a_limit_prints_a_notice(hubctl):
    result = hubctl.run_command("--json", "admin", "audit", "--limit", 3)

    assert len(json.loads(result.stdout)) == 3
    assert has_notice(result)


@pytest.mark.anyio
async def test_find_agents_adds_a_notice_only_if_agents_are_omitted(hubctl, tenant):
    del hubctl.env["A2A_TOKEN"]

    async with connect_mcp(hubctl, tenant.caller) as client:
        truncated_blocks = (await client.call_tool("find_agents", {})).content
        complete_blocks = (await client.call_tool("find_agents", {"query": tenant.keyword})).content

    assert [len(json.loads(blocks[0].text)) for blocks in (truncated_blocks, complete_blocks)] == [MCP_AGENT_LIMIT] * 2
    assert (len(truncated_blocks), len(complete_blocks)) == (2, 1)
    assert "more" in truncated_blocks[1].text.lower()
