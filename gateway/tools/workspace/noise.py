"""Tells which files a listing or search leaves out: hidden names, and what git ignores."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from gateway.tools.tool import ToolError
from gateway.tools.workspace.path_guard import PathGuard
from gateway.tools.workspace.uploads import UPLOADS

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_LARGEST_RULES = 100_000  # bytes
# Python's regexes take very long over a rule with many wildcards, and nobody writes one.
_MOST_WILDCARDS = 4


class Noise:
    """For one walk from `path`. Names are relative to the root, and a folder's ends in `/`."""

    def __init__(self, guard: PathGuard, path: str, hidden: Collection[str]) -> None:
        self._guard, self._hidden = guard, hidden
        self._rules: dict[str, GitIgnoreSpec | None] = {}
        self.was_asked_for = False  # the walk starts inside noise, so .gitignore does not count
        start = guard.relative(path)
        self.was_asked_for = start.parts[:1] == (UPLOADS,) or self.holds(f"{start}/")

    def covers(self, name: str) -> bool:
        """Whether an entry is noise, given that its folder is not."""
        *folders, last = name.rstrip("/").split("/")
        if last in self._hidden:
            return True
        if self.was_asked_for or name.startswith(f"{UPLOADS}/"):
            return False
        for depth in range(len(folders), -1, -1):  # the nearest .gitignore decides
            folder = "".join(f"{part}/" for part in folders[:depth])
            rules = self._rules_in(folder)
            if rules and (verdict := rules.check_file(name[len(folder) :]).include) is not None:
                return verdict
        return False

    def holds(self, name: str) -> bool:
        """Whether an entry is noise, or lies in a folder that is."""
        folders = (f"{folder}/" for folder in PurePosixPath(name).parents[:-1])
        return name != "./" and any(map(self.covers, (*folders, name)))

    def _rules_in(self, folder: str) -> "GitIgnoreSpec | None":
        if folder not in self._rules:
            self._rules[folder] = None
            with suppress(ToolError):
                self._rules[folder] = _parse(
                    self._guard.read(f"{folder}.gitignore", _LARGEST_RULES)
                )
        return self._rules[folder]


def _parse(data: bytes) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec  # loaded only where there is a .gitignore

    valid = []
    for line in data.decode("utf-8-sig", errors="replace").splitlines():  # as git reads it
        if len(re.findall(r"\*+", line)) <= _MOST_WILDCARDS:
            with suppress(ValueError, re.error):  # git passes over a malformed rule
                GitIgnoreSpec.from_lines([line])
                valid.append(line)
    return GitIgnoreSpec.from_lines(valid)
