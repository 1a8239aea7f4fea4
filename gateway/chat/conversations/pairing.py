"""The tables `pairings` and `members`: a stranger gets a code, and an operator confirms it."""

import secrets
import time
from dataclasses import dataclass

from gateway.storage import Database, Row, Transaction

LIFETIME_SECONDS = 3600
MAX_OPEN = 50  # so that a crowd of strangers cannot fill the table
_ALPHABET = "ABCDEFGHJKMNPQRSTUVWXYZ23456789"  # nothing that looks like something else


class TooMany(Exception):
    """No further code can be given until one is used or expires."""


@dataclass(frozen=True)
class Member:
    """Someone who has been let in by pairing."""

    person: str
    name: str
    approver: bool
    since: float

    @classmethod
    def of(cls, row: Row) -> "Member":
        """From a row of `members`."""
        return cls(row["person"], row["name"], bool(row["approver"]), row["since"])


async def offer(tx: Transaction, person: str, name: str) -> str | None:
    """A new code; None if they have one already.

    Raises:
        TooMany: as many codes are open as may be.
    """
    tx.lock("pairings")
    tx.execute("DELETE FROM pairings WHERE expires_at < ?", time.time())
    waiting = [row["person"] for row in await tx.fetch("SELECT person FROM pairings")]
    if person in waiting:
        return None
    if len(waiting) >= MAX_OPEN:
        raise TooMany
    code = "".join(secrets.choice(_ALPHABET) for _ in range(8))
    sql = "INSERT INTO pairings (person, code, name, expires_at) VALUES (?, ?, ?, ?)"
    tx.execute(sql, person, code, name, time.time() + LIFETIME_SECONDS)
    return code


async def confirm(database: Database, code: str, *, approver: bool) -> Member | None:
    """Let the code's holder in. None if the code is unknown, used or expired."""
    code = "".join(filter(str.isalnum, code)).upper()
    async with database.transaction() as tx:
        sql = "DELETE FROM pairings WHERE code = ? AND expires_at > ? RETURNING person, name"
        if not (row := await tx.fetch_one(sql, code, time.time())):
            return None
        added = Member(row["person"], row["name"], approver, time.time())
        tx.execute(
            "INSERT INTO members (person, name, approver, since) VALUES (?, ?, ?, ?) "
            "ON CONFLICT (person) DO UPDATE SET approver = excluded.approver",
            *(added.person, added.name, int(approver), added.since),
        )
    return added


async def promote(database: Database, person: str) -> Member | None:
    """Make an approver of somebody who is paired. None if they are not."""
    async with database.transaction() as tx:
        row = await tx.fetch_one(
            "UPDATE members SET approver = 1 WHERE person = ? RETURNING *", person
        )
    return Member.of(row) if row else None


async def member(database: Database, person: str) -> Member | None:
    """The person, if they are paired."""
    row = await database.fetch_one("SELECT * FROM members WHERE person = ?", person)
    return Member.of(row) if row else None


async def members(database: Database) -> list[Member]:
    """Everyone who is paired, in the order in which they were let in."""
    return [Member.of(row) for row in await database.fetch("SELECT * FROM members ORDER BY since")]


async def people_from(database: Database, first: str, limit: int) -> list[str]:
    """Those who are paired, in the order of their ids, from that string on."""
    sql = "SELECT person FROM members WHERE person >= ? ORDER BY person LIMIT ?"
    return [row["person"] for row in await database.fetch(sql, first, limit)]


async def approvers(database: Database, limit: int) -> dict[str, str]:
    """The names of the first paired approvers, by their ids."""
    sql = "SELECT person, name FROM members WHERE approver = 1 ORDER BY since LIMIT ?"
    return {row["person"]: row["name"] for row in await database.fetch_few(sql, limit)}


async def remove(database: Database, person: str) -> bool:
    """Take a pairing back. False if the person had none."""
    async with database.transaction() as tx:
        return bool(await tx.fetch("DELETE FROM members WHERE person = ? RETURNING 1", person))


def forget_person(tx: Transaction, person: str) -> None:
    """Remove the person's pairing and any code of theirs."""
    for table in ("members", "pairings"):
        tx.execute(f"DELETE FROM {table} WHERE person = ?", person)
