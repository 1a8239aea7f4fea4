"""Confines commands with bubblewrap, which gives each its own mounts, processes and network."""

import os
import shlex
import subprocess
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from gateway.tools.sandbox import seccomp
from gateway.tools.sandbox.backend import Confinement
from gateway.tools.sandbox.copies import find_pipes, plan_copy
from gateway.tools.sandbox.private_network import PrivateNetwork
from gateway.tools.sandbox.supervisor.kernel import open_exactly
from gateway.tools.sandbox.supervisor.launch import Launch
from gateway.tools.sandbox.supervisor.syscalls import ARCHITECTURE
from gateway.tools.tool import ToolError

_ISOLATE = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL")
_PRIVATE = {"/proc": "--proc", "/dev": "--dev", "/tmp": "--tmpfs"}
_ORIGINALS = Path("/.originals")  # where a folder shows while a copy stands in its place
_MOST_ENTRIES = 300  # at the top of a folder that is copied, since each may need a mount


@dataclass
class Bubblewrap:
    """`program` is the path of `bwrap`."""

    program: str
    new_network: Callable[[], PrivateNetwork] | None = None
    name: str = "bubblewrap"

    def confine(self, launch: Launch, confinement: Confinement, cleanup: ExitStack) -> Launch:
        """See `Backend`."""
        layout = _Layout(self.program, confinement, cleanup)
        words = [self.program, *_ISOLATE, *layout.arguments(), "--chdir", launch.cwd]
        unix_sockets = not (confinement.sealed and layout.may_show_sockets)
        if ARCHITECTURE:
            program = seccomp.for_namespaces(unix_sockets=unix_sockets)
            words += ["--seccomp", layout.inherit(_pipe_holding(program))]
        elif not unix_sockets:
            raise ToolError("Not run: on this processor a trial cannot be kept from host sockets.")
        if confinement.network:
            words.append("--share-net")  # the host's, or the private one that the supervisor joined
        words.append("--")
        if layout.copying:
            words += ["/bin/sh", "-c", "; ".join([*layout.copying, 'exec "$@"']), "sh"]
        private = confinement.network if isinstance(confinement.network, PrivateNetwork) else None
        return launch._replace(
            argv=[*words, *launch.argv],
            env={**launch.env, "HOME": str(confinement.home or "/tmp")},
            memory_mounts=("/tmp", "/dev", *[launch.cwd] * confinement.throwaway),
            inherited=tuple(layout.inherited),
            namespaces=private.namespaces if private else (),
        )

    def facts(self, *, shared: bool) -> list[str]:
        """See `Backend`."""
        facts = ["/tmp is emptied after each command."]
        if not _has_option(self.program, "--tmp-overlay"):
            facts.append("In try_command, large folders are read-only.")
        return facts


