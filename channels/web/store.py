"""What a platform would keep for us: the threads as they look on the screen, and their files.

Every write is one statement, so tasks can share the connection and processes the file. Each
takes the next revision, and a page asks for whatever is newer than the last one that it saw.
"""

import asyncio
import json
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import aiosqlite

from gateway.chat.port import Attachment, Post, Unavailable, Upload

Row = sqlite3.Row

_NEXT = "(SELECT coalesce(max(revision), 0) + 1 FROM threads)"
_IN_MESSAGES = "SELECT json_extract(value, '$.ref') FROM messages, json_each(files)"
# `auto_vacuum` gives deleted rows' space back, but only once `VACUUM` has rewritten the file.
_LET_SHRINK = "PRAGMA auto_vacuum = FULL; VACUUM; PRAGMA wal_checkpoint(TRUNCATE);"
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS threads (
    id TEXT PRIMARY KEY,
    title TEXT NOT NULL DEFAULT '',
    active_at REAL NOT NULL,
    typing_until REAL NOT NULL DEFAULT 0,
    revision INTEGER NOT NULL
);
CREATE INDEX IF NOT EXISTS threads_by_revision ON threads (revision);
CREATE TABLE IF NOT EXISTS messages (
    position INTEGER PRIMARY KEY,
    thread TEXT NOT NULL,
    id TEXT NOT NULL,
    typed INTEGER NOT NULL,  -- by the operator
    state TEXT NOT NULL,  -- sending, sent or deleted
    text TEXT NOT NULL,
    plain INTEGER NOT NULL,
    buttons TEXT NOT NULL DEFAULT '[]',
    card INTEGER NOT NULL DEFAULT 0,  -- has buttons, or once had
    files TEXT NOT NULL DEFAULT '[]',
    sent_at REAL NOT NULL,
    revision INTEGER NOT NULL,
    UNIQUE (thread, id)
);
CREATE INDEX IF NOT EXISTS messages_by_revision ON messages (thread, revision);
CREATE INDEX IF NOT EXISTS messages_sending ON messages (position) WHERE state = 'sending';
CREATE TABLE IF NOT EXISTS offers (thread TEXT, data TEXT, PRIMARY KEY (thread, data));
CREATE TABLE IF NOT EXISTS files (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    media_type TEXT NOT NULL,
    data BLOB NOT NULL
);
-- The thread that each file was added for, which is known before any message holds the file.
CREATE TABLE IF NOT EXISTS file_threads (file TEXT PRIMARY KEY, thread TEXT NOT NULL);
CREATE TRIGGER IF NOT EXISTS file_removed AFTER DELETE ON files BEGIN
    DELETE FROM file_threads WHERE file = old.id;
END;
-- Under the first release's trigger a command stayed the title for good.
DROP TRIGGER IF EXISTS message_added;
CREATE TRIGGER IF NOT EXISTS message_inserted AFTER INSERT ON messages BEGIN
    INSERT INTO threads (id, active_at, revision) VALUES (new.thread, new.sent_at, new.revision)
    ON CONFLICT (id) DO UPDATE SET active_at = new.sent_at, revision = new.revision;
    UPDATE threads
    SET title = coalesce(nullif(substr(new.text, 1, 200), ''), json_extract(new.files, '$[0].name'))
    WHERE id = new.thread AND new.typed
    AND (title = '' OR title GLOB '/*' AND new.text NOT GLOB '/*');
END;
CREATE TRIGGER IF NOT EXISTS message_changed AFTER UPDATE ON messages BEGIN
    UPDATE threads SET revision = new.revision WHERE id = new.thread;
