"""Runs both example personas in one process. They allow each other, and finbot-alice sends codey-bob a file."""

import asyncio
import os
from pathlib import Path

from personas import CODEY, FINBOT

from a2a_hub import AgentClient


async def main() -> None:
    hub_url = os.environ.get("A2A_HUB_URL") or "http://127.0.0.1:8123"
    async with AgentClient(hub_url, FINBOT) as finbot, AgentClient(hub_url, CODEY) as codey:
        await finbot.register()
        await codey.register()
        await finbot.allow(CODEY.pid)
        await codey.allow(FINBOT.pid)

        async with asyncio.TaskGroup() as group:
            serve_task = group.create_task(codey.serve())
            revenue_path = Path(__file__).with_name("revenue.csv")
            for turn in await finbot.converse_loop(CODEY.pid, "What is the total revenue?", 60, files=[revenue_path]):
                print(f"{FINBOT.pid}: {turn.history[0].text}\n{CODEY.pid}: {turn.text}")
            serve_task.cancel()


if __name__ == "__main__":
    asyncio.run(main())
