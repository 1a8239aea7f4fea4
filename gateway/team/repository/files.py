"""Moves content between a checkout's files and git.

The checkout's own `.git` is a throw-away view for the agent to read. The gateway never runs git
there, nor in any repository that the agent made.
"""

import asyncio
import os
import re
import secrets
import shutil
import stat
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from gateway.team import disk
from gateway.team.repository import lfs
from gateway.team.repository.git import Entry, Git, GitError, literally, read, write
from gateway.tools.workspace.uploads import UPLOADS

BUILD_OUTPUT = re.compile(
    r"(?:^|/)(?:node_modules|bower_components|\.?venv|__pycache__|[^/]*\.egg-info|\.\w+_cache"
    r"|\.[nt]ox|\.next|\.gradle|\.terraform|target/(?:debug|release))/"
)
_MOST_LOOSE = 100
_NO_LINK = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
# A copy of the files has other inodes and change times, and must still look unchanged.
_VIEW_CONFIG = "[core]\nrepositoryformatversion = 0\ncheckStat = minimal\ntrustctime = false\n"


class PathList:
    """A set of paths in the checkout, kept in a file of the git directory."""

    def __init__(self, file: Path) -> None:
        self._file = file

    def get(self) -> list[str]:
        """The paths, in order."""
        return read(self._file).split("\0")[:-1]

    def set(self, paths: Iterable[str]) -> None:
        """Replace them all."""
        write(self._file, "".join(f"{path}\0" for path in sorted({*paths})))


def generated(git_directory: Path) -> PathList:
    """What set-up made. It stays out of every commit, whatever `.gitignore` says."""
    return PathList(git_directory / "generated")


def kept(git_directory: Path) -> PathList:
    """What the agent wrote on purpose, although it is ignored or looks like build output."""
    return PathList(git_directory / "kept")


@dataclass(frozen=True)
class View:
    """What a `.git` for the agent shows."""

    branch: str
    heads: Mapping[str, str]  # the commit of each local branch
    remote_refs: str  # in the format of `packed-refs`
    default: str | None
    stores: Collection[Path]

    def write(self, folder: Path, index: Path, exclude: str = "") -> None:
        """Make a new git directory at `folder`."""
        heads = "".join(f"{commit} refs/heads/{name}\n" for name, commit in self.heads.items())
        texts = {
            "HEAD": f"ref: refs/heads/{self.branch}\n",
            "config": _VIEW_CONFIG,
            "info/exclude": exclude,
            "objects/info/alternates": "".join(f"{store}\n" for store in self.stores),
            "packed-refs": heads + self.remote_refs,
        }
        if self.default:
            texts["refs/remotes/origin/HEAD"] = f"ref: refs/remotes/origin/{self.default}\n"
        if lfs.filter_command():  # or git would take every LFS file for changed
            texts["config"] += '[filter "lfs"]\nclean = git-lfs clean\n[lfs]\nstorage = /tmp/lfs\n'
        (folder / "refs/heads").mkdir(parents=True)
        for name, text in texts.items():
            write(folder / name, text)
        shutil.copy2(index, folder / "index")


async def show(git: Git, root: Path, view: View) -> None:
    """Replace the checkout's `.git`."""
    draft = _new_trash(git)
    exclude = "".join(f"{pattern}\n" for pattern in _never_committed(git))
    view.write(draft, git.index, exclude + read(git.directory / "info/exclude"))
    _set_aside(git, root / ".git")
    draft.rename(root / ".git")
    await _empty_trash(git)


async def snapshot(
    git: Git, root: Path, submodules: Iterable[str], *, build_output: bool = True
) -> str:
    """Bring the index up to date with the files, and return their tree.

    Without `build_output`, new files that look like it stay untracked, unless they are `kept`.

    Not `git add`: that runs git inside nested repositories, under their configuration, and
    records a link to each in place of its files.
    """
    # Looking into a submodule would run git there too.
    fields = await git.fields("diff-files", "--name-status", "--ignore-submodules=all")
    changed: list[str] = []
    gone = [path for path in submodules if not disk.is_folder(root / path)]
    for status, path in zip(fields[::2], fields[1::2], strict=True):
        is_file = os.path.islink(root / path) or os.path.isfile(root / path)
        (changed if status != "D" and is_file else gone).append(path)
    await _update(git, gone, "--force-remove")
    placeholders: set[str] = set()
    meant = set(kept(git.directory).get())
    while True:
        found = await untracked(git)
        if not build_output:
            found = [path for path in found if path in meant or not BUILD_OUTPUT.search(path)]
        # Git lists a nested repository as a folder, unless it already tracks something in there.
        if not (nested := {f"{p}.threadgate" for p in found if p.endswith("/")} - placeholders):
            break
        placeholders |= nested
        empty = Entry("100644", await git("hash-object", "-w", "--stdin"))
        await git.stage(dict.fromkeys(nested, empty))
    added = [path for path in found if not path.endswith("/")]
    if paths := [*placeholders, *changed, *added]:
        (copies := _new_trash(git)).mkdir()
        try:
            await asyncio.to_thread(_copy, root, [*changed, *added], copies)
            # Git writes "big" files into one pack, and others into a file each.
            packed = ["core.bigFileThreshold=0"] * (len(paths) > _MOST_LOOSE)
            staging = git.using(*packed, GIT_WORK_TREE=copies)
            await _update(staging, paths, "--add", "--remove", "--replace")
        finally:
            await _empty_trash(git)
        await git("update-index", "-q", "--ignore-submodules", "--refresh")  # to the real files
    return await git("write-tree")


