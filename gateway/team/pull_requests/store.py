"""The `pull_requests` table: a row for each pull request that a conversation waits on."""

from gateway.controller.records import Record
from gateway.storage import Database, Transaction

UNOPENED = 0  # the number of a pull request that `publish` is about to open

Key = tuple[str, str, int]  # site, branch and number

_KEY = "site = ? AND branch = ? AND number = ?"
_SAVE = """
    INSERT INTO pull_requests (site, branch, number, scope, body) VALUES (?, ?, ?, ?, ?)
    ON CONFLICT (site, branch, number) DO UPDATE SET body = excluded.body"""


class Watch(Record):
    """What the conversation has been told of one pull request. It holds nobody's words."""

    site: str  # a `Site.key`
    branch: str
    number: int
    resource_id: str
    scope: str
    commit: str  # the head when it was last seen
    active_at: float  # when it was last published or had news
    seen: frozenset[str] = frozenset()  # the ids of comments, whether they were heard or not
    failed: frozenset[str] = frozenset()  # the checks that were reported as failed at `commit`
    conflicts: bool = False  # a conflict was reported at `commit`
    has_trouble: bool = False  # this conversation was told that the forge cannot be polled

    @property
    def key(self) -> Key:
        """The row's primary key."""
        return self.site, self.branch, self.number

    @property
    def unopened_key(self) -> Key:
        """The key that it had before its pull request was opened."""
        return self.site, self.branch, UNOPENED


async def of_site(database: Database, site: str) -> list[Watch]:
    """Every watch on one repository."""
    rows = await database.fetch("SELECT body FROM pull_requests WHERE site = ?", site)
    return [Watch.model_validate_json(row["body"]) for row in rows]


async def is_any(tx: Transaction, site: str) -> bool:
    """Whether anything is watched on the repository."""
    return bool(await tx.fetch("SELECT 1 FROM pull_requests WHERE site = ? LIMIT 1", site))


async def is_known(database: Database, watch: Watch) -> bool:
    """Whether the pull request is watched already, under its number or as about to be opened."""
    sql = "SELECT 1 FROM pull_requests WHERE site = ? AND branch = ? AND number IN (?, ?)"
    return bool(await database.fetch(sql, *watch.key, UNOPENED))


async def find(tx: Transaction, key: Key) -> Watch | None:
    """The watch with this key."""
    row = await tx.fetch_one(f"SELECT body FROM pull_requests WHERE {_KEY}", *key)
    return Watch.model_validate_json(row["body"]) if row else None


def save(tx: Transaction, watch: Watch) -> None:
    """Add or replace a watch. Its count of rounds stays."""
    tx.execute(_SAVE, *watch.key, watch.scope, watch.model_dump_json())


def remove(tx: Transaction, key: Key) -> None:
    """End a watch."""
    tx.execute(f"DELETE FROM pull_requests WHERE {_KEY}", *key)


async def rounds(tx: Transaction, watch: Watch) -> int:
    """How many times there has been news since a person last spoke."""
    rows = await tx.fetch(f"SELECT rounds FROM pull_requests WHERE {_KEY}", *watch.key)
    return int(rows[0]["rounds"])


def count_round(tx: Transaction, watch: Watch) -> None:
    """There is news once more, with no word from a person."""
    tx.execute(f"UPDATE pull_requests SET rounds = rounds + 1 WHERE {_KEY}", *watch.key)


def reset_rounds(tx: Transaction, scope: str) -> None:
    """A person has spoken, in this conversation or on one of its pull requests."""
    tx.execute("UPDATE pull_requests SET rounds = 0 WHERE scope = ? AND rounds > 0", scope)


def forget(tx: Transaction, scope: str | None) -> None:
    """End a conversation's watches. A repository's timer ends by itself with its last watch."""
    tx.execute("DELETE FROM pull_requests WHERE scope = ?", scope)
