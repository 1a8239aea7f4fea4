"""Runs one shell command to its end, in bounded time and memory, and leaves nothing behind."""

import asyncio
import os
import shutil
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen

from gateway.tools.sandbox.sandbox import Sandbox, probe
from gateway.tools.tool import MAX_OUTPUT, Output, ToolError
from gateway.tools.workspace.path_guard import PathGuard

_REAPER = Path(__file__).with_name("_reaper.py")
# More of each end than a result can show, so a secret that is split here is never seen.
_KEPT = MAX_OUTPUT * 4


class _Capture(asyncio.Protocol):
    """The first and last bytes that a process printed."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.size = 0
        self.exited = asyncio.Event()
        self.drained = asyncio.Event()
        self.over = asyncio.Event()  # it exited, or nobody waits for it any more

    def data_received(self, data: bytes) -> None:
        self.size += len(data)
        self.data += data
        del self.data[_KEPT:-_KEPT]

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()

    def process_exited(self) -> None:
        self.exited.set()
        self.over.set()


async def run_command(command: str, folder: PathGuard, sandbox: Sandbox, timeout: float) -> Output:
    if "\0" in command:
        raise ToolError("A command cannot hold a NUL character.")
    obstacle = "it is off" if sandbox.mode == "off" else await probe()
    if obstacle and sandbox.mode == "required":
        raise ToolError(f"Not run: the sandbox is required, but {obstacle}.")
    capture = _Capture()
    work = asyncio.create_task(_supervise(command, folder, sandbox, not obstacle, timeout, capture))
    try:
        # Cancelling must not cut short the ending of the command.
        status = await asyncio.shield(work)
    except asyncio.CancelledError:
        capture.over.set()
        await asyncio.wait([work])
        raise
    ending = f"timed out after {timeout:g} s" if status is None else f"exit status {status}"
    if capture.size > MAX_OUTPUT:
        ending += f"; printed {capture.size:,} bytes"
    text = capture.data.decode(errors="replace").rstrip("\n")
    return Output(f"{text}\n[{ending}]" if text else f"[{ending}]", is_error=status != 0)


async def _supervise(
    command: str,
    folder: PathGuard,
    sandbox: Sandbox,
    sandboxed: bool,
    timeout: float,
    capture: _Capture,
) -> int | None:
    """The exit status, or None if the command had to be ended."""
    shell = [shutil.which("bash", path="/bin:/usr/bin") or "/bin/sh", "-c"]
    env = sandbox.environment(sandboxed=sandboxed)
    if sandboxed:
        words = [*sandbox.launcher(folder), *shell, command]
    else:
        words = [sys.executable, "-I", "-S", str(_REAPER), *shell]
        env["THREADGATE_COMMAND"] = command
    # Not the loop's own way: uvloop passes on our open files, and for output it gives a socket,
    # which a command cannot open as /dev/stdout or /dev/stderr.
    process = Popen(
        words,
        stdin=DEVNULL if sandboxed else PIPE,
        stdout=PIPE,
        stderr=STDOUT,
        cwd=folder.root,
        env=env,
        start_new_session=True,  # also takes our terminal out of the command's reach
    )
    loop, output = asyncio.get_running_loop(), None

    def watch() -> None:
        process.wait()
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(capture.process_exited)

    try:
        threading.Thread(target=watch, name="command", daemon=True).start()
        output, _ = await loop.connect_read_pipe(lambda: capture, process.stdout)
        await _within(timeout, capture.over)
        return process.returncode
    finally:
        if process.stdin:
            process.stdin.close()  # tells the reaper to end the command
        elif process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        await _within(10, capture.exited)
        await _within(1, capture.drained)
        process.kill()
        if output:
            output.close()


async def _within(seconds: float, event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
