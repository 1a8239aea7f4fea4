"""The programs in the library's pages, run as they are printed but for their addresses."""

import asyncio
import re
import sys
from contextlib import aclosing
from pathlib import Path

import pytest
from mcp.server.mcpserver import MCPServer

import gateway
from fakes.controller import Bench, call
from fakes.mcp_http import hosted
from rig import Model

DOCS = Path(__file__).parents[2] / "docs"


def printed(page, holding):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.S)
    [block] = [block for block in blocks if holding in block]
    return block


async def output_of(program, env):
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", program, env=env, stdout=asyncio.subprocess.PIPE
    )
    output, _ = await process.communicate()
    assert process.returncode == 0
    return output.decode()


@pytest.mark.slow
async def test_the_first_program_prints_the_answer():
    async with Model() as model:
        assert await output_of(printed("library.md", "def stock"), model.env()) == "ok\n"

    assert model.requests[0].tools.count("stock") == 1


@pytest.mark.slow
async def test_the_mcp_program_offers_the_servers_tools():
    notes = MCPServer("notes", log_level="ERROR")
    notes.add_tool(lambda words: "none", name="search")
    async with Model() as model, hosted(notes) as url:
        program = printed("mcp.md", "McpServer(").replace("https://notes.example.com/mcp", url)
        assert await output_of(program, model.env()) == "ok\n"

    assert "notes_search" in model.requests[0].tools


async def test_the_tool_gets_its_context_and_reports_its_error():
    exec(printed("tools.md", "def order_status"), names := {})
    async with aclosing(Bench()) as bench:
        session = await bench.start(tools=[names["order_status"]])
        await session.grant_tool("order_status")
        bench.model.will(call("order_status", order=7), call("order_status", order=0), "Done.")
        await session.send_message("go")

    found, refused = bench.model.last.results
    assert session.thread.id in found and "Order numbers start at 1." in refused


async def test_a_model_gateway_of_ones_own_answers():
    async with Model() as model:
        lab = printed("models.md", "class Lab")
        address = f'"{model.url}/v1", api_key="{model.key}"'
        exec(re.sub(r'"http://[^"]+"', address, lab), names := {})
        agent, modes = gateway.Agent(id="a", model="lab/meta/llama"), [gateway.Mode(id="m")]
        async with gateway.AgentController(
            id="c", agent=agent, modes=modes, gateways=[names["Lab"]()]
        ) as controller:
            session = await controller.create_session()
            assert (await session.send_message("Hello")).text == "ok"
