"""A workspace that is a conversation's checkout."""

import os
import re
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from gateway.controller.records import Record
from gateway.controller.tool_context import ToolContext
from gateway.team.repository import files
from gateway.team.repository.branch import Branch, CheckoutPaths
from gateway.team.repository.git import GitError
from gateway.tools.sandbox.sandbox import Sandbox
from gateway.tools.tool import ToolError
from gateway.tools.workspace.workspace import Workspace

# The names that git refuses to track, since some file system takes them for `.git`.
_GIT_DIRECTORY = re.compile(r"(\.git|git~1)[. ]*([:\\].*)?", re.IGNORECASE)
_MANY_FILES = 200


class CheckResult(Record):
    """How one of the repository's checks went."""

    command: str
    status: int | None  # None if it could not run, or was stopped
    output: str = ""
    caveat: str = ""  # for people too: why it may have failed through no fault of the commit

    @property
    def sign(self) -> str:
        """A mark for passed or failed."""
        return "✅" if self.status == 0 else "❌"

    @property
    def outcome(self) -> str:
        """The result in words."""
        return "did not run to its end" if self.status is None else f"exit status {self.status}"


def caveats(checks: Iterable[CheckResult]) -> list[str]:
    """What may explain the failures among `checks`, each thing once."""
    return [*dict.fromkeys(one.caveat for one in checks if one.caveat and one.status != 0)]


class Checkout(Workspace):
    """A conversation's own files, on its own branch. Its methods raise `ToolError`."""

    def __init__(self, paths: CheckoutPaths, *, sandbox: Sandbox, **options: Any) -> None:
        with_history = replace(sandbox, read_only=(*sandbox.read_only, *paths.stores))
        super().__init__(paths.name, paths.root, sandbox=with_history, shared=False, **options)
        self.paths = paths
        self.stores = paths.stores  # a command must be able to read these to use git
        self._clutter: str | None = ""  # None when the files have to be counted again

    async def init(self) -> None:
        """Make no files yet: a platform is waiting for its acknowledgement. A tool brings them."""
        self.is_ready = True

    def why_read_only(self, relative: PurePosixPath) -> str | None:
        """Refuse the paths whose content no commit could hold."""
        if any(_GIT_DIRECTORY.fullmatch(part) for part in relative.parts):
            return f"Not changed: git refuses the name {relative}, so it could never be committed."
        for path in self.paths.submodules.get():
            if relative.is_relative_to(path):
                return f"Not changed: {path} is a submodule, whose files no commit here can hold."
        return None

    async def after_write(self, relative: PurePosixPath) -> str:
        """Keep the file from passing for build output, and say so if it will never be committed."""
        async with self._branch() as branch:
            is_ignored = await files.ignored(branch.git, [path := str(relative)])
            if is_ignored or files.BUILD_OUTPUT.search(path):
                self.paths.kept.set([*self.paths.kept.get(), path])
        if not is_ignored:
            return ""
        return "Git ignores this path: the file stays here, but is never committed or published."

    def may_have_changed(self, *, by_command: bool) -> None:
        """Note that `clutter` may be out of date. An edit can only end it, through `.gitignore`."""
        if by_command or self._clutter:
            self._clutter = None

    async def clutter(self) -> str:
        """A warning for the model if the next commit would take what looks like build output."""
        if self._clutter is None:
            self._clutter = ""
            with suppress(ToolError):
                async with self._branch() as branch:
                    self._clutter = _clutter(await files.untracked(branch.git))
        return self._clutter

    async def base(self) -> str:
        """The newest commit of the default branch that this branch contains."""
        async with self._branch() as branch:
            return await branch.git("rev-parse", branch.base)

    async def files(self, commit: str | None) -> dict[str, str]:
        """An id for the content at each path of `commit`, or of the files as they are now."""
        async with self._branch() as branch:
            entries = await branch.git.entries(commit or await branch.tree())
        return {path: entry.id for path, entry in entries.items()}

    async def export(self, commit: str, folder: Path) -> None:
        """Write exactly the files of `commit` into an empty folder, with a `.git` to read."""
        async with self._branch() as branch:
            await branch.export(commit, folder)

    async def never_commit(self, paths: Iterable[str]) -> None:
        """Replace the list of what set-up made, which stays out of every commit."""
        async with self._branch() as branch:
            files.generated(self.paths.directory).set(paths)
            await branch.show()

    @asynccontextmanager
    async def _branch(self) -> AsyncIterator[Branch]:
        try:
            async with self.paths.branch() as branch:
                yield branch
        except GitError as error:
            raise ToolError(f"The checkout cannot be used: {error}") from None


def checkout_of(context: ToolContext) -> Checkout:
    """The checkout of a tool that is offered only where there is a repository."""
    assert isinstance(context.workspace, Checkout)
    return context.workspace


def _clutter(new: list[str]) -> str:
    if len(new) < _MANY_FILES and not (new := [*filter(files.BUILD_OUTPUT.search, new)]):
        return ""
    folders = Counter(os.path.dirname(path).partition("/")[0] or "." for path in new)
    listed = ", ".join(f"{count:,} in {name}/" for name, count in folders.most_common(3))
    return (
        f"Warning: {len(new):,} new files will be committed ({listed}). If they are dependencies "
        "or build output, add them to .gitignore or delete them before you finish or publish."
    )