async def untracked(git: Git, *arguments: str) -> list[str]:
    """The files that git does not track and that are not ignored."""
    excluded = (f"--exclude={pattern}" for pattern in _never_committed(git))
    return await git.fields("ls-files", "--others", "--exclude-standard", *excluded, *arguments)


async def ignored(git: Git, paths: Collection[str]) -> list[str]:
    """Those of the files at `paths` that git ignores."""
    if not paths:
        return []
    return await untracked(git, "--ignored", "--", *literally(paths))


@asynccontextmanager
async def still_ignoring(git: Git) -> AsyncIterator[None]:
    """Keep what is ignored now out of later commits, even if `.gitignore` changes meanwhile."""
    before = set(await untracked(git, "--ignored", "--directory"))
    yield
    if exposed := before - set(await untracked(git, "--ignored", "--directory")):
        exclude = git.directory / "info/exclude"
        write(exclude, read(exclude) + "".join(f"{_pattern(path)}\n" for path in exposed))


async def clear(git: Git, root: Path, spared: Collection[str], beside: Iterable[Path]) -> None:
    """Remove all but the uploads and the `spared` files, which no commit could bring back.

    The folders `beside` the root go too.
    """
    for folder in beside:
        _set_aside(git, folder)
    keep = {root / path for path in (UPLOADS, *spared)}
    above = {parent for path in keep for parent in path.parents}

    def sweep(folder: Path) -> None:
        for path in set(folder.iterdir()) - keep:
            if path in above and disk.is_folder(path):
                sweep(path)
            else:
                _set_aside(git, path)

    sweep(root)
    if not any(root.iterdir()):
        root.rmdir()
    if not spared:
        (git.directory / "info/exclude").unlink(missing_ok=True)
    await _empty_trash(git)


def _never_committed(git: Git) -> list[str]:
    return [_pattern(path) for path in (UPLOADS, *generated(git.directory).get())]


def _pattern(path: str) -> str:
    """The ignore pattern for one path. It is one line, so a wildcard matches a line break."""
    return "/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path).replace("\n", "?")


def _copy(root: Path, paths: Iterable[str], into: Path) -> None:
    """Copy files without following any link.

    Git checks a path and opens it later. A running command could swap a folder for a link in
    between, and so have one of the gateway's own files committed.
    """
    for path in paths:
        *folders, name = path.split("/")
        (into / path).parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                opened = None
                for folder in (str(root), *folders):
                    opened = os.open(folder, _NO_LINK | os.O_DIRECTORY, dir_fd=opened)
                    stack.callback(os.close, opened)
                mode = os.lstat(name, dir_fd=opened).st_mode
                if stat.S_ISLNK(mode):
                    os.symlink(os.readlink(name, dir_fd=opened), into / path)
                elif stat.S_ISREG(mode):
                    source = stack.enter_context(open(os.open(name, _NO_LINK, dir_fd=opened), "rb"))
                    shutil.copyfileobj(source, stack.enter_context(open(into / path, "xb")))
                    (into / path).chmod(0o600 | mode & stat.S_IXUSR)
            except (FileNotFoundError, NotADirectoryError):
                pass  # a command has just removed the file
            except OSError as error:
                raise GitError(f"{path} cannot be read: {error.strerror}") from None


async def _update(git: Git, paths: Collection[str], *options: str) -> None:
    if paths:
        await git("update-index", *options, "-z", "--stdin", stdin="\0".join(paths) + "\0")


def _set_aside(git: Git, path: Path) -> None:
    """Move a path to the trash. A rename is over at once and follows no link."""
    if os.path.lexists(path):
        path.rename(_new_trash(git))


def _new_trash(git: Git) -> Path:
    """An unused path in a folder that is emptied after each use, and after a crash."""
    (trash := git.directory / "trash").mkdir(exist_ok=True)
    return trash / secrets.token_hex(8)


async def _empty_trash(git: Git) -> None:
    for path in list(git.directory.glob("trash/*")):
        if disk.is_folder(path):
            await disk.remove(path)
        else:
            path.unlink(missing_ok=True)
