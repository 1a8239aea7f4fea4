"""Submodules: fetched into the mirror, and laid into a checkout as files that are only for reading.

Their files have an index of their own, so the checkout's index holds just the links to them.
"""

import os
import posixpath
import re

from gateway.team.forges.address import host_of, url_parts
from gateway.team.repository import files, lfs
from gateway.team.repository.git import Entry, Git, GitError, literally, read, write

_FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
_DEEPEST = 8  # submodules within submodules


async def links(git: Git, tree: str) -> dict[str, str]:
    """The commit that `tree` pins for each of its submodules, by path."""
    listed = await git.entries(tree, "-d")
    return {path: entry.id for path, entry in listed.items() if entry.is_submodule}


async def download(
    mirror: Git, url: str, commit: str, trusted: str, above: tuple[str, ...] = ()
) -> list[str]:
    """Fetch the LFS content and submodules of `commit`, and return what could not be had, and why.

    Every address comes from `trusted`: the default branch, or the commit that it pins. `above`
    holds the addresses of the repositories that this one is a submodule of.
    """
    missing = []
    try:
        await lfs.download(mirror, url, commit, trusted)
    except GitError as error:
        missing.append(f"LFS files are only pointers: {error}")
    if not (wanted := await links(mirror, commit)) or len(above) == _DEEPEST:
        return missing
    pinned, addresses = await links(mirror, trusted), await _addresses(mirror, trusted)
    for path, id in wanted.items():
        try:
            if path not in pinned or path not in addresses:
                raise GitError("the default branch gives no address for it")
            address = _located(addresses[path], url, own=(*above, url)[0])
            for one in {id, pinned[path]}:
                await _fetch(mirror, address, one)
            inner = await download(mirror, address, id, pinned[path], (*above, url))
            missing += [f"in {path}, {line}" for line in inner]
        except GitError as error:
            missing.append(f"the submodule {path} is empty: {error}")
    return missing


async def files_of(git: Git, tree: str) -> dict[str, Entry]:
    """The files of those submodules of `tree` that have been fetched, by their path in it."""
    found: dict[str, Entry] = {}
    for path, commit in (await links(git, tree)).items():
        if await git.resolve(commit):
            inner = await git.entries(commit) | await files_of(git, commit)
            found |= {f"{path}/{name}": entry for name, entry in inner.items() if entry.is_blob}
    return found


def refusal_for(written: list[str]) -> str:
    """Why files that were written inside submodules are in the way, and what to do."""
    more = f" and {len(written) - 10} more" if len(written) > 10 else ""
    return (
        f"{', '.join(written[:10])}{more} changed inside a submodule. A submodule is another "
        "repository, so no commit here can hold that. Move the change out, or delete those files; "
        "the submodule's own come back by themselves"
    )


class Submodules:
    """The submodules in one checkout."""

    def __init__(self, git: Git) -> None:
        self._git = git
        self._inner = git.using(GIT_INDEX_FILE=git.directory / "submodules.index")
        self._tree = git.directory / "submodules.tree"  # the id of what that index holds
        self._writing = git.directory / "submodules.writing"

    async def written(self) -> list[str]:
        """The files that were added or changed inside them, which no commit here can hold."""
        if not (inside := await self._pathspecs()):
            return []
        await self._inner("update-index", "-q", "--refresh")
        changed = await self._inner.fields("diff-files", "--name-only", "--diff-filter=d", *inside)
        return changed + await files.untracked(self._inner, *inside)

    async def restore(self) -> None:
        """Bring back the files that were deleted inside them."""
        if inside := await self._pathspecs():
            deleted = await self._inner("ls-files", "-z", "--deleted", *inside)
            await self._inner(
                "checkout-index",
                "-z",
                "--stdin",
                "--index",
                "--quiet",
                stdin=deleted,
                may_fail=True,
            )

    async def check_out(self, *, again: bool) -> None:
        """Make all files match HEAD. If `again`, LFS files that were only pointers are rewritten.

        Submodules stay as they are while anything is `written` inside them.
        """
        entries = await files_of(self._git, "HEAD")
        wanted = await self._git.make_tree(entries) if entries else ""
        is_due = bool(wanted or read(self._tree)) and not await self.written()
        if is_due:
            self._writing.touch()
            if wanted != read(self._tree):  # first, as ordinary files may be taking their place
                await self._inner("read-tree", "--reset", "-u", await self._git("mktree"))
        await _check_out(self._git, "HEAD", again)
        if is_due:
            if wanted:
                await _check_out(self._inner, wanted, again)
            write(self._tree, wanted)
            self._writing.unlink()

    async def _pathspecs(self) -> list[str]:
        """Empty while a checkout is half made, when its files would pass for the agent's."""
        return literally(() if self._writing.exists() else await links(self._git, "HEAD"))


async def _check_out(git: Git, tree: str, again: bool) -> None:
    if again:
        await lfs.forget_pointers(git)
    await git("read-tree", "--reset", "-u", tree)


async def _addresses(git: Git, commit: str) -> dict[str, str]:
    """The URL for each path, as the commit's `.gitmodules` spells it."""
    if not (blob := await git.resolve(f"{commit}:.gitmodules")):
        return {}
    listed = await git.fields("config", "--no-includes", f"--blob={blob}", "--list")
    values = {key: value for key, _, value in (line.partition("\n") for line in listed)}
    names = (key.removesuffix(".path") for key in values if key.endswith(".path"))
    return {
        values[f"{name}.path"].rstrip("/"): values[f"{name}.url"]
        for name in names
        if f"{name}.url" in values
    }


def _located(address: str, parent: str, own: str) -> str:
    """A submodule's full address. Raises `GitError` if it would borrow the gateway's own access."""
    if address.startswith(("./", "../")):
        start = parts.start("path") if (parts := url_parts(parent)) else 0
        return parent[:start] + posixpath.normpath(f"{parent[start:]}/{address}")
    if re.match(r"(?i)(https?|git)://", address):
        return address
    parts, is_local = url_parts(address), os.path.isabs(address)
    if host_of(address) != host_of(own) or not (parts or is_local):
        raise GitError("SSH and file addresses work only on the repository's own host")
    if parts and (origin := re.match(r"https?://[^/]+", own)):  # we have a token there, and no key
        return f"{origin[0]}/{parts['path'].lstrip('/')}"
    return address


async def _fetch(mirror: Git, url: str, commit: str) -> None:
    ref = f"refs/submodules/{commit}"  # exists once the commit is here whole
    if await mirror.resolve(ref):
        return
    try:
        await mirror(*_FETCH, "--", url, f"{commit}:{ref}")
    except GitError:  # some servers give out only their branches and tags
        wanted = (f"+refs/{kind}/*:refs/submodule-{kind}/*" for kind in ("heads", "tags"))
        await mirror(*_FETCH, "--prune", "--", url, *wanted)
        if not await mirror.resolve(commit):
            raise GitError(f"its repository has no commit {commit[:12]}") from None
        await mirror.set_refs({ref: commit})
