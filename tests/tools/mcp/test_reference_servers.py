"""The protocol's reference servers. docs/mcp.md says how to install them."""

import asyncio
import os
import shutil
from contextlib import aclosing, asynccontextmanager

import pytest

from fakes.controller import Bench, call
from fakes.mcp_http import by_name
from gateway.tools.mcp import McpServer
from rig.server import free_port

pytestmark = pytest.mark.real_servers

# The server has no setting for its address, and would listen on every interface.
ON_LOOPBACK = """
const { Server } = require("node:net"), listen = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) {
  return listen.call(this, Number(port), "127.0.0.1", ...rest);
};
"""
PATHS = {"sse": "sse", "streamableHttp": "mcp"}


def installed(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


@asynccontextmanager
async def listening(transport, port, folder):
    (preload := folder / "loopback.cjs").write_text(ON_LOOPBACK)
    env = {"PATH": os.environ["PATH"], "PORT": str(port), "NODE_OPTIONS": f"--require={preload}"}
    with (log := folder / "log").open("w") as said:
        process = await asyncio.create_subprocess_exec(
            installed("mcp-server-everything"), transport, env=env, stdout=said, stderr=said
        )
    try:
        while f"on port {port}" not in log.read_text():
            assert process.returncode is None, log.read_text()
            await asyncio.sleep(0.05)
        yield f"http://127.0.0.1:{port}/{PATHS[transport]}"
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


@pytest.fixture(params=["stdio", *PATHS])
async def everything(request, tmp_path):
    if request.param == "stdio":
        async with aclosing(McpServer("all", command=installed("mcp-server-everything"))) as server:
            yield server
    else:
        async with (
            listening(request.param, free_port(), tmp_path) as url,
            aclosing(McpServer("all", url=url)) as server,
        ):
            yield server


async def results_of(server, *calls):
    """What the model is sent after it has made these calls, one a step."""
    async with aclosing(Bench()) as bench:
        session = await bench.start(tools=[server])
        await session.grant_category("mcp")
        bench.model.will(*calls, "Done.")
        assert (await session.send_message("go")).text == "Done."
    return bench.model.last


async def test_every_kind_of_result_reaches_the_model(everything):
    request = await results_of(
        everything,
        call("all_echo", message="Zoë 你好"),
        call("all_get-sum", a=2, b=3.5),
        call("all_get-sum", a="two", b=3),
        call("all_get-structured-content", location="Chicago"),
        call("all_get-resource-links", count=2),
        call("all_get-resource-reference", resourceType="Text", resourceId=1),
        call("all_get-resource-reference", resourceType="Blob", resourceId=2),
        call("all_trigger-long-running-operation", duration=0.2, steps=2),
        call("all_get-tiny-image"),
    )

    echo, total, wrong, structured, links, text, blob, with_progress, _ = request.results
    assert "Zoë 你好" in echo and "5.5" in total and "number" in wrong
    assert structured.count('"humidity"') == 1
    assert links.count("[Link to the resource demo://") == 2
    assert "Resource 1: " in text and "Resource 2: " in blob
    assert "completed" in with_progress
    _, picture = request.prompts[-1]
    assert picture.media_type == "image/png" and picture.data.startswith(b"\x89PNG")


async def test_messages_that_nobody_asked_for_disturb_no_call(everything):
    request = await results_of(
        everything, call("all_toggle-simulated-logging"), call("all_echo", message="still here")
    )

    assert "still here" in request.results[-1]


async def test_a_tool_that_runs_only_as_a_task_is_not_offered(everything):
    offered = await by_name(everything)

    assert "all_echo" in offered and "all_simulate-research-query" not in offered


@pytest.mark.parametrize("transport", PATHS)
async def test_a_server_that_restarted_takes_the_next_call(transport, context, tmp_path):
    port = free_port()
    async with aclosing(McpServer("all", url=f"http://127.0.0.1:{port}/{PATHS[transport]}")) as it:
        async with listening(transport, port, tmp_path):
            echo = (await by_name(it))["all_echo"]
        down = await echo.run({"message": "one"}, context)
        async with listening(transport, port, tmp_path):
            assert "two" in (await echo.run({"message": "two"}, context)).text
        async with listening(transport, port, tmp_path):
            assert "three" in (await echo.run({"message": "three"}, context)).text

    assert "The call was not made" in down.text and not down.in_doubt


async def test_the_filesystem_server_works_in_its_folder(root):
    note, picture = str(root / "note.txt"), root / "dot.png"
    picture.write_bytes(b"\x89PNG\r\n\x1a\n\0pixels")
    server = McpServer("fs", command=installed("mcp-server-filesystem"), args=[str(root)])
    async with aclosing(server):
        request = await results_of(
            server,
            call("fs_write_file", path=note, content="Tea at four"),
            call("fs_edit_file", path=note, edits=[{"oldText": "four", "newText": "five"}]),
            call("fs_read_text_file", path=note),
            call("fs_read_text_file", path=str(root / "missing.txt")),
            call("fs_read_media_file", path=str(picture)),
        )

    *_, read, missing, media = request.results
    assert read == (root / "note.txt").read_text() == "Tea at five"
    assert "ENOENT" in missing and media.startswith("image.png is attached.")
    assert request.prompts[-1][1].data == picture.read_bytes()
