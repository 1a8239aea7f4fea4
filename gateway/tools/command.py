"""Runs one shell command to its end, in bounded time and memory, and leaves nothing behind."""

import asyncio
import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, STDOUT

from gateway.tools.folder import Folder
from gateway.tools.sandbox import Sandbox, probe
from gateway.tools.tool import MAX_OUTPUT, Output, ToolError

_KEEPER = Path(__file__).with_name("_keeper.py")
# More of each end than a result can show, so a secret that is split here is never seen.
_KEPT = MAX_OUTPUT * 4


class _Capture(asyncio.SubprocessProtocol):
    """The first and last bytes that a process printed."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.size = 0
        self.exited = asyncio.Event()
        self.drained = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.size += len(data)
        self.data += data
        del self.data[_KEPT:-_KEPT]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self.drained.set()

    def process_exited(self) -> None:
        self.exited.set()


async def run_command(command: str, folder: Folder, sandbox: Sandbox, timeout: float) -> Output:
    if "\0" in command:
        raise ToolError("A command cannot hold a NUL character.")
    obstacle = "it is off" if sandbox.mode == "off" else await probe()
    if obstacle and sandbox.mode == "required":
        raise ToolError(f"Not run: the sandbox is required, but {obstacle}.")
    launcher = [sys.executable, "-I", "-S", str(_KEEPER)] if obstacle else sandbox.launcher(folder)
    transport, capture = await asyncio.get_running_loop().subprocess_exec(
        _Capture,
        *launcher,
        shutil.which("bash", path="/bin:/usr/bin") or "/bin/sh",
        "-c",
        command,
        stdin=PIPE,
        stdout=PIPE,
        stderr=STDOUT,
        cwd=folder.root,
        env=sandbox.environment(sandboxed=not obstacle),
        start_new_session=True,  # also takes our terminal out of the command's reach
    )
    try:
        # Closing stdin tells the keeper to end the command; in the sandbox it is just no input.
        stdin = transport.get_pipe_transport(0)
        assert stdin
        if not obstacle:
            stdin.close()
        finished = await _within(timeout, capture.exited)
    finally:
        if obstacle and stdin:
            stdin.close()
        elif not capture.exited.is_set():
            with suppress(ProcessLookupError):
                os.killpg(transport.get_pid(), signal.SIGKILL)
        try:
            await _within(2, capture.exited)
            await _within(1, capture.drained)
        finally:
            if capture.exited.is_set():  # closing would kill a keeper that is still at work
                transport.close()
    status = transport.get_returncode()
    ending = f"exit status {status}" if finished else f"timed out after {timeout:g} s and was ended"
    if capture.size > MAX_OUTPUT:
        ending += f"; printed {capture.size:,} bytes"
    text = capture.data.decode(errors="replace").rstrip("\n")
    return Output(f"{text}\n[{ending}]" if text else f"[{ending}]", not finished or status != 0)


async def _within(seconds: float, event: asyncio.Event) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
