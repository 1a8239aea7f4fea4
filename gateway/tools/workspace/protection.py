"""Works out which paths are out of the agent's reach, and which it may only read."""

import glob
import os
import re
import sys
from collections.abc import Iterable, Iterator
from fnmatch import translate
from pathlib import Path

_WILDCARD = re.compile(r"[*?\[{]")
_CHOICE = re.compile(r"(?<=/)\*\*/|\{([^{}]*,[^{}]*)\}")
_SETTINGS = re.compile(r"\.env(\.(?!example$|sample$|template$|dist$).+)?")
# This process and the supervisor of each command run this code, unconfined.
_OWN_CODE = (Path(__file__).parents[2], Path(sys.prefix), Path(sys.base_prefix))


class Protection:
    """The paths and globs in `entries`, which are relative to `root`. Making one blocks.

    With `shared`, the folder is somebody's own, so the .env files in it are protected as well.
    """

    def __init__(self, root: Path, entries: Iterable[Path | str], *, shared: bool) -> None:
        self._root = root
        named = [*_settings_in(root), *_settings_in(Path())] if shared else []
        self._globs: list[str] = []
        for entry in (os.path.expanduser(entry) for entry in entries):
            if is_glob := _WILDCARD.search(entry) and not os.path.lexists(root / entry):
                self._globs += _absolute_globs(root, entry)
            else:
                named.append(root / entry)
            if not is_glob and os.path.lexists(entry):  # it may have been meant from there
                named.append(Path(entry).absolute())
        self._named = named
        self._paths = list(dict.fromkeys(map(real_path, named)))
        # A protected folder around the root hides the root's siblings, not the root.
        self._prefixes = tuple(path_key(path) for path in self._paths if path not in root.parents)
        patterns = (translate(f"{path_key(one)}*") for one in self._globs)
        self._matches = re.compile("|".join(patterns) or "(?!)").match
        self.own_code = [path for path in map(real_path, _OWN_CODE) if root in path.parents]

    def covers(self, path: Path | str) -> bool:
        """Whether an absolute path is protected, or lies in a protected folder."""
        key = path_key(path)
        return key.startswith(self._prefixes) or bool(self._matches(key))

    def paths(self) -> list[Path]:
        """Every protected path, with the globs' present matches, by where it really leads."""
        matches = [match for one in self._globs for match in glob.glob(one, include_hidden=True)]
        for folder, folders, files in os.walk(self._root) if self._globs else ():
            found = {name for name in (*folders, *files) if self.covers(f"{folder}/{name}")}
            matches += (f"{folder}/{name}" for name in found)
            folders[:] = set(folders) - found
        # A link that matches is the agent's to make, and must not hide whatever it likes.
        real = (real_path(Path(match)) for match in matches if not os.path.islink(match))
        return list(dict.fromkeys((*self._paths, *real)))

    def links(self) -> dict[Path, str]:
        """The links in the root through which a protected path is named, and their targets."""
        steps = {step for path in self._named for step in (path, *path.parents)}
        inside = (real_path(step.parent) / step.name for step in steps if os.path.islink(step))
        return {link: os.readlink(link) for link in inside if self._root in link.parents}


def spellings(pattern: str) -> Iterator[str]:
    """A glob without what `fnmatch` lacks: `**/`, which may be no folder at all, and `{a,b}`."""
    if not (choice := _CHOICE.search(pattern)):
        yield pattern
        return
    for option in choice[1].split(",") if choice[1] else ("", "*/"):
        yield from spellings(pattern[: choice.start()] + option + pattern[choice.end() :])


def real_path(path: Path) -> Path:
    """Where a path leads once every link in it has been followed."""
    # Twice: at a loop of links `realpath` stops resolving, yet still folds the `..` after it.
    return Path(os.path.realpath(os.path.realpath(path)))


def path_key(path: Path | str) -> str:
    """A path in a form for comparing by prefix. Case is folded, as some disks do."""
    return str(path).casefold().rstrip("/") + "/"


def _absolute_globs(root: Path, entry: str) -> Iterator[str]:
    """As in .gitignore, a glob with no slash matches in every folder."""
    parts = Path(entry if "/" in entry.rstrip("/") else f"**/{entry}").parts
    first = next(index for index, part in enumerate(parts) if _WILDCARD.search(part))
    start = glob.escape(str(real_path(root.joinpath(*parts[:first]))))
    return spellings(os.path.join(start, *parts[first:]))


def _settings_in(folder: Path) -> list[Path]:
    found = (path for path in folder.glob(".env*") if _SETTINGS.fullmatch(path.name))
    return [path.absolute() for path in found if path.is_file()]  # a folder is a virtualenv
