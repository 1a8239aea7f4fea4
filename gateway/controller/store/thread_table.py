"""`threads`: a row for each thread, whose body holds its settings and its current run."""

import time
from collections.abc import AsyncIterator

from gateway.controller.records import ThreadRecord
from gateway.controller.store import call_table, event_table, input_table, message_table
from gateway.storage import Database, Row, Transaction

COLUMNS = f"threads.body AS thread, {call_table.COLUMN}"  # what `parse` needs
_SAVE = """
    INSERT INTO threads (id, resource_id, parent_id, busy_session, updated_at, body)
    VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
    SET busy_session = excluded.busy_session, updated_at = excluded.updated_at, body = excluded.body
"""
_PAGE = 200


def parse(row: Row) -> ThreadRecord:
    """The thread, with its open calls, in a row that has `COLUMNS`."""
    thread = ThreadRecord.model_validate_json(row["thread"])
    call_table.attach(thread, call_table.stored_in(row["calls"]))
    return thread


async def find(database: Database | Transaction, thread_id: str) -> ThreadRecord | None:
    """The thread with this id."""
    row = await database.fetch_one(f"SELECT {COLUMNS} FROM threads WHERE id = ?", thread_id)
    return parse(row) if row else None


async def of_resource(database: Database | Transaction, resource_id: str) -> list[ThreadRecord]:
    """A resource's threads, those of subagents included."""
    return await _where(database, "resource_id = ?", resource_id)


async def children(database: Database | Transaction, thread_id: str) -> list[ThreadRecord]:
    """The threads of a thread's subagents."""
    return await _where(database, "parent_id = ?", thread_id)


async def every(database: Database | Transaction) -> AsyncIterator[ThreadRecord]:
    """All threads, read a page at a time."""
    last = ""
    while page := await _where(database, f"id > ? ORDER BY id LIMIT {_PAGE}", last):
        for thread in page:
            yield thread
        last = page[-1].id


async def resource_ids(database: Database) -> list[str]:
    """Every resource that has a thread, sorted."""
    rows = await database.fetch("SELECT DISTINCT resource_id FROM threads")
    return sorted(row["resource_id"] for row in rows)


async def busy_sessions(database: Database) -> list[str]:
    """The key of each session whose thread has work that waits for nobody.

    Runs that crashes have cut off come first, or each would be taken up last and cut off again.
    The rest come oldest first.
    """

    def rank(row: Row) -> tuple[int, float]:
        run = ThreadRecord.model_validate_json(row["body"]).run
        return -(run.crashes_so_far if run else 0), row["updated_at"]

    sql = "SELECT busy_session, updated_at, body FROM threads WHERE busy_session IS NOT NULL"
    rows = sorted(await database.fetch(sql), key=rank)
    return list(dict.fromkeys(row["busy_session"] for row in rows))


def put(tx: Transaction, thread: ThreadRecord, body: str, busy_session: str | None) -> None:
    """Add or replace a thread's own row, given its JSON and the session that is to do its work."""
    row = (thread.id, thread.resource_id, thread.parent_id, busy_session, time.time(), body)
    tx.execute(_SAVE, *row)


def save(tx: Transaction, thread: ThreadRecord) -> None:
    """Store a thread that was edited outside its session, under its resource's lock."""
    tx.execute("UPDATE threads SET body = ? WHERE id = ?", thread.to_json(), thread.id)
    call_table.save(tx, thread)
    if not thread.has_work:
        tx.execute("UPDATE threads SET busy_session = NULL WHERE id = ?", thread.id)


async def erase(tx: Transaction, thread_id: str) -> None:
    """Remove a thread with its messages, calls, queue and events, and those of its subagents."""
    for row in await tx.fetch("SELECT id FROM threads WHERE parent_id = ?", thread_id):
        message_table.erase(tx, row["id"])
    tx.execute("DELETE FROM threads WHERE parent_id = ?", thread_id)
    tx.execute("DELETE FROM threads WHERE id = ?", thread_id)
    message_table.erase(tx, thread_id)
    call_table.erase(tx, thread_id)
    input_table.erase(tx, thread_id)
    event_table.erase_thread(tx, thread_id)


async def _where(database: Database | Transaction, test: str, value: str) -> list[ThreadRecord]:
    rows = await database.fetch(f"SELECT {COLUMNS} FROM threads WHERE {test}", value)
    return [parse(row) for row in rows]
