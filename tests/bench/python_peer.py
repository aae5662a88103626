"""An echo server on the official Python SDK, with its tasks in the Postgres at DATABASE_URL: python_peer.py PORT."""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import DatabaseTaskStore, TaskUpdater
from a2a.types import AgentCard, Part, Task, TaskState, TaskStatus
from sqlalchemy import make_url
from sqlalchemy.ext.asyncio import create_async_engine
from starlette.applications import Starlette


class EchoAgent(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        working_status = TaskStatus(state=TaskState.TASK_STATE_WORKING)
        task = Task(id=context.task_id, context_id=context.context_id, status=working_status, history=[context.message])
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await updater.add_artifact([Part(text=context.get_user_input())], artifact_id="response", last_chunk=True)
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        raise NotImplementedError("the benchmark does not cancel tasks")


def main() -> None:
    database_url = make_url(os.environ["DATABASE_URL"]).set(drivername="postgresql+asyncpg")
    task_store = DatabaseTaskStore(create_async_engine(database_url, pool_size=32))
    routes = create_jsonrpc_routes(DefaultRequestHandler(EchoAgent(), task_store, AgentCard(name="Peer")), "/")

    # Create the table at startup: concurrent first calls would race to create it, and fail.
    @asynccontextmanager
    async def initialize_store(_app: Starlette) -> AsyncIterator[None]:
        await task_store.initialize()
        yield

    app = Starlette(routes=routes, lifespan=initialize_store)
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")


if __name__ == "__main__":
    main()
