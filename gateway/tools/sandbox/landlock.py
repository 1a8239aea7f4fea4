"""Confines commands with Landlock and seccomp, which need nothing installed and no namespaces."""

import os
import secrets
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from gateway.tools.sandbox import seccomp
from gateway.tools.sandbox.backend import Confinement
from gateway.tools.sandbox.private_network import PrivateNetwork
from gateway.tools.sandbox.supervisor.launch import Access, Launch

_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
# Not all of /proc, which shows every process's arguments. The supervisor adds the command's own.
_KERNEL = (
    *(f"/proc/{name}" for name in ("cpuinfo", "meminfo", "stat", "loadavg", "uptime", "version")),
    *("/proc/filesystems", "/proc/sys", "/sys/devices/system/cpu", "/sys/fs/cgroup"),
)


@dataclass
class Landlock:
    """It has no mounts and no network of its own, so trials are read-only and sockets refused."""

    version: int
    name: str = "Landlock"
    new_network: Callable[[], PrivateNetwork] | None = None

    def confine(self, launch: Launch, confinement: Confinement, cleanup: ExitStack) -> Launch:
        """See `Backend`."""
        temporary = os.path.realpath(tempfile.gettempdir())
        scratch = f"{temporary}/threadgate-{secrets.token_hex(8)}"
        rules: list[tuple[str, Access]] = [(scratch, "write")]
        rules += [(path, "device") for path in _DEVICES]
        rules += [(path, "read") for path in _KERNEL]
        for path in (*confinement.system, *confinement.read_only):
            # A link in a writable folder is the agent's to make, and could lead anywhere.
            if not any(map(path.is_relative_to, confinement.writable)):
                rules += _rules(Path(os.path.realpath(path)), "read", confinement)
        for path in confinement.writable:
            rules += _rules(path, "read" if confinement.throwaway else "write", confinement)
        # A file that is out of reach still exists here, and git gives up on such a setting.
        env = {"HOME": str(confinement.home or scratch), "GIT_CONFIG_NOSYSTEM": "1"}
        env |= {"TMPDIR": scratch, "JAVA_TOOL_OPTIONS": f"-Djava.io.tmpdir={scratch}"}
        return launch._replace(
            env=launch.env | env,
            scratch=scratch,
            disks=(*launch.disks, scratch),
            landlock=tuple(rules),
            landlock_version=self.version,
            seccomp=seccomp.for_landlock(self.version, network=confinement.network is True),
        )

    def facts(self, *, shared: bool) -> list[str]:
        """See `Backend`."""
        facts = [
            "Use $TMPDIR, not /tmp. In try_command, only $TMPDIR can be written.",
            "No network means no localhost.",
        ]
        if shared:
            facts.append(
                "Only file tools can add or remove entries in the top folder, or beside .git or a "
                "protected file."
            )
        return facts


def _rules(path: Path, access: Access, confinement: Confinement) -> Iterator[tuple[str, Access]]:
    """Rules that give `access` to all of `path` but its hidden and read-only parts.

    Landlock can only allow, and a rule covers all that lies beneath its path. So a folder that
    holds an exception gets no more than the exception may, and its entries get rules of their own.
    """
    if path in confinement.hidden:
        return
    if path in confinement.read_only:
        access = "read"
    hidden = [one for one in confinement.hidden if path in one.parents]
    read_only = [one for one in confinement.read_only if path in one.parents and one.exists()]
    if not hidden and not (read_only and access == "write"):
        yield str(path), access
        return
    if not hidden:
        yield str(path), "read"
    elif path.is_relative_to(confinement.root) or not any(map(Path.is_dir, hidden)):
        yield str(path), "list"
    with suppress(OSError):
        for entry in path.iterdir():
            if not entry.is_symlink():
                yield from _rules(entry, access, confinement)
