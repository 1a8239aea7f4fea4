"""Measures a command's time, memory, processes and disks against their limits."""

import os
import resource
import time
from contextlib import suppress

from gateway.tools.sandbox.supervisor.launch import Breach, Launch

_CENSUS_SECONDS = 0.1
_FASTEST_WRITER = 4e9  # bytes a second
_RESERVED_BYTES, _RESERVED_FILES = 2**30, 10_000  # or a tenth of the disk, if that is less
# Indexes into /proc/PID/stat, counted from the field after the program's name.
_PARENT, _THREADS, _RESIDENT_PAGES = 1, 17, 21


class ProcessTree:
    """The supervisor's descendants. It sees none on a system without /proc.

    Make it before the first fork: the processes that exist by then are never examined.
    """

    def __init__(self) -> None:
        self._known: dict[int, bool] = {}  # a process never joins or leaves the tree
        with suppress(OSError):
            self._known = dict.fromkeys(_process_ids(), False)

    def members(self) -> list[int]:
        """The ids of the processes that are in the tree now."""
        with suppress(OSError):
            pids = _process_ids()
            self._known = {pid: known for pid, known in self._known.items() if pid in pids}
            self._known |= {pid: pid in self for pid in sorted(pids - self._known.keys())}
        return [pid for pid, is_member in self._known.items() if is_member]

    def __contains__(self, pid: int) -> bool:
        ancestor = pid
        while ancestor > 1:
            if fields := _stat(ancestor):
                if (ancestor := int(fields[_PARENT])) == os.getpid():
                    return True
            elif ancestor != pid and (fields := _stat(pid)) and int(fields[_PARENT]) != ancestor:
                return pid in self  # an ancestor ended meanwhile, and another took its place
            else:
                break
        return False


class _Disk:
    """A file system, and how much of it a command must leave free."""

    def __init__(self, folder: str) -> None:
        self._descriptor = os.open(folder, os.O_RDONLY)
        at_start = os.statvfs(self._descriptor)
        size, free = (n * at_start.f_frsize for n in (at_start.f_blocks, at_start.f_bavail))
        self._byte_floor = _floor(min(_RESERVED_BYTES, size // 10), free, 2**20)
        self._file_floor = _floor(
            min(_RESERVED_FILES, at_start.f_files // 10), at_start.f_favail, 99
        )

    def room(self) -> float:
        """How many more bytes a command may write."""
        now = os.statvfs(self._descriptor)
        if now.f_favail < self._file_floor:
            return 0
        return now.f_bavail * now.f_frsize - self._byte_floor if now.f_blocks else float("inf")


class Watchdog:
    """Watches one command. The supervisor calls `check` at least every `pause` seconds."""

    def __init__(self, launch: Launch, tree: ProcessTree) -> None:
        self._launch, self._tree = launch, tree
        self._disks = [_Disk(folder) for folder in launch.disks]
        self._deadline = time.monotonic() + launch.seconds
        self._next_census = time.monotonic() + _CENSUS_SECONDS
        self._room = self._measure_room()
        self._threads_at_start = 0
        with suppress(OSError), open("/proc/loadavg") as load:
            self._threads_at_start = int(load.read().split()[3].partition("/")[2])

    @property
    def pause(self) -> float:
        """Shorter as a disk nears its reserve, so that no writer gets far between two checks."""
        return max(0.001, min(_CENSUS_SECONDS, self._room / _FASTEST_WRITER))

    def resource_limits(self) -> dict[int, int]:
        """Limits for the kernel to enforce, against what is too sudden for `check`."""
        limits = {resource.RLIMIT_DATA: self._launch.memory, resource.RLIMIT_CORE: 0}
        if self._room < float("inf"):
            limits[resource.RLIMIT_FSIZE] = max(0, int(self._room))
        if self._threads_at_start:  # this limit counts all of the user's threads
            limits[resource.RLIMIT_NPROC] = self._threads_at_start + 2 * self._launch.processes
        return limits

    def check(self) -> Breach | None:
        """The limit that the command has passed, if any."""
        if (now := time.monotonic()) > self._deadline:
            return "time"
        self._room = self._measure_room()
        if self._room <= 0:
            return "disk"
        if now < self._next_census:
            return None
        self._next_census = now + _CENSUS_SECONDS
        stats = {pid: fields for pid in self._tree.members() if (fields := _stat(pid))}
        if sum(int(fields[_THREADS]) for fields in stats.values()) > self._launch.processes:
            return "processes"
        allowed = self._launch.memory - self._memory_in_files(list(stats))
        resident = sum(int(fields[_RESIDENT_PAGES]) for fields in stats.values())
        # The quick sum counts a shared page once for each process. The exact one is slow.
        if resident * resource.getpagesize() > allowed and sum(map(_share, stats)) > allowed:
            return "memory"
        return None

    def is_disk_full(self) -> bool:
        """Whether the command has used up, or all but used up, its room on a disk."""
        first = self.resource_limits().get(resource.RLIMIT_FSIZE, 0)
        return self._measure_room() <= min(2**16, first // 2)

    def _measure_room(self) -> float:
        return min((disk.room() for disk in self._disks), default=float("inf"))

    def _memory_in_files(self, pids: list[int]) -> int:
        used = 0
        for mount in self._launch.memory_mounts if pids else ():
            inside = f"/proc/{pids[-1]}/root{mount}"
            with suppress(OSError):
                if os.stat(inside).st_dev != os.stat(mount).st_dev:  # the sandbox has been set up
                    usage = os.statvfs(inside)
                    used += (usage.f_blocks - usage.f_bfree) * usage.f_frsize
        return used


def _floor(reserve: int, free: int, allowance: int) -> int:
    """On a disk that is low already, a command may still write a little, so that it can tidy up."""
    return min(reserve, free - min(allowance, free // 16))


def _process_ids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def _stat(pid: int) -> list[bytes] | None:
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()
    return None


def _share(pid: int) -> int:
    """A process's memory in bytes, with each shared page divided among those that share it."""
    with suppress(OSError, IndexError), open(f"/proc/{pid}/smaps_rollup", "rb") as file:
        return int(file.read().partition(b"\nPss:")[2].split()[0]) * 1024
    return 0
