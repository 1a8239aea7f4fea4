"""Fills `runs` from the stored messages and the audit trail. Their tokens were not kept apart."""

import json
from datetime import UTC, datetime

from gateway.storage.database import Row, Transaction
from gateway.storage.migrations import rows

_ADD = """
    INSERT INTO runs (id, started_at, ended_at, day, place, scope, thread_id, person, outcome)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"""
_DESCRIBE = """
    UPDATE runs SET started_at = ?, day = ?, first_seq = ?, name = ?, title = ?
    WHERE id = ? AND thread_id = ?"""


async def upgrade(tx: Transaction) -> None:
    """A run that has ended has an entry of its own. One that waits has only its cards'."""
    waiting_since: dict[str, float] = {}
    async for entry in rows(tx, "audit", ["id"]):
        kind, run_id, at = entry["kind"], entry["run_id"], entry["at"]
        if kind in ("card", "run") and run_id:
            _add(tx, entry)
        if kind == "card" and entry["name"] != "ask_user":
            waiting_since.setdefault(run_id, at)
        elif kind in ("decision", "run") and run_id in waiting_since:
            sql = "UPDATE runs SET waited = waited + ? WHERE id = ?"
            tx.execute(sql, at - waiting_since.pop(run_id), run_id)
        if kind == "run":
            sql = "UPDATE runs SET ended_at = ?, outcome = ? WHERE id = ?"
            tx.execute(sql, at, entry["outcome"], run_id)
    for run_id, since in waiting_since.items():
        tx.execute("UPDATE runs SET waiting_since = ? WHERE id = ?", since, run_id)
    open_runs = {
        json.loads(row["body"]).get("run", {}).get("input", {}).get("id")
        async for row in rows(tx, "threads", ["id"])
    }
    for row in await tx.fetch("SELECT id FROM runs WHERE ended_at IS NULL"):
        if row["id"] not in open_runs:
            sql = "UPDATE runs SET outcome = 'forgotten', waiting_since = NULL WHERE id = ?"
            tx.execute(sql, row["id"])
    async for row in rows(tx, "messages", ["thread_id", "seq"]):
        if (message := json.loads(row["body"]))["role"] == "user":
            at = datetime.fromisoformat(message["created_at"]).timestamp()
            title = " ".join(message.get("text", "")[:480].split())[:120]
            named = (row["seq"], message.get("author"), title, message["id"], row["thread_id"])
            tx.execute(_DESCRIBE, at, _day(at), *named)


def _add(tx: Transaction, entry: Row) -> None:
    where = (entry["place"] or "", entry["conversation"] or "", entry["thread_id"])
    when = (entry["at"], None, _day(entry["at"]))
    tx.execute(_ADD, entry["run_id"], *when, *where, entry["person"], "waiting")


def _day(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).date().isoformat()
