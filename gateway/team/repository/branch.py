"""One conversation's branch and files. History only grows, and any step may be cut off.

Its git directory holds, beside git's own:

    refs/bases/BRANCH     where the branch began
    refs/plans/BRANCH/ID  the files as they were before an approved plan, under its title
    thread                the thread that the branch was last chosen for
    credit                the run whose work is not committed yet
    ready                 missing while the files have yet to be made to match the branch
"""

import hashlib
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gateway.team.repository import files
from gateway.team.repository.attribution import Attribution
from gateway.team.repository.git import Git, GitError, locked, read, write
from gateway.team.repository.remote import PREFIX, Remote

_UNFINISHED = "Unfinished: "


@dataclass(frozen=True)
class Checkpoint:
    ref: str
    commit: str
    tree: str
    title: str


@dataclass(frozen=True)
class CheckoutPaths:
    """Where a conversation's branch is kept. Making one touches no disk."""

    remote: Remote
    name: str

    @property
    def root(self) -> Path:
        return self.remote.folder / self.name / "files"

    @property
    def directory(self) -> Path:
        return self.remote.folder / self.name / "git"

    @property
    def stores(self) -> tuple[Path, Path]:
        """Its own objects and the mirror's. No other conversation's work is in either."""
        return self.directory / "objects", self.remote.mirror / "objects"

    @property
    def exists(self) -> bool:
        return (self.directory / "thread").exists()

    @asynccontextmanager
    async def branch(self) -> AsyncIterator["Branch"]:
        async with locked(self.directory, self.remote.env, self.root) as git:
            yield Branch(self, git)


