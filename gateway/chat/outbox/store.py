"""What each chat should show. A notice is written in the transaction that causes it.

It has a key, so a streamed answer, a status line and a settled card are all "put key K".
"""

import asyncio
import secrets
from typing import Literal

from gateway.chat.port import Button, Conversation, MessageId, Person
from gateway.controller.engine import Engine
from gateway.controller.records import Record
from gateway.masking import mask
from gateway.storage import Transaction

SIGNAL = "deliver"
THREAD_KEY = "thread"

_PUT = """
    INSERT INTO posts (conversation, key, body, file) VALUES (?, ?, ?, ?)
    ON CONFLICT (conversation, key) DO UPDATE
    SET body = excluded.body, version = posts.version + 1, due = 1"""


class Notice(Record):
    """One thing to show. It becomes as many posts as the platform's limits need."""

    to: Conversation
    # Markdown. Each starts a new post, so one's open markup cannot reach into the next.
    sections: tuple[str, ...] = ()
    footer: str = ""
    buttons: tuple[Button, ...] = ()
    without_buttons: str = ""  # what to type where they cannot be shown
    notify: Person | None = None
    file: tuple[str, str] | None = None  # the name and media type of the row's file
    title: str | None = None  # start the conversation's thread
    replaces: MessageId | None = None  # a post of ours that the outbox no longer knows
    # Progress waits for its allowance, and for everything else.
    progress: Literal["answer", "status"] | None = None
    final: bool = True  # it will not be put again


class Outbox:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.watched: dict[str, asyncio.Event] = {}  # by the couriers at work in this process

    def put(self, tx: Transaction, key: str, notice: Notice, file: bytes | None = None) -> None:
        tx.execute(_PUT, notice.to.key, key, _body(notice), file)
        self.wake(tx, notice.to.key)

    def say(self, tx: Transaction, to: Conversation, text: str, key: str = "") -> None:
        self.put(tx, key or new_key(), Notice(to=to, sections=(text,)))

    def amend(self, tx: Transaction, key: str, notice: Notice) -> None:
        """Put it if it is in the chat already. If it never got there, it is too late for it."""
        where = "WHERE conversation = ? AND key = ?"
        tx.execute(f"DELETE FROM posts {where} AND shown = '{{}}'", notice.to.key, key)
        sql = f"UPDATE posts SET body = ?, version = version + 1, due = 1 {where}"
        tx.execute(sql, _body(notice), notice.to.key, key)
        self.wake(tx, notice.to.key)

    def abandon(self, tx: Transaction, to: Conversation, key: str) -> None:
        """Leave it in the chat as it is."""
        tx.execute("DELETE FROM posts WHERE conversation = ? AND key = ?", to.key, key)

    def wake(self, tx: Transaction, conversation_key: str) -> None:
        cluster = self._engine.cluster
        cluster.defer(tx, job_for(conversation_key.partition(":")[0]), conversation_key)
        # A courier that is already on this conversation may be resting between progress edits.
        cluster.signal(tx, SIGNAL, conversation_key)
        tx.after_commit(lambda: self.nudge(conversation_key))

    def nudge(self, conversation_key: str | None) -> None:
        if event := self.watched.get(conversation_key or ""):
            event.set()


def job_for(channel: str) -> str:
    """Each channel has its own kind of job, which only a process that has opened it takes."""
    return f"deliver:{channel}"


def new_key() -> str:
    return secrets.token_hex(6)


def _body(notice: Notice) -> str:
    masked = {"sections": tuple(map(mask, notice.sections)), "footer": mask(notice.footer)}
    return notice.model_copy(update=masked).model_dump_json(exclude_defaults=True)
