"""Removing a conversation, or one person's part in it, while gateways run.

Each removal is one transaction, under the lock that a session's changes take. A turn that is
under way finds its claim gone, and can commit nothing more.
"""

import asyncio
import re
import shutil
import time
from collections.abc import Iterable
from pathlib import Path

from pydantic import TypeAdapter

from gateway.chat.approvals import cards
from gateway.chat.approvals import store as waiting
from gateway.controller.store import thread_table
from gateway.controller.store.session_table import session_key
from gateway.models.messages import Message
from gateway.models.wording import text_of
from gateway.operations import conversations, turns
from gateway.operations.conversations import Stored
from gateway.operations.folders import Folders
from gateway.storage import Storage, Transaction
from gateway.storage.timers import Timers
from gateway.team import audit, schedules

CONTROLLER = "threadgate"
WAKE = "wake"  # a timer, which reaches a gateway on SQLite where a job would not

_UPLOAD = re.compile(r"\[They sent a file, saved as \.uploads/([\w.-]+)\. ")
_IN_USE = """
    SELECT 1 FROM cards WHERE conversation = ? UNION ALL
    SELECT 1 FROM posts WHERE conversation = ? AND due = 1 UNION ALL
    SELECT 1 FROM schedules WHERE scope = ?"""


class Forgetter:
    def __init__(self, storage: Storage, folders: Folders) -> None:
        self._database, self._cluster = storage.database, storage.cluster
        self._folders = folders

    async def conversation(self, stored: Stored, *, idle_since: float | None = None) -> bool:
        """With `idle_since`, only if it has not been used since and has nothing left to do."""
        key = stored.where.key
        async with self._database.transaction() as tx:
            tx.lock(stored.resource_id)
            if not (row := await tx.fetch_one("SELECT * FROM conversations WHERE key = ?", key)):
                return False
            stored = Stored.of(row)
            records = await stored.threads(tx)
            if idle_since is not None and (
                stored.active_at >= idle_since
                or any(thread.run or thread.queued for thread in records)
                or await tx.fetch(_IN_USE, key, key, stored.scope)
            ):
                return False
            texts = []
            for thread in records:
                texts += await _with_uploads(tx, thread.id) if self._folders.shared else []
                await thread_table.erase(tx, thread.id)
            await _drop_cards(tx, "conversation", key)
            _drop_schedules(tx, "scope", stored.scope)
            for table in ("posts", "asides", "conversation_threads"):
                tx.execute(f"DELETE FROM {table} WHERE conversation = ?", key)
            tx.execute("DELETE FROM conversations WHERE key = ?", key)
            tx.execute("DELETE FROM sessions WHERE key = ?", self._changed(tx, stored))
            tx.execute("UPDATE audit SET details = NULL WHERE conversation = ?", stored.scope)
            why = "asked" if idle_since is None else "expired"
            audit.record(tx, "forget", conversation=stored.scope, name=key, outcome=why)
        await asyncio.to_thread(self._drop_uploads, stored, texts)
        own = self._folders.own(stored.resource_id, stored.scope)
        checkouts = self._folders.checkouts(stored.resource_id, stored.scope)
        if idle_since is not None:  # the branch is the team's work, and is kept
            checkouts = [checkout / "files" / ".uploads" for checkout in checkouts]
        for folder in (own, *checkouts):
            await asyncio.to_thread(_remove, folder)
        if stored.where.channel == "web" and self._folders.web.exists():
            from channels.web.channel import forget

            await forget(self._folders.web, stored.where)
        return True

    async def where_they_spoke(self, person: str) -> list[Stored]:
        sql = """
            SELECT * FROM conversations WHERE scope IN (SELECT conversation FROM audit
            WHERE person = ?) OR key IN (SELECT conversation FROM asides WHERE person = ?)"""
        return [Stored.of(row) for row in await self._database.fetch(sql, person, person)]

    async def person(self, person: str) -> None:
        """Their direct chats go whole. Elsewhere their turns go, and other people's stay."""
        for stored in await self.where_they_spoke(person):
            # A card's copy lets somebody decide in a direct chat that is not theirs.
            if stored.where.direct and await self._has_asked(person, stored):
                await self.conversation(stored)
            else:
                await self._their_part(person, stored)
        async with self._database.transaction() as tx:
            _drop_schedules(tx, "person", person)
            for table in ("asides", "members", "pairings"):
                tx.execute(f"DELETE FROM {table} WHERE person = ?", person)
            tx.execute("UPDATE audit SET details = NULL WHERE person = ?", person)
            audit.record(tx, "forget", name=person, outcome="asked")

    async def scrub(self) -> None:
        """SQLite overwrites what is deleted, but its write-ahead log still holds the old pages."""
        if not self._cluster.is_shared:
            await self._database.fetch("PRAGMA wal_checkpoint(TRUNCATE)")

    async def _has_asked(self, person: str, stored: Stored) -> bool:
        sql = """
            SELECT 1 FROM audit WHERE conversation = ? AND person = ?
            AND (kind = 'request' OR kind = 'command' AND name NOT IN ('approve', 'deny'))"""
        return bool(await self._database.fetch(f"{sql} LIMIT 1", stored.scope, person))

    async def _their_part(self, person: str, stored: Stored) -> None:
        key = stored.where.key
        async with self._database.transaction() as tx:
            tx.lock(stored.resource_id)
            stored = await conversations.find(tx, key) or stored
            removal = await turns.Removal.of(tx, person, stored.scope)
            for thread in await stored.threads(tx):
                await removal.apply(tx, thread)
            for call_id in removal.open_calls:
                await _drop_cards(tx, "call_id", call_id)
            for row in await tx.fetch("SELECT key FROM posts WHERE conversation = ?", key):
                if row["key"].partition(":")[2] in removal.ids:
                    sql = "DELETE FROM posts WHERE conversation = ? AND key = ?"
                    tx.execute(sql, key, row["key"])
            session = self._changed(tx, stored)
            if removal.has_work:
                Timers().set(tx, WAKE, session, time.time())
        await asyncio.to_thread(self._drop_uploads, stored, removal.texts)

    def _changed(self, tx: Transaction, stored: Stored) -> str:
        """Drop the session's events and tell the other processes. Returns its key."""
        key = session_key(CONTROLLER, stored.resource_id, stored.scope)
        tx.execute("DELETE FROM events WHERE session = ?", key)
        self._cluster.signal(tx, f"advance:{CONTROLLER}", key)
        return key

    def _drop_uploads(self, stored: Stored, texts: Iterable[str]) -> None:
        names = [name for text in texts for name in _UPLOAD.findall(text)]
        own = self._folders.own(stored.resource_id, stored.scope)
        checkouts = self._folders.checkouts(stored.resource_id, stored.scope)
        for root in (self._folders.shared, own, *(checkout / "files" for checkout in checkouts)):
            if root and not (folder := root / ".uploads").is_symlink():  # a command may make one
                for name in names:
                    if (folder / name).is_file():
                        (folder / name).unlink()


