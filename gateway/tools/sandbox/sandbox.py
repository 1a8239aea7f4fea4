"""What a command may see and touch, and how bubblewrap is told."""

import asyncio
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal

from gateway.tools.workspace.path_guard import PathGuard

_ISOLATE = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL")
_PRIVATE = {"/proc": "--proc", "/dev": "--dev", "/tmp": "--tmpfs"}
_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime", "/etc/passwd", "/etc/group"),
    *("/etc/hosts", "/etc/nsswitch.conf"),
)
_NETWORK = (
    *("/etc/resolv.conf", "/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ca-certificates"),
    *("/etc/pki/tls/certs", "/etc/pki/ca-trust"),
)


@dataclass(frozen=True)
class Sandbox:
    """`auto` uses bubblewrap where it works; `required` runs no command where it does not."""

    mode: Literal["auto", "required", "off"] = "auto"
    network: bool = False
    pass_env: Sequence[str] = ()
    read_only: Sequence[Path | str] = ()
    env: Mapping[str, str] | None = field(default=None, repr=False)  # holds `pass_env`'s values

    def __post_init__(self) -> None:
        if self.mode not in ("auto", "required", "off"):
            raise ValueError(f"The sandbox mode is auto, required or off, not {self.mode!r}")
        if isinstance(self.pass_env, str) or isinstance(self.read_only, str):
            raise ValueError("The sandbox's pass_env and read_only are lists")

    @property
    def is_active(self) -> bool:
        return self.mode != "off" and _obstacle() is None

    @staticmethod
    async def probe() -> str | None:
        """None if bubblewrap works here, else why not. Tried once in a process."""
        return await asyncio.to_thread(_obstacle)

    def environment(self, *, sandboxed: bool) -> dict[str, str]:
        source = os.environ if self.env is None else self.env
        return {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": "/tmp" if sandboxed else os.path.expanduser("~"),
            "LANG": "C.UTF-8",
            "TERM": "dumb",
            **{name: source[name] for name in self.pass_env if name in source},
        }

    def launcher(self, folder: PathGuard) -> list[str]:
        """The words to put before a command. Paths are the same inside as outside."""
        root = folder.root
        readable = [Path(path) for path in (*_SYSTEM, *(_NETWORK if self.network else ()))]
        readable += [Path(os.path.abspath(os.path.expanduser(path))) for path in self.read_only]
        # Links in the workspace are the agent's to make, and a mount would follow them out.
        readable = [
            path
            for path in (*readable, root / ".git")
            if not path.is_relative_to(root) or os.path.realpath(path) == str(path)
        ]
        # A link that shows through another mount cannot be mounted on, but its target can.
        readable = [
            Path(os.path.realpath(path)) if set(path.parents) & set(readable) else path
            for path in readable
        ]
        covered = [place for path in folder.protected for place in _places(path, root, readable)]
        # A mount point cannot be renamed, so nothing guarded can be moved out from its guard.
        pinned = {
            parent
            for path in (*covered, *readable)
            for parent in path.parents
            if root in parent.parents and parent.is_dir()
        }
        pinned = {path for path in pinned if not set(path.parents) & {*covered, *readable}}
        mounts = [(Path(path), [kind, Path(path)]) for path, kind in _PRIVATE.items()]
        mounts += [(path, ["--bind", path, path]) for path in (root, *pinned)]
        mounts += [(path, ["--ro-bind-try", path, path]) for path in readable]
        mounts += [
            (path, ["--tmpfs", path] if path.is_dir() else ["--ro-bind", os.devnull, path])
            for path in covered
        ]
        words = [_bwrap(), *_ISOLATE, *["--share-net"] * self.network]
        for _, mount in sorted(mounts, key=lambda mount: len(mount[0].parts)):
            words += map(str, mount)
        for path in (*filter(Path.is_dir, covered), Path("/")):
            words += ["--remount-ro", str(path)]
        return [*words, "--chdir", str(root), "--"]


probe = Sandbox.probe


def _places(protected: Path, root: Path, readable: list[Path]) -> set[Path]:
    """Where a protected path would show in the sandbox."""
    if root in protected.parents and not protected.exists():
        # Only what exists can be covered, and a command must not write the gateway's settings.
        with suppress(OSError):
            protected.touch(0o600)
    if not protected.exists():
        return set()
    shown = ((path, Path(os.path.realpath(path))) for path in (root, *readable))
    return {
        path / protected.relative_to(real) for path, real in shown if protected.is_relative_to(real)
    }


@cache
def _bwrap() -> str:
    return shutil.which("bwrap") or ""


@cache
def _obstacle() -> str | None:
    if not _bwrap():
        return "bubblewrap is not installed"
    private = [word for path, kind in _PRIVATE.items() for word in (kind, path)]
    system = [word for path in _SYSTEM for word in ("--ro-bind-try", path, path)]
    try:
        trial = subprocess.run(
            [_bwrap(), *_ISOLATE, *private, *system, "/bin/sh", "-c", ":"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={},
            timeout=10,
        )
    except subprocess.TimeoutExpired:
        return None  # a busy moment is no reason to run every command without a sandbox
    except OSError as error:
        return f"bubblewrap does not start ({type(error).__name__})"
    if trial.returncode:
        return f"bubblewrap does not work here ({trial.stderr.decode(errors='replace').strip()})"
    return None
