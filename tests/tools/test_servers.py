"""Commands that go on in the background."""

import asyncio
from functools import partial

import pytest

from gateway.tools.workspace import servers

pytestmark = pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)

SERVER = """python3 -ISc '
import os, socket
server = socket.create_server(("127.0.0.1", 8000))
while True:
    server.accept()[0].sendall(b"hello" + os.environb.get(b"TOKEN", b""))
    print("served", flush=True)
'"""
VISIT = "cat < /dev/tcp/127.0.0.1/8000"


@pytest.fixture
async def call(use, workspace, context, monkeypatch):
    """Calls a tool, each time on a new `Workspace` object, as after a wait for a card."""
    monkeypatch.setattr(servers, "START_SECONDS", 30)
    settings = {"pass_env": ["TOKEN"], "env": {"TOKEN": "private"}}
    yield lambda name, **arguments: use(name, workspace(**settings), **arguments)
    await context.run.end()


async def test_later_commands_and_the_browser_reach_a_server_until_it_is_stopped(call, workspace):
    execute = partial(call, "execute_command")
    started = await execute(command=f"{SERVER} &", background=True)
    assert "process 1 is running; ports on localhost: 8000" in started.text and not started.is_error
    assert (await execute(command=VISIT)).text == "hello\n[exit status 0]"
    reader, writer = await workspace().servers.connect("thread", 8000)
    assert await reader.read() == b"hello"
    writer.close()
    stopped = await call("read_process", number=1, stop=True)
    assert stopped.text.startswith("served\n") and "process 1 has ended: stopped" in stopped.text
    assert (await execute(command=VISIT)).is_error and not workspace().servers.is_running("thread")


async def test_nothing_else_reaches_a_server(call, workspace):
    await call("execute_command", command=SERVER, background=True)
    assert (await call("try_command", command=VISIT)).is_error
    further = await call("execute_command", command=VISIT, hosts=["example.com"])
    assert further.is_error and "cannot reach the background" in further.text
    for thread_id, port in (("another thread", 8000), ("thread", 3128)):
        with pytest.raises(ConnectionRefusedError):
            await workspace().servers.connect(thread_id, port)
    assert "served" not in (await call("read_process", number=1)).text


async def test_a_server_ends_with_the_work(call, workspace, context, root):
    await call("execute_command", command=f"exec 9> lock; flock 9; {SERVER}", background=True)
    await context.run.end()
    locking = await asyncio.create_subprocess_exec("flock", "-n", root / "lock", "true")
    assert await locking.wait() == 0
    assert "read_process" not in {tool.name for tool in workspace().tools()}


async def test_a_server_that_fails_to_start_says_so(call):
    output = await call("execute_command", command="echo broken; exit 3", background=True)
    assert output.is_error and "broken\n[process 1 has ended: exit status 3]" in output.text


async def test_a_server_gets_no_more_than_a_contained_command(use, workspace, root):
    start = partial(use, "execute_command", command="touch ran", background=True)
    for output in (
        await start(workspace(), hosts=["example.com"]),
        await start(workspace(network=True)),
    ):
        assert output.is_error and output.text.startswith("Not run")
    assert not (root / "ran").exists()
