"""Keeps known secrets and conflict markers out of every commit that is pushed.

Commits that the remote does not have yet can be rewritten without force, so a fault that the agent
has mended since is taken out of them. One that is still in the files stops the publishing.
"""

import asyncio
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from gateway.masking import mask, split_at_secrets
from gateway.team.repository import lfs
from gateway.team.repository.attribution import Attribution
from gateway.team.repository.branch import OUR_MARKER, UNFINISHED, Branch
from gateway.team.repository.git import Entry, Git, GitError
from gateway.team.repository.remote import Fetched

_MARKER = re.compile(rb"\n((?:<{7}|>{7})(?: [^\r\n]*)?|={7})(?=\r?\n)")
_OURS = OUR_MARKER.encode()
_CHUNK = 2**22
_OVERLAP = 2**16  # longer than any secret, so that none hides between two chunks
_SECRET, _MARKERS = "a secret", "conflict markers"


@dataclass(frozen=True)
class Commit:
    """A commit of the branch that the remote does not have."""

    id: str
    tree: str
    parents: tuple[str, ...]
    author: tuple[str, str, str]  # name, address, date
    message: str
    changes: Mapping[str, Entry]  # since its first parent
    faults: Mapping[str, str] = field(default_factory=dict)  # by path, in its whole tree

    @property
    def subject(self) -> str:
        """The first line of its message."""
        return self.message.partition("\n")[0]


@dataclass(frozen=True)
class Outgoing:
    """All that a push would send."""

    commits: list[Commit]  # oldest first
    large: set[str]  # the ids of LFS content

    @property
    def is_fit(self) -> bool:
        """Whether it holds no known secret and no conflict marker."""
        return not any(one.faults or mask(one.message) != one.message for one in self.commits)


@dataclass
class _Findings:
    secrets: set[bytes] = field(default_factory=set)
    markers: set[bytes] = field(default_factory=set)
    large: str = ""  # the id of the LFS content that was read in place of its pointer


async def outgoing(branch: Branch, commit: str, fetched: Fetched) -> Outgoing:
    """Look through everything in the history of `commit` that the remote lacks."""
    git = branch.git
    known = [one for one in (branch.base, fetched.tip, fetched.branches.get(branch.name)) if one]
    span = (commit, "--not", *known)
    commits = await _commits(git, span)
    new = set((await git("rev-list", "--objects", "--no-object-names", *span)).split())
    blobs = {e.id for one in commits for e in one.changes.values() if e.is_blob and e.id in new}
    found, conflicted = await _scan(git, blobs), set(branch.conflicts.get())

    async def fault(path: str, entry: Entry) -> str:
        ours = found.get(entry.id, _Findings())
        is_named = entry.is_blob and mask(path) != path
        markers = {m for m in ours.markers if path in conflicted or m.startswith(_OURS)}
        if not (is_named or ours.secrets or markers):
            return ""
        # What the remote already has at this path is no leak, and must not block every edit.
        versions = {await git.resolve(f"{one}:{path}") for one in known} - {""}
        theirs = (await _scan(git, versions)).values()
        if (is_named and not versions) or ours.secrets.difference(*(t.secrets for t in theirs)):
            return _SECRET
        return _MARKERS if markers.difference(*(t.markers for t in theirs)) else ""

    faults: dict[str, str] = {}
    for number, one in enumerate(commits):
        faults = faults | {path: await fault(path, entry) for path, entry in one.changes.items()}
        faults = {path: why for path, why in faults.items() if why}
        commits[number] = replace(one, faults=faults)
    return Outgoing(commits, {one.large for one in found.values() if one.large})


