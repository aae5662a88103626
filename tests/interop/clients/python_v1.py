"""Calls an agent with the official Python SDK 1.x, and prints the results as JSON."""

import asyncio
import json
import os
import sys
from uuid import uuid4

import grpc
import httpx
import jwt
from a2a import types
from a2a.client import A2ACardResolver, ClientCallContext, ClientConfig, create_client
from a2a.utils.errors import TaskNotFoundError
from a2a.utils.signing import InvalidSignaturesError, create_signature_verifier

URL, TRANSPORT = sys.argv[1:]
AUTHORIZATION = {"Authorization": f"Bearer {os.environ['TOKEN']}"}
CALL_OPTIONS = {"context": ClientCallContext(service_parameters=AUTHORIZATION)}


def fetch_public_key(key_id, _url):
    return jwt.PyJWKSet.from_dict(httpx.get(httpx.URL(URL).join("/.well-known/jwks.json")).json())[key_id]


def get_text(container):
    return "".join(part.text for part in container.parts)


def summarize_task(task):
    return [types.TaskState.Name(task.status.state).removeprefix("TASK_STATE_"), get_text(task.status.message)]


async def send_message(client, text, **fields):
    configuration = types.SendMessageConfiguration(return_immediately=text == "hang")
    message = types.Message(message_id=str(uuid4()), role="ROLE_USER", parts=[types.Part(text=text)], **fields)
    request = types.SendMessageRequest(message=message, configuration=configuration)
    return [event async for event in client.send_message(request, **CALL_OPTIONS)]


async def main():
    http_client = httpx.AsyncClient(headers=AUTHORIZATION, timeout=30)
    verify_signature = create_signature_verifier(fetch_public_key, ["ES256", "EdDSA", "RS256"])

    async def connect_client(is_streaming):
        transport = {"supported_protocol_bindings": [TRANSPORT], "grpc_channel_factory": grpc.aio.insecure_channel}
        config = ClientConfig(streaming=is_streaming, httpx_client=http_client, **transport)
        return await create_client(URL, config, signature_verifier=verify_signature)

    client, streaming_client, results = await connect_client(False), await connect_client(True), {}

    [send_response] = await send_message(client, "good morning")
    results["send"] = summarize_task(send_response.task)
    results["get"] = get_text(
        (await client.get_task(types.GetTaskRequest(id=send_response.task.id), **CALL_OPTIONS)).artifacts[0]
    )

    events = await send_message(streaming_client, "count")
    chunks = [get_text(event.artifact_update.artifact) for event in events if event.HasField("artifact_update")]
    results["stream"] = [*chunks, *summarize_task(events[-1].status_update)]

    [interrupted_response] = await send_message(client, "ask")
    [resumed_response] = await send_message(client, "Oslo", task_id=interrupted_response.task.id)
    results["question"] = [*summarize_task(interrupted_response.task), *summarize_task(resumed_response.task)]

    [pending_response] = await send_message(client, "hang")
    results["cancel"] = summarize_task(
        await client.cancel_task(types.CancelTaskRequest(id=pending_response.task.id), **CALL_OPTIONS)
    )[0]

    try:
        await client.get_task(types.GetTaskRequest(id="no-such-task"), **CALL_OPTIONS)
    except TaskNotFoundError:
        results["missing"] = "not found"

    list_response = await client.list_tasks(types.ListTasksRequest(), **CALL_OPTIONS)
    results["list"] = sorted(get_text(task.history[0]) for task in list_response.tasks)

    card = await A2ACardResolver(http_client, URL).get_agent_card(signature_verifier=verify_signature)
    card.description = "Modified after signing"
    try:
        verify_signature(card)
    except InvalidSignaturesError:
        results["signature"] = "invalid after the card is modified"
    print(json.dumps(results))


asyncio.run(main())
