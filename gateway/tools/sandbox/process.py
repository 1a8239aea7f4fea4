"""The gateway's side of one running command: it starts the supervisor and reads its output."""

import asyncio
import marshal
import os
import selectors
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE, Popen
from typing import get_args

from gateway.tools.sandbox.capture import Capture
from gateway.tools.sandbox.supervisor.launch import Breach, Launch
from gateway.tools.tool import ToolError

# `os._exit` skips the interpreter's shutdown, which takes a fifth of the supervisor's time.
_SUPERVISOR = (
    "import os, sys; sys.path.append(sys.argv[1]);"
    "from gateway.tools.sandbox.supervisor.main import main; os._exit(main(int(sys.argv[2])))"
)
_PACKAGES = str(Path(__file__).parents[3])
_LONGEST_ARGUMENT = 2**17 - 1  # bytes, in Linux


@dataclass(frozen=True)
class Ending:
    """How a command ended."""

    status: int | None  # None if it was stopped at a limit
    summary: str  # such as "exit status 0"


class Process:
    """A command that starts at once, on a thread of its own. All that it starts ends with it.

    `prepare` is called on that thread, and may register what to clean up afterwards.
    """

    def __init__(self, prepare: Callable[[ExitStack], Launch]) -> None:
        self.output = Capture()
        self.ending: Future[Ending] = Future()
        self.ending.set_running_or_notify_cancel()  # so that no waiter can cancel it
        reader, writer = os.pipe()
        self._lifeline = os.fdopen(writer, "wb", buffering=0)
        self._is_stopped = False
        run = threading.Thread(
            target=self._run, args=(prepare, reader), name="command", daemon=True
        )
        run.start()

    async def wait(self) -> Ending:
        """Raises `ToolError` if the command could not be started. Cancelling ends the command."""
        try:
            return await asyncio.wrap_future(self.ending)
        except asyncio.CancelledError:
            await self.stop()
            raise

    async def stop(self) -> None:
        """End the command, and return once nothing of it is left."""
        self._is_stopped = True
        self._lifeline.close()
        with suppress(ToolError):
            await asyncio.wrap_future(self.ending)

    def _run(self, prepare: Callable[[ExitStack], Launch], lifeline: int) -> None:
        try:
            with self._lifeline, ExitStack() as cleanup:
                cleanup.callback(os.close, lifeline)
                ending = self._supervise(prepare(cleanup), lifeline)
        except OSError as error:
            self.ending.set_exception(ToolError(f"The command could not be run: {error}."))
        except Exception as error:
            self.ending.set_exception(error)
        else:
            self.ending.set_result(ending)

    def _supervise(self, launch: Launch, lifeline: int) -> Ending:
        if any("\0" in word for word in launch.argv):
            raise ToolError("A command cannot hold a NUL character.")
        if any(len(word.encode(errors="replace")) > _LONGEST_ARGUMENT for word in launch.argv):
            raise ToolError("The command is too long. Write it to a file, and run that.")
        if self._is_stopped:
            return Ending(None, "stopped")
        # Not the event loop's own way: uvloop passes on the gateway's open files, and for output
        # it gives a socket, which a command cannot open as /dev/stdout or /dev/stderr.
        with Popen(
            [sys.executable, "-ISXutf8", "-c", _SUPERVISOR, _PACKAGES, str(lifeline)],
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            pass_fds=(lifeline, *launch.inherited, *launch.namespaces),
            env={},
            start_new_session=True,  # also takes the gateway's terminal out of reach
        ) as supervisor:
            assert supervisor.stdin and supervisor.stdout and supervisor.stderr
            with suppress(BrokenPipeError), supervisor.stdin:
                supervisor.stdin.write(marshal.dumps(tuple(launch)))
            report = self._read(supervisor.stdout.fileno(), supervisor.stderr.fileno())
        if report in get_args(Breach):
            return Ending(None, _explain(report, launch))
        if report:
            raise ToolError(f"The command could not be run: {report.splitlines()[-1]}.")
        if self._is_stopped:
            return Ending(None, "stopped")
        return Ending(supervisor.returncode, f"exit status {supervisor.returncode}")

    def _read(self, output: int, reports: int) -> str:
        """Capture the output until the supervisor ends, and return what the supervisor said."""
        report = b""
        with selectors.DefaultSelector() as selector:
            selector.register(output, selectors.EVENT_READ)
            selector.register(reports, selectors.EVENT_READ)
            # An unconfined command may have passed its output on, so its end is not awaited.
            while ready := selector.select(None if reports in selector.get_map() else 0):
                for key, _ in ready:
                    if not (data := os.read(key.fd, 2**16)):
                        selector.unregister(key.fd)
                    elif key.fd == output:
                        self.output.add(data)
                    else:
                        report += data
        return report.decode(errors="replace").strip()


def _explain(breach: str, launch: Launch) -> str:
    return {
        "time": f"timed out after {launch.seconds:g} s",
        "memory": f"stopped: it took more than {launch.memory // 10**6:,} MB of memory",
        "processes": f"stopped: it ran more than {launch.processes:,} processes and threads",
        "disk": "stopped: the disk is almost full; delete what it wrote",
    }[breach]
