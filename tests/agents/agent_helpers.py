"""Helper functions for the tests of hubctl and the client libraries."""

import asyncio
import re
import time

from harness import ROOT, assert_success, get_state, get_text, wait_until
from harness.system import get_poll_interval

TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"
TRACEPARENT = f"00-{TRACE_ID}-00f067aa0ba902b7-01"
TRACESTATE = "vendor=first,other=second"
TRACE_HEADERS = {"traceparent": TRACEPARENT, "tracestate": TRACESTATE}
CODE_BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


def wait_for_turn_end(agent, task, timeout=40):
    """Waits until `task` is in a terminal or interrupted state, and returns it."""

    def get_task_if_turn_ended():
        current_task = agent.get_task(task)
        return None if get_state(current_task) in ("SUBMITTED", "WORKING") else current_task

    return wait_until(get_task_if_turn_ended, timeout, "a terminal or interrupted task state")


def send_and_wait(caller, executor, text="hello", **options):
    return wait_for_turn_end(caller, caller.send(executor, text, **options))


def get_output(task):
    return "".join(get_text(artifact) for artifact in task.get("artifacts", []) if artifact.get("name") == "response")


def run_script(caller, executor, script, **options):
    """Sends `script` to an agent whose command is `sh`, asserts that the task completes, and returns its stdout."""
    task = send_and_wait(caller, executor, script, **options)
    assert get_state(task) == "COMPLETED", task["status"]
    return get_output(task)


def wait_for_output(caller, task, suffix="\n"):
    def get_output_if_complete():
        output = get_output(caller.get_task(task))
        return output if output.endswith(suffix) else None

    return wait_until(get_output_if_complete, description=f"output that ends in {suffix!r}")


def download_files(agent, task):
    """Returns {name: content} for the hub files in the artifacts of `task`."""
    files = [part["file"] for artifact in task.get("artifacts", []) for part in artifact["parts"] if "file" in part]
    return {file["name"]: agent.get(file["uri"]).content for file in files}


def collect_progress_notes(caller, executor, text):
    """Streams a task, and returns its progress notes."""
    message = {"messageId": "m-1", "role": "ROLE_USER", "parts": [{"text": text}]}
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendStreamingMessage", "params": {"message": message}}
    with caller.hub.stream(executor.url, caller.token, body) as stream:
        events = [event.json["result"] for event in stream.read_remaining_events()]
    statuses = [event["statusUpdate"]["status"] for event in events if "statusUpdate" in event]
    return [
        get_text(status["message"])
        for status in statuses
        if status["state"] == "TASK_STATE_WORKING" and "message" in status
    ]


def wait_until_online(viewer, agent_id):
    def is_online():
        return any(
            entry["id"] == agent_id for entry in assert_success(viewer.get("/relay/agents", params={"online": "true"}))
        )

    wait_until(is_online, description=f"{agent_id} to be online")


def list_renewals(hub, owner_token):
    return [entry for entry in assert_success(hub.get("/relay/my/audit", owner_token)) if entry["action"] == "renewed"]


def wait_for_log(process, text, timeout=60):
    """Waits until `process` has logged `text`, and fails if it exits."""

    def has_logged():
        log = process.log_path.read_text()
        assert process.poll() is None, f"the process exited with {process.returncode}:\n{log}"
        return text in log

    wait_until(has_logged, timeout, f"{text!r} in {process.log_path}")


def read_guide_file(guide, title):
    """Returns the code block of docs/`guide`.md that has this `title`."""
    blocks = CODE_BLOCK.findall((ROOT / f"docs/{guide}.md").read_text())
    [body] = [body for _, block_title, body in blocks if block_title == title]
    return body


def read_lines(path):
    return path.read_text().splitlines() if path.exists() else []


async def wait_until_async(condition, timeout=20):
    """`wait_until` for async tests, where blocking the event loop would stop the client under test."""
    start_time = time.monotonic()
    while not (value := condition()):
        elapsed_seconds = time.monotonic() - start_time
        assert elapsed_seconds < timeout, f"timed out after {timeout} s; last value: {value!r}"
        await asyncio.sleep(get_poll_interval(elapsed_seconds))
    return value