class _Layout:
    """The mounts that make up one sandbox."""

    def __init__(self, program: str, confinement: Confinement, cleanup: ExitStack) -> None:
        self._program, self._confinement, self._cleanup = program, confinement, cleanup
        self._mounts = [(Path(path), [kind]) for path, kind in _PRIVATE.items()]
        self._shown: dict[Path, Path] = {}  # each place in the sandbox, and the host's path there
        self._hidden = list(confinement.hidden)
        self._frozen = [Path("/")]  # made read-only last, once all is mounted within them
        self.inherited: list[int] = []
        self.copying: list[str] = []  # shell commands that fill the throw-away folders
        self.may_show_sockets = False
        for folder in confinement.writable:
            self._shown[folder] = folder
            if confinement.throwaway:
                self._add_throwaway(folder)
            else:
                self._mounts.append((folder, ["--bind", str(folder)]))
        read_only = self._add_read_only()
        masked = self._add_masks()
        if not confinement.throwaway:
            self._pin_folders_above({*read_only, *masked})

    def arguments(self) -> list[str]:
        ordered = sorted(self._mounts, key=lambda mount: len(mount[0].parts))
        words = [word for place, how in ordered for word in (*how, str(place))]
        return words + [word for place in self._frozen for word in ("--remount-ro", str(place))]

    def inherit(self, descriptor: int) -> str:
        self._cleanup.callback(os.close, descriptor)
        self.inherited.append(descriptor)
        return str(descriptor)

    def _add_throwaway(self, folder: Path) -> None:
        if self._add_overlay(folder, folder):
            return
        # The copy is made inside the sandbox, where no link can lead it to the host's files.
        plan = plan_copy(folder, self._confinement.hidden)
        self._hidden += plan.pipes
        self.may_show_sockets = True
        if len(plan.copied) + len(plan.too_costly) > _MOST_ENTRIES:
            self._add_plain(folder, folder)
            return
        original = _ORIGINALS / str(len(self._shown))
        self._mounts.append((folder, ["--tmpfs"]))
        self._add_plain(folder, original)
        for path in plan.too_costly:
            self._add_from_workspace("--ro-bind", path)
        if sources := [str(original / path.name) for path in plan.copied]:
            self.copying.append(shlex.join(["cp", "-a", "--", *sources, str(folder)]))

    def _add_overlay(self, folder: Path, place: Path) -> bool:
        """Sockets and pipes that show through an overlay lead nowhere."""
        if possible := _can_overlay(self._program, folder):
            self._mounts.append((place, ["--overlay-src", str(folder), "--tmp-overlay"]))
        return possible

    def _add_read_only(self) -> list[Path]:
        confinement, added = self._confinement, []
        wanted = [*confinement.system, *confinement.read_only, *confinement.disposable]
        for path in filter(os.path.exists, dict.fromkeys(wanted)):
            if any(map(path.is_relative_to, confinement.writable)):
                if not confinement.throwaway and self._add_from_workspace("--ro-bind", path):
                    added.append(path)
                continue
            real = Path(os.path.realpath(path))
            # A link that shows through another mount cannot be mounted on, but its target can.
            place = real if set(path.parents) & set(wanted) else path
            # The system's folders and the gateway's own hold no sockets.
            is_known = path in confinement.system or set(real.parents) & set(confinement.hidden)
            if confinement.sealed and not is_known and not real.is_file():
                self._add_sealed(real, place)
            else:
                self._add_plain(real, place)
        return added

    def _add_plain(self, path: Path, place: Path) -> None:
        self._shown[place] = path
        self._mounts.append((place, ["--ro-bind", str(path)]))

    def _add_sealed(self, path: Path, place: Path) -> None:
        """Show a folder without its sockets and pipes, or else leave it out."""
        if not path.is_dir():
            return
        if self._add_overlay(path, place):
            self._shown[place] = path
            self._frozen.append(place)
        elif (pipes := find_pipes(path)) is not None:
            self._add_plain(path, place)
            self._hidden += pipes
            self.may_show_sockets = True

    def _add_masks(self) -> list[Path]:
        masked: dict[Path, None] = {}
        for path in sorted(self._hidden):
            if self._confinement.root in path.parents and not self._confinement.throwaway:
                _make_placeholder(path)
            for place, real in self._shown.items():
                if path.is_relative_to(real) and os.path.exists(path):
                    mask = place / path.relative_to(real)
                    if mask not in masked and not self._is_masked(mask, place, masked):
                        masked[mask] = None
                        self._mask(mask, is_folder=path.is_dir())
        return list(masked)

    @staticmethod
    def _is_masked(path: Path, mount: Path, masked: dict[Path, None]) -> bool:
        return any(folder in masked and folder.is_relative_to(mount) for folder in path.parents)

    def _mask(self, place: Path, *, is_folder: bool) -> None:
        self._mounts.append((place, ["--tmpfs"] if is_folder else ["--ro-bind", os.devnull]))
        self._frozen += [place] * is_folder

    def _pin_folders_above(self, guarded: set[Path]) -> None:
        """A mount point cannot be renamed, so nothing can be moved out from under its guard."""
        above = {folder for path in guarded for folder in path.parents}
        for folder in above - guarded:
            if self._confinement.root in folder.parents and not guarded & set(folder.parents):
                self._add_from_workspace("--bind", folder)

    def _add_from_workspace(self, option: str, path: Path) -> bool:
        """Links in the workspace are the agent's to make, and a mount would follow them out."""
        try:
            descriptor = self.inherit(open_exactly(str(path)))
        except OSError:
            return False
        # With a descriptor, a link that another command swaps in just now gains nothing either.
        by_descriptor = _has_option(self._program, f"{option}-fd")
        if not by_descriptor:
            self.inherited.pop()
        how = [f"{option}-fd", descriptor] if by_descriptor else [option, str(path)]
        self._mounts.append((path, how))
        return True


def _make_placeholder(path: Path) -> None:
    """Only what exists can be masked, and a command must not make the gateway's settings."""
    if not os.path.lexists(path):
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(0o600, exist_ok=False)


def _pipe_holding(data: bytes) -> int:
    reader, writer = os.pipe()
    with open(writer, "wb") as pipe:
        pipe.write(data)
    return reader


@lru_cache
def _has_option(program: str, option: str) -> bool:
    return f" {option} ".encode() in _run(program, "--help").stdout


@lru_cache(maxsize=1024)
def _can_overlay(program: str, folder: Path) -> bool:
    """An overlay needs bubblewrap 0.11, Linux 5.11, and a folder with no mount within it."""
    overlay = ("--overlay-src", str(folder), "--tmp-overlay", str(folder))
    return not _run(program, *_ISOLATE, "--dev-bind", "/", "/", *overlay, "true").returncode


def _run(*words: str) -> subprocess.CompletedProcess[bytes]:
    path = {"PATH": os.defpath}
    return subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, env=path)
