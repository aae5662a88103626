"""A Google ADK agent with a scripted model, served by `to_a2a`. Usage: adk_server.py PORT"""

import asyncio
import hashlib
import json
import sys

import uvicorn
from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import Agent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.tools import FunctionTool, LongRunningFunctionTool, ToolContext
from google.genai.types import Blob, Content, Part

TOOL_NAMES = {"data": "get_forecast", "approve": "book_trip", "ask": "ask_for_city", "metadata": "get_metadata"}


def get_forecast() -> dict:
    """Returns the forecast."""
    return {"city": "Oslo", "temperatures": [-3.5, 2]}


def book_trip() -> dict:
    """Books a trip."""
    return {"booking": "confirmed"}


def ask_for_city() -> None:
    """Asks the user for a city."""


def get_metadata(tool_context: ToolContext) -> dict:
    """Returns the metadata of the A2A request."""
    return {"requestMetadata": tool_context.run_config.custom_metadata.get("a2a_metadata", {})}


def describe_part(part):
    if not (blob := part.inline_data):
        return part.text
    if blob.data.startswith(b"<a2a_datapart_json>"):
        # ADK passes a data part to the model as tagged JSON, in no fixed key order.
        return json.dumps(json.loads(blob.data[blob.data.index(b"{") : blob.data.rindex(b"}") + 1]), sort_keys=True)
    return f"{blob.display_name} {blob.mime_type} {hashlib.sha256(blob.data).hexdigest()}"


def build_response(*parts, **fields):
    return LlmResponse(content=Content(role="model", parts=list(parts)), **fields)


class ScriptedModel(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        parts = llm_request.contents[-1].parts
        match prompt := parts[0].text:
            case None:
                response = parts[0].function_response
                is_metadata = response.name == "get_metadata"
                yield build_response(Part(text="Done" if is_metadata else f"Result: {json.dumps(response.response)}"))
            case _ if prompt in TOOL_NAMES:
                yield build_response(Part.from_function_call(name=TOOL_NAMES[prompt], args={}))
            case "chunks":
                for text in ["one ", "two ", "three"]:
                    yield build_response(Part(text=text), partial=True)
                yield build_response(Part(text="one two three"))
            case "file" | "large file":
                content = bytes(range(256)) * (1 if prompt == "file" else 8192)
                yield build_response(
                    Part(inline_data=Blob(data=content, mime_type="image/png", display_name="chart é.png"))
                )
            case "describe":
                yield build_response(Part(text="\n".join(map(describe_part, parts))))
            case "turn":
                turn_count = sum(content.role == "user" for content in llm_request.contents)
                yield build_response(Part(text=f"Turn {turn_count}"))
            case "fail":
                yield LlmResponse(error_code="UNAVAILABLE", error_message="No forecast is available")
            case "hang":
                print("hang started", flush=True)
                try:
                    await asyncio.Event().wait()
                finally:
                    print("hang canceled", flush=True)
            case _:
                yield build_response(Part(text=f"You said: {prompt}"))


agent = Agent(
    name="forecaster",
    description="Forecasts the weather",
    model=ScriptedModel(model="scripted"),
    tools=[
        get_forecast,
        get_metadata,
        FunctionTool(book_trip, require_confirmation=True),
        LongRunningFunctionTool(ask_for_city),
    ],
)

if __name__ == "__main__":
    port = int(sys.argv[1])
    uvicorn.run(to_a2a(agent, host="127.0.0.1", port=port), host="127.0.0.1", port=port, log_level="warning")
