"""Decides the system calls that Landlock does not control and a filter cannot judge.

Landlock lets a command change the mode, owner and times of any file that its user owns, and act
on that user's other processes. The seccomp filter hands such calls to the broker.

For a file, the broker makes the change itself, on the very file that it has judged. Letting the
call go on would allow the command to swap the path in between.
"""

import errno
import fcntl
import os
import struct
from contextlib import ExitStack, suppress
from typing import Literal, NamedTuple

from gateway.tools.sandbox.supervisor import kernel
from gateway.tools.sandbox.supervisor.launch import Launch
from gateway.tools.sandbox.supervisor.syscalls import NUMBERS
from gateway.tools.sandbox.supervisor.watchdog import ProcessTree

# From linux/seccomp.h and linux/fcntl.h.
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_REQUEST, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = -100, 0x100, 0x1000
_PATH_MAX = 4096


class _FileCall(NamedTuple):
    """What a call changes, and which of its arguments say where. The new values come next."""

    changes: Literal["mode", "owner", "times"]
    descriptor: int | None = None
    path: int | None = None
    flags: int | None = None
    follows_links: bool = True


FILE_CALLS = {
    "chmod": _FileCall("mode", path=0),
    "fchmod": _FileCall("mode", descriptor=0),
    "fchmodat": _FileCall("mode", descriptor=0, path=1),
    "chown": _FileCall("owner", path=0),
    "lchown": _FileCall("owner", path=0, follows_links=False),
    "fchown": _FileCall("owner", descriptor=0),
    "fchownat": _FileCall("owner", descriptor=0, path=1, flags=4),
    "utimensat": _FileCall("times", descriptor=0, path=1, flags=3),
}
_BY_NUMBER = {NUMBERS[name]: call for name, call in FILE_CALLS.items() if name in NUMBERS}


class Broker:
    """Allows changes to the files that a command may write, and acts on its own processes."""

    def __init__(self, launch: Launch, tree: ProcessTree) -> None:
        self._writable = tuple(f"{path}/" for path, access in launch.landlock if access == "write")
        self._tree = tree

    def answer(self, notifications: int) -> None:
        """Decide one waiting call. Unless it is on a file, its first argument is a process id."""
        request = bytearray(_REQUEST.size)
        with suppress(FileNotFoundError, InterruptedError):  # the caller was interrupted or ended
            fcntl.ioctl(notifications, _RECEIVE, request)
            key, caller, _, number, _, _, *arguments = _REQUEST.unpack(request)
            error = flags = 0
            try:
                if call := _BY_NUMBER.get(number):
                    self._change_file(caller, call, arguments)
                else:
                    self._require_own(_signed(arguments[0]))
                    flags = _CONTINUE
            except (OSError, OverflowError) as failure:
                error = getattr(failure, "errno", None) or errno.EFAULT
            fcntl.ioctl(notifications, _SEND, _RESPONSE.pack(key, 0, -error, flags))

    def _require_own(self, target: int) -> None:
        if target < -1:  # a process group, which cannot reach across sessions
            for member in self._tree.members():
                with suppress(ProcessLookupError):
                    if os.getpgid(member) == -target:
                        return
        elif target in self._tree:
            return
        raise OSError(errno.ESRCH, "not one of the command's processes")

    def _change_file(self, caller: int, call: _FileCall, arguments: list[int]) -> None:
        with ExitStack() as opened:
            opened.callback(os.close, memory := os.open(f"/proc/{caller}/mem", os.O_RDONLY))
            opened.callback(os.close, target := _open_target(caller, memory, call, arguments))
            file = f"/proc/self/fd/{target}"
            if not f"{os.readlink(file)}/".startswith(self._writable):
                raise OSError(errno.EACCES, "outside the writable folders")
            first, second, *_ = arguments[(call.path or 0) + 1 :]
            if call.changes == "mode":
                os.chmod(file, first & 0o7777)
            elif call.changes == "owner":
                os.chown(file, _signed(first), _signed(second))
            else:
                kernel.set_times(file, os.pread(memory, 32, first).ljust(32) if first else None)


def _open_target(caller: int, memory: int, call: _FileCall, arguments: list[int]) -> int:
    """The file that a call means, found as the calling process would find it."""
    descriptor = _AT_FDCWD if call.descriptor is None else _signed(arguments[call.descriptor])
    start = f"/proc/{caller}/" + ("cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}")
    flags = 0 if call.flags is None else arguments[call.flags]
    if call.path is None or not arguments[call.path]:
        return os.open(start, os.O_PATH)
    path = os.fsdecode(os.pread(memory, _PATH_MAX, arguments[call.path]).partition(b"\0")[0])
    if not path:
        return os.open(start if flags & _AT_EMPTY_PATH else "", os.O_PATH)
    if path.startswith("/proc/self/"):  # the C library's way to name an open file
        path = path.replace("self", str(caller), 1)
    follows = call.follows_links and not flags & _AT_SYMLINK_NOFOLLOW
    return os.open(os.path.join(start, path), os.O_PATH | (0 if follows else os.O_NOFOLLOW))


def _signed(argument: int) -> int:
    """A C `int` from the register that held it."""
    return (argument + 2**31) % 2**32 - 2**31
