"""Git LFS. Transfers run only in the mirror, where the agent's `.lfsconfig` is never read.

In a checkout, git-lfs only converts between files and pointers, with the content that is on disk.
"""

import os
import re
import shlex
import shutil
from collections.abc import Collection
from pathlib import Path

from gateway.team.repository.git import Git, GitError

LONGEST_POINTER = 1024  # bytes, by the LFS specification
_POINTER = re.compile(rb"version https://\S+\n(?:.*\n)*?oid sha256:([0-9a-f]{64})\n")


def filter_command() -> str | None:
    """The command of git's `lfs` filter, or None if git-lfs is not installed."""
    program = shutil.which("git-lfs")
    return program and f"{shlex.quote(os.path.abspath(program))} filter-process"


def converting(git: Git, mirror_objects: Path) -> Git:
    """`git` with the LFS filter on, and with no address to download from."""
    if not (command := filter_command()):
        return git
    return git.using(
        f"filter.lfs.process={command}",
        "filter.lfs.required=true",
        f"lfs.url=file://{os.devnull}",
        "lfs.skipDownloadErrors=true",  # content that is not on disk stays a pointer
        GIT_ALTERNATE_OBJECT_DIRECTORIES=mirror_objects,  # git-lfs needs it as an absolute path
    )


async def download(mirror: Git, url: str, commit: str, trusted: str) -> None:
    """Fetch the content of the LFS files in `commit`, from the server that `trusted` names."""
    if await mirror("grep", "-lF", "filter=lfs", commit, "--", "*.gitattributes", may_fail=True):
        await _transfer(mirror, url, trusted, "fetch", "origin", commit)


async def upload(mirror: Git, url: str, trusted: str, store: Path, ids: Collection[str]) -> None:
    """Send content from a conversation's `store` to the server that `trusted` names."""
    ordered, git = sorted(ids), mirror.using(f"lfs.storage={store}", "lfs.locksVerify=false")
    for start in range(0, len(ordered), 1000):  # to stay within the length of a command line
        await _transfer(git, url, trusted, "push", "--object-id", "origin", *ordered[start:][:1000])


async def forget_pointers(git: Git) -> None:
    """Have the next checkout write the LFS files again, although they look unchanged."""
    listed = await git("ls-files", "-z", "--stage", "--", ":(attr:filter=lfs)")
    await git("update-index", "-z", "--index-info", stdin=listed)


def content_of(pointer: bytes, store: Path) -> Path | None:
    """The file in `store` that a blob points to, if it is a pointer and the content is there."""
    if not (found := _POINTER.match(pointer)):
        return None
    id = found[1].decode()
    file = store / "objects" / id[:2] / id[2:4] / id
    return file if file.is_file() else None


async def _transfer(mirror: Git, url: str, trusted: str, *args: str) -> None:
    if not filter_command():
        raise GitError("git-lfs is not installed")
    await mirror("update-ref", "--no-deref", "HEAD", trusted)  # git-lfs reads HEAD:.lfsconfig
    address = Path(url).as_uri() if os.path.isabs(url) else url
    # By default a failing server would hold a request up for over half a minute.
    await mirror.using(f"remote.origin.url={address}", "lfs.transfer.maxRetries=2")("lfs", *args)
