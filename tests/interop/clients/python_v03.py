"""Calls an agent with the official Python SDK 0.3, and prints the results as JSON."""

import asyncio
import json
import os
import sys
from uuid import uuid4

import httpx
from a2a import types
from a2a.client import ClientConfig, ClientFactory
from a2a.client.errors import A2AClientJSONRPCError

URL = sys.argv[1]


def get_text(container):
    return "".join(part.root.text for part in container.parts)


def get_state(task):
    return task.status.state.name.upper()


def summarize_task(task):
    return [get_state(task), get_text(task.status.message)]


async def send_message(client, text, **fields):
    """Returns a `(task snapshot, update)` pair per event."""
    parts = [types.Part(root=types.TextPart(text=text))]
    message = types.Message(message_id=str(uuid4()), role=types.Role.user, parts=parts, **fields)
    configuration = types.MessageSendConfiguration(blocking=text != "hang")
    events = client.send_message(message, configuration=configuration)
    return [(task, update and update.model_copy(deep=True)) async for task, update in events]


async def main():
    http_client = httpx.AsyncClient(headers={"Authorization": f"Bearer {os.environ['TOKEN']}"}, timeout=30)
    client = await ClientFactory.connect(URL, ClientConfig(streaming=False, httpx_client=http_client))
    streaming_client = await ClientFactory.connect(URL, ClientConfig(streaming=True, httpx_client=http_client))
    results = {}

    [(sent_task, _)] = await send_message(client, "good morning")
    results["send"] = summarize_task(sent_task)
    results["get"] = get_text((await client.get_task(types.TaskQueryParams(id=sent_task.id))).artifacts[0])

    events = await send_message(streaming_client, "count")
    chunks = [get_text(update.artifact) for _, update in events if isinstance(update, types.TaskArtifactUpdateEvent)]
    results["stream"] = [*chunks, *summarize_task(events[-1][0])]

    [(interrupted_task, _)] = await send_message(client, "ask")
    [(resumed_task, _)] = await send_message(client, "Oslo", task_id=interrupted_task.id)
    results["question"] = [*summarize_task(interrupted_task), *summarize_task(resumed_task)]

    [(pending_task, _)] = await send_message(client, "hang")
    results["cancel"] = get_state(await client.cancel_task(types.TaskIdParams(id=pending_task.id)))

    try:
        await client.get_task(types.TaskQueryParams(id="no-such-task"))
    except A2AClientJSONRPCError as error:
        results["missing"] = "not found" if error.error.code == -32001 else str(error)
    print(json.dumps(results))


asyncio.run(main())
