"""A server on the official Python SDK. The first text part selects the scenario.

Usage: python_sdk_server.py PORT JSONRPC|HTTP+JSON
"""

import asyncio
import hashlib
import sys
from collections import Counter

import uvicorn
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, Message, Part, TaskState
from google.protobuf.json_format import MessageToDict, ParseDict
from starlette.applications import Starlette

PORT, BINDING = int(sys.argv[1]), sys.argv[2]
EXTENSION_URI = "https://example.com/extensions/units/v1"
FORECAST = {"city": "Oslo", "temperatures": [-3.5, 2], "warning": None}
TURN_COUNTS = Counter()


def build_data_part(data):
    return ParseDict({"data": data}, Part())


def build_file_part(size):
    return Part(raw=bytes(range(256)) * (size // 256), filename="chart é.png", media_type="image/png")


def describe_part(part):
    fields = MessageToDict(part)
    return fields | {"raw": hashlib.sha256(part.raw).hexdigest()} if part.raw else fields


def describe_request(context):
    return {
        "parts": [describe_part(part) for part in context.message.parts],
        "requestMetadata": context.metadata,
        "messageMetadata": MessageToDict(context.message.metadata),
        "messageExtensions": list(context.message.extensions),
        "requestedExtensions": sorted(context.requested_extensions),
        "acceptedOutputModes": list(context.configuration.accepted_output_modes) if context.configuration else [],
    }


async def run_scenario(prompt, context, updater):
    def build_message(text, **fields):
        return updater.new_agent_message([Part(text=text)], **fields)

    match prompt:
        case "chunks":
            await updater.start_work(build_message("Counting"))
            for index, text in enumerate(["one ", "two ", "three"]):
                await updater.add_artifact([Part(text=text)], "numbers", append=index > 0, last_chunk=index == 2)
        case "replace":
            await updater.add_artifact([Part(text="draft")], "essay", name="Draft")
            await updater.add_artifact([Part(text="final")], "essay", name="Essay")
        case "data":
            await updater.add_artifact([build_data_part(FORECAST)], name="forecast")
        case "file" | "large file":
            await updater.add_artifact([build_file_part(256 if prompt == "file" else 2 << 20)], name="chart")
        case "describe":
            await updater.add_artifact([build_data_part(describe_request(context))])
        case "metadata":
            part = Part(text="Annotated", metadata={"language": "en"})
            await updater.add_artifact([part], name="note", metadata={"revision": 2}, extensions=[EXTENSION_URI])
            message = build_message("Done", metadata={"confidence": 0.5})
            return await updater.update_status(TaskState.TASK_STATE_COMPLETED, message, metadata={"tokenCount": 12})
        case "ask":
            parts = [Part(text="Which city?"), build_data_part({"choices": ["Oslo", "Bergen"]})]
            return await updater.requires_input(updater.new_agent_message(parts))
        case "fail":
            return await updater.failed(build_message("No forecast is available"))
        case "reject":
            return await updater.reject(build_message("Not a weather question"))
        case "hang":
            await updater.start_work()
            print("hang started", flush=True)
            try:
                await asyncio.Event().wait()
            finally:
                print("hang canceled", flush=True)
        case "turn":
            return await updater.complete(build_message(f"Turn {TURN_COUNTS[context.context_id]}"))
        case _:
            await updater.add_artifact([Part(text=f"You said: {prompt}")], name="answer")
    await updater.complete()


class ScriptedExecutor(AgentExecutor):
    async def execute(self, context, event_queue):
        prompt = context.message.parts[0].text
        TURN_COUNTS[context.context_id] += 1
        if prompt == "message":
            parts = [Part(text=f"Turn {TURN_COUNTS[context.context_id]}"), build_data_part(FORECAST)]
            message = Message(message_id="reply", role="ROLE_AGENT", context_id=context.context_id, parts=parts)
            await event_queue.enqueue_event(message)
            return
        if not context.current_task:
            task = new_task_from_user_message(context.message)
            if prompt == "metadata":
                task.metadata.update({"model": "scripted"})
            await event_queue.enqueue_event(task)
        await run_scenario(prompt, context, TaskUpdater(event_queue, context.task_id, context.context_id))

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


card = AgentCard(
    name="Forecaster",
    description="Forecasts the weather",
    version="1.0.0",
    supported_interfaces=[{"url": f"http://127.0.0.1:{PORT}/", "protocol_binding": BINDING, "protocol_version": "1.0"}],
    capabilities={"streaming": True, "extensions": [{"uri": EXTENSION_URI, "description": "Selects units"}]},
    default_input_modes=["text/plain", "image/png"],
    default_output_modes=["text/plain", "application/json", "image/png"],
    skills=[{"id": "forecast", "name": "Forecast", "description": "Forecasts for a city", "tags": ["weather"]}],
)
handler = DefaultRequestHandler(ScriptedExecutor(), InMemoryTaskStore(), card)
routes = create_jsonrpc_routes(handler, "/") if BINDING == "JSONRPC" else create_rest_routes(handler)
app = Starlette(routes=[*create_agent_card_routes(card), *routes])
uvicorn.run(app, host="127.0.0.1", port=PORT, log_level="warning")
