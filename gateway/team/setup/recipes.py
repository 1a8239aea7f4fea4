"""What prepares and checks a repository, and the `setups` table of approved proposals."""

import hashlib
import json

from gateway.controller.records import Record
from gateway.storage import Storage, Transaction
from gateway.team.repository.remote import Remote

_FIND = "SELECT body FROM setups WHERE place = ? AND repository = ?"
_DROP = "DELETE FROM setups WHERE place = ? AND repository = ?"
_SAVE = """
    INSERT INTO setups (place, repository, body) VALUES (?, ?, ?)
    ON CONFLICT (place, repository) DO UPDATE SET body = excluded.body"""


class Recipe(Record):
    """A set-up command, and the checks that can run once it has."""

    setup: str = ""
    checks: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()  # open to `setup` alone, besides the operator's
    variables: tuple[str, ...] = ()  # the names of the credentials that `setup` is given

    @property
    def digest(self) -> str:
        """Equal for recipes that may share a cache."""
        terms = json.dumps([self.setup, sorted(self.hosts), sorted(self.variables)])
        return hashlib.sha256(terms.encode()).hexdigest()[:12]


class Recipes:
    """The recipe of one place for one repository."""

    def __init__(self, storage: Storage, place: str, remote: Remote) -> None:
        self._storage, self._given, self._key = storage, remote.table, (place, remote.url)
        # Both as of the last call of `current`.
        self.last_read = Recipe()
        self.is_proposed = False  # the recipe is an approved proposal, and not the operator's

    @property
    def takes_proposals(self) -> bool:
        """Whether the operator has left the set-up for the agent to work out."""
        return self._given.setup is None

    async def current(self) -> Recipe:
        """What the operator gave, and for the rest what was last approved here."""
        given, row = self._given, None
        if self.takes_proposals:
            row = await self._storage.database.fetch_one(_FIND, *self._key)
        if row:
            recipe = Recipe.model_validate_json(row["body"])
        else:
            recipe = Recipe(setup=(given.setup or "").strip(), variables=given.setup_env)
        if given.checks is not None:
            recipe = recipe.model_copy(update={"checks": given.checks})
        self.last_read, self.is_proposed = recipe, bool(row)
        return recipe

    def approve(self, tx: Transaction, recipe: Recipe) -> None:
        """Keep a proposal, in place of any earlier one."""
        tx.execute(_SAVE, *self._key, recipe.model_dump_json())

    def drop(self, tx: Transaction) -> None:
        """Forget the approved proposal."""
        tx.execute(_DROP, *self._key)
