"""Three owners' agents delegate in a chain, through the hub at `A2A_HUB_URL`. See docs/chains.md."""

import asyncio
import os
import time
from contextlib import AsyncExitStack

from a2a_hub import AgentClient, Fail, HubError, Job, Persona, State

HUB_URL = os.environ.get("A2A_HUB_URL") or "http://127.0.0.1:8123"


class ChainAgent:
    """Sleeps for `work_seconds`, then delegates to `executor_id`. The last agent delegates only the text `loop`."""

    def __init__(
        self, agent_id: str, owner: str, executor_id: str, work_seconds: float, *, is_last: bool = False
    ) -> None:
        self.id = agent_id
        self.client = AgentClient(HUB_URL, Persona(agent_id, owner), public=True)
        self.executor_id = executor_id
        self.work_seconds = work_seconds
        self.is_last = is_last
        self.latest_task_id = ""
        self.handler_exit_event = asyncio.Event()

    async def handle_job(self, job: Job) -> str | Fail:
        if job.text == "ping":
            return "pong"
        self.latest_task_id = job.task.id
        self.handler_exit_event.clear()
        try:
            await job.progress(f"{self.id} started at depth {job.depth}")
            await asyncio.sleep(0.1 if job.text == "loop" else self.work_seconds)
            if self.is_last and job.text != "loop":
                await asyncio.sleep(3600 if job.text == "encyclopedia" else 0)
                return f"{job.text}, checked by {self.id}"
            return await self.delegate_job(job)
        finally:
            self.handler_exit_event.set()

    async def delegate_job(self, job: Job) -> str | Fail:
        try:
            # A send inside a handler creates a child task, and waiting releases the only concurrency slot.
            async for update in self.client.stream(self.executor_id, job.text):
                if update.note:
                    await job.progress(update.note)
        except HubError as error:
            return Fail(f"{error.error_code}: {error.message}")
        return update.task.text if update.task.state is State.COMPLETED else Fail(update.task.text)


async def connect_agents(sender: ChainAgent, executor: ChainAgent) -> None:
    await sender.client.contacts.send_request(executor.id, "May I send you tasks?")
    for request in await executor.client.contacts.list_requests():
        if (request["direction"], request["from"], request["state"]) == ("received", sender.id, "pending"):
            await executor.client.contacts.approve_request(request["id"], tasks_per_day=1000)
    print(f"contact: {sender.id} may send to {executor.id}")


async def show_progress_and_tree(caller: AgentClient, agents: list[ChainAgent]) -> None:
    async for update in caller.stream(agents[0].id, "brochure"):
        if update.note:
            print(f"progress: {update.note}")
    print(f"result: {update.task.text}")
    for agent in agents[:-1]:
        print(f"tree, as {agent.id} sees it:")
        for node in await agent.client.get_tree(agent.latest_task_id):
            times = f"waited {node.wait_seconds:.2f} s, ran {node.duration_seconds:.2f} s"
            print(f"{'  ' * (node.depth + 1)}{node.executor} {node.state.name}, {times}")


async def show_cancellation(caller: AgentClient, agents: list[ChainAgent]) -> None:
    async for update in caller.stream(agents[0].id, "encyclopedia"):
        if update.note.startswith(agents[-1].id):
            start_time = time.monotonic()
            await caller.cancel(update.task.id)
            await asyncio.gather(*(agent.handler_exit_event.wait() for agent in agents))
            print(f"cancel: {len(agents)} handlers stopped in {time.monotonic() - start_time:.2f} s")
    for agent in agents:
        print(f"cancel: {agent.id} {(await agent.client.get(agent.latest_task_id)).state.name}")


async def show_loop(caller: AgentClient, first_agent: ChainAgent) -> None:
    async for update in caller.stream(first_agent.id, "loop", max_depth=5):
        if update.note.endswith("depth 2"):
            unrelated_task = await caller.send(first_agent.id, "ping")
            loop_state = (await caller.get(update.task.id)).state
            print(f"loop: an unrelated task is {unrelated_task.state.name} while the loop is {loop_state.name}")
    print(f"loop: {update.task.state.name}, {update.task.text}")


async def main() -> None:
    agents = [
        ChainAgent("publisher", "press", executor_id="localizer", work_seconds=0.1),
        ChainAgent("localizer", "lingua", executor_id="verifier", work_seconds=0.1),
        ChainAgent("verifier", "redpen", executor_id="publisher", work_seconds=0.6, is_last=True),
    ]
    async with AsyncExitStack() as stack:
        caller = AgentClient(HUB_URL, Persona("front-desk", "press"))
        for client in (caller, *(agent.client for agent in agents)):
            await stack.enter_async_context(client)
            await client.register()
        for sender, executor in zip(agents, [*agents[1:], agents[0]], strict=True):
            await connect_agents(sender, executor)
        async with asyncio.TaskGroup() as group:
            serve_tasks = [group.create_task(agent.client.serve(agent.handle_job, concurrency=1)) for agent in agents]
            await show_progress_and_tree(caller, agents)
            await show_cancellation(caller, agents)
            await show_loop(caller, agents[0])
            for serve_task in serve_tasks:
                serve_task.cancel()


if __name__ == "__main__":
    asyncio.run(main())
