"""Takes what a finished set-up made out of its build folder, fit to be copied to any checkout.

The set-up's processes have ended, so nothing changes these files meanwhile. Every call blocks.
"""

import json
import mmap
import os
import stat
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from gateway.team.setup.own_code import OwnCode

HOME = "home"  # the name of the home folder, which stands beside the project's files

_MANIFEST = "manifest.json"


@dataclass
class Manifest:
    """Describes a folder that holds `HOME`, and each of `paths` under its position as a name."""

    built_in: str  # the folder that held the project's files and `HOME` while set-up ran
    paths: list[str]  # the files and folders that set-up added to the project's
    to_relocate: list[str] = field(default_factory=list)  # the texts and links that name `built_in`
    size: int = 0  # in bytes on disk

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The manifest of a cache, or of a copy of one."""
        return cls(**json.loads((folder / _MANIFEST).read_text()))


def listing(root: Path) -> set[str]:
    """The files and folders under `root`, as paths from there."""
    return {os.path.relpath(entry.path, root) for entry in _entries(root)}


def capture(root: Path, before: Collection[str], secrets: Sequence[bytes], into: Path) -> None:
    """Move the home folder, and whatever `root` has gained since `before`, into a new folder.

    Each of `secrets` is overwritten wherever it stands.
    """
    build, own_code = root.parent, OwnCode(root, before)
    for entry in _entries(build):
        _make_accessible(entry)
    made = sorted(_added(root, before))
    sources = {HOME: build / HOME, **{str(n): root / path for n, path in enumerate(made)}}
    for source in sources.values():
        for folder, _, _ in os.walk(source) if not source.is_symlink() else ():
            own_code.link_copies_in(Path(folder))
    into.mkdir()
    for name, source in sources.items():
        source.rename(into / name)
    manifest = Manifest(str(build), made)
    for entry in _entries(into):
        manifest.size += entry.stat(follow_symlinks=False).st_blocks * 512
        if _scrub(entry, secrets, os.fsencode(build)):
            manifest.to_relocate.append(os.path.relpath(entry.path, into))
    (into / _MANIFEST).write_text(json.dumps(asdict(manifest)))


def rewrite(path: Path, old: bytes, new: bytes) -> None:
    """Replace bytes in a file or in a link's target. Other hard links keep the old content."""
    if path.is_symlink():
        target = os.readlink(os.fsencode(path))
        path.unlink()
        os.symlink(target.replace(old, new), path)
        return
    status, data = path.stat(), path.read_bytes()
    path.unlink()
    path.write_bytes(data.replace(old, new))
    path.chmod(status.st_mode)
    # A second later: Python then drops its compiled copy, and `make` still finds all in order.
    os.utime(path, (status.st_atime, status.st_mtime + 1))


def _entries(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    """Each folder comes before its content is read. Links are not entered."""
    waiting = [folder]
    while waiting:
        for entry in list(os.scandir(waiting.pop())):
            yield entry
            if entry.is_dir(follow_symlinks=False):
                waiting.append(entry.path)


def _make_accessible(entry: os.DirEntry[str]) -> None:
    """Go makes its folders read-only, for one. Sockets and pipes cannot be copied, so they go."""
    mode = entry.stat(follow_symlinks=False).st_mode
    needed = {stat.S_IFDIR: 0o700, stat.S_IFREG: 0o400}.get(stat.S_IFMT(mode))
    if needed and stat.S_IMODE(mode) != (wanted := mode & 0o777 | needed):
        os.chmod(entry.path, wanted)
    elif not (needed or entry.is_symlink()):
        os.unlink(entry.path)


def _added(root: Path, before: Collection[str]) -> Iterator[str]:
    """The outermost new paths. Bytecode of the project's own modules is left behind."""
    for folder, folders, files in os.walk(root):
        paths = {name: os.path.relpath(f"{folder}/{name}", root) for name in (*folders, *files)}
        folders[:] = [name for name in folders if paths[name] in before and name != ".git"]
        new = (path for name, path in paths.items() if name not in ("__pycache__", ".git"))
        yield from (path for path in new if path not in before)


def _scrub(entry: os.DirEntry[str], secrets: Sequence[bytes], build: bytes) -> bool:
    """Overwrite the secrets in a file or link, and say whether it is text that names `build`."""
    if entry.is_symlink():
        target = os.readlink(os.fsencode(entry.path))
        found, relocates = [secret for secret in secrets if secret in target], build in target
    elif entry.is_file() and entry.stat().st_size:
        with open(entry, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            found = [secret for secret in secrets if data.find(secret) >= 0]
            relocates = data.find(b"\0") < 0 <= data.find(build)
    else:
        return False
    for secret in found:
        rewrite(Path(entry), secret, b"x" * len(secret))
    return relocates