async def make_fit(branch: Branch, fetched: Fetched, title: str) -> Outgoing:
    """Rewrite the unpublished commits so that they are fit to push. The files stay as they are.

    Commits that no plan named get `title`, and successive ones with one message become one.

    Raises:
        GitError: the files themselves hold a secret or conflict markers.
    """
    found = await outgoing(branch, "HEAD", fetched)
    if not (commits := found.commits):
        return found
    if faults := commits[-1].faults:
        listed = "; ".join(f"{path} holds {why}" for path, why in [*faults.items()][:20])
        raise GitError(f"{listed}. Take that out of the files; the history is cleaned for you")
    git, trees = branch.git, await _fit_trees(branch.git, commits)
    messages = [_retitled(one, title) for one in commits]
    head = commits[0].parents[0]
    for number, (one, tree, message) in enumerate(zip(commits, trees, messages, strict=True)):
        if len(one.parents) == 1:
            goes_on = messages[number + 1 : number + 2] == [message]
            if goes_on or tree == await git("rev-parse", f"{head}^{{tree}}"):
                continue
        if (head, tree, message) == (one.parents[0], one.tree, one.message):
            head = one.id
        else:
            name, address, date = one.author
            same = git.using(GIT_AUTHOR_NAME=name, GIT_AUTHOR_EMAIL=address, GIT_AUTHOR_DATE=date)
            head = await same.commit(tree, message, head, *one.parents[1:])
    if head == commits[-1].id:
        return found
    await git("update-ref", "HEAD", head)
    await branch.show()
    return await outgoing(branch, "HEAD", fetched)


async def holds_secret(git: Git, before: str, after: str) -> bool:
    """Whether either side of any change between two trees holds a known secret."""
    sides = [await git.changes(before, after), await git.changes(after, before)]
    blobs = {entry.id for side in sides for entry in side.values() if entry.is_blob}
    return any(one.secrets for one in (await _scan(git, blobs)).values())


async def _commits(git: Git, span: tuple[str, ...]) -> list[Commit]:
    """Only the branch's own line: whatever was merged into it came from the remote."""
    columns = "--format=%H%n%T%n%P%n%an%n%ae%n%aI%n%B"
    commits = []
    for text in await git.fields("log", "--first-parent", "--reverse", columns, *span):
        id, tree, listed, name, address, date, message = text.split("\n", 6)
        parents = tuple(listed.split())
        changes = await git.changes(parents[0], id)
        commits.append(Commit(id, tree, parents, (name, address, date), message, changes))
    return commits


async def _fit_trees(git: Git, commits: list[Commit]) -> list[str]:
    """Each commit's tree, with a faulty file as it is in the next commit where it has no fault."""
    trees = [commits[-1].tree]
    for one in reversed(commits[:-1]):
        later = await git.changes(one.tree, trees[-1]) if one.faults else {}
        mended = {path: later[path] for path in one.faults if path in later}
        trees.append(await git.make_tree(mended, one.tree) if mended else one.tree)
    return trees[::-1]


def _retitled(commit: Commit, title: str) -> str:
    for prefix in ("", UNFINISHED):
        if commit.subject == Attribution().message([*commit.changes], prefix).strip():
            subject = Attribution(title=title).message(prefix=prefix).strip()
            return mask(subject + commit.message.removeprefix(commit.subject))
    return mask(commit.message)


async def _scan(git: Git, blobs: Collection[str]) -> dict[str, _Findings]:
    with tempfile.TemporaryFile() as dump:
        await git("cat-file", "--batch", stdin="".join(f"{id}\n" for id in blobs), into=dump)
        dump.seek(0)
        return await asyncio.to_thread(lambda: dict(_read_dump(dump, git.directory / "lfs")))


def _read_dump(dump: IO[bytes], store: Path) -> Iterator[tuple[str, _Findings]]:
    while header := dump.readline().split():
        size, start = int(header[2]), dump.tell()
        content = lfs.content_of(dump.read(size), store) if size <= lfs.LONGEST_POINTER else None
        dump.seek(start)
        findings = _search(dump, size, _Findings())
        if content:
            findings.large = content.name
            with content.open("rb") as file:
                _search(file, content.stat().st_size, findings)
        yield header[0].decode(), findings
        dump.seek(start + size + 1)


def _search(file: IO[bytes], size: int, findings: _Findings) -> _Findings:
    data = b"\n"
    for done in range(0, size, _CHUNK):
        data = data[-_OVERLAP:] + file.read(min(_CHUNK, size - done))
        # Without its NUL bytes, UTF-16 text reads as ASCII.
        findings.secrets.update(split_at_secrets(data.replace(b"\0", b""))[1::2])
        findings.markers.update(_MARKER.findall(data + b"\n"))
    return findings
