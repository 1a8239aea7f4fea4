"""A checkout that is set up before its first command."""

import asyncio
import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from gateway.controller.records import Record
from gateway.facts import Fact
from gateway.team import disk
from gateway.team.repository import files
from gateway.team.repository.branch import CheckoutPaths
from gateway.team.repository.checkout import Checkout
from gateway.team.repository.git import GitError, read, write
from gateway.team.setup import dependencies, placement
from gateway.team.setup.cache import SetupCache
from gateway.team.setup.capture import HOME, Manifest, capture, listing
from gateway.team.setup.credentials import credentials
from gateway.team.setup.recipes import Recipe, Recipes
from gateway.tools.context import WorkspaceContext
from gateway.tools.network.proxy import advice
from gateway.tools.network.routing import refusal_auditor
from gateway.tools.sandbox.sandbox import Sandbox
from gateway.tools.tool import CallContext, ToolError
from gateway.tools.workspace.runner import NEEDS_BUBBLEWRAP, Result
from gateway.tools.workspace.workspace import Workspace

_FAILURE_KEPT = 6000  # characters in the audit trail, from the end of a failed set-up's output
_PATHS_NAMED = 10
_LONGEST_SCRIPT = 100_000  # bytes; a larger file is not searched for the names of others


@dataclass(frozen=True, kw_only=True)
class SetupChanged(Fact):
    """A set-up was approved, dropped, cleared, ran or failed."""

    kind = "setup"
    command: str
    output: str = ""  # of a failure


class SetupFailed(ToolError):
    """There is no set-up to copy. The text says why."""


class _Placed(Record):
    """Which cache entry a checkout has a copy of, and what that was chosen for."""

    key: str = ""
    recipe: str = ""
    base: str = ""


