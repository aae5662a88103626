"""Reads all tasks, inboxes and files through the public API after the run."""

import hashlib
from datetime import datetime
from typing import Any

from harness.agent import STAMP_URI

from .caller import list_file_ids, parse_inbox_item
from .client import Client
from .record import StoredTask, strip_state_prefix


async def read_final_state(agent_id: str, client: Client, gateway_index: int) -> None:
    record = client.record
    record.listed_task_ids[agent_id], record.stored_items[agent_id] = [], []

    page_path: str | None = "/relay/tasks?limit=1000"
    while page_path:
        response = await client.send_request(gateway_index, "GET", page_path)
        for task in client.parse_success(response, page_path) or []:
            record.listed_task_ids[agent_id].append(task["id"])
            record.tasks[task["id"]] = _parse_stored_task(task)
        page_path = response.next_page

    cursor = 0
    while True:
        path = f"/relay/inbox/{agent_id}?limit=1000&after={cursor}"
        inbox = client.parse_success(await client.send_request(gateway_index, "GET", path), path)
        if not inbox or inbox["cursor"] == cursor:
            break
        record.stored_items[agent_id] += map(parse_inbox_item, inbox["items"])
        cursor = inbox["cursor"]

    # An upload whose response was lost may still be attached to its task, so it must be readable too.
    executed_task_ids = (
        item.task for item in record.stored_items[agent_id] if item.kind == "task_new" and item.task in record.tasks
    )
    file_ids = {file_id for task_id in executed_task_ids for file_id in record.tasks[task_id].files}
    for file_id in file_ids | {upload.file for upload in record.uploads if upload.agent == agent_id}:
        response = await client.send_request(gateway_index, "GET", f"/relay/artifacts/{file_id}", max_attempts=5)
        record.file_digests[file_id] = hashlib.sha256(response.body).hexdigest() if response.status == 200 else None


def _parse_stored_task(task: Any) -> StoredTask:
    user_texts = [message["parts"][0]["text"] for message in task["history"] if message["role"] == "ROLE_USER"]
    text = "".join(part.get("text", "") for artifact in task.get("artifacts", []) for part in artifact["parts"])
    chunks = [f"{chunk};" for chunk in text.split(";") if chunk]
    stamp = task["metadata"][STAMP_URI]
    return StoredTask(
        strip_state_prefix(task["status"]["state"]),
        user_texts,
        chunks,
        list_file_ids(task),
        stamp.get("parentTaskId"),
        stamp.get("depth", 0),
        datetime.fromisoformat(task["status"]["timestamp"]).timestamp(),
    )
