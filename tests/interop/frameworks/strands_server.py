"""A Strands agent with a scripted model, served by `A2AServer`. Usage: strands_server.py PORT status|artifact

The second argument selects the events that carry streamed text. Status updates are the framework's default.
"""

import asyncio
import hashlib
import sys

from strands import Agent, ToolContext, tool
from strands.models import Model
from strands.multiagent.a2a import A2AServer


@tool(context=True)
def ask_for_city(tool_context: ToolContext) -> str:
    """Asks the user for a city."""
    return tool_context.interrupt("city", reason="Which city?")


def describe_block(block):
    if image := block.get("image"):
        return f"{image['format']} {hashlib.sha256(image['source']['bytes']).hexdigest()}"
    return block["text"]


async def generate_chunks(messages):
    blocks = messages[-1]["content"]
    match prompt := blocks[0].get("text"):
        case None:
            return [f"Result: {blocks[0]['toolResult']['content'][0]['text']}"]
        case "chunks":
            return ["one ", "two ", "three"]
        case "describe":
            return ["\n".join(map(describe_block, blocks))]
        case "turn":
            return [f"Turn {sum(message['role'] == 'user' for message in messages)}"]
        case "fail":
            raise RuntimeError("No forecast is available")
        case "hang":
            print("hang started", flush=True)
            try:
                await asyncio.Event().wait()
            finally:
                print("hang canceled", flush=True)
    return [f"You said: {prompt}"]


class ScriptedModel(Model):
    def update_config(self, **model_config):
        pass

    def get_config(self):
        return {}

    def structured_output(self, *args, **kwargs):
        raise NotImplementedError

    async def stream(self, messages, *args, **kwargs):
        is_tool_call = messages[-1]["content"][0].get("text") == "ask"
        yield {"messageStart": {"role": "assistant"}}
        if is_tool_call:
            yield {"contentBlockStart": {"start": {"toolUse": {"toolUseId": "call-1", "name": "ask_for_city"}}}}
        else:
            for text in await generate_chunks(messages):
                yield {"contentBlockDelta": {"delta": {"text": text}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if is_tool_call else "end_turn"}}


def create_agent(_context_id):
    return Agent(
        ScriptedModel(),
        name="forecaster",
        description="Forecasts the weather",
        tools=[ask_for_city],
        callback_handler=None,
    )


if __name__ == "__main__":
    port, streams_artifacts = int(sys.argv[1]), sys.argv[2] == "artifact"
    server = A2AServer(agent_factory=create_agent, port=port, enable_a2a_compliant_streaming=streams_artifacts)
    server.serve(log_level="warning")
