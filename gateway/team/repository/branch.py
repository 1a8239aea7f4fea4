"""One conversation's branch and files. Published history only grows, and any step may be cut off.

Its git directory holds, beside git's own:

    refs/bases/BRANCH     the newest commit of the default branch that the branch contains
    refs/plans/BRANCH/ID  the checkpoint of an approved plan
    thread                the thread that the branch was last chosen for
    credit                the attribution of the run whose work is not committed yet
    ready                 absent while the files have yet to be made to match the branch
    deferred              present until a tool needs the files; the commit of the few that are there
    missing               the submodules and LFS content that could not be fetched, and why
    conflicts             the paths in which a merge has left conflict markers
    landed                the id of the latest plan whose work the default branch has
    merged                the head of the branch's pull request when that was merged
    unmerged              the commits that were compared when the branch last had unmerged work
    kept                  files that the agent wrote and that must not be taken for build output
    described             every line that we have written on its pull requests
    generated             what set-up made
"""

import hashlib
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gateway.team.repository import files, first_files, lfs, merging, submodules
from gateway.team.repository.attribution import Attribution, Plan, joined
from gateway.team.repository.checkpoints import Checkpoint, Checkpoints
from gateway.team.repository.git import Git, GitError, literally, locked, read, write
from gateway.team.repository.remote import PREFIX, Fetched, Remote

UNFINISHED = "Unfinished: "
OUR_MARKER = f"<<<<<<< {PREFIX}"  # how a conflict that one of our merges left begins


@dataclass(frozen=True)
class CheckoutPaths:
    """Where a conversation's branch and files are kept. Making one touches no disk."""

    remote: Remote
    name: str

    @property
    def root(self) -> Path:
        """The files that the agent works on."""
        return self.remote.folder / self.name / "files"

    @property
    def directory(self) -> Path:
        """The git directory, which the agent cannot reach."""
        return self.remote.folder / self.name / "git"

    @property
    def home(self) -> Path:
        """The home folder of the conversation's commands."""
        return self.root.with_name("home")

    @property
    def environment(self) -> Path:
        """Where set-up keeps its records and its temporary copies for this checkout."""
        return self.root.with_name("environment")

    @property
    def stores(self) -> tuple[Path, Path]:
        """Its own objects and the mirror's. No other conversation's work is in either."""
        return self.directory / "objects", self.remote.mirror / "objects"

    @property
    def exists(self) -> bool:
        """Whether the conversation has a branch yet."""
        return (self.directory / "thread").exists()

    @property
    def is_checked_out(self) -> bool:
        """Whether the files are there, and have matched the branch's last commit."""
        return (self.directory / "ready").exists() and self.root.is_dir()

    @property
    def branch_name(self) -> str:
        """The current branch's name; empty until there is one."""
        return read(self.directory / "HEAD").strip().removeprefix("ref: refs/heads/")

    @property
    def base_commit(self) -> str:
        """The newest commit of the default branch that the current branch contains."""
        return read(self.directory / "refs/bases" / self.branch_name).strip()

    @property
    def submodules(self) -> files.PathList:
        """The submodules' paths as of the last checkout."""
        return files.PathList(self.directory / "submodules")

    @property
    def kept(self) -> files.PathList:
        """What the agent wrote on purpose, although it is ignored or looks like build output."""
        return files.kept(self.directory)

    @property
    def missing(self) -> list[str]:
        """The submodules and LFS content that could not be fetched, each with the reason."""
        return read(self.directory / "missing").splitlines()

    async def note_merged(self, branch: str, commit: str) -> None:
        """Record that the forge has merged `commit`, which the files alone may not show."""
        self.remote.expire()  # an older fetch would show a default branch without it
        if branch == self.branch_name:
            write(self.directory / "merged", commit)

    @asynccontextmanager
    async def branch(self) -> AsyncIterator["Branch"]:
        """The branch, with every other task and process kept out."""
        async with locked(self.directory, self.remote.env) as git:
            git = lfs.converting(git, self.remote.mirror / "objects")
            yield Branch(self, git.using(GIT_WORK_TREE=self.root))


PathsOf = Callable[[str, str | None], CheckoutPaths | None]  # by a session's resource id and scope


