"""Sends prompts in one session of ADK's `RemoteA2aAgent`, and prints the parts of each turn's events as JSON.

Usage: [TOKEN=…] adk_client.py CARD_URL legacy|extension PROMPT…
A prompt is the response to the previous turn's long-running function call, if there is one. "yes" confirms a tool call.
"""

import asyncio
import json
import os
import sys

import httpx
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.runners import InMemoryRunner
from google.genai.types import Content, FunctionResponse, Part

CARD_URL, INTEGRATION, *PROMPTS = sys.argv[1:]


def build_part(prompt, pending_call):
    if not pending_call:
        return Part(text=prompt)
    is_confirmation = pending_call.name == "adk_request_confirmation"
    response = {"confirmed": prompt == "yes"} if is_confirmation else {"result": prompt}
    return Part(function_response=FunctionResponse(id=pending_call.id, name=pending_call.name, response=response))


async def main():
    headers = {"Authorization": f"Bearer {os.environ['TOKEN']}"} if "TOKEN" in os.environ else {}
    http_client = httpx.AsyncClient(headers=headers, timeout=30, trust_env=False)
    agent = RemoteA2aAgent("remote", CARD_URL, httpx_client=http_client, use_legacy=INTEGRATION == "legacy")
    runner = InMemoryRunner(agent)
    session = await runner.session_service.create_session(app_name=runner.app_name, user_id="user")
    turns, pending_call = [], None
    for prompt in PROMPTS:
        message = Content(role="user", parts=[build_part(prompt, pending_call)])
        parts, pending_call = [], None
        async for event in runner.run_async(user_id="user", session_id=session.id, new_message=message):
            if event.error_message:
                sys.exit(f"prompt {prompt!r} failed: {event.error_message}")
            parts += event.content.parts if event.content else []
            for function_call in event.get_function_calls():
                if function_call.id in (event.long_running_tool_ids or ()):
                    pending_call = function_call
        turns.append([part.model_dump(mode="json", exclude_none=True) for part in parts])
    print(json.dumps(turns))


asyncio.run(main())
