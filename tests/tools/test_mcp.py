import asyncio
import re
import socket
import sys
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from fakes.controller import Bench, call
from gateway.tools import mcp
from gateway.tools.mcp import McpServer

SERVER = str(Path(__file__).parents[1] / "fakes/mcp_server.py")


@asynccontextmanager
async def serving(port):
    process = await asyncio.create_subprocess_exec(sys.executable, SERVER, str(port))
    try:
        while process.returncode is None:
            with socket.socket() as client:
                if client.connect_ex(("127.0.0.1", port)) == 0:
                    break
            await asyncio.sleep(0.05)
        yield
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


@asynccontextmanager
async def scripted(schema, silent_on=(), on_call=None):
    """The URL of a server with sessions and one tool. It never answers the methods named.

    `on_call` gives the response to a call of the tool, from the request's id.
    """
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "scripted", "version": "1"},
        },
        "tools/list": {"tools": [{"name": "ping", "inputSchema": {"type": "object", **schema}}]},
        "tools/call": {"content": [{"type": "text", "text": "pong"}]},
    }
    over = asyncio.Event()

    async def answer(request):
        asked = await request.json() if request.method == "POST" else {}
        if (method := asked.get("method", request.method)) in silent_on:
            await over.wait()
        if "id" not in asked:
            return web.Response(status=202 if asked else 405)
        if on_call and method == "tools/call":
            return on_call(asked["id"])
        body = {"error": {"code": -32601, "message": "unknown method"}}
        body = {"result": results[method]} if method in results else body
        body |= {"jsonrpc": "2.0", "id": asked["id"]}
        return web.json_response(body, headers={"Mcp-Session-Id": "1"})

    async with RawTestServer(answer) as server:
        try:
            yield f"http://127.0.0.1:{server.port}/mcp"
        finally:
            over.set()


async def by_name(server):
    return {tool.name: tool for tool in await server.tools()}


async def test_a_stdio_server_lends_its_tools_and_is_restarted(context, tmp_path, monkeypatch):
    monkeypatch.setenv("BOT_TOKEN", "private")
    env = {"REGION": "chosen", "API_KEY": "its-own-key"}
    server = McpServer("my db", command=sys.executable, args=[SERVER], env=env, timeout=1.5)
    async with aclosing(server):
        tools, again = await asyncio.gather(by_name(server), by_name(server))
        assert tools == again and len(tools) == 6
        assert all(re.fullmatch(r"my_db_\w{1,58}", name) for name in tools)
        add = tools["my_db_add"]
        assert (add.category, add.spec.description) == ("mcp", "Add two numbers.")
        assert "b is missing; c is unknown" in (await add.run({"a": 1, "c": 2}, context)).text
        assert (await add.run({"a": 1, "b": "x"}, context)).is_error

        seen = (await tools["my_db_env_all"].run({}, context)).text
        assert "chosen" in seen and "private" not in seen and "its-own-key" not in seen
        (picture,) = (await tools[max(tools, key=len)].run({}, context)).files
        assert (picture.data, picture.media_type) == (b"pixels", "image/png")
        assert "no answer" in (await tools["my_db_hang"].run({}, context)).text

        output = await tools["my_db_die"].run({"log": str(tmp_path / "log")}, context)
        assert output.is_error and "outcome is unknown" in output.text
        assert (await add.run({"a": 1, "b": 2}, context)).text == "3"
        assert (tmp_path / "log").read_text() == "called\n"


async def test_an_http_server_is_found_late_and_again_after_dying(context, tmp_path, monkeypatch):
    monkeypatch.setattr(mcp, "RETRY_SECONDS", 0)
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
        server = McpServer("web", url=f"http://127.0.0.1:{port}/mcp", headers={"X-Team": "blue"})
        assert await server.tools() == []
    async with aclosing(server), asyncio.timeout(60):
        async with serving(port):
            while not (tools := await by_name(server)):
                await asyncio.sleep(0.02)
            assert (await tools["web_team"].run({}, context)).text == "blue"
            output = await tools["web_die"].run({"log": str(tmp_path / "log")}, context)
            assert output.is_error and "outcome is unknown" in output.text
        async with serving(port):
            assert (await tools["web_add"].run({"a": 1, "b": 2}, context)).text == "3"
    assert (tmp_path / "log").read_text() == "called\n"