class Branch:
    """Valid while its lock is held."""

    def __init__(self, paths: CheckoutPaths, git: Git) -> None:
        self.git, self._paths, self._root = git, paths, paths.root
        self._thread, self._attribution, self._ready = (
            git.directory / name for name in ("thread", "credit", "ready")
        )

    @property
    def name(self) -> str:
        return read(self.git.directory / "HEAD").strip().removeprefix("ref: refs/heads/")

    @property
    def base(self) -> str:
        return f"refs/bases/{self.name}"

    @property
    def is_checked_out(self) -> bool:
        return self._ready.exists() and self._root.is_dir()

    async def open(self, thread_id: str, attribution: Attribution) -> None:
        """Have the files ready for a run."""
        if self._attribution.exists() and self._last_attribution().run_id != attribution.run_id:
            # If this fails, the run that is starting is the only one who can mend the cause.
            with suppress(GitError):
                await self.commit_unfinished()
        if read(self._thread) != thread_id:
            await self._choose(thread_id)
        if not self.is_checked_out:
            await self._check_out()
        self.attribute(attribution)

    def attribute(self, attribution: Attribution) -> None:
        """Say whose work the next changes are, in case their run never gets to commit them."""
        if read(self._attribution) != (text := attribution.model_dump_json()):
            write(self._attribution, text)

    async def tree(self, *, track: bool = False) -> str:
        """The files as they are, committed or not. Once tracked, .gitignore cannot cover a file."""
        if self.is_checked_out:
            git = self.git if track else self.git.on_a_draft_index()
            return await files.snapshot(git, self._root)
        return await self.git("rev-parse", "HEAD^{tree}")

    async def changed(self, before: str, after: str) -> list[str]:
        return await self.git.fields("diff-tree", "-r", "--name-only", before, after)

    async def commit(self, attribution: Attribution, prefix: str = "") -> None:
        """Does nothing if nothing has changed."""
        tree = await self.tree(track=True)
        if paths := await self.changed("HEAD", tree):
            commit = await self.git.commit(tree, attribution.message(paths, prefix), "HEAD")
            await self.git("update-ref", "HEAD", commit)
        if self.is_checked_out:
            await self._show_history()

    async def finish(self, attribution: Attribution) -> None:
        await self.commit(attribution)
        self._attribution.unlink(missing_ok=True)

    async def commit_unfinished(self) -> None:
        await self.commit(self._last_attribution(), _UNFINISHED)

    async def mark(self, id: str, title: str) -> None:
        """Remember the files as they are before a plan. Ids sort by time; a repeat does nothing."""
        ref = f"refs/plans/{self.name}/{id}"
        if not await self.git("for-each-ref", ref):
            with suppress(GitError):  # the plan may be to mend the cause
                await self.commit_unfinished()
            await self.git("update-ref", ref, await self.git.commit("HEAD^{tree}", title, "HEAD"))

    async def checkpoints(self) -> list[Checkpoint]:
        """The newest first."""
        columns = "--format=%(refname) %(objectname) %(tree) %(subject)"
        listed = await self.git(
            "for-each-ref", "--sort=-refname", columns, f"refs/plans/{self.name}"
        )
        return [Checkpoint(*line.split(" ", 3)) for line in listed.split("\n") if line]

    async def go_back(self, target: Checkpoint, attribution: Attribution) -> None:
        """By a new commit, so that nothing is lost and no push ever needs force."""
        await self.commit_unfinished()
        was_ignored = await files.ignored(self.git)
        message = attribution.model_copy(update={"title": target.title}).message(prefix="Undo: ")
        commit = await self.git.commit(target.tree, message, "HEAD")
        self._ready.unlink(missing_ok=True)
        await self.git("update-ref", "HEAD", commit)
        spent = (one.ref for one in await self.checkpoints() if one.ref >= target.ref)
        await self.git("update-ref", "--stdin", stdin="".join(f"delete {ref}\n" for ref in spent))
        await self._check_out()
        # What only the undone .gitignore covered must not slip into the next commit.
        files.keep_ignoring(self.git, was_ignored - await files.ignored(self.git))

    async def remove_files(self) -> None:
        await self.commit_unfinished()
        self._ready.unlink(missing_ok=True)
        if self._root.is_dir():
            await files.clear(self.git, self._root)

    async def _choose(self, thread_id: str) -> None:
        """A new thread gets a new branch, unless the last one has work that is not merged."""
        git, is_first = self.git, not self._paths.exists
        start = await self._paths.remote.fresh_start()
        if is_first:
            await git.create()
            own, mirror = self._paths.stores
            write(own / "info/alternates", f"{os.path.relpath(mirror, own)}\n")
            start = start or await git.commit(await git("mktree"), "Start the repository\n")
        if start and (is_first or await self._is_merged(start)):
            name = PREFIX + hashlib.sha256(thread_id.encode()).hexdigest()[:10]
            self._ready.unlink(missing_ok=True)
            await git("update-ref", f"refs/bases/{name}", start)
            await git("update-ref", f"refs/heads/{name}", start)
            await git("symbolic-ref", "HEAD", f"refs/heads/{name}")
        write(self._thread, thread_id)

    async def _is_merged(self, default: str) -> bool:
        """A squashed merge shows only in the files, which others may have changed again since."""
        try:
            await self.commit_unfinished()
        except GitError:
            return False
        if await self.git.contains(default, "HEAD"):
            return True
        theirs = await self.git.versions(self.base, default)
        for path, ours in (await self.git.versions(self.base, "HEAD")).items():
            landed = [version for version in theirs.get(path, ours[:1]) if version in ours]
            if landed[-1:] != ours[-1:]:
                return False
        return True

    async def _check_out(self) -> None:
        self._ready.unlink(missing_ok=True)
        self._root.mkdir(exist_ok=True)
        await self.git("read-tree", "--reset", "-u", "HEAD")
        await self._show_history()
        self._ready.touch()

    async def _show_history(self) -> None:
        head, base = (await self.git("rev-parse", "HEAD", self.base)).split()
        commits = {self.name: head, "base": base}
        await files.show_history(self.git, self._root, self.name, commits, self._paths.stores)

    def _last_attribution(self) -> Attribution:
        return Attribution.model_validate_json(read(self._attribution) or "{}")
