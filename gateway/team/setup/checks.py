"""Runs a repository's checks where nothing that a thread left behind can affect them."""

import asyncio
from pathlib import Path

from gateway.team import disk
from gateway.team.repository.checkout import CheckResult
from gateway.team.setup import placement
from gateway.team.setup.capture import Manifest
from gateway.team.setup.checkout import PreparedCheckout, SetupFailed, prepared_checkout_of
from gateway.team.setup.recipes import Recipe
from gateway.tools.tool import CallContext, ToolError

_OWN_DEPENDENCIES = (
    "This commit changes files that list dependencies. Checks run offline, with only what set-up "
    "installs from the default branch, so one that needs a new dependency fails until that is "
    "merged."
)
_NO_SANDBOX = "Checks run only in the sandbox, which is off."
_NO_SETUP = "Set-up failed, so no check could run."


async def run_checks(commit: str, context: CallContext) -> list[CheckResult]:
    """Run the checks, in order, on a fresh copy of `commit` and of the set-up cache.

    If they cannot be run, each has no status, and its output or its caveat says why.
    """
    checkout = prepared_checkout_of(context)
    recipe, parent = await checkout.recipes.current(), checkout.paths.environment
    if not recipe.checks:
        return []
    try:
        await checkout.sandbox.require_backend()
        if not checkout.sandbox.is_active:
            return _not_run(recipe, caveat=_NO_SANDBOX)
        async with disk.lock(parent / "checks.lock"), disk.scratch(parent, "checks") as folder:
            root = folder / checkout.paths.root.name
            caveat = await _fill(root, checkout, recipe, commit, context)
            workspace, results = checkout.workspace_at(root), []
            for command in recipe.checks:
                result = await workspace.run(command, trial=True, in_place=True, output_to=checkout)
                results.append(
                    CheckResult(
                        command=command, status=result.status, output=result.text, caveat=caveat
                    )
                )
            return results
    except SetupFailed as error:
        return _not_run(recipe, str(error), _NO_SETUP)
    except (ToolError, OSError) as error:
        return _not_run(recipe, str(error))


def _not_run(recipe: Recipe, output: str = "", caveat: str = "") -> list[CheckResult]:
    return [
        CheckResult(command=one, status=None, output=output, caveat=caveat) for one in recipe.checks
    ]


async def _fill(
    root: Path, checkout: PreparedCheckout, recipe: Recipe, commit: str, context: CallContext
) -> str:
    """Write the commit and the cache to `root`. Returns what may explain a failed check."""
    if not recipe.setup:
        await checkout.export(commit, root)
        return ""
    base = await checkout.base()
    key = await checkout.cache_key(recipe, base)
    copy = await checkout.take_copy(recipe, base, key, root.parent, context)
    await asyncio.to_thread(placement.relocate, copy, root)
    # Only now, so that every file is newer than anything that set-up built from it.
    await checkout.export(commit, root)
    made = placement.vacant(Manifest.read(copy).paths, await checkout.files(commit))
    placement.move_in(copy, root, made, outdated=())
    return "" if key == await checkout.cache_key(recipe, commit) else _OWN_DEPENDENCIES
