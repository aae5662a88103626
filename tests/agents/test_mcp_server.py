"""Calls the tools of `hubctl mcp` with the official MCP client."""

import asyncio

import pytest
from agent_helpers import wait_until_async
from mcp_client import call_tool, connect_mcp, get_tool_error

from harness import get_state, get_text

pytestmark = pytest.mark.anyio

CARD = {"name": "Translator", "description": "Translates documents", "skills": [{"id": "french", "name": "French"}]}


def normalize_state(task):
    return task["state"].upper().removeprefix("TASK_STATE_").replace("-", "_")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_only_the_delegation_tools_are_listed(hub, hubctl, mode):
    async with connect_mcp(hubctl, hub.register(), mode=mode) as client:
        tools = (await client.list_tools()).tools

    expected_names = {"find_agents", "delegate", "follow_up", "wait_for_task", "cancel_task", "fetch_file"}
    assert {tool.name for tool in tools} == expected_names
    assert all(tool.description for tool in tools)


async def test_a_delegation_transfers_files_and_accepts_a_follow_up(hub, hubctl):
    caller, translator = hub.register_pair(CARD)
    (hubctl.cwd / "letter.txt").write_text("Good morning")

    async with connect_mcp(hubctl, caller) as client:
        directory_entry, *_ = await call_tool(client, "find_agents", query="translates documents french")
        assert directory_entry["id"] == translator.id

        task = await call_tool(
            client, "delegate", agent=directory_entry["id"], text="Translate", files=["letter.txt"], wait_seconds=0
        )
        task_id = task["task_id"]
        [attachment] = [part["file"] for part in translator.wait_for_task()["history"][0]["parts"] if "file" in part]
        assert (normalize_state(task), translator.get(attachment["uri"]).text) == ("SUBMITTED", "Good morning")

        translator.update_task(task_id, "input-required", "Formal or casual?")
        task = await call_tool(client, "wait_for_task", task_id=task_id)
        assert (normalize_state(task), task["text"]) == ("INPUT_REQUIRED", "Formal or casual?")

        follow_up_call = asyncio.create_task(
            call_tool(client, "follow_up", task_id=task_id, text="Formal", wait_seconds=30)
        )
        await wait_until_async(lambda: get_text(translator.get_task(task_id)["history"][-1]) == "Formal")
        translator.upload(task_id, b"Bonjour", "lettre.txt")
        translator.update_task(task_id, "completed", "Here it is")
        task = await follow_up_call
        assert (normalize_state(task), task["text"]) == ("COMPLETED", "Here it is")
        assert [file["name"] for file in task["files"]] == ["lettre.txt"]

        fetched_file = await call_tool(client, "fetch_file", task_id=task_id, name="lettre.txt")
        assert (fetched_file["size"], fetched_file["text"]) == (7, "Bonjour")
        assert (hubctl.cwd / fetched_file["path"]).read_text() == "Bonjour"


async def test_delegations_in_one_context_share_a_workspace(run_agent, hubctl):
    caller, executor = run_agent("--exec", "cat >> log; cat log")

    async with connect_mcp(hubctl, caller) as client:
        first_task = await call_tool(client, "delegate", agent=executor.id, text="one ")
        second_task = await call_tool(
            client, "delegate", agent=executor.id, text="two", context=first_task["context_id"]
        )

    assert second_task["text"] == "one two"


async def test_a_task_can_be_canceled_after_a_wait_times_out(hub, hubctl):
    caller, executor = hub.register_pair()

    async with connect_mcp(hubctl, caller) as client:
        task = await call_tool(client, "delegate", agent=executor.id, text="Take your time", wait_seconds=1)
        assert normalize_state(task) == "SUBMITTED"
        assert normalize_state(await call_tool(client, "cancel_task", task_id=task["task_id"])) == "CANCELED"

    assert get_state(caller.get_task(task["task_id"])) == "CANCELED"


async def test_a_hub_error_is_returned_as_a_tool_error(hub, hubctl):
    async with connect_mcp(hubctl, hub.register()) as client:
        assert "not authorized" in await get_tool_error(client, "delegate", agent=hub.register().id, text="hello")
        assert await get_tool_error(client, "wait_for_task", task_id="t-unknown")


async def test_files_outside_the_working_directory_are_not_sent(hub, hubctl, tmp_path):
    caller, executor = hub.register_pair()
    secret_path = hubctl.directory / "secret.txt"
    secret_path.write_text("private")
    (hubctl.cwd / "link.txt").symlink_to(secret_path)

    async with connect_mcp(hubctl, caller) as client:
        for path in (str(secret_path), "../secret.txt", "link.txt"):
            assert await get_tool_error(
                client, "delegate", agent=executor.id, text="hello", files=[path], wait_seconds=0
            )

    assert executor.read_inbox() == []


async def test_a_fetched_file_stays_in_the_working_directory_and_replaces_nothing(hub, hubctl):
    caller, executor = hub.register_pair()
    (hubctl.cwd / "Makefile").write_text("local")
    task = caller.send(executor)
    for name in ("../escaped.txt", "Makefile"):
        executor.upload(task, b"remote", name)
    executor.update_task(task, "completed")

    async with connect_mcp(hubctl, caller) as client:
        files = (await call_tool(client, "wait_for_task", task_id=task["id"]))["files"]
        fetched_files = [await call_tool(client, "fetch_file", task_id=task["id"], name=file["name"]) for file in files]

    paths = [(hubctl.cwd / file["path"]).resolve() for file in fetched_files]
    assert [(path.is_relative_to(hubctl.cwd), path.read_text()) for path in paths] == [(True, "remote")] * 2
    assert (hubctl.cwd / "Makefile").read_text() == "local"
