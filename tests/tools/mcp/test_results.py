from base64 import b64encode
from contextlib import aclosing
from dataclasses import replace

import pytest
from mcp.server.mcpserver import MCPServer
from mcp.types import CallToolResult

from fakes.controller import Bench, call
from fakes.mcp_http import hosted
from gateway.models.files import as_text
from gateway.tools.mcp import McpServer
from gateway.tools.workspace.workspace import Workspace

PNG, WAV = b"\x89PNG\0pixels", b"RIFF\0\0\x01\xffsound"


def text(words):
    return {"type": "text", "text": words}


def media(kind, data, mime):
    return {"type": kind, "data": b64encode(data).decode(), "mimeType": mime}


def blob(uri, data, mime=None):
    resource = {"uri": uri, "blob": b64encode(data).decode(), "mimeType": mime}
    return {"type": "resource", "resource": resource}


@pytest.fixture
async def server():
    """Its one tool returns the result that it is given."""
    app = MCPServer("echo", log_level="ERROR")

    @app.tool()
    def echo(result: dict) -> CallToolResult:
        return CallToolResult.model_validate(result)

    async with hosted(app) as url, aclosing(McpServer("web", url=url)) as server:
        yield server


async def test_every_kind_of_result_reaches_the_model(server):
    link = {"uri": "demo://a", "name": "Plan", "description": "For May", "mimeType": "text/csv"}
    content = [
        text("Found one."),
        media("image", PNG, "image/png"),
        media("audio", WAV, "audio/wav"),
        {"type": "resource_link", **link},
        {"type": "resource", "resource": {"uri": "demo://note", "text": "A note"}},
        blob("demo://rows.csv", "a,é\n".encode()),
        blob("demo://files/the%20report.pdf", b"%PDF-1.4"),
        {"type": "image", "data": "a", "mimeType": "image/gif"},
    ]
    async with aclosing(Bench()) as bench:
        session = await bench.start(tools=[server])
        await session.grant_tool("web_echo")
        result = {"content": content, "structuredContent": {"rows": ["Zoë"]}}
        bench.model.will(call("web_echo", result=result), "Done.")
        await session.send_message("go")

    [seen] = bench.model.last.results
    assert seen.splitlines()[:13] == [
        "Found one.",
        "image.png is attached.",
        "audio.wav is attached.",
        "[Link to the resource demo://a: Plan; text/csv; For May]",
        *("[Resource demo://note]", "A note"),
        *("[Resource demo://rows.csv]", "a,é", ""),
        *("[Resource demo://files/the%20report.pdf]", "the report.pdf is attached."),
        "image.gif is left out: the server did not send it as base64.",
        '{"rows":["Zoë"]}',
    ]
    assert "'audio.wav' (audio/wav, 13 bytes) cannot be shown" in seen
    _, *files = bench.model.last.prompts[-1]
    assert [(file.media_type, file.data) for file in files] == [
        ("image/png", PNG),
        ("application/pdf", b"%PDF-1.4"),
    ]


async def test_structured_content_is_given_once(server, context):
    [echo] = await server.tools()
    picture = media("image", PNG, "image/png")
    for content, structured, expected in [
        ([text('{ "a": 1 }')], {"a": 1}, '{ "a": 1 }'),
        ([text("1"), text("2")], {"result": [1, 2]}, "1\n2"),
        ([text("words")], {"content": "words"}, "words"),
        ([text("3")], {"open": 3}, '3\n{"open":3}'),
        ([], {"result": []}, '{"result":[]}'),
        ([picture], {"data": picture["data"]}, 'image.png is attached.\n{"data":"(attached)"}'),
        ([], None, "(no content)"),
    ]:
        result = {"content": content, "structuredContent": structured}
        assert (await echo.run({"result": result}, context)).text == expected


@pytest.mark.parametrize("shared", [False, True])
async def test_a_file_that_no_model_takes_is_saved_where_only_its_conversation_reads(
    server, context, root, shared
):
    [echo] = await server.tools()
    context = replace(context, workspace=Workspace("w", root, shared=shared))
    result = {"content": [blob("demo://x/..%2F..%2Fcall.wav", WAV, "audio/wav")]}

    [file] = (await echo.run({"result": result}, context)).files

    assert [path.read_bytes() for path in root.rglob("call.wav")] == ([] if shared else [WAV])
    assert ("It is at" in as_text(file)) != shared
