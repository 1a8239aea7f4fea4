"""What the gateway tells the supervisor, and what the supervisor answers."""

from typing import Literal, NamedTuple

# What Landlock allows beneath a path.
Access = Literal["list", "read", "device", "write"]
# Why the supervisor stopped a command. It prints the word on its stderr.
Breach = Literal["time", "memory", "processes", "disk"]


class Launch(NamedTuple):
    """How to start one command. It holds only plain values, since it travels by `marshal`."""

    argv: list[str]
    env: dict[str, str]
    cwd: str
    seconds: float
    memory: int  # bytes
    processes: int  # threads count too
    disks: tuple[str, ...] = ()  # folders on the disks that the command must not fill
    memory_mounts: tuple[str, ...] = ()  # folders in the sandbox whose files take memory
    scratch: str | None = None  # a folder to make first and remove afterwards
    inherited: tuple[int, ...] = ()  # file descriptors that `argv` names
    namespaces: tuple[int, ...] = ()  # file descriptors of the namespaces to join, in order
    landlock: tuple[tuple[str, Access], ...] = ()
    landlock_version: int = 0
    seccomp: bytes = b""  # a filter to install together with the Landlock rules
