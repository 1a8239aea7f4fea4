"""Chooses the back end that confines commands on this host, by trying each on a canary."""

import os
import secrets
import shlex
import shutil
import socket
import sys
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from gateway.tools.sandbox.backend import Backend, Confinement
from gateway.tools.sandbox.bubblewrap import Bubblewrap
from gateway.tools.sandbox.landlock import Landlock
from gateway.tools.sandbox.private_network import PrivateNetwork
from gateway.tools.sandbox.process import Process
from gateway.tools.sandbox.remedies import remedy
from gateway.tools.sandbox.supervisor import kernel
from gateway.tools.sandbox.supervisor.launch import Launch
from gateway.tools.sandbox.supervisor.syscalls import ARCHITECTURE
from gateway.tools.sandbox.toolchains import SYSTEM
from gateway.tools.tool import ToolError

Preference = Literal["auto", "bubblewrap", "landlock"]

SHELL = shutil.which("bash", path="/bin:/usr/bin:/run/current-system/sw/bin") or "/bin/sh"
_choosing = threading.Lock()


class _Unfit(Exception):
    """A back end does not work here. The text says why."""


@dataclass(frozen=True)
class Selection:
    """The back end in use, if any, and what stands in the way of a better one."""

    backend: Backend | None
    obstacles: tuple[str, ...] = ()

    def explain(self) -> str:
        """The obstacles, and what to do about them on this host."""
        return f"{' and '.join(self.obstacles)}. {remedy()}"


def select_backend(preference: Preference) -> Selection:
    """The first back end that passes its self-test. The first call blocks for a moment."""
    with _choosing:
        return _select(preference, os.environ.get("PATH"))


@cache
def _select(preference: Preference, search_path: str | None) -> Selection:
    if sys.platform != "linux":
        return Selection(None, ("commands can be confined only on Linux",))
    obstacles: list[str] = []
    bwrap = shutil.which("bwrap", path=search_path)
    for name, attempt in (("bubblewrap", partial(_bubblewrap, bwrap)), ("Landlock", _landlock)):
        if preference in ("auto", name.lower()):
            try:
                return Selection(attempt(), tuple(obstacles))
            except _Unfit as error:
                obstacles.append(f"{name} {error}")
            except OSError as error:
                obstacles.append(f"{name} is not available ({error.strerror or error})")
    return Selection(None, tuple(obstacles))


def _bubblewrap(program: str | None) -> Backend:
    if not program:
        raise _Unfit("is not installed")
    with suppress(OSError, _Unfit), ExitStack() as cleanup:
        new_network = partial(PrivateNetwork, program)
        cleanup.callback((network := new_network()).close)
        return _self_test(Bubblewrap(program, new_network), network)
    return _self_test(Bubblewrap(program))


def _landlock() -> Backend:
    if not ARCHITECTURE:
        raise _Unfit(f"is not supported on {os.uname().machine}")
    return _self_test(Landlock(kernel.landlock_version()))


def _self_test(backend: Backend, network: PrivateNetwork | None = None) -> Backend:
    """Return `backend` if a command works in it, yet reaches no canary and no host's port."""
    with TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as listener:
        root, canary = (Path(folder).resolve() / name for name in ("root", "canary"))
        root.mkdir()
        canary.write_text(secret := secrets.token_hex(8))
        before, path = canary.stat(), shlex.quote(str(canary))
        script = (
            f"echo > made && chmod 600 made || exit; cat {path} /proc/{os.getpid()}/root{path};"
            f"chmod 777 {path}; echo >> {path};"
            f"(: < /dev/tcp/127.0.0.1/{listener.getsockname()[1]}); exit 0"
        )
        launch = Launch([SHELL, "-c", script], {"PATH": os.defpath}, str(root), 60, 2**30, 100)
        system = (*SYSTEM, Path("/etc/ld.so.cache"))
        confinement = Confinement(root, system=system, network=network or False)
        process = Process(partial(backend.confine, launch, confinement))
        try:
            ending = process.ending.result()
        except ToolError as error:
            raise _Unfit(f"does not start ({str(error).rstrip('.')})") from None
        finally:
            printed = "".join(process.output.take().pieces()).strip()
        if ending.status != 0 or not (root / "made").exists():
            raise _Unfit(f"does not work here ({printed[-300:] or ending.summary})")
        after = canary.stat()
        was_changed = (after.st_mode, after.st_size) != (before.st_mode, before.st_size)
        if secret in printed or was_changed or _was_called(listener):
            raise _Unfit("does not confine commands here (it failed its self-test)")
    return backend


def _was_called(listener: socket.socket) -> bool:
    listener.setblocking(False)
    with suppress(BlockingIOError), listener.accept()[0]:
        return True
    return False
