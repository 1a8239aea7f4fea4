"""The guard between a path that a model wrote and the disk. Every call here blocks."""

import os
import secrets
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from unicodedata import normalize

from gateway.tools.tool import ToolError
from gateway.tools.workspace.protection import Protection, path_key, real_path


class PathGuard:
    """The files under `root`, less the protected ones.

    A path is resolved, judged, and then opened a part at a time without following links, so a
    command that swaps a link in between gains nothing.
    """

    def __init__(
        self,
        root: Path,
        protection: Protection,
        why_read_only: Callable[[PurePosixPath], str | None],
    ) -> None:
        self.root, self.protection = root, protection
        self._why_read_only = why_read_only

    def locate(self, path: str, *, writing: bool = False) -> Path:
        """Where `path` really leads, if that is allowed."""
        if "\0" in path:
            raise ToolError("A path cannot hold a NUL character.")
        real = real_path(self.root / path)
        if real.is_relative_to(self.root):
            real = real_path(_as_stored(real))
        if not real.is_relative_to(self.root):
            raise ToolError(f"{path} is outside the workspace.")
        self._judge(Path(os.path.normpath(self.root / path)), path, writing=False)
        self._judge(real, path, writing)
        return real

    def relative(self, path: str) -> PurePosixPath:
        """Where `path` really leads, from the root."""
        return PurePosixPath(self.locate(path).relative_to(self.root))

    def read(self, path: str, limit: int) -> bytes:
        """A regular file's content, if it has no more than `limit` bytes."""
        real = self.locate(path)
        with self._parent(real, path) as parent:
            # Without O_NONBLOCK, opening a FIFO waits for a writer.
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            descriptor = os.open(real.name, flags, dir_fd=parent)
            try:
                status = os.fstat(descriptor)
                _require_file(status, path)
                if status.st_size > limit:
                    raise ToolError(f"{path} is {status.st_size:,} bytes; the limit is {limit:,}.")
                with open(descriptor, "rb", closefd=False) as file:
                    return file.read(status.st_size)
            finally:
                os.close(descriptor)

    def write(self, path: str, data: bytes) -> None:
        """Replace a file whole or not at all, keeping its permissions and its owner."""
        real = self.locate(path, writing=True)
        with self._parent(real, path, create=True) as parent:
            status = None
            with suppress(FileNotFoundError):
                status = os.lstat(real.name, dir_fd=parent)
                _require_file(status, path)
                # The system would allow it: a rename asks nothing of the file, and root may do all.
                if not status.st_mode & 0o222:
                    raise ToolError(f"{path} is read-only. To change it, `chmod u+w` it first.")
            draft = f".{secrets.token_hex(8)}.tmp"
            _create(parent, draft, [data], like=status)
            os.replace(draft, real.name, src_dir_fd=parent, dst_dir_fd=parent)

    def create(self, directory: str, name: str, pieces: Iterable[bytes]) -> bool:
        """Write a new file. False if the name is taken."""
        real = self.locate(directory, writing=True) / name
        self._judge(real, name, writing=True)
        with self._parent(real, name, create=True) as parent, suppress(FileExistsError):
            _create(parent, name, pieces)
            return True
        return False

    def delete(self, path: str) -> None:
        """Remove a file, an empty folder, or a link (never what it points to)."""
        head, name = os.path.split(path.rstrip("/"))
        if name in ("", ".", "..") or "\0" in name:
            raise ToolError("Name the file to delete.")
        entry = self.locate(head, writing=True) / name
        self._judge(entry, path, writing=True)
        self._judge(real_path(entry), path, writing=False)
        with self._parent(entry, path) as parent:
            is_folder = stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode)
            (os.rmdir if is_folder else os.unlink)(name, dir_fd=parent)

    def walk(
        self, path: str, skip: Callable[[str], bool] = lambda _: False, depth: int | None = None
    ) -> Iterator[str]:
        """Paths from the root, shallowest first; a folder's ends in `/`. Links are not entered."""
        start = self.locate(path)
        if not start.exists():
            raise ToolError(f"{path}: No such file or directory.")
        if not start.is_dir():
            yield str(start.relative_to(self.root))
            return
        waiting = deque([(str(start), 1)])
        prefix = os.path.join(self.root, "")
        while waiting:
            folder, level = waiting.popleft()
            with suppress(OSError):  # unreadable, or gone meanwhile
                for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
                    is_folder = entry.is_dir(follow_symlinks=False)
                    name = entry.path.removeprefix(prefix) + "/" * is_folder
                    if skip(name) or self.protection.covers(entry.path):
                        continue
                    if is_folder and (depth is None or level < depth):
                        waiting.append((entry.path, level + 1))
                    yield name

    def restore_link(self, link: Path, target: str) -> None:
        """Make `link` lead to `target` again. Whatever has taken its place is set aside."""
        with suppress(ToolError), self._parent(link, link.name, create=True) as parent:
            with suppress(OSError):
                if os.readlink(link.name, dir_fd=parent) == target:
                    return
            with suppress(FileNotFoundError):
                aside = f"{link.name}.{secrets.token_hex(4)}.rejected"
                os.rename(link.name, aside, src_dir_fd=parent, dst_dir_fd=parent)
            os.symlink(target, link.name, dir_fd=parent)

    def _judge(self, real: Path, path: str, writing: bool) -> None:
        if self.protection.covers(real):
            raise ToolError(f"{path} is protected: no tool may read or change it.")
        if not writing:
            return
        if "/.git/" in path_key(real)[len(path_key(self.root)) - 1 :]:
            raise ToolError(f"{path} is in .git, which the file tools do not change.")
        if path_key(real).startswith(tuple(map(path_key, self.protection.own_code))):
            raise ToolError(f"{path} is part of the program that runs the agent.")
        if reason := self._why_read_only(PurePosixPath(real.relative_to(self.root))):
            raise ToolError(reason)

    @contextmanager
    def _parent(self, real: Path, path: str, *, create: bool = False) -> Iterator[int]:
        if real == self.root:
            raise ToolError(f"{path or '.'} is a folder.")
        flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
        try:
            with ExitStack() as opened:
                opened.callback(os.close, parent := os.open(self.root, flags))
                for part in real.relative_to(self.root).parts[:-1]:
                    if create:
                        with suppress(FileExistsError):
                            os.mkdir(part, dir_fd=parent)
                    opened.callback(os.close, parent := os.open(part, flags, dir_fd=parent))
                yield parent
        except OSError as error:
            raise ToolError(f"{path}: {error.strerror}.") from error


def _as_stored(path: Path) -> Path:
    """The path that exists and looks the same, since one name has several forms in Unicode."""
    if os.path.lexists(path):
        return path
    folder, wanted = _as_stored(path.parent), normalize("NFKC", path.name)
    with suppress(OSError):
        names = [name for name in os.listdir(folder) if normalize("NFKC", name) == wanted]
        if len(names) == 1:
            return folder / names[0]
    return folder / path.name


def _require_file(status: os.stat_result, path: str) -> None:
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "not a regular file"
        raise ToolError(f"{path} is {kind}.")


def _create(
    parent: int, name: str, pieces: Iterable[bytes], like: os.stat_result | None = None
) -> None:
    descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=parent)
    try:
        with open(descriptor, "wb") as file:
            if like:
                os.fchmod(descriptor, like.st_mode & 0o777)
                with suppress(OSError):  # only root may give a file away
                    os.fchown(descriptor, like.st_uid, like.st_gid)
            file.writelines(pieces)
            file.flush()
            os.fsync(descriptor)
    except OSError:
        os.unlink(name, dir_fd=parent)
        raise
