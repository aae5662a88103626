"""Runs a persona as an agent. It serves until stopped or, with --talk-to, runs one conversation."""

import argparse
import asyncio
import logging
import os
import runpy
import signal
import sys
from pathlib import Path

from a2a_hub import AgentClient, HubError, Job, PersonaLike, State
from a2a_hub.persona import run_persona


def parse_arguments() -> tuple[argparse.Namespace, PersonaLike]:
    default_personas_path = Path(__file__).parent / "examples" / "personas.py"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--persona", required=True, help="a key of PERSONAS")
    parser.add_argument(
        "--personas", type=Path, default=default_personas_path, metavar="FILE", help="a file that defines PERSONAS"
    )
    parser.add_argument("--hub", default=os.environ.get("A2A_HUB_URL") or "http://127.0.0.1:8123", metavar="URL")
    parser.add_argument("--allow", action="append", default=[], metavar="PRINCIPAL", help="an agent or user to allow")
    parser.add_argument("--talk-to", metavar="AGENT", help="run a conversation with this agent, then exit")
    parser.add_argument("--say", default="Hello", metavar="TEXT", help="the conversation's first message")
    parser.add_argument("--file", action="append", default=[], type=Path, help="a file to attach to that message")
    parser.add_argument("--timeout", type=float, default=120, metavar="SECONDS", help="the conversation's timeout")
    arguments = parser.parse_args()
    personas = runpy.run_path(str(arguments.personas))["PERSONAS"]
    if arguments.persona not in personas:
        parser.error(f"no persona {arguments.persona}; {arguments.personas} defines {', '.join(personas)}")
    return arguments, personas[arguments.persona]


async def serve_until_stopped(client: AgentClient) -> None:
    async def handle_job(job: Job) -> str | None:
        print(f"task {job.task.id} from {job.sender}", flush=True)
        return await run_persona(client.persona, job)

    serve_task = asyncio.create_task(client.serve(handle_job))
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(stop_signal, serve_task.cancel)
    print(f"{client.persona.pid} is serving", flush=True)
    await asyncio.wait([serve_task])
    if not serve_task.cancelled():
        serve_task.result()


async def run_conversation(client: AgentClient, arguments: argparse.Namespace) -> None:
    turns = await client.converse_loop(arguments.talk_to, arguments.say, arguments.timeout, files=arguments.file)
    for turn in turns:
        sent_text = [message.text for message in turn.history if not message.from_agent][-1]
        print(f"{client.persona.pid}: {sent_text}\n{arguments.talk_to}: {turn.text}")
    if turns and turns[-1].state is not State.COMPLETED:
        sys.exit(f"the last task is {turns[-1].state.name}")


async def main(arguments: argparse.Namespace, persona: PersonaLike) -> None:
    async with AgentClient(arguments.hub, persona) as client:
        await client.register(wait_for_resume=not arguments.talk_to)
        for principal in arguments.allow:
            await client.allow(principal)
        await (run_conversation(client, arguments) if arguments.talk_to else serve_until_stopped(client))


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    try:
        asyncio.run(main(*parse_arguments()))
    except TimeoutError:
        sys.exit("no response within --timeout seconds; check that the --talk-to agent is serving")
    except (HubError, OSError) as error:
        sys.exit(str(error))
