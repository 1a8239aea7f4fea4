"""Gives conversations their checkouts, and tells the model and the people about set-up."""

from collections.abc import Sequence
from typing import Any

from gateway.chat.markdown import code_block
from gateway.chat.outbox.store import Outbox
from gateway.controller.core.extension import Extension
from gateway.controller.core.lease import RunLease
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.facts import Fact
from gateway.masking import mask
from gateway.storage import Storage
from gateway.tasks import Tasks
from gateway.team.repository.branch import CheckoutPaths
from gateway.team.setup.cache import SetupCache
from gateway.team.setup.checkout import PreparedCheckout, SetupChanged
from gateway.team.setup.recipes import Recipes

_LINES_SHOWN, _LINE_LENGTH, _CHARACTERS_SHOWN = 12, 300, 1200  # of a failure's output
_NONE_YET = (
    "No set-up is kept for this repository, so none of its dependencies is installed. Before you "
    "need them or change code, work out its set-up and checks from its files (manifests, lock "
    "files, CI) and call propose_setup."
)


class Setups(Extension):
    """Takes part in the runs of every conversation that has a checkout."""

    def __init__(self, storage: Storage, outbox: Outbox, tasks: Tasks) -> None:
        self._storage, self._outbox, self._tasks = storage, outbox, tasks

    def checkout(self, paths: CheckoutPaths, place: str, **options: Any) -> PreparedCheckout:
        """The workspace of a conversation in `place`. The options are those of `Workspace`."""
        recipes = Recipes(self._storage, place, paths.remote)
        cache = SetupCache(paths.remote.folder / "setup", self._tasks)
        return PreparedCheckout(paths, recipes, cache, **options)

    async def begin(self, lease: RunLease) -> None:
        """Read the recipe, which another thread may have changed."""
        if isinstance(checkout := lease.core.workspace, PreparedCheckout):
            await checkout.recipes.current()

    async def situation(self, lease: RunLease) -> Sequence[str]:
        """Tell the model how the checkout is prepared and checked, or that it must find out."""
        if not isinstance(checkout := lease.core.workspace, PreparedCheckout):
            return ()
        recipe, lines = checkout.recipes.last_read, []
        if recipe.setup:
            lines.append(
                f"Set-up runs by itself before your first command, so do not run it: {recipe.setup}"
            )
        if recipe.checks:
            lines.append(f"Checks, run offline before publishing: {' ; '.join(recipe.checks)}")
        if checkout.recipes.takes_proposals and not checkout.recipes.is_proposed:
            lines.append(_NONE_YET)
        return [mask(line) for line in lines]

    def on_fact(self, change: UnitOfWork, fact: Fact) -> None:
        """Show people the output of a set-up that failed."""
        if isinstance(fact, SetupChanged) and fact.outcome == "failed":
            ending = code_block(_ending(fact.output))
            self._outbox.reply(change, f"⚠️ Set-up failed. Its output ends:\n{ending}")


def _ending(output: str) -> str:
    """The last lines, few and short enough for one post on any platform."""
    lines = [line for line in output.splitlines() if line.strip()][-_LINES_SHOWN:]
    lines = [line if len(line) <= _LINE_LENGTH else f"{line[:_LINE_LENGTH]}…" for line in lines]
    while sum(map(len, lines)) > _CHARACTERS_SHOWN:
        del lines[0]
    return "\n".join(lines)
