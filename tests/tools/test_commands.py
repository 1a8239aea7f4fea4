"""What holds for every command, confined or not."""

import asyncio
import fcntl
import os
import re
import sys
import tracemalloc

import pytest
import uvloop

from gateway.masking import keep_secret
from gateway.tools.tool import MAX_OUTPUT

# Leaves the process group, and holds a lock for as long as it lives.
STRAY = "setsid flock lock sh -c 'touch started; sleep 60' &"


OTHERS = [pytest.param(name, marks=pytest.mark.slow) for name in ("landlock", "off")]
pytestmark = pytest.mark.parametrize("backend", ["bubblewrap", *OTHERS], indirect=True)


async def started(root):
    async with asyncio.timeout(20):
        while not (root / "started").exists():
            await asyncio.sleep(0.01)


async def stray_is_gone(root):
    assert (root / "started").exists()
    with (root / "lock").open() as lock:
        await asyncio.wait_for(asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX), 10)
    return True


async def test_a_command_starts_in_the_root_without_input_and_reports_its_status(run, root):
    output = await run("pwd; cat; echo oops >&2; printf '\\377'; exit 3")
    assert output.text == f"{root}\noops\n\ufffd\n[exit status 3]" and output.is_error
    output = await run("yes | head -1")
    assert output.text == "y\n[exit status 0]" and not output.is_error


def test_on_the_gateways_loop_output_can_be_opened_by_name(run):
    output = uvloop.run(run("echo a > /dev/stderr; echo b | tee /dev/stdout"))
    assert output.text == "a\nb\nb\n[exit status 0]"


def test_on_the_gateways_loop_no_open_file_is_passed_on(run, tmp_path):
    (tmp_path / "key").write_text("private")
    with (tmp_path / "key").open() as key:
        os.set_inheritable(key.fileno(), True)  # as if the gateway had been started with it
        output = uvloop.run(run(f"cat <&{key.fileno()}"))
    assert output.is_error and "private" not in output.text


async def test_only_chosen_variables_are_passed(run, monkeypatch):
    monkeypatch.setenv("BOT_TOKEN", "private")
    assert "private" not in (await run("env")).text
    assert "private" in (await run("env", pass_env=["BOT_TOKEN", "UNSET"])).text
    text = (await run("env", pass_env=["A"], env={"A": "chosen", "B": "private"})).text
    assert "A=chosen" in text and "private" not in text


@pytest.mark.slow
async def test_a_flood_is_cut_in_bounded_memory(run):
    tracemalloc.start()
    text = (await run("echo first; yes $(printf %099d 0) | head -c 20000000; echo last")).text
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(text) <= MAX_OUTPUT and "cut" in text and peak < 5_000_000
    assert text.startswith("first") and text.endswith("last\n[exit status 0]")


async def test_long_output_is_kept_whole_and_masked_where_every_tool_can_read_it(run, use, root):
    keep_secret("hunter2-hunter2")
    text = (await run("seq 20000; printf 'hunter2-\\033[1mhunter2\\n'; seq 20000")).text
    cut = re.search(r"cut from line (\d+) to \d+\. The whole output is in (\S+)", text)
    numbers = "".join(f"{number}\n" for number in range(1, 20_001))
    assert (root / cut[2]).read_text() == f"{numbers}[secret]\n{numbers}"
    assert f"{cut[1]}\n" in (await use("read_file", path=cut[2], line=int(cut[1]))).text[:20]
    assert (await run(f"grep -c ^15000$ {cut[2]}")).text.startswith("2\n")
    assert (await use("grep", pattern="^15000$")).text == "(no matches)"


@pytest.mark.parametrize(
    ("command", "reason"),
    [("echo \0", "NUL"), (f"echo {'x' * 200_000}", "too long")],
    ids=["nul", "long"],
)
async def test_a_command_that_cannot_be_passed_on_is_refused(run, command, reason):
    output = await run(command)
    assert output.is_error and reason in output.text


async def test_a_home_lasts_and_its_programs_are_found(run, tmp_path):
    install = (
        "mkdir -p ~/.local/bin; echo 'echo $GREETING' > ~/.local/bin/hi; chmod +x ~/.local/bin/*"
    )
    await run(install, home=tmp_path / "home")
    output = await run("hi", home=tmp_path / "home", variables={"GREETING": "hello"})
    assert output.text == "hello\n[exit status 0]"


async def test_a_background_child_ends_with_the_command(run, root):
    output = await run(f"{STRAY} until [ -e started ]; do sleep 0.01; done")
    assert not output.is_error and await stray_is_gone(root)


@pytest.mark.parametrize(
    "tidying",
    [
        "kill $PPID; kill -INT $PPID; kill -HUP $PPID",
        "grep -q my-server /proc/$PPID/cmdline && kill -KILL $PPID",  # as `pkill -9 -f` chooses
    ],
)
async def test_a_command_that_kills_too_widely_leaves_nothing_running(run, root, tidying):
    command = f"{STRAY} until [ -e started ]; do sleep 0.01; done; ({tidying}) 2>&-; echo done"
    assert (await run(command)).text == "done\n[exit status 0]"
    assert await stray_is_gone(root)


@pytest.mark.slow
async def test_a_timeout_ends_the_whole_tree(run, root):
    output = await run(f"echo early; {STRAY} sleep 60", timeout=3)
    assert output.is_error and output.text.startswith("early\n[timed out")
    assert await stray_is_gone(root)


async def test_cancelling_ends_the_whole_tree(run, root):
    task = asyncio.create_task(run(f"{STRAY} sleep 60"))
    await started(root)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await stray_is_gone(root)


@pytest.mark.slow
async def test_a_command_cancelled_while_it_starts_leaves_nothing_running(run, root):
    for step in range(6):
        task = asyncio.create_task(run("until [ -e go ]; do sleep 0.01; done; touch late"))
        await asyncio.sleep(step * 0.012)
        task.cancel()
        await asyncio.wait([task], timeout=20)  # sooner than the command's own time limit
        assert task.cancelled()
    await run("touch go; sleep 0.6")
    assert not (root / "late").exists()


@pytest.mark.slow
async def test_a_command_does_not_outlive_a_killed_gateway(backend, root):
    code = (
        "import uvloop; from gateway.tools.workspace.workspace import Sandbox, Workspace;"
        f"workspace = Workspace('w', {str(root)!r}, sandbox=Sandbox(**{backend!r}));"
        f"uvloop.run(workspace.run({STRAY + ' sleep 60'!r}))"
    )
    gateway = await asyncio.create_subprocess_exec(sys.executable, "-c", code)
    await started(root)
    gateway.kill()
    await gateway.wait()
    assert await stray_is_gone(root)
