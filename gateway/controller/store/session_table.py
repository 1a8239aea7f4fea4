"""`sessions`: a row for each resource and scope, which names the thread that it is bound to."""

import json
from collections.abc import AsyncIterator

from gateway.controller.records import ThreadRecord
from gateway.controller.store import event_table, thread_table
from gateway.storage import Database, Row, Transaction

_LOAD = f"""
    SELECT sessions.body AS session, {thread_table.COLUMNS} FROM sessions
    LEFT JOIN threads ON threads.id = sessions.thread_id AND threads.resource_id = ?
    WHERE sessions.key = ?"""
_LIST = f"""
    SELECT sessions.key, {thread_table.COLUMNS} FROM sessions
    LEFT JOIN threads ON threads.id = sessions.thread_id
    WHERE substr(sessions.key, 1, ?) = ? AND sessions.key > ? ORDER BY sessions.key LIMIT 500"""
_SAVE = """
    INSERT INTO sessions (key, thread_id, body) VALUES (?, ?, ?)
    ON CONFLICT (key) DO UPDATE SET thread_id = excluded.thread_id, body = excluded.body"""


def session_key(controller_id: str, resource_id: str, scope: str | None) -> str:
    """The key of a session's row."""
    return json.dumps([controller_id, resource_id, scope])


def split_key(key: str) -> tuple[str, str, str | None]:
    """The controller's id, the resource and the scope."""
    controller_id, resource_id, scope = json.loads(key)
    return controller_id, resource_id, scope


async def load(database: Database | Transaction, key: str, resource_id: str) -> Row | None:
    """The session's JSON as the column `session`, and its thread as `thread_table.COLUMNS`."""
    return await database.fetch_one(_LOAD, resource_id, key)


async def of_controller(
    database: Database, controller_id: str, resource_id: str | None
) -> AsyncIterator[tuple[str, ThreadRecord | None]]:
    """The key and bound thread of each of its sessions, or of one resource's, a page at a time."""
    ids = [controller_id] if resource_id is None else [controller_id, resource_id]
    prefix, last = json.dumps(ids)[:-1] + ",", ""
    while rows := await database.fetch(_LIST, len(prefix), prefix, last):
        for row in rows:
            yield row["key"], thread_table.parse(row) if row["thread"] else None
        last = rows[-1]["key"]


async def binds(database: Database | Transaction, key: str, thread_id: str) -> bool:
    """Whether the session is bound to that thread."""
    sql = "SELECT 1 FROM sessions WHERE key = ? AND thread_id = ?"
    return bool(await database.fetch(sql, key, thread_id))


def save(tx: Transaction, key: str, thread_id: str | None, body: str) -> None:
    """Add or replace a session."""
    tx.execute(_SAVE, key, thread_id, body)


def move(tx: Transaction, old: str, new: str) -> None:
    """Give a session and its events another key."""
    tx.execute("UPDATE sessions SET key = ? WHERE key = ?", new, old)
    event_table.move(tx, old, new)


def erase(tx: Transaction, key: str) -> None:
    """Remove a session and its events. Its threads stay."""
    tx.execute("DELETE FROM sessions WHERE key = ?", key)
    event_table.erase_session(tx, key)
