"""A standard server on the official Python SDK 1.x. Usage: server_v1.py PORT"""

import sys
from types import SimpleNamespace

import scenarios
import uvicorn
from a2a.helpers import new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, Part
from starlette.applications import Starlette

PART_ADAPTER = SimpleNamespace(
    build_text_part=lambda text: Part(text=text),
    build_file_part=lambda name, content: Part(filename=name, raw=content),
    get_content=lambda part: part.raw,
)


class Executor(AgentExecutor):
    async def execute(self, context, event_queue):
        if context.get_user_input() == "greet":
            await event_queue.enqueue_event(new_text_message("Welcome"))
            return
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        await scenarios.run_scenario(
            context, TaskUpdater(event_queue, context.task_id, context.context_id), PART_ADAPTER
        )

    async def cancel(self, context, event_queue):
        await scenarios.cancel_task(TaskUpdater(event_queue, context.task_id, context.context_id))


port = int(sys.argv[1])
interface = {"url": f"http://127.0.0.1:{port}/rpc", "protocol_binding": "JSONRPC", "protocol_version": "1.0"}
capabilities = {"streaming": "--no-streaming" not in sys.argv}
card = AgentCard(
    **scenarios.CARD, skills=[scenarios.SKILL], capabilities=capabilities, supported_interfaces=[interface]
)
handler = DefaultRequestHandler(Executor(), InMemoryTaskStore(), card)
app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/rpc")])
uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning")
