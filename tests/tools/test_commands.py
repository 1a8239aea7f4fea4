import asyncio
import fcntl
import os
import subprocess
import sys
import tracemalloc

import pytest
import uvloop

from gateway.tools.sandbox import sandbox
from gateway.tools.sandbox.sandbox import Sandbox
from gateway.tools.tool import MAX_OUTPUT
from gateway.tools.workspace.workspace import Workspace

# Leaves the process group, and holds a lock for as long as it lives.
STRAY = "setsid flock lock sh -c 'touch started; sleep 60' &"


@pytest.fixture
async def bubblewrap():
    if obstacle := await sandbox.probe():
        pytest.skip(obstacle)


@pytest.fixture(params=["required", "off"])
def mode(request):
    if request.param == "required":
        request.getfixturevalue("bubblewrap")
    return request.param


@pytest.fixture
def run(root, use):
    async def run(command, mode="required", protected=(), timeout=30, **options):
        box = Sandbox(mode, **options)
        workspace = Workspace("w", root, sandbox=box, protected=protected, command_timeout=timeout)
        return await use("execute_command", workspace, command=command)

    return run


async def started(root):
    async with asyncio.timeout(20):
        while not (root / "started").exists():
            await asyncio.sleep(0.01)


async def stray_is_gone(root):
    assert (root / "started").exists()
    with (root / "lock").open() as lock:
        await asyncio.wait_for(asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX), 10)
    return True


async def test_a_command_starts_in_the_root_without_input_and_reports_its_status(mode, run, root):
    output = await run("pwd; cat; echo oops >&2; printf '\\377'; exit 3", mode)
    assert output.text == f"{root}\noops\n\ufffd\n[exit status 3]" and output.is_error
    output = await run("yes | head -1", mode)
    assert output.text == "y\n[exit status 0]" and not output.is_error


def test_on_the_gateways_loop_output_can_be_opened_by_name(mode, run):
    output = uvloop.run(run("echo a > /dev/stderr; echo b | tee /dev/stdout", mode))
    assert output.text == "a\nb\nb\n[exit status 0]"


def test_on_the_gateways_loop_no_open_file_is_passed_on(mode, run, tmp_path):
    (tmp_path / "key").write_text("private")
    with (tmp_path / "key").open() as key:
        os.set_inheritable(key.fileno(), True)  # as if the gateway had been started with it
        output = uvloop.run(run(f"cat <&{key.fileno()}", mode))
    assert output.is_error and "private" not in output.text


async def test_only_chosen_variables_are_passed(mode, run, monkeypatch):
    monkeypatch.setenv("BOT_TOKEN", "private")
    assert "private" not in (await run("env", mode)).text
    assert "private" in (await run("env", mode, pass_env=["BOT_TOKEN", "UNSET"])).text
    text = (await run("env", mode, pass_env=["A"], env={"A": "chosen", "B": "private"})).text
    assert "A=chosen" in text and "private" not in text


async def test_a_flood_is_cut_in_bounded_memory(mode, run):
    tracemalloc.start()
    text = (await run("echo first; yes | head -c 30000000; echo last", mode)).text
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(text) <= MAX_OUTPUT and "cut" in text and peak < 5_000_000
    assert text.startswith("first") and "last\n[exit status 0; printed 30,000,011 bytes]" in text


async def test_a_background_child_ends_with_the_command(mode, run, root):
    output = await run(f"{STRAY} until [ -e started ]; do sleep 0.01; done", mode)
    assert not output.is_error and await stray_is_gone(root)


@pytest.mark.parametrize(
    "tidying",
    [
        "kill $PPID; kill -INT $PPID; kill -HUP $PPID",
        "grep -q my-server /proc/$PPID/cmdline && kill -KILL $PPID",  # as `pkill -9 -f` chooses
    ],
)
async def test_a_command_that_kills_too_widely_leaves_nothing_running(run, root, tidying):
    command = f"{STRAY} until [ -e started ]; do sleep 0.01; done; {tidying}; echo done"
    assert (await run(command, "off")).text == "done\n[exit status 0]"
    assert await stray_is_gone(root)


async def test_a_timeout_ends_the_whole_tree(mode, run, root):
    output = await run(f"echo early; {STRAY} sleep 60", mode, timeout=1)
    assert output.is_error and output.text.startswith("early\n[timed out")
    assert await stray_is_gone(root)


async def test_cancelling_ends_the_whole_tree(mode, run, root):
    task = asyncio.create_task(run(f"{STRAY} sleep 60", mode))
    await started(root)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await stray_is_gone(root)


async def test_a_command_cancelled_while_it_starts_leaves_nothing_running(mode, run, root):
    for step in range(16):
        task = asyncio.create_task(run("sleep 0.5; touch late", mode))
        await asyncio.sleep(step * 0.0005)
        task.cancel()
        await asyncio.wait([task])
    await run("sleep 0.6", mode)
    assert not (root / "late").exists()