async def test_a_broken_server_is_not_started_on_every_call(tmp_path, caplog):
    server = McpServer("broken", command="sh", args=["-c", f"echo >> {tmp_path}/starts"])
    async with aclosing(server):
        for _ in range(3):
            assert await server.tools() == []
            await asyncio.sleep(0.05)
    assert (tmp_path / "starts").read_text() == "\n"
    assert "MCP server broken is unreachable" in caplog.text


async def test_closing_releases_whoever_waits_for_a_silent_server(tmp_path):
    server = McpServer("mute", command="sh", args=["-c", f"cat > {tmp_path}/heard"])
    waiting = asyncio.create_task(server.tools())
    while not (tmp_path / "heard").exists():
        await asyncio.sleep(0.01)
    await server.aclose()
    assert await waiting == []


@pytest.mark.parametrize("silent_on", [["DELETE"], ["tools/list", "DELETE"]])
async def test_an_http_server_that_falls_silent_holds_up_nobody(silent_on, monkeypatch):
    monkeypatch.setattr(mcp, "CLOSE_SECONDS", 0.1, raising=False)
    lists = "tools/list" not in silent_on
    if not lists:
        monkeypatch.setattr(mcp, "CONNECT_SECONDS", 1)
    async with scripted({}, silent_on) as url, asyncio.timeout(20):
        server = McpServer("web", url=url)
        assert bool(await server.tools()) == lists
        await server.aclose()


def rpc_error(code):
    error = {"code": code, "message": "no"}
    return lambda id: web.json_response({"jsonrpc": "2.0", "id": id, "error": error})


@pytest.mark.parametrize(
    ("fault", "unknown"),
    [
        pytest.param({"silent_on": ["tools/call"]}, True, id="silence"),
        pytest.param({"on_call": lambda id: web.Response(status=504)}, True, id="proxy"),
        pytest.param({"on_call": lambda id: web.json_response(text="{")}, True, id="cut"),
        pytest.param({"on_call": rpc_error(-32603)}, True, id="internal error"),
        pytest.param({"on_call": rpc_error(-32602)}, False, id="arguments refused"),
        pytest.param({"on_call": lambda id: web.Response(status=404)}, False, id="session lost"),
    ],
)
async def test_a_granted_call_that_may_have_run_asks_before_it_is_repeated(fault, unknown):
    async with (
        scripted({}, **fault) as url,
        aclosing(McpServer("web", url=url, timeout=2)) as server,
        aclosing(Bench()) as bench,
    ):
        session = await bench.start(tools=await server.tools())
        await session.grant_tool("web_ping")
        bench.model.will(call("web_ping"), call("web_ping"))
        result = await session.send_message("go")

        first = bench.heard.of("tool_end")[0]
        assert (first.is_error, first.outcome_unknown) == (True, unknown)
        assert ("outcome is unknown" in first.result) == unknown
        assert result.status == ("suspended" if unknown else "complete")


async def test_a_null_in_a_schema_counts_as_left_out(context):
    async with (
        scripted({"properties": None, "required": None}) as url,
        aclosing(McpServer("web", url=url)) as server,
    ):
        [tool] = await server.tools()
        assert (await tool.run({}, context)).text == "pong"
        assert "a is unknown" in (await tool.run({"a": 1}, context)).text
        assert tool.spec.parameters == {"type": "object", "properties": {}}


def test_a_server_needs_one_way_to_reach_it():
    with pytest.raises(ValueError, match="command or a url"):
        McpServer("nowhere")
