import asyncio
import os
import re
import signal
import socket
import sys
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from mcp.server.mcpserver import Context, MCPServer

from fakes.controller import Bench, call
from fakes.mcp_http import by_name, hosted
from gateway.masking import mask
from gateway.tools.mcp import McpServer
from gateway.tools.mcp.errors import McpFailure
from rig.server import free_port

SERVER = str(Path(__file__).parents[2] / "fakes/mcp_server.py")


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
async def scripted(schema, silent_on=(), on_call=None, more=()):
    """The URL of a server with sessions and one tool. It never answers the methods named.

    `on_call` gives the response to a call of the tool, from the request's id.
    `more` are further tools to list.
    """
    ping = {"name": "ping", "inputSchema": {"type": "object", **schema}}
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "scripted", "version": "1"},
        },
        "tools/list": {"tools": [ping, *more]},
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


@pytest.mark.slow
async def test_a_stdio_server_lends_its_tools_and_is_restarted(context, tmp_path, monkeypatch):
    monkeypatch.setenv("BOT_TOKEN", "private")
    env = {"REGION": "chosen", "API_KEY": "its-own-key"}
    server = McpServer("my db", command=sys.executable, args=[SERVER], env=env, timeout=5)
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


@pytest.mark.slow
async def test_an_http_server_is_found_late_and_again_after_dying(context, tmp_path, monkeypatch):
    monkeypatch.setattr("gateway.tools.mcp.server.RETRY_SECONDS", 0)
    port = free_port()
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
    monkeypatch.setattr("gateway.tools.mcp.transports.CLOSE_SECONDS", 0.1)
    lists = "tools/list" not in silent_on
    if not lists:
        monkeypatch.setattr("gateway.tools.mcp.connection.CONNECT_SECONDS", 1)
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
        pytest.param({"silent_on": ["tools/call"]}, True, id="silence", marks=pytest.mark.slow),
        pytest.param({"on_call": lambda id: web.Response(status=504)}, True, id="proxy"),
        pytest.param({"on_call": lambda id: web.json_response(text="{")}, True, id="cut"),
        pytest.param({"on_call": rpc_error(-32603)}, True, id="internal error"),
        pytest.param({"on_call": rpc_error(-32602)}, False, id="arguments refused"),
        pytest.param({"on_call": lambda id: web.Response(status=429)}, False, id="rate limit"),
        pytest.param({"on_call": lambda id: web.Response(status=404)}, False, id="session lost"),
    ],
)
async def test_a_granted_call_that_may_have_run_asks_before_it_is_repeated(fault, unknown):
    async with (
        scripted({}, **fault) as url,
        aclosing(McpServer("web", url=url, timeout=2 if "silent_on" in fault else 60)) as server,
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


async def test_a_tool_is_left_out_only_if_it_cannot_be_called_without_a_task():
    more = [
        {"name": need, "inputSchema": {"type": "object"}, "execution": {"taskSupport": need}}
        for need in ("optional", "required")
    ]
    async with scripted({}, more=more) as url, aclosing(McpServer("web", url=url)) as server:
        assert list(await by_name(server)) == ["web_ping", "web_optional"]


@pytest.mark.parametrize("scheme", ["", "Bearer ", "Basic ", "token "])
def test_a_headers_credential_is_masked_without_its_scheme(scheme):
    headers = {"Authorization": f"{scheme}in-the-header", "X-Team": "not secret"}
    McpServer("web", url="http://127.0.0.1/mcp", headers=headers)
    assert mask("in-the-header, not secret") == "[secret], not secret"


def test_a_server_needs_one_way_to_reach_it():
    with pytest.raises(ValueError, match="command or a url"):
        McpServer("nowhere")


@pytest.mark.slow
async def test_a_program_that_died_while_idle_is_restarted_for_the_call(context, tmp_path):
    start = f"echo $$ > {tmp_path}/pid; exec {sys.executable} {SERVER}"
    async with aclosing(McpServer("db", command="sh", args=["-c", start])) as server:
        add = (await by_name(server))["db_add"]
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)

        outputs = await asyncio.gather(*(add.run({"a": 1, "b": b}, context) for b in (1, 2)))

    assert [output.text for output in outputs] == ["2", "3"]