async def test_a_command_does_not_outlive_a_killed_gateway(mode, root):
    code = (
        "import uvloop; from gateway.tools.workspace.workspace import Sandbox, Workspace;"
        f"tool = Workspace('w', {str(root)!r}, sandbox=Sandbox({mode!r})).tools()[-1];"
        f"uvloop.run(tool.run({{'command': {STRAY + ' sleep 60'!r}}}, None))"
    )
    gateway = await asyncio.create_subprocess_exec(sys.executable, "-c", code)
    await started(root)
    gateway.kill()
    await gateway.wait()
    assert await stray_is_gone(root)


async def test_without_bubblewrap_required_refuses_and_auto_runs(run, root, monkeypatch):
    monkeypatch.setattr(sandbox, "_obstacle", lambda: "bubblewrap is not installed")
    assert "not installed" in (await run("touch ran")).text and not (root / "ran").exists()
    assert not (await run("true", "auto")).is_error
    assert not Workspace("w", root).is_sandboxed


@pytest.mark.usefixtures("bubblewrap")
async def test_a_slow_trial_of_bubblewrap_does_not_turn_the_sandbox_off(run, root, monkeypatch):
    def slow(words, timeout, **_):
        raise subprocess.TimeoutExpired(words, timeout)

    monkeypatch.setattr(subprocess, "run", slow)
    monkeypatch.setattr(sandbox, "_obstacle", sandbox._obstacle.__wrapped__)  # not yet tried
    await run("touch ran ../escaped", "auto")
    assert (root / "ran").exists() and not (root.parent / "escaped").exists()


@pytest.mark.usefixtures("bubblewrap")
class TestInTheSandbox:
    async def test_only_the_workspace_is_written_and_no_sibling_is_seen(self, run, root):
        (root.parent / "sibling").write_text("private")
        for options in ({}, {"read_only": [root.parent.parent]}):
            output = await run("touch a ../b; cat ../sibling", protected=[root.parent], **options)
            assert "private" not in output.text
            assert (root / "a").exists() and not (root.parent / "b").exists()
            (root / "a").unlink()
        assert Workspace("w", root).is_sandboxed
        assert not Workspace("w", root, sandbox=Sandbox("off")).is_sandboxed

    async def test_protected_paths_cannot_be_read_changed_moved_or_made(self, run, root):
        (root / "conf/data").mkdir(parents=True)
        kept = [root / "conf/.env", root / "conf/data/db"]
        for path in kept:
            path.write_text("private")
        protected = [root / "conf/.env", root / "conf/data", root / "gateway.toml"]
        for command in (
            "mv conf moved; ln conf/.env copy; echo x > gateway.toml; touch conf/fine",
            "grep -r . .; echo x > conf/.env; rm -r conf/data conf/.env",
        ):
            assert "private" not in (await run(command, protected=protected)).text
        assert [path.read_text() for path in kept] == ["private", "private"]
        assert (root / "gateway.toml").read_text() == "" and (root / "conf/fine").exists()

    async def test_git_and_read_only_paths_are_read_but_not_written(self, run, root):
        for folder in (root / ".git", root.parent / "tools"):
            folder.mkdir()
            (folder / "f").write_text("seen ")
        command = "cat .git/f ../tools/f; rm .git/f ../tools/f; mv .git old"
        assert "seen seen" in (await run(command, read_only=[root.parent / "tools"])).text
        assert (root / ".git/f").exists() and (root.parent / "tools/f").exists()

    async def test_a_read_only_link_may_lie_in_a_read_only_folder(self, run, root):
        tools, real = root.parent / "tools", root.parent / "real"
        tools.mkdir()
        real.write_text("seen")
        (tools / "link").symlink_to(real)
        output = await run("cat ../tools/link", read_only=[tools, tools / "link"])
        assert output.text == "seen\n[exit status 0]"
        assert not (await run("true", read_only=["/etc"], network=True)).is_error

    async def test_a_read_only_host_brings_none_of_its_processes_or_devices(self, run):
        output = await run(": > /dev/null; cat /proc/1/comm", read_only=["/"])
        assert output.text == "bwrap\n[exit status 0]"

    async def test_a_link_named_git_brings_nothing_in(self, run, root):
        (root.parent / "f").write_text("private")
        (root / ".git").symlink_to(root.parent)
        assert "No such file" in (await run("cat .git/f")).text

    async def test_the_gateways_environment_is_out_of_sight(self, run, monkeypatch):
        monkeypatch.setenv("BOT_TOKEN", "private")
        text = (await run("cat /proc/[0-9]*/environ")).text
        assert "PATH=" in text and "private" not in text

    async def test_there_is_no_network_unless_asked_for(self, run):
        async with await asyncio.start_server(lambda _, w: w.close(), "127.0.0.1", 0) as server:
            command = f": < /dev/tcp/127.0.0.1/{server.sockets[0].getsockname()[1]}"
            assert (await run(command)).is_error
            assert not (await run(command, network=True)).is_error
