"""Runs an unsandboxed command and ends all that it started, when it exits or stdin closes.

The gateway holds the other end of stdin, so that also happens when the gateway is killed.

A command that tidies up with `pkill` must not take this process with it. So it ignores the polite
signals, and the command's text comes in a variable, where `pkill -f` does not look.
"""

import ctypes
import os
import signal
import sys
import threading
from contextlib import suppress

PR_SET_CHILD_SUBREAPER = 36
IGNORED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


def main() -> int:
    if sys.platform == "linux":  # orphans become our children, even those that left the group
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for number in IGNORED:
        signal.signal(number, signal.SIG_IGN)
    command = os.environ.pop("THREADGATE_COMMAND")
    shell = os.posix_spawn(
        sys.argv[1],
        [*sys.argv[1:], command],
        os.environ,
        file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
        setpgroup=0,
        setsigdef=(*IGNORED, signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores the last two
    )
    threading.Thread(target=kill_when_abandoned, args=(shell,), daemon=True).start()
    while (ended := os.wait())[0] != shell:
        pass
    kill(-shell)
    with suppress(ChildProcessError):
        while True:
            for child in children():
                kill(child)
            os.wait()
    status = os.waitstatus_to_exitcode(ended[1])
    return status if status >= 0 else 128 - status


def kill_when_abandoned(shell: int) -> None:
    os.read(0, 1)
    kill(-shell)
    kill(shell)


def kill(target: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(target, signal.SIGKILL)


def children() -> list[int]:
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
            if file.read().rpartition(b")")[2].split()[1:2] == [b"%d" % os.getpid()]:
                found.append(int(pid))
    return found


if __name__ == "__main__":
    sys.exit(main())
