"""A command is stopped at its limits on memory, processes and disk."""

import json
import shutil
import subprocess
import sys

import pytest

from gateway.tools.sandbox.sandbox import Sandbox

HOLD = "python3 -ISc 'import time; held = b\"x\" * {}_000_000; time.sleep({})'"

FILL = """
import asyncio, json, shutil, sys
from gateway.tools.workspace.workspace import Sandbox, Workspace
disk, settings, *commands = json.loads(sys.argv[1])
workspace = Workspace("w", disk + "/root", sandbox=Sandbox(**settings))
run = lambda command: (asyncio.run(workspace.run(command)).text, shutil.disk_usage(disk).free)
print(json.dumps([run(command) for command in commands]))
"""


async def test_one_process_cannot_take_too_much_memory(run):
    assert "MemoryError" in (await run(HOLD.format(200, 0), memory=100 * 10**6)).text
    assert not (await run(HOLD.format(40, 0.3), memory=100 * 10**6)).is_error


async def test_several_processes_share_the_limit_on_memory(run):
    output = await run(f"{HOLD.format(40, 20)} & " * 4 + "wait", memory=100 * 10**6)
    assert output.is_error and "more than 100 MB of memory" in output.text


@pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)
@pytest.mark.parametrize("file", ["/tmp/f", "/dev/shm/f", "f"])
async def test_files_that_are_kept_in_memory_count(run, file):
    command = f"head -c 60M /dev/zero > {file}; sleep 20"
    assert "MB of memory" in (await run(command, "try_command", memory=50 * 10**6)).text


async def test_a_command_with_too_many_processes_is_stopped(run):
    output = await run("for _ in {1..30}; do sleep 20 & done; wait", processes=20)
    assert output.is_error and "more than 20 processes" in output.text


@pytest.mark.slow
def test_a_command_is_stopped_before_it_fills_the_disk_and_can_then_tidy_up(tmp_path, backend):
    if not Sandbox(backend="bubblewrap").is_active:
        pytest.skip("bubblewrap makes the small disk")
    tidy = "rm -f f*; echo > note"
    fillers = (
        "head -c 600M /dev/zero > f",
        "for n in {1..60}; do head -c 10M /dev/zero > f$n; done",
        "for n in {1..60}; do fallocate -x -l 10M f$n; done",
    )
    commands = [command for filler in fillers for command in (filler, tidy)]
    small = ["--unshare-user", "--dev-bind", "/", "/", "--size", "500000000", "--tmpfs", tmp_path]
    script = [sys.executable, "-c", FILL, json.dumps([str(tmp_path), backend, *commands])]
    results = json.loads(subprocess.check_output([shutil.which("bwrap"), *small, *script]))
    for text, free in results[::2]:
        assert "the disk is almost full" in text and free > 5_000_000, (text, free)
    assert {text for text, _ in results[1::2]} == {"[exit status 0]"}
