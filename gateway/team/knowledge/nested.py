"""Tells the agent the instructions of the folders that it works in. The root's are always told."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from weakref import WeakKeyDictionary

from gateway.controller.core.extension import Extension
from gateway.controller.core.lease import RunLease
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import Event, ToolStart
from gateway.controller.records import Note
from gateway.tools.tool import ToolError
from gateway.tools.workspace.instructions import Instructions, read_instructions
from gateway.tools.workspace.path_guard import PathGuard
from gateway.tools.workspace.uploads import UPLOADS

VISITED = Note("visited", list[str])  # on a thread: the paths that calls named, the latest last

_MAX_PATHS = 40
_MAX_CHARACTERS = 20_000  # of all folders together
_MAX_EACH = 10_000
_PATH_IN_COMMAND = re.compile(r"(?<=\bcd )[\w.@/-]+|(?<![\w.@/:-])[\w.@-]+/[\w.@/-]*")
# What is in these came from somebody outside the team, and must not become instructions.
_FOREIGN = {UPLOADS, ".git", ".venv", "venv", "node_modules", "site-packages", "vendor"}


class NestedInstructions(Extension):
    """They come with the agent's situation, so the provider's cached prefix stays as it is."""

    def __init__(self) -> None:
        self._read: WeakKeyDictionary[RunLease, dict[str, list[Instructions]]] = WeakKeyDictionary()

    def on_event(self, change: UnitOfWork, event: Event) -> None:
        """Note the paths that a call names."""
        if isinstance(event, ToolStart) and (named := list(dict.fromkeys(_paths(event.args)))):
            earlier = [path for path in VISITED.get(change.thread) or () if path not in named]
            VISITED.set(change.thread, (earlier + named)[-_MAX_PATHS:])

    async def situation(self, lease: RunLease) -> Sequence[str]:
        """Outer folders come first. If not all fit, those that were worked in last are kept."""
        if not (visited := VISITED.get(lease.thread)) or not (root := lease.core.workspace.root):
            return ()
        known = self._read.setdefault(lease, {})
        read = dict(known)
        if new := [path for path in visited if path not in known]:
            read |= await lease.core.workspace.inspect(lambda guard: _along_each(guard, new))
            # A missing path is read again, since a checkout's files come only when they are needed.
            known |= {path: read[path] for path in new if os.path.lexists(root / path)}
        kept: dict[str, str] = {}
        for found in (found for path in reversed(visited) for found in read[path]):
            if sum(map(len, kept.values())) + len(found.text) <= _MAX_CHARACTERS:
                kept[found.path] = found.text
            else:
                kept.setdefault(found.path, "(Too much to give here. Read that file.)")
        return [
            f"For work in its folder, follow {path}, which goes before the instructions of outer "
            f"folders:\n{kept[path]}"
            for path in sorted(kept, key=lambda path: (path.count("/"), path))
        ]


def _paths(arguments: Mapping[str, object]) -> Iterator[str]:
    """From any tool's `path`, and from the words of a `command` that look like one."""
    path, command = arguments.get("path"), arguments.get("command")
    named = [path] if isinstance(path, str) else []
    named += _PATH_IN_COMMAND.findall(command[:2000])[:5] if isinstance(command, str) else ()
    return (os.path.normpath(one) for one in named if len(one) <= 300 and one.strip("./"))


def _along_each(guard: PathGuard, paths: Sequence[str]) -> dict[str, list[Instructions]]:
    """For each path, the instructions of the folders from the root down to it."""
    folders = {path: _folders(guard, path) for path in paths}
    every = {folder for along in folders.values() for folder in along}
    read = {folder: read_instructions(guard, folder, _MAX_EACH) for folder in every}
    root = read_instructions(guard).path if any(one.text for one in read.values()) else ""
    return {
        path: [read[folder] for folder in along if read[folder].path not in ("", root)]
        for path, along in folders.items()
    }


def _folders(guard: PathGuard, path: str) -> list[str]:
    folder, found = PurePosixPath(), []
    with suppress(ToolError, OSError):
        for name in guard.relative(path).parts:
            if name in _FOREIGN or not (guard.root / folder / name).is_dir():
                break
            found.append(str(folder := folder / name))
    return found
