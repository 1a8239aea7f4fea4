"""The table `posts`: what each chat should show, and how much of that it does show.

A notice is written in the transaction that causes it. It has a key, so a streamed answer, a status
line and a settled card are all "put key K".

A post is sent again if its outcome is unknown, so the chat may show it twice. The copy whose id we
were never told is called its twin.
"""

import asyncio
import secrets
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from gateway.chat import address
from gateway.chat.conversations.origin import origin_of
from gateway.chat.conversations.places import Places
from gateway.chat.outbox import pacing
from gateway.chat.port import Button, Conversation, MessageId, Person
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.records import Record
from gateway.masking import mask
from gateway.storage import Database, Storage, Transaction

SIGNAL = "deliver"
THREAD_KEY = "thread"

# `due` is 1 while there is something to deliver, and 0 while a notice may be put again. A final
# notice is deleted once it is shown, unless a twin of its post may be in the chat: then it is -1.
_KEPT = "due = -1"
_TWIN = "@"  # stands between a notice's key and the message id of its twin
_ONE = "conversation = ? AND key = ?"
_REPLACE = "UPDATE posts SET body = ?, version = version + 1, due = 1"
_PUT = """
    INSERT INTO posts (conversation, key, body, file) VALUES (?, ?, ?, ?)
    ON CONFLICT (conversation, key) DO UPDATE
    SET body = excluded.body, version = posts.version + 1, due = 1"""
_SAVE = "UPDATE posts SET shown = ? WHERE id = ? AND key = ? AND shown = ?"
_DUE = f"""
    SELECT id, key, version, body, file, shown, ({pacing.UNTIL}) AS held_until FROM posts
    WHERE conversation = ? AND due = 1 ORDER BY id LIMIT 16"""


class Notice(Record):
    """One thing to show. It becomes as many posts as the platform's limits need."""

    to: Conversation
    # Markdown that leaves no code block open. One that is very long goes in a file by itself.
    sections: tuple[str, ...] = ()
    compact: bool = False  # a section goes in a file unless it fits in one post
    footer: str = ""
    buttons: tuple[Button, ...] = ()
    without_buttons: str = ""  # what to type where buttons cannot be shown
    notify: Person | None = None
    file: tuple[str, str] | None = None  # the name and media type of the row's file
    title: str | None = None  # start the conversation's thread
    replaces: MessageId | None = None  # a post of ours that the outbox no longer knows
    # Progress waits for its allowance, and for everything else.
    progress: Literal["answer", "status"] | None = None
    final: bool = True  # it will not be put again


class Attempt(Record):
    """A post that is, or may be, on its way. It is stored before the post is sent."""

    key: str
    since: float
    digest: str
    has_buttons: bool = False


class Shown(Record):
    """How far the delivery of a notice has got."""

    # Each part's message (None for a file or a lost message) and the digest of what it shows.
    parts: list[tuple[MessageId | None, str]] = Field(default_factory=list)
    attempt: Attempt | None = None
    plain: bool = False  # the platform refused the formatted posts
    no_files: bool = False
    no_drafts: bool = False
    sent_twice: bool = False  # a post with buttons may have a twin, whose id we were never told
    is_twin: bool = False  # this row keeps such a twin like the notice's last post


@dataclass
class Due:
    """A row of `posts` that has something to deliver."""

    id: int
    key: str
    version: int
    notice: Notice
    file: bytes | None
    shown: str  # as last read or written, which guards the next write
    held_until: float  # the platform has said to leave the room alone until then

    async def claim(self, tx: Transaction, shown: Shown) -> bool:
        """Store the progress. False if somebody else has changed it, and then nothing is stored."""
        body, sql = _dump(shown), f"{_SAVE} RETURNING 1"
        if stored := bool(await tx.fetch_one(sql, body, self.id, self.key, self.shown)):
            self.shown = body
        return stored

    def save(self, tx: Transaction, shown: Shown) -> None:
        """Like `claim`, without waiting to learn whether it took effect."""
        tx.execute(_SAVE, _dump(shown), self.id, self.key, self.shown)

    def close(self, tx: Transaction, shown_at: float | None, *, keep: bool) -> None:
        """Mark it as no longer due, unless the notice has been put again meanwhile."""
        where, this = "WHERE id = ? AND key = ? AND version = ?", (self.id, self.key, self.version)
        if not self.notice.final:
            sql = f"UPDATE posts SET due = 0, shown_at = coalesce(shown_at, ?) {where}"
            tx.execute(sql, shown_at, *this)
        elif keep:
            tx.execute(f"UPDATE posts SET {_KEPT}, shown_at = ? {where}", time.time(), *this)
        else:
            tx.execute(f"DELETE FROM posts {where}", *this)


