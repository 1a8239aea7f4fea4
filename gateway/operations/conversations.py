"""Finding what is stored of a conversation."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from gateway.chat.port import Conversation
from gateway.controller.records import ThreadRecord
from gateway.controller.store import message_table
from gateway.models.messages import Message
from gateway.storage import Database, Row, Transaction

_PAGE = 200


@dataclass(frozen=True)
class Stored:
    """A row of `conversations`."""

    where: Conversation
    resource_id: str
    scope: str | None
    thread_id: str | None
    active_at: float

    @classmethod
    def of(cls, row: Row) -> "Stored":
        rest = (row[name] for name in ("resource_id", "scope", "thread_id", "active_at"))
        return cls(
            Conversation(row["channel"], row["room"], row["thread"], bool(row["direct"])), *rest
        )

    async def threads(self, database: Database | Transaction) -> list[ThreadRecord]:
        """The present one and those that `/new` left behind, oldest first."""
        # The room's other conversations share the resource, so most rows are ruled out unread.
        rows = await database.fetch(
            "SELECT body FROM threads WHERE resource_id = ? AND parent_id IS NULL "
            "AND (id = ? OR body LIKE ?)",
            *(self.resource_id, self.thread_id, f"%{self.where.thread}%"),
        )
        records = (ThreadRecord.model_validate_json(row["body"]) for row in rows)
        return sorted(filter(self._holds, records), key=lambda thread: thread.created_at)

    def _holds(self, thread: ThreadRecord) -> bool:
        origin = thread.notes.get("origin")
        key = origin and Conversation(**origin["conversation"]).key
        return thread.id == self.thread_id or key in (self.where.key, self.scope or "")


async def find(database: Database | Transaction, name: str) -> Stored | None:
    """By its key, with or without the last colon, or by the id of any thread that it has had."""
    sql = "SELECT * FROM conversations WHERE key IN (?, ?)"
    if row := await database.fetch_one(sql, name, f"{name}:"):
        return Stored.of(row)
    sql = """
        SELECT * FROM conversations WHERE scope = ? OR thread_id = ?
        OR scope = (SELECT conversation FROM audit WHERE thread_id = ? LIMIT 1)"""
    return next(map(Stored.of, await database.fetch(sql, name, name, name)), None)


async def latest(database: Database, place: str | None, most: int) -> list[Stored]:
    within, values = ("WHERE channel || ':' || room = ?", [place]) if place else ("", [])
    sql = f"SELECT * FROM conversations {within} ORDER BY active_at DESC LIMIT ?"
    return [Stored.of(row) for row in await database.fetch(sql, *values, most)]


async def exported(database: Database, thread: ThreadRecord) -> AsyncIterator[dict[str, Any]]:
    """Its messages, without what only their provider can read."""
    form = TypeAdapter(Message)
    opaque: Any = {"provider": True, "tool_calls": {"__all__": {"provider"}}}
    for start in range(0, thread.length, _PAGE):
        for message in await message_table.read(database, thread.id, start, start + _PAGE):
            yield form.dump_python(message, mode="json", exclude=opaque)
