"""The Linux system calls that Python has no function for. A failure raises `OSError`."""

import ctypes
import os
import stat
import struct
import sys
from collections.abc import Iterable

from gateway.tools.sandbox.supervisor.launch import Access
from gateway.tools.sandbox.supervisor.syscalls import NUMBERS

_libc = ctypes.CDLL(None, use_errno=True)

_PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 36, 38
_CAPABILITY_VERSION_3 = 0x20080522
_SECCOMP_SET_MODE_FILTER, _SECCOMP_FILTER_FLAG_NEW_LISTENER = 1, 8
_AT_FDCWD = -100

# Landlock's rights, from linux/landlock.h.
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_CHAR, _MAKE_BLOCK, _TRUNCATE, _IOCTL_DEV = 1 << 6, 1 << 11, 1 << 14, 1 << 15
_OF_A_FILE = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV
_RIGHTS_KNOWN_TO = {1: 13, 2: 14, 3: 15, 4: 15}  # by version; later ones know 16 or more
_RIGHTS: dict[Access, int] = {
    "list": _READ_DIR,
    "read": _EXECUTE | _READ_FILE | _READ_DIR,
    "device": _OF_A_FILE & ~_EXECUTE,
    "write": ~(_MAKE_CHAR | _MAKE_BLOCK),
}
_SCOPE_SOCKETS_AND_SIGNALS = 3
_RULE_PATH_BENEATH = 1
_ASK_FOR_VERSION = 1

LANDLOCK_TRUNCATES = 3  # the first version that controls truncation
LANDLOCK_SCOPES = 6  # the first version that keeps signals inside the sandbox


def adopt_orphans() -> None:
    """Become the parent of each descendant whose own parent ends, where the system allows it."""
    if sys.platform == "linux":
        _call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def join_namespace(descriptor: int) -> None:
    """Move this process into a namespace."""
    _call("setns", descriptor, 0)


def drop_capabilities() -> None:
    """Give up root's privileges, and every way to gain privileges by running a program."""
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24))


def landlock_version() -> int:
    """The version of Landlock's interface that this kernel offers."""
    return _call("syscall", NUMBERS["landlock_create_ruleset"], None, 0, _ASK_FOR_VERSION)


def restrict_paths(rules: Iterable[tuple[str, Access]], version: int) -> None:
    """From now on, this process and its children can open only what `rules` allow."""
    known = (1 << _RIGHTS_KNOWN_TO.get(version, 16)) - 1
    scopes = _SCOPE_SOCKETS_AND_SIGNALS if version >= LANDLOCK_SCOPES else 0
    handled = struct.pack("QQQ", known, 0, scopes)
    ruleset = _call("syscall", NUMBERS["landlock_create_ruleset"], handled, len(handled), 0)
    for path, access in rules:
        try:
            target = open_exactly(path)
        except OSError:  # not on this host, or gone meanwhile
            continue
        rights = _RIGHTS[access] & known
        if not stat.S_ISDIR(os.fstat(target).st_mode):
            rights &= _OF_A_FILE
        rule = struct.pack("=Qi", rights, target)
        _call("syscall", NUMBERS["landlock_add_rule"], ruleset, _RULE_PATH_BENEATH, rule, 0)
        os.close(target)
    _call("syscall", NUMBERS["landlock_restrict_self"], ruleset, 0)


def filter_calls(program: bytes) -> int:
    """Install a seccomp filter, and return the descriptor on which its notifications arrive."""
    code = ctypes.create_string_buffer(program)
    described = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    mode, flags = _SECCOMP_SET_MODE_FILTER, _SECCOMP_FILTER_FLAG_NEW_LISTENER
    return _call("syscall", NUMBERS["seccomp"], mode, flags, described)


def set_times(path: str, times: bytes | None) -> None:
    """`utimensat` with its two raw `timespec`s, which may hold "now" or "leave as it is"."""
    _call("utimensat", _AT_FDCWD, os.fsencode(path), times, 0)


def open_exactly(path: str) -> int:
    """A descriptor that stands for `path`, provided that no part of the path is a link."""
    descriptor = os.open(path, os.O_PATH)
    if os.readlink(f"/proc/self/fd/{descriptor}") != path:
        os.close(descriptor)
        raise FileNotFoundError(f"{path} leads through a link")
    return descriptor


def _call(function: str, *arguments: int | bytes | None) -> int:
    passed = (ctypes.c_long(one) if isinstance(one, int) else one for one in arguments)
    result: int = getattr(_libc, function)(*passed)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
