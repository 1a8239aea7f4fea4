"""Builds the seccomp filters, which refuse the system calls that would lead out of a sandbox."""

import errno
import os
import socket
import struct
from collections.abc import Iterable
from typing import NamedTuple

from gateway.tools.sandbox.supervisor.broker import FILE_CALLS
from gateway.tools.sandbox.supervisor.kernel import LANDLOCK_SCOPES, LANDLOCK_TRUNCATES
from gateway.tools.sandbox.supervisor.syscalls import ARCHITECTURE, NUMBERS

# From linux/seccomp.h and linux/bpf_common.h.
_ALLOW, _ASK_BROKER, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_LOAD, _AND, _JUMP_IF_EQUAL, _JUMP_IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_FIRST_X32_CALL = 0x40000000

_DENY = _FAIL | errno.EPERM
# These two make programs fall back on an older call, or do without.
_ABSENT, _UNSUPPORTED = _FAIL | errno.ENOSYS, _FAIL | errno.EOPNOTSUPP

_AF_NETLINK = 16
_SET_FILE_FLAGS = (0x40086602, 0x401C5820)  # the ioctls behind chattr
_SET_OWNER_FCNTLS, _SET_OWNER_IOCTLS = (8, 15), (0x8901, 0x8902)  # choose who gets SIGIO


class _Is(NamedTuple):
    """A condition on the low 32 bits of one argument."""

    argument: int
    value: int
    mask: int = 0xFFFFFFFF


class _Rule(NamedTuple):
    """The first rule that fits a call decides it. A call that fits none is allowed."""

    calls: str  # names, with spaces between them
    action: int
    conditions: tuple[_Is, ...] = ()


def for_namespaces(*, unix_sockets: bool) -> bytes:
    """The filter for a command that has mounts, processes and a network of its own."""
    return _assemble(_common(unix_sockets=unix_sockets, ip_sockets=True))


def for_landlock(version: int, *, network: bool) -> bytes:
    """The filter that closes what this version of Landlock leaves open."""
    rules = [
        *_common(unix_sockets=False, ip_sockets=network),
        # Files' attributes.
        _Rule(" ".join(FILE_CALLS), _ASK_BROKER),
        _Rule("fchmodat2 utime utimes futimesat setxattrat removexattrat file_setattr", _ABSENT),
        _Rule("setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr", _UNSUPPORTED),
        *(_Rule("ioctl", _UNSUPPORTED, (_Is(1, request),)) for request in _SET_FILE_FLAGS),
        # Memory and queues that are shared with the host.
        _Rule("shmget shmat shmctl semget semop semtimedop semctl", _ABSENT),
        _Rule("msgget msgsnd msgrcv msgctl mq_open mq_unlink", _ABSENT),
        # Other processes' limits and priorities.
        *_own_processes("prlimit64 sched_setparam sched_setscheduler"),
        *_own_processes("sched_setaffinity sched_setattr"),
        _Rule("setpriority", _ALLOW, (_Is(0, os.PRIO_PROCESS), _Is(1, 0))),
        _Rule("ioprio_set", _ALLOW, (_Is(0, 1), _Is(1, 0))),
        _Rule("setpriority ioprio_set", _DENY),
    ]
    if version < LANDLOCK_SCOPES:
        rules += [
            *_own_processes("kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo"),
            _Rule("pidfd_send_signal", _ABSENT),
            *(_Rule("fcntl", _DENY, (_Is(1, request),)) for request in _SET_OWNER_FCNTLS),
            *(_Rule("ioctl", _DENY, (_Is(1, request),)) for request in _SET_OWNER_IOCTLS),
        ]
    if version < LANDLOCK_TRUNCATES:
        rules += [_Rule("truncate", _DENY), _Rule("openat2", _ABSENT)]
        # O_TRUNC empties even a file that is not opened for writing.
        rules += [
            _Rule(call, _DENY, (_Is(flags, os.O_TRUNC | mode, os.O_TRUNC | os.O_ACCMODE),))
            for call, flags in (("open", 1), ("openat", 2))
            for mode in (os.O_RDONLY, os.O_ACCMODE)
        ]
    return _assemble(rules)


def _common(*, unix_sockets: bool, ip_sockets: bool) -> list[_Rule]:
    families: list[int] = [socket.AF_UNIX] if unix_sockets else []
    if ip_sockets:
        families += [socket.AF_INET, socket.AF_INET6, _AF_NETLINK]
    # A pair of datagram sockets can still send to any path, so it counts as a Unix socket.
    pairs = [_Is(1, kind, mask=0xF) for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)]
    return [
        # Keyrings hold the user's credentials, and io_uring would bypass this filter.
        _Rule("add_key request_key keyctl io_uring_setup bpf perf_event_open", _ABSENT),
        _Rule("fallocate", _UNSUPPORTED),  # it fills a disk faster than any check
        *(_Rule("socket", _ALLOW, (_Is(0, family),)) for family in families),
        *(_Rule("socketpair", _ALLOW, (_Is(0, socket.AF_UNIX), pair)) for pair in pairs),
        _Rule("socket" if unix_sockets else "socket socketpair", _DENY),
    ]


def _own_processes(calls: str) -> list[_Rule]:
    """For calls whose first argument is a process, or 0 for the caller."""
    return [_Rule(calls, _ALLOW, (_Is(0, 0),)), _Rule(calls, _ASK_BROKER)]


def _assemble(rules: Iterable[_Rule]) -> bytes:
    assert ARCHITECTURE
    # A program for another architecture numbers its calls differently, so it may make none.
    code = [
        (_LOAD, 0, 0, _ARCHITECTURE_AT),
        (_JUMP_IF_EQUAL, 0, 2, ARCHITECTURE),
        (_LOAD, 0, 0, _NUMBER_AT),
        (_JUMP_IF_AT_LEAST, 0, 1, _FIRST_X32_CALL),
        (_RETURN, 0, 0, _ABSENT),
    ]
    for rule in rules:
        for call in filter(NUMBERS.__contains__, rule.calls.split()):
            # Built from the end, because a test that fails jumps over all that follows it.
            block = [(_RETURN, 0, 0, rule.action)]
            for argument, value, mask in rule.conditions:
                load = (_LOAD, 0, 0, _ARGUMENTS_AT + 8 * argument)
                block[:0] = [load, (_AND, 0, 0, mask), (_JUMP_IF_EQUAL, 0, len(block), value)]
            code += [(_LOAD, 0, 0, _NUMBER_AT), (_JUMP_IF_EQUAL, 0, len(block), NUMBERS[call])]
            code += block
    code.append((_RETURN, 0, 0, _ALLOW))
    return b"".join(struct.pack("HBBI", *instruction) for instruction in code)
