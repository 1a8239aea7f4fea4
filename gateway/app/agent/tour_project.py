"""The sample project that the tour works on, so that it never touches the operator's own."""

import os
import re
import subprocess
from pathlib import Path

from gateway.app.agent.tour import CHECK, FILES
from gateway.app.config.file import Config
from gateway.app.config.settings import Settings
from gateway.controller.core.extension import Extension, Halt
from gateway.controller.core.lease import RunLease
from gateway.team.repository.checkout import Checkout
from gateway.team.repository.git import Entry, GitError, locked
from gateway.team.settings import Repository

_OLDEST_GIT = (2, 38)
# With a fixed date, a repository that is made again has the commit that its branches started from.
_DATE = "2026-01-01T00:00:00Z"


def confined(settings: Settings, config: Config) -> tuple[Settings, Config]:
    """The settings with no shared workspace, and no repository but the sample, if git works."""
    sample = Repository(url=str(_origin(settings)), branch="main", setup="", checks=(CHECK,))
    places = {
        name: table.model_copy(update={"repository": None}) for name, table in config.places.items()
    }
    changes = {"repository": sample if _has_git() else Repository(), "places": places}
    return settings.model_copy(update={"workspace": None}), config.model_copy(update=changes)


class SampleProject(Extension):
    """Makes the project when a run needs it. It must come before the repository's extensions."""

    def __init__(self, settings: Settings) -> None:
        self._origin = _origin(settings)

    async def begin(self, lease: RunLease) -> None:
        """Commit the files to the sample repository, or without git put them in the workspace."""
        workspace = lease.core.workspace
        if isinstance(workspace, Checkout):
            try:
                await self._commit()
            except GitError as error:
                raise Halt(f"I could not make the tour's sample repository: {error}") from None
        elif workspace.root:
            for name, text in FILES.items():
                if not os.path.lexists(path := workspace.root / name):
                    path.write_text(text)

    async def _commit(self) -> None:
        async with locked(self._origin, {}) as git:
            await git.create()
            if await git.resolve("refs/heads/main"):
                return
            entries = {
                name: Entry("100644", await git("hash-object", "-w", "--stdin", stdin=text))
                for name, text in FILES.items()
            }
            dated = git.using(GIT_AUTHOR_DATE=_DATE, GIT_COMMITTER_DATE=_DATE)
            commit = await dated.commit(await git.make_tree(entries), "Split a bill")
            await git.set_refs({"refs/heads/main": commit})


def _origin(settings: Settings) -> Path:
    return settings.data_dir / "tour" / "bills.git"


def _has_git() -> bool:
    try:
        said = subprocess.run(["git", "--version"], capture_output=True, text=True).stdout
    except OSError:
        return False
    return tuple(map(int, re.findall(r"\d+", said)[:2])) >= _OLDEST_GIT