class PreparedCheckout(Checkout):
    """A checkout with a home folder beside its files, since many tools install there."""

    def __init__(
        self,
        paths: CheckoutPaths,
        recipes: Recipes,
        cache: SetupCache,
        *,
        sandbox: Sandbox,
        **options: Any,
    ) -> None:
        super().__init__(paths, sandbox=_with_home(sandbox, paths.root), **options)
        self.recipes, self.cache, self._options = recipes, cache, options
        self._failed: set[str] = set()  # cache keys, until the run ends

    async def before_command(self, context: CallContext) -> str:
        """Bring in what set-up makes, if it is not here yet.

        A failure does not hold the command back, since the task may be to mend the set-up.
        """
        recipe = await self.recipes.current()
        if not recipe.setup:
            return ""
        try:
            async with disk.lock(self.paths.environment / "files.lock"):
                return await self._prepare(recipe, context)
        except (SetupFailed, OSError) as error:
            return f"[Set-up failed.]\n{error}\n[Your command ran without it:]"

    async def _prepare(self, recipe: Recipe, context: CallContext) -> str:
        record, base = self.paths.environment / "placed.json", await self.base()
        placed = _Placed.model_validate_json(read(record) or "{}")
        root, had = self.paths.root, files.generated(self.paths.directory).get()
        if had and not any(os.path.lexists(root / path) for path in had):
            placed = _Placed()  # all of it has been deleted, by `git clean` perhaps
        if (placed.recipe, placed.base) == (recipe.digest, base):
            return ""
        wanted = _Placed(key=await self.cache_key(recipe, base), recipe=recipe.digest, base=base)
        made = None
        if wanted.key != placed.key:
            async with disk.scratch(self.paths.environment, "incoming") as folder:
                copy = await self.take_copy(recipe, base, wanted.key, folder, context)
                record.unlink(missing_ok=True)
                made = await self._move_in(copy, base, had)
        write(record, wanted.model_dump_json())
        return "" if made is None else _prepared(made)

    async def _move_in(self, copy: Path, base: str, had: list[str]) -> list[str]:
        """Returns the paths that the checkout has gained. After a kill this is done again."""
        root, ours, theirs = self.paths.root, await self.files(None), await self.files(base)
        made = placement.vacant(Manifest.read(copy).paths, ours)
        await asyncio.to_thread(placement.relocate, copy, root)
        await self.never_commit([*had, *made])
        written = {path for path in self.paths.kept.get() if os.path.lexists(root / path)}
        placement.move_in(copy, root, {*made} - written, {*placement.vacant(had, ours)} - written)
        placement.touch(root, (path for path, id in ours.items() if theirs.get(path) != id))
        if set(had) - set(made):
            await self.never_commit(made)
        return made

    async def cache_key(self, recipe: Recipe, commit: str) -> str:
        """Names the cache entry for a recipe and the dependencies that `commit` lists."""
        listed = await self.files(commit)

        async def text_of(path: str) -> str:
            async with self._branch() as branch:
                with suppress(GitError):  # a submodule has no blob
                    if int(await branch.git("cat-file", "-s", listed[path])) <= _LONGEST_SCRIPT:
                        return await branch.git("cat-file", "blob", listed[path])
            return ""

        inputs = await dependencies.digest(recipe.setup, listed, text_of)
        # An environment that was built with another toolchain would not run.
        terms = os.fsencode(f"{inputs} {os.environ.get('PATH')} {self.sandbox.is_active}")
        return f"{recipe.digest}-{hashlib.sha256(terms).hexdigest()[:16]}"

    async def take_copy(
        self, recipe: Recipe, base: str, key: str, folder: Path, context: CallContext
    ) -> Path:
        """A private copy of the cache, in `folder`. People are told of a failure once in a run."""
        if key in self._failed:
            raise SetupFailed("It is not tried again in this run. Its output is further up.")
        try:
            await self.cache.take(key, folder / "copy", partial(self._build, recipe, base, context))
        except (ToolError, OSError) as error:
            self._failed.add(key)
            output = str(error)
            await context.run.hold(self._forget_failures)
            ending = output[-_FAILURE_KEPT:]
            await context.run.record(
                SetupChanged(outcome="failed", command=recipe.setup, output=ending)
            )
            raise SetupFailed(output) from None
        return folder / "copy"

    async def _build(self, recipe: Recipe, base: str, context: CallContext, folder: Path) -> Path:
        """Run set-up on the default branch's files. Nothing of this thread's is among them."""
        root = folder / self.paths.root.name
        await self.export(base, root)
        (folder / HOME).mkdir()
        before = await asyncio.to_thread(listing, root)
        secrets = credentials(recipe.setup, recipe.variables, self.paths.remote.env)
        result = await self.workspace_at(root, recipe.variables).run(
            recipe.setup, hosts=recipe.hosts, on_refusal=refusal_auditor(context), output_to=self
        )
        if result.status != 0:
            raise ToolError("\n".join(filter(None, (result.text, self._remedy(recipe, result)))))
        await asyncio.to_thread(capture, root, before, secrets, folder / "made")
        await context.run.record(SetupChanged(outcome="ran", command=recipe.setup))
        return folder / "made"

    def _remedy(self, recipe: Recipe, result: Result) -> str:
        sandbox = self.sandbox
        if unset := [name for name in recipe.variables if name not in self.paths.remote.env]:
            return f"[The operator's setup_env names {', '.join(unset)}, which is not set.]"
        if sandbox.is_active and not (sandbox.network or sandbox.can_filter_hosts):
            return f"[Set-up had no network: reaching hosts needs {NEEDS_BUBBLEWRAP}.]"
        if self.recipes.takes_proposals:
            return advice(result.refused, "call propose_setup again, adding")
        return advice(result.refused, "ask the operator to add to [sandbox]")

    def workspace_at(self, root: Path, variables: tuple[str, ...] = ()) -> Workspace:
        """For a folder that is laid out like the checkout. It gets none of `pass_env`."""
        sandbox = _with_home(replace(self.sandbox, pass_env=variables), root)
        return Workspace(self.id, root, sandbox=sandbox, shared=False, **self._options)

    async def _forget_failures(self) -> None:
        self._failed.clear()


def prepared_checkout_of(context: CallContext) -> PreparedCheckout:
    """The checkout of a tool that is offered only where there is a repository."""
    assert isinstance(context, WorkspaceContext) and isinstance(context.workspace, PreparedCheckout)
    return context.workspace


def _with_home(sandbox: Sandbox, root: Path) -> Sandbox:
    """With no sandbox, commands keep the user's own home, as the programs there expect."""
    return sandbox if sandbox.mode == "off" else replace(sandbox, home=root.parent / HOME)


def _prepared(made: list[str]) -> str:
    if not made:
        return "[Set-up is done.]"
    named = ", ".join(made[:_PATHS_NAMED]) + " and more" * (len(made) > _PATHS_NAMED)
    return f"[Set-up is done. It made {named}, which no commit takes.]"
