"""A Pydantic AI agent with a scripted model, served by FastA2A. Usage: fasta2a_server.py PORT"""

import hashlib
import json
import sys

import uvicorn
from fasta2a.pydantic_ai import agent_to_a2a
from pydantic import BaseModel
from pydantic_ai import Agent, ModelResponse
from pydantic_ai.models.function import DeltaToolCall, FunctionModel


class Forecast(BaseModel):
    city: str
    temperatures: list[float]


def describe_content(content):
    return (
        content
        if isinstance(content, str)
        else f"{content[0].media_type} {hashlib.sha256(content[0].data).hexdigest()}"
    )


async def stream_response(messages, agent_info):
    contents = [part.content for part in messages[-1].parts]
    match prompt := contents[0]:
        case "chunks":
            for text in ["one ", "two ", "three"]:
                yield text
        case "data":
            arguments = json.dumps({"city": "Oslo", "temperatures": [-3.5, 2]})
            yield {0: DeltaToolCall(name=agent_info.output_tools[0].name, json_args=arguments)}
        case "describe":
            yield "\n".join(map(describe_content, contents))
        case "turn":
            yield f"Turn {1 + sum(isinstance(message, ModelResponse) for message in messages)}"
        case "fail":
            raise RuntimeError("No forecast is available")
        case _:
            yield f"You said: {prompt}"


agent = Agent(FunctionModel(stream_function=stream_response), name="forecaster", output_type=[str, Forecast])

if __name__ == "__main__":
    port = int(sys.argv[1])
    app = agent_to_a2a(agent, url=f"http://127.0.0.1:{port}", description="Forecasts the weather")
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning")
