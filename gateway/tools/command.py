"""Runs one shell command to its end, in bounded time and memory, and leaves nothing behind."""

import asyncio
import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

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
        self.over = asyncio.Event()  # it exited, or nobody waits for it any more

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.size += len(data)
        self.data += data
        del self.data[_KEPT:-_KEPT]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self.drained.set()

    def process_exited(self) -> None:
        self.exited.set()
        self.over.set()


async def run_command(command: str, folder: Folder, sandbox: Sandbox, timeout: float) -> Output:
    if "\0" in command:
        raise ToolError("A command cannot hold a NUL character.")
    obstacle = "it is off" if sandbox.mode == "off" else await probe()
    if obstacle and sandbox.mode == "required":
        raise ToolError(f"Not run: the sandbox is required, but {obstacle}.")
    capture = _Capture()
    work = asyncio.create_task(_supervise(command, folder, sandbox, not obstacle, timeout, capture))
    try:
        # Cancelled while it starts, asyncio would kill only the launcher and strand its child.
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
    folder: Folder,
    sandbox: Sandbox,
    sandboxed: bool,
    timeout: float,
    capture: _Capture,
) -> int | None:
    """The exit status, or None if the command had to be ended."""
    launcher = sandbox.launcher(folder) if sandboxed else [sys.executable, "-I", "-S", str(_KEEPER)]
    transport, _ = await asyncio.get_running_loop().subprocess_exec(
        lambda: capture,
        *launcher,
        shutil.which("bash", path="/bin:/usr/bin") or "/bin/sh",
        "-c",
        command,
        stdin=DEVNULL if sandboxed else PIPE,
        stdout=PIPE,
        stderr=STDOUT,
        cwd=folder.root,
        env=sandbox.environment(sandboxed=sandboxed),
        start_new_session=True,  # also takes our terminal out of the command's reach
    )
    try:
        await _within(timeout, capture.over)
        return transport.get_returncode()
    finally:
        if lifeline := transport.get_pipe_transport(0):
            lifeline.close()  # tells the keeper to end the command
        if sandboxed and not capture.exited.is_set():
            with suppress(ProcessLookupError):
                os.killpg(transport.get_pid(), signal.SIGKILL)
        await _within(10, capture.exited)
        await _within(1, capture.drained)
        transport.close()


async def _within(seconds: float, event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