class Branch:
    """A conversation's branch and its checked-out files. Valid while its lock is held."""

    def __init__(self, paths: CheckoutPaths, git: Git) -> None:
        self.git, self.paths, self._root = git, paths, paths.root
        self._submodules = submodules.Submodules(git)
        self.conflicts = files.PathList(git.directory / "conflicts")
        self._thread, self._credit, self._ready, self._deferred, self._missing = (
            git.directory / name for name in ("thread", "credit", "ready", "deferred", "missing")
        )

    @property
    def name(self) -> str:
        """The branch's name, here and on the remote."""
        return self.paths.branch_name

    @property
    def base(self) -> str:
        """The ref of the newest commit of the default branch that this branch contains."""
        return f"refs/bases/{self.name}"

    @property
    def checkpoints(self) -> Checkpoints:
        """Where `/undo` can go back to."""
        return Checkpoints(self.git, self.name)

    @property
    def _is_whole(self) -> bool:
        """Whether the last checkout found all submodules and LFS content."""
        return self._missing.exists() and not self.paths.missing

    @property
    def is_unfinished(self) -> bool:
        """Whether a run may have left changes that are not committed."""
        return self._credit.exists() and not self._deferred.exists()

    def has_begun(self, run_id: str) -> bool:
        """Whether this run has had the files before, so that they must not move under it."""
        return self._credit.exists() and self._last_attribution().run_id == run_id

    def is_for(self, thread_id: str) -> bool:
        """Whether the branch has been chosen for this thread."""
        return read(self._thread) == thread_id

    async def open(self, thread_id: str, attribution: Attribution, fetched: Fetched | None) -> None:
        """Get ready for a run. Given a fetch, follow the default branch if possible.

        Files that are not checked out stay so until `bring_files`.
        """
        if self.paths.exists and not (self.paths.is_checked_out or self._deferred.exists()):
            await self.check_out()  # a crash has cut one off
        is_new_run = not self.has_begun(attribution.run_id)
        if is_new_run and self._credit.exists():
            # If this fails, the run that is starting is the only one that can mend the cause.
            with suppress(GitError):
                await self.commit_unfinished()
        if not self.paths.exists:
            await self._create(thread_id, self.paths.remote.last_fetch.tip)
        elif fetched and fetched.tip:
            await self._follow(thread_id, fetched.tip, fetched.branches.get(self.name))
        if not self.is_for(thread_id):
            write(self._thread, thread_id)
        is_worth_retrying = is_new_run and not self._is_whole
        if self._deferred.exists():
            await self._write_first_files()
        elif is_worth_retrying and await self._is_clean():
            await self.check_out()
        self.attribute(attribution)

    async def bring_files(self) -> None:
        """Get all files, and the agent's `.git`, ready for a run's tools."""
        await (self.show() if self.paths.is_checked_out else self.check_out())

    def attribute(self, attribution: Attribution) -> None:
        """Say whose work the next changes are, in case their run never gets to commit them."""
        if read(self._credit) != (text := attribution.model_dump_json()):
            write(self._credit, text)

    async def tree(self, *, build_output: bool = True) -> str:
        """The files as they would be committed now. Looking does not make git track any."""
        if not self.paths.is_checked_out:
            return await self.git("rev-parse", "HEAD^{tree}")
        with self.git.draft_index(copy=True) as draft:
            linked = self.paths.submodules.get()
            return await files.snapshot(draft, self._root, linked, build_output=build_output)

    async def commit(
        self, attribution: Attribution, prefix: str = "", *, build_output: bool = True
    ) -> None:
        """Commit the files, if any has changed."""
        if not self.paths.is_checked_out:
            return
        linked = self.paths.submodules.get()
        tree = await files.snapshot(self.git, self._root, linked, build_output=build_output)
        if changed := await self.git.changes("HEAD", tree):
            commit = await self.next_commit(tree, attribution.message([*changed], prefix))
            await self.git("update-ref", "HEAD", commit)
            await self.show()
        if linked:
            self.paths.submodules.set(await submodules.links(self.git, "HEAD"))

    async def next_commit(self, tree: str, message: str, *merged: str) -> str:
        """Make the commit that follows HEAD, without moving the branch.

        A merge that still holds conflict markers was never published, so it is replaced.
        """
        parents = ["HEAD"]
        if await self.with_markers():
            listed, earlier = (await self.git("log", "-1", "--format=%P%n%B")).split("\n", 1)
            parents, message = listed.split(), joined(earlier, message)
        return await self.git.commit(tree, message, *parents, *merged)

    async def with_markers(self) -> list[str]:
        """The files in HEAD that hold the conflict markers of one of our merges."""
        if not (paths := literally(self.conflicts.get())):
            return []
        search = ("-l", f"^{OUR_MARKER}", "HEAD", "--", *paths)
        found = await self.git.fields("grep", *search, may_fail=True)
        return [line.removeprefix("HEAD:") for line in found]

    async def written_in_submodules(self) -> list[str]:
        """The files that were added or changed inside submodules, which no commit can hold."""
        return await self._submodules.written() if self.paths.is_checked_out else []

    async def kept_and_ignored(self) -> list[str]:
        """The files that the agent wrote on purpose and that no commit holds."""
        return await files.ignored(self.git, self.paths.kept.get())

    async def finish(self, attribution: Attribution) -> None:
        """Commit the work of a run that has come to its end."""
        await self.commit(attribution)
        self.close()
        if self.paths.is_checked_out and self.paths.submodules.get():
            await self._submodules.restore()

    def close(self) -> None:
        """Note that the run has ended with nothing left to commit."""
        self._credit.unlink(missing_ok=True)

    async def commit_unfinished(self) -> None:
        """Commit what a run has left, under that run's names.

        New build output is left out, because no model has been warned of it yet.
        """
        await self.commit(self._last_attribution(), UNFINISHED, build_output=False)

    async def mark(self, plan: Plan) -> None:
        """Make the checkpoint of a plan. A repeat does nothing."""
        if all(one.id != plan.id for one in await self.checkpoints.newest_first()):
            with suppress(GitError):  # the plan may be to mend the cause
                await self.commit_unfinished()
            await self.checkpoints.add(plan)

    async def go_back(self, target: Checkpoint, attribution: Attribution) -> None:
        """Undo by a new commit, so that nothing is lost and no push ever needs force."""
        await self.commit_unfinished()
        message = attribution.model_copy(update={"title": target.title}).message(prefix="Undo: ")
        await self.move(await self.git.commit(target.tree, message, "HEAD"), self.base)
        await self.checkpoints.drop_from(target)

    async def move(self, commit: str, base: str, name: str | None = None) -> None:
        """Put the branch, or a new one called `name`, and the files at `commit`."""
        if self._deferred.exists():
            await self._point(name or self.name, commit, base)
            await self._write_first_files()
            return
        async with files.still_ignoring(self.git):
            self._ready.unlink(missing_ok=True)
            await self._point(name or self.name, commit, base)
            await self.check_out()

    async def check_out(self) -> None:
        """Make all files match the branch's last commit."""
        self._ready.unlink(missing_ok=True)
        self._deferred.unlink(missing_ok=True)
        self._root.mkdir(exist_ok=True)
        self.git.pin_attributes()
        remote = self.paths.remote
        sources = [await self.git("rev-parse", self.base)]
        published = remote.last_fetch.branches.get(self.name)
        if published and await self.git.contains("HEAD", published):  # others may have added to it
            sources.append(published)
        missing = dict.fromkeys([line for one in sources for line in await remote.download(one)])
        await self._submodules.check_out(again=not self._is_whole)
        self.paths.submodules.set(await submodules.links(self.git, "HEAD"))
        write(self._missing, "\n".join(missing))
        await self.show()
        self._ready.touch()

    async def show(self) -> None:
        """Bring the agent's `.git` up to date with the branch and the last fetch."""
        if not self._deferred.exists():
            await files.show(self.git, self._root, await self._view(await self._head()))

    async def export(self, commit: str, folder: Path) -> None:
        """Write exactly the files of `commit` into an empty folder, with a `.git` to read."""
        folder.mkdir(parents=True, exist_ok=True)
        git = self.git.using(GIT_WORK_TREE=folder)
        with git.draft_index() as outer, git.draft_index() as inner:
            await outer("read-tree", "--reset", "-u", commit)
            if entries := await submodules.files_of(git, commit):
                await inner("read-tree", "--reset", "-u", await git.make_tree(entries))
            view = await self._view(await git("rev-parse", commit))
            view.write(folder / ".git", outer.index)

    async def remove_files(self) -> None:
        """Free the disk of all that a commit can bring back, and of build output."""
        await self.commit_unfinished()
        if not self._root.is_dir():
            return
        if await self.written_in_submodules():
            raise GitError("files were written inside a submodule")
        if self.paths.is_checked_out:
            self.paths.kept.set(await self.kept_and_ignored())
        self._ready.unlink(missing_ok=True)
        write(self._deferred, "")
        beside = (self.paths.environment, self.paths.home)
        await files.clear(self.git, self._root, self.paths.kept.get(), beside)

    async def _create(self, thread_id: str, start: str | None) -> None:
        await self.git.create()
        own, mirror = self.paths.stores
        write(self._deferred, "")
        write(own / "info/alternates", f"{os.path.relpath(mirror, own)}\n")
        start = start or await self.git.commit(await self.git("mktree"), "Start the repository\n")
        await self.move(start, start, _name_for(thread_id))

    async def _follow(self, thread_id: str, default: str, published: str | None) -> None:
        """Move to the default branch's commit, unless the branch has work that is not merged."""
        git, is_new_thread = self.git, not self.is_for(thread_id)
        head, base = await self._head(), await git.commit_at(self.base)
        if default == base and not is_new_thread:
            return
        # The answer stays the same until one of these moves, or the forge reports a merge.
        compared, unmerged = f"{head} {base} {default} {published}", git.directory / "unmerged"
        if read(unmerged) == compared and not (git.directory / "merged").exists():
            return
        if not await self._is_clean() or await self._head() != head:  # that committed more work
            return
        tips = {head, published or head}
        if published and published != head and await git.contains(published, head):
            tips = {published}
        if not all([await self._has_landed(tip, default) for tip in tips]):
            write(unmerged, compared)
            return
        if is_new_thread:
            await self.move(default, default, _name_for(thread_id))
            return
        # After a squash the old branch cannot reach the new commit without force.
        tips.discard(base)
        is_behind = all([await git.contains(default, tip) for tip in tips])
        name = self.name if is_behind else _name_for(f"{thread_id} {default}")
        await self.checkpoints.note_landed()
        await self.checkpoints.take_in(head, default, Checkpoints(git, name))
        await self.move(default, default, name)

    async def _has_landed(self, commit: str, default: str) -> bool:
        merged = read(self.git.directory / "merged")
        if merged and await self.git.resolve(merged) and await self.git.contains(merged, commit):
            return True
        return await merging.has_landed(self.git, commit, default, self.base)

    async def _is_clean(self) -> bool:
        """Commit what is left, and say whether a checkout would now overwrite nothing."""
        try:
            await self.commit_unfinished()
            return not await self.written_in_submodules()
        except GitError:
            return False

    async def _point(self, name: str, commit: str, base: str) -> None:
        await self.git.set_refs({f"refs/heads/{name}": commit, f"refs/bases/{name}": base})
        if name != self.name:
            await self.git("symbolic-ref", "HEAD", f"refs/heads/{name}")
            self.conflicts.set(())

    async def _write_first_files(self) -> None:
        if read(self._deferred) == (head := await self._head()):
            return
        if (entries := await first_files.find(self.git)) is None:
            await self.check_out()
            return
        self._root.mkdir(exist_ok=True)
        if entries or self.git.index.exists():
            await self.git("read-tree", "--reset", "-u", await self.git.make_tree(entries))
        write(self._deferred, head)

    async def _head(self) -> str:
        return await self.git.commit_at(f"refs/heads/{self.name}")

    async def _view(self, head: str) -> files.View:
        remote = self.paths.remote
        fetched = remote.last_fetch
        base = await self.git.commit_at(self.base)
        default = {fetched.default: fetched.tip} if fetched.default and fetched.tip else {}
        heads = {"base": base, **default, self.name: head}
        return files.View(self.name, heads, remote.refs, fetched.default, self.paths.stores)

    def _last_attribution(self) -> Attribution:
        return Attribution.model_validate_json(read(self._credit) or "{}")


def _name_for(seed: str) -> str:
    return PREFIX + hashlib.sha256(seed.encode()).hexdigest()[:10]
