"""hubctl and its MCP server show a data part as its JSON, exactly as written."""

import json
import subprocess

import pytest
from mcp_client import call_tool, connect_mcp

from harness import assert_success, build_message, format_state

# Parsing and serializing this again would change the key order and both numbers.
DATA_JSON = '{"total":1.10,"id":12345678901234567890123,"city":"Zürich"}'
DATA_PART = {"data": "PLACEHOLDER"}


def post_update(executor, task, state, **fields):
    """Updates `task`, with `DATA_JSON` as the value of each `DATA_PART` in `fields`."""
    body = json.dumps({"state": format_state(state), **fields}).replace('"PLACEHOLDER"', DATA_JSON)
    headers = {"Content-Type": "application/json"}
    assert_success(executor.post(f"/relay/tasks/{task['id']}/update", content=body, headers=headers))


def build_agent_message(*parts):
    return build_message(role="ROLE_AGENT", parts=list(parts))


DATA_UPDATES = pytest.mark.parametrize(
    ("state", "fields"),
    [
        ("completed", {"artifacts": [{"artifactId": "result", "parts": [DATA_PART]}]}),
        ("completed", {"message": build_agent_message(DATA_PART)}),
        ("input-required", {"message": build_agent_message(DATA_PART)}),
    ],
    ids=["artifact", "status", "question"],
)


@DATA_UPDATES
@pytest.mark.anyio
async def test_mcp_reports_a_response_that_is_only_a_data_part(hub, hubctl, state, fields):
    caller, executor = hub.register_pair()
    task = caller.send(executor)
    post_update(executor, task, state, **fields)

    async with connect_mcp(hubctl, caller) as client:
        summary = await call_tool(client, "wait_for_task", task_id=task["id"])

    assert summary["text"] == DATA_JSON


@pytest.mark.anyio
async def test_mcp_reports_text_and_data_parts_in_order(hub, hubctl):
    caller, executor = hub.register_pair()
    task = caller.send(executor)
    parts = [{"text": "Before"}, DATA_PART, {"text": "After"}]
    post_update(executor, task, "completed", artifacts=[{"artifactId": "result", "parts": parts}])

    async with connect_mcp(hubctl, caller) as client:
        summary = await call_tool(client, "wait_for_task", task_id=task["id"])

    assert [text.strip() for text in summary["text"].split(DATA_JSON)] == ["Before", "After"]


@DATA_UPDATES
def test_tasks_shows_a_data_part(hub, hubctl, state, fields):
    caller, executor = hub.register_pair()
    task = caller.send(executor)
    post_update(executor, task, state, **fields)

    assert hubctl.run_command("tasks", task["id"], env={"A2A_TOKEN": caller.token}).stdout.count(DATA_JSON) == 1


def test_send_prints_a_progress_note_and_a_failure_reason_that_are_data_parts(hub, hubctl):
    caller, executor = hub.register_pair()
    stdio_options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = hubctl.spawn("send", executor.id, "report", env={"A2A_TOKEN": caller.token}, **stdio_options)
    task = executor.wait_for_task()
    # hubctl is subscribed once it has printed this, so it receives the note as an event.
    executor.update_task(task, "working", artifacts=[{"artifactId": "result", "parts": [{"text": "first\n"}]}])
    assert process.stdout.readline() == "first\n"

    post_update(executor, task, "working", message=build_agent_message(DATA_PART))
    post_update(executor, task, "failed", message=build_agent_message(DATA_PART))

    note, reason = process.communicate(timeout=30)[1].splitlines()
    assert (process.returncode, note) == (5, DATA_JSON)
    assert reason.endswith(DATA_JSON)
