"""Moves a copy of the cache into a checkout. Every call blocks."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gateway.team.setup.capture import HOME, Manifest, rewrite


def relocate(copy: Path, root: Path) -> None:
    """Make the paths inside a copy, such as a virtual environment's, lead to the checkout."""
    manifest = Manifest.read(copy)
    for name in manifest.to_relocate:
        rewrite(copy / name, os.fsencode(manifest.built_in), os.fsencode(root.parent))


def vacant(paths: Iterable[str], versioned: Iterable[str]) -> list[str]:
    """Those of `paths` that hold none of the `versioned` files, which are people's work."""
    taken = set(versioned)
    for folder in {path.rpartition("/")[0] for path in taken}:
        while folder and folder not in taken:
            taken.add(folder)
            folder = folder.rpartition("/")[0]
    return [path for path in paths if path not in taken]


def move_in(copy: Path, root: Path, paths: Iterable[str], outdated: Iterable[str]) -> None:
    """Put the home folder and the `paths` of a copy in place, and take the `outdated` paths out.

    What they replace is left in `copy`, to be deleted with it.
    """
    positions = {path: str(position) for position, path in enumerate(Manifest.read(copy).paths)}
    wanted = set(paths)
    for path in {*wanted, *outdated}:
        with _parent(root, path) as parent:
            if parent is not None:
                name = os.path.basename(path)
                with suppress(FileNotFoundError):
                    os.rename(name, copy / f"old-{secrets.token_hex(8)}", src_dir_fd=parent)
                if path in wanted:
                    os.rename(copy / positions[path], name, dst_dir_fd=parent)
    with suppress(FileNotFoundError):
        os.rename(root.parent / HOME, copy / f"old-{HOME}")
    os.rename(copy / HOME, root.parent / HOME)


def touch(root: Path, paths: Iterable[str]) -> None:
    """Make files newer than anything that set-up built, so that build tools build them again."""
    for path in paths:
        with _parent(root, path) as parent, suppress(FileNotFoundError):
            if parent is not None:
                os.utime(os.path.basename(path), dir_fd=parent, follow_symlinks=False)


@contextmanager
def _parent(root: Path, path: str) -> Iterator[int | None]:
    """The open folder that holds `path`, or None if the agent has removed it or made it a link."""
    flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
    with ExitStack() as opened:
        parent = None
        try:
            for part in (str(root), *path.split("/")[:-1]):
                opened.callback(os.close, parent := os.open(part, flags, dir_fd=parent))
        except (FileNotFoundError, NotADirectoryError):
            parent = None
        yield parent