def growing():
    """A server whose tool `swap` replaces its tool `old` by `new`."""
    app = MCPServer("growing", log_level="ERROR")
    app.add_tool(lambda: "old", name="old")

    @app.tool()
    async def swap(context: Context) -> str:
        app.remove_tool("old")
        app.add_tool(lambda: "new" * 500_000, name="new")
        await context.notify_tools_changed()
        await context.session.send_tool_list_changed()
        return "swapped"

    return app


@pytest.mark.parametrize("path", ["/mcp", "/sse"])
async def test_a_changed_tool_list_is_followed(context, path):
    async with hosted(growing(), path) as url, aclosing(McpServer("web", url=url)) as server:
        before = await by_name(server)
        assert (await before["web_swap"].run({}, context)).text == "swapped"
        async with asyncio.timeout(20):
            while "web_new" not in (after := await by_name(server)):
                await asyncio.sleep(0.01)

        assert set(after) == {"web_swap", "web_new"}
        assert (await after["web_new"].run({}, context)).text.startswith("newnew")
        gone = await before["web_old"].run({}, context)
        assert "no longer offers" in gone.text and not gone.in_doubt


async def test_an_unannounced_change_is_found_and_gives_no_tool_anothers_name(monkeypatch):
    monkeypatch.setattr("gateway.tools.mcp.server.RETRY_SECONDS", 0)
    app = MCPServer("quiet", log_level="ERROR")
    app.add_tool(lambda: "", name="a.b")
    async with hosted(app) as url, aclosing(McpServer("web", url=url)) as server:
        assert list(await by_name(server)) == ["web_a_b"]
        app.remove_tool("a.b")
        app.add_tool(lambda: "", name="a_b")
        async with asyncio.timeout(20):
            while "web_a_b" in (after := await by_name(server)) or not after:
                await asyncio.sleep(0.01)

    assert re.fullmatch("web_a_b_[0-9a-f]{8}", *after)


@pytest.mark.parametrize("path", ["/mcp", "/sse"])
async def test_a_server_that_went_away_while_idle_leaves_nothing_in_doubt(context, path):
    port = free_port()
    async with aclosing(McpServer("web", url=f"http://127.0.0.1:{port}{path}")) as server:
        async with hosted(growing(), path, port):
            old = (await by_name(server))["web_old"]
        async with hosted(growing(), path, port):
            assert (await old.run({}, context)).text == "old"
        output = await old.run({}, context)

    assert output.is_error and not output.in_doubt
    assert "cannot be reached" in output.text and "was not made" in output.text


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (200, "Check its url"),
        (302, "HTTP 302 Found. Set its url"),
        (401, "HTTP 401 Unauthorized. Check its token"),
        (403, "HTTP 403 Forbidden. Check what"),
        (404, "HTTP 404 Not Found. Check its url"),
        (503, "HTTP 503 Service Unavailable. Try again later"),
    ],
)
async def test_a_failure_gives_its_status_and_remedy_but_not_the_url(status, said, caplog):
    async def answer(request):
        return web.Response(status=status, text="<p>Hello", content_type="text/html")

    async with RawTestServer(answer) as site:
        server = McpServer("web", url=f"http://127.0.0.1:{site.port}/mcp?key=in-the-url")
        async with aclosing(server):
            assert await server.tools() == []

    [line] = [it.getMessage() for it in caplog.records if it.name.startswith("gateway")]
    assert said in line and "in-the-url" not in line


async def test_only_a_check_quotes_what_a_failed_program_said(caplog):
    script = "echo no such table, $API_KEY >&2; exit 3"
    server = McpServer("db", command="sh", args=["-c", script], env={"API_KEY": "its-own-key"})
    async with aclosing(server):
        assert await server.tools() == []
        with pytest.raises(McpFailure, match=r"has exited.*no such table, \[secret\]"):
            await server.check()

    assert "has exited" in caplog.text and "no such table" not in caplog.text