class Outbox:
    """Stores notices and has them delivered. A notice follows its room to a new id."""

    def __init__(self, storage: Storage, places: Places) -> None:
        self._storage, self._places = storage, places
        self.watched: dict[str, asyncio.Event] = {}  # the conversations that a worker here is on

    def put(self, tx: Transaction, key: str, notice: Notice, file: bytes | None = None) -> None:
        """Show the notice, in place of an earlier one with that key."""
        conversation = self._key(notice.to)
        tx.execute(_PUT, conversation, key, _body(notice), file)
        self.wake(tx, conversation)

    def say(self, tx: Transaction, to: Conversation, text: str, key: str = "") -> None:
        """Post Markdown."""
        self.put(tx, key or new_key(), Notice(to=to, sections=(text,)))

    def reply(self, change: UnitOfWork, text: str) -> None:
        """Post Markdown in the conversation of the change's thread, if that has one."""
        if origin := origin_of(change.bound):
            self.say(change.tx, origin.conversation, text)

    def amend(self, tx: Transaction, key: str, notice: Notice) -> None:
        """Put the notice if its key is in the chat already. If not, drop what had that key."""
        conversation = self._key(notice.to)
        tx.execute(f"DELETE FROM posts WHERE {_ONE} AND shown = '{{}}'", conversation, key)
        tx.execute(f"{_REPLACE} WHERE {_ONE}", _body(notice), conversation, key)
        self.wake(tx, conversation)

    def abandon(self, tx: Transaction, to: Conversation, key: str) -> None:
        """Leave what has that key in the chat as it is."""
        tx.execute(f"DELETE FROM posts WHERE {_ONE}", self._key(to), key)

    def put_with_twins(self, tx: Transaction, key: str, notice: Notice) -> None:
        """Like `put`, for a notice whose buttons `adopt_twin` may have been told of."""
        self.put(tx, key, notice)
        sql = f"{_REPLACE} WHERE conversation = ? AND key LIKE ?"
        tx.execute(sql, _body(notice), self._key(notice.to), f"{key}{_TWIN}%")

    async def adopt_twin(self, where: Conversation, key: str, pressed: MessageId) -> None:
        """If the pressed message is the first copy of a post that was sent twice, keep it current.

        A client can forge a button's data, so a message that any open notice owns is left alone.
        """
        database = self._storage.database
        row = await database.fetch_one(f"SELECT shown FROM posts WHERE {_ONE}", where.key, key)
        shown = Shown.model_validate_json(row["shown"]) if row else Shown()
        if not (shown.sent_twice or shown.attempt):
            return
        async with database.transaction() as tx:
            for row in await tx.fetch("SELECT shown FROM posts WHERE conversation = ?", where.key):
                if pressed in dict(Shown.model_validate_json(row["shown"]).parts):
                    return
            tx.execute(
                "INSERT INTO posts (conversation, key, body, shown) "
                f"SELECT conversation, ?, body, ? FROM posts WHERE {_ONE} ON CONFLICT DO NOTHING",
                f"{key}{_TWIN}{pressed}",
                *(_dump(Shown(parts=[(pressed, "")], is_twin=True)), where.key, key),
            )
            self.wake(tx, where.key)

    def wake(self, tx: Transaction, conversation: str) -> None:
        """Have the conversation with that key delivered once `tx` commits."""
        cluster = self._storage.cluster
        cluster.defer(tx, job_for(address.channel_of(conversation)), conversation)
        # A worker that is already on this conversation may be resting between progress edits.
        cluster.signal(tx, SIGNAL, conversation)
        tx.after_commit(lambda: self.nudge(conversation))

    def nudge(self, conversation: str | None) -> None:
        """End the rest of this process's worker on that conversation."""
        if event := self.watched.get(conversation or ""):
            event.set()

    def _key(self, to: Conversation) -> str:
        return self._places.current(to).key


def job_for(channel: str) -> str:
    """Each channel has its own kind of job, which only a process that has opened it takes."""
    return f"deliver:{channel}"


def new_key() -> str:
    """A key for a notice that will not be put again."""
    return secrets.token_hex(6)


async def due(database: Database, conversation: str) -> list[Due]:
    """The conversation's first notices that have something to deliver, in order."""
    return [
        Due(
            *(row["id"], row["key"], row["version"], Notice.model_validate_json(row["body"])),
            *(row["file"], row["shown"], row["held_until"] or 0),
        )
        for row in await database.fetch(_DUE, address.place_of(conversation), conversation)
    ]


