"""Turns installed copies of the project's own code into links to its files.

`pip install .` copies the default branch's code into the environment, where a thread's tests would
find it in place of the thread's own.
"""

import filecmp
import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

_PYTHON_FOLDERS = ("site-packages", "dist-packages")


class OwnCode:
    """The code that the repository holds. `tracked` are its files and folders, from `root`."""

    def __init__(self, root: Path, tracked: Collection[str]) -> None:
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        for path in sorted(tracked, key=len):
            self._by_name[path.rpartition("/")[2]].append(root / path)

    def link_copies_in(self, folder: Path) -> None:
        """Does nothing unless a package manager installs into `folder`."""
        for installed, source in list(self._candidates(folder)):
            if _is_copy(installed, source):
                _link(installed, source)

    def _candidates(self, folder: Path) -> Iterator[tuple[Path, Path]]:
        if folder.name in _PYTHON_FOLDERS:
            for installed in folder.iterdir():
                yield from ((installed, source) for source in self._by_name.get(installed.name, ()))
        # A package in pnpm's store finds its dependencies only from where it stands.
        elif folder.name == "node_modules" and ".pnpm" not in folder.parts:
            for manifest in (*folder.glob("*/package.json"), *folder.glob("@*/*/package.json")):
                same = (one for one in self._by_name["package.json"] if _is_same(manifest, one))
                yield from ((manifest.parent, one.parent) for one in same)


def _is_copy(installed: Path, source: Path) -> bool:
    """Whether the files that both have are the same, and not all empty."""
    if os.path.realpath(installed) != str(installed):  # a link could lead anywhere
        return False
    shared = [(ours, theirs) for ours, theirs in _pairs(installed, source) if theirs.is_file()]
    return any(ours.stat().st_size for ours, _ in shared) and all(_is_same(*one) for one in shared)


def _link(installed: Path, source: Path) -> None:
    """Link a whole folder where possible, so that a module that a thread adds is found too."""
    if installed.is_symlink() or not source.exists():
        return
    if all(_is_same(*pair) for pair in _pairs(installed, source)):
        shutil.rmtree(installed) if installed.is_dir() else installed.unlink()
        installed.symlink_to(source)
    elif installed.is_dir():  # it holds something that was compiled or generated
        for child in list(installed.iterdir()):
            _link(child, source / child.name)


def _pairs(installed: Path, source: Path) -> Iterator[tuple[Path, Path]]:
    """Each installed file, and the path at which the project would have it."""
    if installed.is_symlink() or installed.name == "__pycache__":
        return
    if installed.is_dir():
        for child in installed.iterdir():
            yield from _pairs(child, source / child.name)
    else:
        yield installed, source


def _is_same(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)
