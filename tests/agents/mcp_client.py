"""Connects to `hubctl mcp` with the official MCP client."""

import json
from contextlib import asynccontextmanager

from harness import build_clean_env, find_binary


@asynccontextmanager
async def connect_mcp(hubctl, agent, *arguments, cwd=None, **client_options):
    from mcp import Client, StdioServerParameters  # Imported lazily because the import is slow.

    env = build_clean_env(**hubctl.env, A2A_TOKEN=agent.token)
    args = ["mcp", *map(str, arguments)]
    server = StdioServerParameters(command=str(find_binary("hubctl")), args=args, env=env, cwd=cwd or hubctl.cwd)
    async with Client(server, **client_options) as client:
        yield client


async def call_tool(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return json.loads(result.content[0].text)


async def get_tool_error(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error, f"expected {tool} to reject {arguments}, got {result.content}"
    return result.content[0].text