END;
"""


class Store:
    """The web chat's SQLite file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._db: aiosqlite.Connection | None = None
        self.changed = asyncio.Event()  # set, and replaced, by this process's next write

    async def open(self) -> None:
        """Connect, and create the tables that are missing."""
        await self.close()
        try:
            self._db = await aiosqlite.connect(self._path, isolation_level=None)
            self._db.row_factory = Row
            await self._db.create_function("folded", 1, str.casefold, deterministic=True)
            await self._db.executescript(_SCHEMA)
            if not (await self._run("PRAGMA auto_vacuum"))[0][0]:
                await self._db.executescript(_LET_SHRINK)
        except sqlite3.Error as error:
            raise Unavailable(f"the web chat cannot open {self._path}: {error}") from error

    async def close(self) -> None:
        """Disconnect."""
        db, self._db = self._db, None
        if db:
            await db.close()

    def wake(self) -> None:
        """Answer the requests that wait for a change."""
        self.changed.set()
        self.changed = asyncio.Event()

    async def add_typed(
        self, thread: str, id: str, text: str, files: Sequence[Attachment], waited: float = 0
    ) -> Row:
        """Keep the message's place above its answer. A repeat gives the first one back."""
        (row,) = await self._write(
            f"""INSERT INTO messages
                (thread, id, typed, state, text, plain, files, sent_at, revision)
                VALUES (?, ?, 1, 'sending', ?, 1, ?, ?, {_NEXT})
                ON CONFLICT (thread, id) DO UPDATE SET revision = excluded.revision RETURNING *""",
            *(thread, id, text, _json(files), time.time() - waited),
        )
        return row

    async def add_post(
        self, thread: str, id: str, post: Post, files: Sequence[Attachment] = ()
    ) -> None:
        """Add a post of the gateway's, or replace the one that has this id."""
        await self.offer(thread, [button.data for button in post.buttons])
        await self._write(
            f"""INSERT INTO messages
                (thread, id, typed, state, text, plain, buttons, card, files, sent_at, revision)
                VALUES (?, ?, 0, 'sent', ?, ?, ?, ?, ?, ?, {_NEXT})
                ON CONFLICT (thread, id) DO UPDATE SET state = 'sent', text = excluded.text,
                    plain = excluded.plain, buttons = excluded.buttons,
                    card = card OR excluded.card, revision = excluded.revision""",
            *(thread, id, post.text, post.plain, _json(post.buttons), bool(post.buttons)),
            *(_json(files), time.time()),
        )

    async def has_post(self, thread: str, id: str) -> bool:
        """Whether the gateway's post is there and not deleted."""
        query = "SELECT 1 FROM messages WHERE thread = ? AND id = ? AND NOT typed AND state = ?"
        return bool(await self._run(query, thread, id, "sent"))

    async def mark(self, thread: str, id: str, state: str) -> None:
        """Set a message's state."""
        await self._write(
            f"UPDATE messages SET state = ?, revision = {_NEXT} WHERE thread = ? AND id = ?",
            *(state, thread, id),
        )

    async def unsent(self) -> list[Row]:
        """The operator's messages that the gateway has yet to take, oldest first."""
        return await self._run("SELECT * FROM messages WHERE state = 'sending' ORDER BY position")

    async def set_typing(self, thread: str, until: float) -> None:
        """Show the agent as at work until that time."""
        query = f"UPDATE threads SET typing_until = ?, revision = {_NEXT} WHERE id = ?"
        await self._write(query, until, thread)

    async def offer(self, thread: str, data: Sequence[str]) -> None:
        """Note that a button or a form was shown: the page can send back no other."""
        if data:
            query = "INSERT OR IGNORE INTO offers SELECT ?, value FROM json_each(?)"
            await self._run(query, thread, json.dumps(data))

    async def was_offered(self, thread: str, data: str) -> bool:
        """Whether a button or a form with this data was shown in the thread."""
        query = "SELECT 1 FROM offers WHERE thread = ? AND data = ?"
        return bool(await self._run(query, thread, data))

    async def add_file(self, id: str, file: Upload, thread: str = "") -> Attachment:
        """Keep a file for a message that is yet to be added to `thread`."""
        await self._run("INSERT OR IGNORE INTO file_threads VALUES (?, ?)", id, thread)
        query = "INSERT OR IGNORE INTO files VALUES (?, ?, ?, ?)"
        await self._run(query, id, file.name, file.media_type, file.data)
        return Attachment(id, file.name, file.media_type, len(file.data))

    async def discard_file(self, id: str) -> None:
        """Remove a file that was taken out of a draft. One that a message holds stays."""
        await self._run(f"DELETE FROM files WHERE id = ? AND id NOT IN ({_IN_MESSAGES})", id)
        await self._run("PRAGMA wal_checkpoint(TRUNCATE)")

    async def attachment(self, id: str) -> Attachment | None:
        """A stored file's name, type and size."""
        query = "SELECT id, name, media_type, length(data) FROM files WHERE id = ?"
        rows = await self._run(query, id)
        return Attachment(*rows[0]) if rows else None

    async def file(self, id: str) -> bytes | None:
        """A stored file's bytes."""
        rows = await self._run("SELECT data FROM files WHERE id = ?", id)
        return rows[0]["data"] if rows else None

    async def threads(self, after: int) -> list[Row]:
        """The threads that have changed since a revision. `posted` is the agent's last one."""
        posted = """
            SELECT revision FROM messages WHERE thread = threads.id AND NOT typed AND state = 'sent'
            ORDER BY revision DESC LIMIT 1"""
        columns = f"*, rowid AS number, ({posted}) AS posted"
        return await self._run(
            f"SELECT {columns} FROM threads WHERE revision > ? AND id != ''", after
        )

    async def rename(self, thread: str, title: str) -> bool:
        """False if there is no such thread."""
        query = f"UPDATE threads SET title = ?, revision = {_NEXT} WHERE id = ? RETURNING 1"
        return bool(await self._write(query, title, thread))

    async def search(self, words: str) -> list[str]:
        """The threads whose title or messages hold these words, in any letter case."""
        query = """
            SELECT id FROM threads WHERE instr(folded(title), ?) OR EXISTS (SELECT 1 FROM messages
            WHERE thread = threads.id AND state != 'deleted' AND instr(folded(text), ?))"""
        return [row["id"] for row in await self._run(query, *[words.casefold()] * 2)]

    async def last_removal(self) -> int:
        """The revision at which a thread was last forgotten, or 0."""
        rows = await self._run("SELECT revision FROM threads WHERE id = ''")
        return int(rows[0]["revision"]) if rows else 0

    async def forget(self, thread: str) -> None:
        """Remove a thread, and every file that no other thread holds in a message or a draft.

        Children go before their parents, so a repeat finishes what a crash left.
        """
        drafted = """
            SELECT file FROM file_threads JOIN threads ON threads.id = thread
            WHERE thread NOT IN (?, '')"""
        held = f"{_IN_MESSAGES} WHERE thread != ? UNION {drafted}"
        await self._run(f"DELETE FROM files WHERE id NOT IN ({held})", thread, thread)
        for table in ("offers", "messages"):
            await self._run(f"DELETE FROM {table} WHERE thread = ?", thread)
        # The thread's row becomes the one with no id, whose revision tells pages to start again.
        await self._write(
            "UPDATE OR REPLACE threads SET id = '', title = '', active_at = 0, "
            f"revision = {_NEXT} WHERE id = ?",
            thread,
        )
        await self._run("PRAGMA wal_checkpoint(TRUNCATE)")

    async def messages(self, thread: str, after: int) -> list[Row]:
        """A thread's messages that have changed since a revision, in order."""
        query = "SELECT * FROM messages WHERE thread = ? AND revision > ? ORDER BY position"
        return await self._run(query, thread, after)

    async def until_changed(self, changed: asyncio.Event) -> None:
        """Return on `changed`, and soon without it: another process may have written."""
        with suppress(TimeoutError):
            await asyncio.wait_for(changed.wait(), 0.5)

    async def _write(self, query: str, *values: Any) -> list[Row]:
        rows = await self._run(query, *values)
        self.wake()
        return rows

    async def _run(self, query: str, *values: Any) -> list[Row]:
        if self._db is None:
            raise Unavailable("the web chat is closed")
        try:
            return list(await self._db.execute_fetchall(query, values))
        except sqlite3.Error as error:
            raise Unavailable(f"the web chat's database failed: {error}") from error


def _json(records: Sequence[Any]) -> str:
    return json.dumps([asdict(record) for record in records])