async def conversations_due(database: Database | Transaction) -> list[str]:
    """The keys of the conversations that have something to deliver."""
    rows = await database.fetch("SELECT DISTINCT conversation FROM posts WHERE due = 1")
    return [row["conversation"] for row in rows]


async def count_due(database: Database | Transaction, conversation: str | None = None) -> int:
    """How many notices have something to deliver, in one conversation or in all."""
    within, values = ("AND conversation = ?", [conversation]) if conversation else ("", [])
    sql = f"SELECT count(*) AS count FROM posts WHERE due = 1 {within}"
    return int((await database.fetch(sql, *values))[0]["count"])


async def is_open(database: Database, conversation: str, key: str) -> bool:
    """Whether the notice is still to be delivered, or may be put again."""
    return bool(await database.fetch_one(f"SELECT 1 FROM posts WHERE {_ONE}", conversation, key))


async def was_shown(database: Database, conversation: str, key: str, before: float) -> bool:
    """Whether an open notice was wholly in the chat before that time on the platform's clock."""
    sql = f"SELECT shown, shown_at FROM posts WHERE {_ONE}"
    # A post can be on people's screens a moment before the platform has told us so.
    deadline = time.monotonic() + 1
    while row := await database.fetch_one(sql, conversation, key):
        if row["shown_at"] is not None:
            coarse = 1 if float(before).is_integer() else 0.001  # some clocks give whole seconds
            return bool(row["shown_at"] < before + coarse)
        if row["shown"] == "{}" or time.monotonic() > deadline:
            break
        await asyncio.sleep(0.05)
    return False


async def show_again(tx: Transaction, conversation: str, key: str, notice: Notice) -> None:
    """After a restore: rewrite the notice's posts, whatever the chat has made of them since."""
    row = await tx.fetch_one(f"SELECT shown FROM posts WHERE {_ONE}", conversation, key)
    shown = Shown.model_validate_json(row["shown"]) if row else Shown()
    shown.parts = [(message, "" if message else digest) for message, digest in shown.parts]
    tx.execute(_PUT, conversation, key, _body(notice), None)
    sql = f"UPDATE posts SET shown = ?, shown_at = NULL WHERE {_ONE}"
    tx.execute(sql, _dump(shown), conversation, key)


async def conversations_in(tx: Transaction, place: str) -> set[str]:
    """The keys of the place's conversations that have notices."""
    rows = await tx.fetch("SELECT conversation FROM posts WHERE conversation LIKE ?", f"{place}%")
    return {key for row in rows if address.place_of(key := row["conversation"]) == place}


def move(tx: Transaction, old: Conversation, new: Conversation) -> None:
    """Message ids belong to the old room, so what is still open is posted anew in the new one."""
    sql = f"DELETE FROM posts WHERE conversation = ? AND ({_KEPT} OR key LIKE ?)"
    tx.execute(sql, old.key, f"%{_TWIN}%")
    sql = "UPDATE posts SET conversation = ?, shown = '{}', due = 1 WHERE conversation = ?"
    tx.execute(sql, new.key, old.key)


def forget_notice(tx: Transaction, conversation: str, key: str) -> None:
    """Remove one notice, with its twins."""
    sql = "DELETE FROM posts WHERE conversation = ? AND (key = ? OR key LIKE ?)"
    tx.execute(sql, conversation, key, f"{key}{_TWIN}%")


async def forget_about(tx: Transaction, conversation: str, ids: Collection[str]) -> None:
    """Remove the notices of these runs, messages and calls, and all that were only being kept."""
    tx.execute(f"DELETE FROM posts WHERE conversation = ? AND {_KEPT}", conversation)
    for row in await tx.fetch("SELECT key FROM posts WHERE conversation = ?", conversation):
        if row["key"].partition(":")[2] in ids:
            forget_notice(tx, conversation, row["key"])


def forget_conversation(tx: Transaction, conversation: str) -> None:
    """Remove all of the conversation's notices."""
    tx.execute("DELETE FROM posts WHERE conversation = ?", conversation)


def prune(tx: Transaction, before: float) -> None:
    """Remove the notices that have been kept for a twin since before that time."""
    tx.execute(f"DELETE FROM posts WHERE {_KEPT} AND shown_at < ?", before)


def _body(notice: Notice) -> str:
    masked = {"sections": tuple(map(mask, notice.sections)), "footer": mask(notice.footer)}
    return _dump(notice.model_copy(update=masked))


def _dump(record: Record) -> str:
    return record.model_dump_json(exclude_defaults=True)
