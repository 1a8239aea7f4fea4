"""The tables `runs` and `deciders`."""

import re
import time
from collections.abc import Collection
from dataclasses import dataclass

from gateway.models.messages import Usage
from gateway.storage import Database, Row, Transaction

_WAIT_SO_FAR = "waited + coalesce(? - waiting_since, 0)"
_END_WAIT = f"waited = {_WAIT_SO_FAR}, waiting_since = NULL"
_FORGET = f"""
    UPDATE runs SET name = NULL, title = NULL, error = NULL, {_END_WAIT},
    outcome = CASE WHEN ended_at IS NULL THEN 'forgotten' ELSE outcome END WHERE"""


@dataclass(frozen=True, kw_only=True)
class RunRow:
    """One request and what came of it. `title` is None once it has been forgotten."""

    id: str
    started_at: float
    ended_at: float | None = None
    day: str
    place: str
    scope: str
    thread_id: str
    first_seq: int
    person: str | None
    name: str | None
    title: str | None
    outcome: str = "running"  # or waiting, complete, aborted, error or forgotten
    error: str | None = None
    waited: float = 0
    waiting_since: float | None = None
    tokens: int = 0
    usd: float = 0

    @property
    def seconds_waited(self) -> float:
        """For approval, the wait that is still going on included."""
        return self.waited + (time.time() - self.waiting_since if self.waiting_since else 0)


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Which runs are meant. Whatever is left unset lets all of them through."""

    since: float | None = None
    place: str = ""
    outcome: str = ""
    words: str = ""  # in the title, the asker's name or id, or the error

    def to_sql(self) -> tuple[str, list[object]]:
        """The condition and its values."""
        pattern = self.words and "%" + re.sub(r"[!%_]", r"!\g<0>", self.words) + "%"
        text = " || ' ' || ".join(
            f"coalesce({it}, '')" for it in ("title", "name", "person", "error")
        )
        tests = {
            "started_at >= ?": self.since,
            "place = ?": self.place,
            "outcome = ?": self.outcome,
            f"lower({text}) LIKE lower(?) ESCAPE '!'": pattern,
        }
        given = {test: value for test, value in tests.items() if value}
        return " AND ".join(given) or "1 = 1", [*given.values()]


def start(tx: Transaction, run: RunRow) -> None:
    """Add the run, or note that it is running again."""
    fields = vars(run)
    tx.execute(
        f"INSERT INTO runs ({', '.join(fields)}) VALUES ({', '.join('?' * len(fields))}) "
        "ON CONFLICT (id) DO UPDATE SET outcome = 'running'",
        *fields.values(),
    )


def wait(tx: Transaction, run_id: str, *, for_approval: bool) -> None:
    """The run has raised a card."""
    sql = "UPDATE runs SET outcome = 'waiting', waiting_since = coalesce(waiting_since, ?)"
    tx.execute(f"{sql} WHERE id = ?", time.time() if for_approval else None, run_id)


def end_wait(tx: Transaction, run_id: str) -> None:
    """No card of the run's waits for approval any more."""
    tx.execute(f"UPDATE runs SET {_END_WAIT} WHERE id = ?", time.time(), run_id)


def spend(tx: Transaction, scope: str, run_id: str | None, usage: Usage) -> None:
    """Add a model call. A stopped one is counted after its run has ended, and goes to the last."""
    last = "SELECT id FROM runs WHERE scope = ? ORDER BY started_at DESC LIMIT 1"
    which = "?" if run_id else f"({last})"
    sql = f"UPDATE runs SET tokens = tokens + ?, usd = usd + ? WHERE id = {which}"
    tx.execute(sql, usage.total_tokens, float(usage.cost_usd), run_id or scope)


def end(tx: Transaction, run_id: str, outcome: str, error: str | None) -> None:
    """The run is over."""
    sql = f"UPDATE runs SET {_END_WAIT}, ended_at = ?, outcome = ?, error = ? WHERE id = ?"
    tx.execute(sql, now := time.time(), now, outcome, error, run_id)


def name_decider(tx: Transaction, person: str, name: str) -> None:
    """Keep the name of somebody who has decided a card."""
    sql = "INSERT INTO deciders (person, name) VALUES (?, ?)"
    tx.execute(f"{sql} ON CONFLICT (person) DO UPDATE SET name = excluded.name", person, name)


async def decider_names(database: Database, people: Collection[str]) -> dict[str, str]:
    """By id, the names that are known."""
    sql = "SELECT name FROM deciders WHERE person = ?"
    found = {person: await database.fetch_one(sql, person) for person in people}
    return {person: row["name"] for person, row in found.items() if row}


async def find(database: Database, run_id: str) -> RunRow | None:
    """The run that has this id."""
    row = await database.fetch_one("SELECT * FROM runs WHERE id = ?", run_id)
    return RunRow(**row) if row else None


async def latest(
    database: Database, which: Filter, limit: int, after: RunRow | None = None
) -> list[RunRow]:
    """The newest first. `after` is the last run of the page before."""
    test, values = which.to_sql()
    if after:
        test += " AND started_at <= ? AND (started_at < ? OR id < ?)"
        values += [after.started_at, after.started_at, after.id]
    sql = f"SELECT * FROM runs WHERE {test} ORDER BY started_at DESC, id DESC LIMIT ?"
    return [RunRow(**row) for row in await database.scan(sql, *values, limit)]


async def of_thread(
    database: Database, scope: str | None, thread_id: str, *, newest: bool = False
) -> RunRow | None:
    """A thread's first run that has not been forgotten, or its newest."""
    order = f"ORDER BY started_at {'DESC' if newest else ''} LIMIT 1"
    sql = f"SELECT * FROM runs WHERE scope = ? AND thread_id = ? AND title IS NOT NULL {order}"
    return next((RunRow(**row) for row in await database.fetch(sql, scope, thread_id)), None)


async def sums(database: Database, which: Filter) -> list[Row]:
    """`runs`, `waited`, `tokens` and `usd`, for each `day`, `place` and `outcome`."""
    test, values = which.to_sql()
    return await database.scan(
        f"SELECT day, place, outcome, count(*) AS runs, sum({_WAIT_SO_FAR}) AS waited, "
        f"sum(tokens) AS tokens, sum(usd) AS usd FROM runs WHERE {test} "
        "GROUP BY day, place, outcome",
        *(time.time(), *values),
    )


def forget_conversation(tx: Transaction, scope: str | None) -> None:
    """Take the words and names out of a conversation's runs. Their figures stay."""
    tx.execute(f"{_FORGET} scope = ?", time.time(), scope)


def forget_person(tx: Transaction, person: str) -> None:
    """Take the words and the name out of a person's runs. Their figures stay."""
    tx.execute(f"{_FORGET} person = ?", time.time(), person)
    tx.execute("DELETE FROM deciders WHERE person = ?", person)
