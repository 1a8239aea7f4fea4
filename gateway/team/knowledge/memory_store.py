"""The `memories` table: the facts that were approved for each place."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

from gateway.storage import Database, Transaction

_COLUMNS = "id, place, scope, person, text, at"


@dataclass(frozen=True)
class Remembered:
    """One fact."""

    id: str
    place: str
    scope: str  # of the conversation that it came from
    person: str | None  # whose request it came from
    text: str
    at: float


async def of_place(source: Database | Transaction, ids: Sequence[str]) -> list[Remembered]:
    """The facts of the place that has had these ids, oldest first."""
    sql = f"SELECT {_COLUMNS} FROM memories WHERE place IN ({', '.join('?' * len(ids))})"
    facts = (Remembered(**row) for row in await source.fetch_few(sql, *ids))
    return sorted(facts, key=lambda fact: (fact.at, fact.id))


def add(tx: Transaction, fact: Remembered) -> None:
    """Keep a fact."""
    tx.execute(f"INSERT INTO memories ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?)", *astuple(fact))


def remove(tx: Transaction, id: str) -> None:
    """Drop a fact."""
    tx.execute("DELETE FROM memories WHERE id = ?", id)


def forget_conversation(tx: Transaction, scope: str | None) -> None:
    """Drop the facts that came from a conversation."""
    tx.execute("DELETE FROM memories WHERE scope = ?", scope)


def forget_person(tx: Transaction, person: str) -> None:
    """Drop the facts that came from a person's requests."""
    tx.execute("DELETE FROM memories WHERE person = ?", person)
