"""The conversations' folders and branches as one tar file, taken while they are in use."""

import asyncio
import gzip
import os
import stat
import tarfile
import zlib
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from pathlib import Path, PurePath
from typing import IO

from gateway.operations.folders import Folders
from gateway.storage import StorageError
from gateway.team.repository.files import generated
from gateway.team.repository.git import locked

# Set-up makes these again, and also the files in a checkout that its `generated` list names.
_CACHES = ("repositories/*/setup", "repositories/*/*/environment", "repositories/*/*/home")
_CHUNK = 2**20


def contents(folders: Folders) -> list[Path]:
    """The folders to pack. A mirror only grows, so it follows the checkouts that borrow from it."""
    found = [*folders.workspaces.glob("*"), *folders.repositories.glob("*/*")]
    kept = (path for path in found if not _is_cache(path.relative_to(folders.data)))
    return sorted(filter(Path.is_dir, kept), key=lambda path: (path.name == "mirror", path))


async def pack(data: Path, folders: list[Path], target: Path) -> list[Path]:
    """Write `folders` to `target`, named from `data`. Returns what could not be read."""
    with tarfile.open(target, "w:gz", compresslevel=1) as archive:
        packer = _Packer(archive, data)
        for folder in folders:
            async with _still(data, folder):
                await asyncio.to_thread(packer.add_folder, folder)
    return packer.unreadable


def unpack(source: Path, folder: Path) -> None:
    """Raises StorageError if `source` is cut short or damaged."""
    try:
        with gzip.open(source) as stream:
            with tarfile.open(fileobj=stream, mode="r:") as archive:
                # The stricter filter would refuse a virtual environment's absolute links.
                archive.extraction_filter = getattr(tarfile, "tar_filter", None)  # since 3.11.4
                archive.extractall(folder)
            while stream.read(_CHUNK):  # gzip checks its sum only at the end
                pass
    except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise StorageError(f"{source} is damaged: {error}") from error


def _still(data: Path, folder: Path) -> AbstractAsyncContextManager[object]:
    """Keeps git from changing a checkout or a mirror."""
    git = folder if folder.name == "mirror" else folder / "git"
    return locked(git, {}) if _is_of_a_repository(data, folder) and git.is_dir() else nullcontext()


def _is_of_a_repository(data: Path, folder: Path) -> bool:
    return folder.is_relative_to(Folders(data).repositories)


class _Packer:
    """Reads through descriptors, because a running command may swap any path for a link."""

    def __init__(self, archive: tarfile.TarFile, data: Path) -> None:
        self._archive, self._data = archive, data
        self._generated: set[Path] = set()
        self.unreadable: list[Path] = []

    def add_folder(self, folder: Path) -> None:
        made = generated(folder / "git").get() if _is_of_a_repository(self._data, folder) else ()
        self._generated = {folder / "files" / path for path in made}
        with suppress(FileNotFoundError):  # the conversation has been forgotten meanwhile
            self._add(folder, str(folder), None)

    def _add(self, path: Path, name: str, parent: int | None) -> None:
        """Add the entry `name` of the open folder `parent`. Sockets and pipes hold no data."""
        entry = tarfile.TarInfo(str(path.relative_to(self._data)))
        try:
            found = os.lstat(name, dir_fd=parent)
            if stat.S_ISLNK(found.st_mode):
                entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(name, dir_fd=parent)
                self._archive.addfile(_described(entry, found))
            elif stat.S_ISDIR(found.st_mode) or stat.S_ISREG(found.st_mode):
                opened = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
                try:
                    self._add_opened(path, entry, opened)
                finally:
                    os.close(opened)
        except PermissionError:
            self.unreadable.append(path)

    def _add_opened(self, path: Path, entry: tarfile.TarInfo, opened: int) -> None:
        found = os.fstat(opened)
        if not stat.S_ISDIR(found.st_mode):
            entry.size = found.st_size
            with open(opened, "rb", closefd=False) as file:
                self._archive.addfile(_described(entry, found), _Padded(file))
            return
        entry.type = tarfile.DIRTYPE
        self._archive.addfile(_described(entry, found))
        for name in sorted(os.listdir(opened)):
            if not (_is_cache(PurePath(entry.name, name)) or path / name in self._generated):
                with suppress(FileNotFoundError):  # a command has removed it meanwhile
                    self._add(path / name, name, opened)


class _Padded:
    """A tar header states the size first, so a file that then shrinks is filled up with zeros."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def read(self, size: int = -1, /) -> bytes:
        return self._file.read(size).ljust(size, b"\0")


def _described(entry: tarfile.TarInfo, found: os.stat_result) -> tarfile.TarInfo:
    entry.mode, entry.mtime = stat.S_IMODE(found.st_mode), int(found.st_mtime)
    entry.uid, entry.gid = found.st_uid, found.st_gid
    return entry


def _is_cache(path: PurePath) -> bool:
    return any(len(path.parts) == len(PurePath(it).parts) and path.match(it) for it in _CACHES)
