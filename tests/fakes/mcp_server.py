"""A real MCP server: on stdio, or on the loopback port given as its argument."""

import asyncio
import os
import sys

from mcp.server.mcpserver import Context, Image, MCPServer

server = MCPServer("test")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="env.all")
def environment() -> str:
    return str(dict(os.environ))


@server.tool(name="long" * 20)
def picture() -> Image:
    return Image(data=b"pixels", format="png")


@server.tool()
def team(context: Context) -> str:
    return context.request_context.request.headers["x-team"]


@server.tool()
async def hang() -> None:
    await asyncio.Event().wait()


@server.tool()
def die(log: str) -> None:
    with open(log, "a") as file:
        file.write("called\n")
    os._exit(1)


if sys.argv[1:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
