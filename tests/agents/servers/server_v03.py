"""A standard server on the official Python SDK 0.3. Usage: server_v03.py PORT"""

import base64
import sys
from types import SimpleNamespace

import scenarios
import uvicorn
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, FilePart, FileWithBytes, Part, TextPart
from a2a.utils import new_agent_text_message, new_task

PART_ADAPTER = SimpleNamespace(
    build_text_part=lambda text: Part(TextPart(text=text)),
    build_file_part=lambda name, content: Part(
        FilePart(file=FileWithBytes(name=name, bytes=base64.b64encode(content).decode()))
    ),
    get_content=lambda part: base64.b64decode(part.root.file.bytes),
)


class Executor(AgentExecutor):
    async def execute(self, context, event_queue):
        if context.get_user_input() == "greet":
            await event_queue.enqueue_event(new_agent_text_message("Welcome"))
            return
        if not context.current_task:
            await event_queue.enqueue_event(new_task(context.message))
        await scenarios.run_scenario(
            context, TaskUpdater(event_queue, context.task_id, context.context_id), PART_ADAPTER
        )

    async def cancel(self, context, event_queue):
        await scenarios.cancel_task(TaskUpdater(event_queue, context.task_id, context.context_id))


port = int(sys.argv[1])
capabilities = {"streaming": "--no-streaming" not in sys.argv}
card = AgentCard(**scenarios.CARD, skills=[scenarios.SKILL], capabilities=capabilities, url=f"http://127.0.0.1:{port}/")
app = A2AStarletteApplication(card, DefaultRequestHandler(Executor(), InMemoryTaskStore())).build()
uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning")