async def _with_uploads(tx: Transaction, thread_id: str) -> list[str]:
    sql = "SELECT body FROM messages WHERE thread_id = ? AND body LIKE ?"
    read = TypeAdapter(Message).validate_json
    messages = (read(row["body"]) for row in await tx.fetch(sql, thread_id, "%.uploads/%"))
    return [text_of(message) for message in messages if message.role == "user"]


async def _drop_cards(tx: Transaction, column: str, value: str) -> None:
    sql = f"DELETE FROM cards WHERE {column} = ? RETURNING id, conversation, copy"
    for card in await tx.fetch(sql, value):
        sql = "DELETE FROM posts WHERE conversation IN (?, ?) AND key = ?"
        tx.execute(sql, card["conversation"], card["copy"], f"{cards.PREFIX}:{card['id']}")
        sql = "DELETE FROM timers WHERE kind IN (?, ?) AND key = ?"
        tx.execute(sql, waiting.REMIND, waiting.EXPIRE, card["id"])


def _drop_schedules(tx: Transaction, column: str, value: str | None) -> None:
    chosen = f"FROM schedules WHERE {column} = ?"
    tx.execute(
        f"DELETE FROM timers WHERE kind = ? AND key IN (SELECT id {chosen})", schedules.TIMER, value
    )
    tx.execute(f"DELETE {chosen}", value)


def _remove(folder: Path) -> None:
    if folder.is_symlink() or not folder.is_dir():
        return
    pending = [folder]
    while pending:  # some build tools leave read-only folders, which cannot be emptied
        (inner := pending.pop()).chmod(0o700)
        pending += [one for one in inner.iterdir() if not one.is_symlink() and one.is_dir()]
    shutil.rmtree(folder)
