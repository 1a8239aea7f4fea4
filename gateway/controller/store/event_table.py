"""`events`: how listeners in other processes hear of a change. It stays empty on SQLite."""

import time

from pydantic_core import to_json

from gateway.controller.events import Event, parse_event
from gateway.storage import Database, Transaction

KEEP_SECONDS = 600  # other processes read a row at once, or when they have reconnected


def add(tx: Transaction, session_key: str, seq: int, event: Event) -> None:
    """Log a session's event under its next number."""
    tx.execute(
        "INSERT INTO events (session, seq, thread_id, at, type, body) VALUES (?, ?, ?, ?, ?, ?)",
        *(session_key, seq, event.thread_id, time.time(), event.type),
        to_json(event, fallback=str).decode(),
    )


async def after(tx: Transaction, session_key: str, seq: int) -> list[Event]:
    """A session's events that follow number `seq`."""
    sql = "SELECT type, body FROM events WHERE session = ? AND seq > ? ORDER BY seq"
    return [parse_event(row["type"], row["body"]) for row in await tx.fetch(sql, session_key, seq)]


def move(tx: Transaction, old: str, new: str) -> None:
    """Follow a session to its new key."""
    tx.execute("UPDATE events SET session = ? WHERE session = ?", new, old)


def erase_session(tx: Transaction, session_key: str) -> None:
    """Remove a session's events."""
    tx.execute("DELETE FROM events WHERE session = ?", session_key)


def erase_thread(tx: Transaction, thread_id: str) -> None:
    """Remove a thread's events, which repeat its text."""
    tx.execute("DELETE FROM events WHERE thread_id = ?", thread_id)


async def prune(database: Database) -> None:
    """Remove the events that every process has had time to read."""
    await database.execute("DELETE FROM events WHERE at < ?", time.time() - KEEP_SECONDS)
