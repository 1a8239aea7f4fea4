"""The table `asides`: allowed people's words that start no turn, kept as the next's background."""

import time
from dataclasses import dataclass, replace

from pydantic import TypeAdapter

from gateway.chat import address
from gateway.chat.port import Attachment, Conversation, Message
from gateway.chat.rules import Speaker
from gateway.masking import storable
from gateway.storage import Database, Transaction

LIMIT = 20  # messages, besides the first
_LONGEST = 4000  # characters of each


@dataclass(frozen=True)
class Excerpt:
    """A message as background: its start, and what it leaves to be fetched."""

    name: str
    text: str
    author_id: str | None = None
    attachments: tuple[Attachment, ...] = ()
    links: tuple[str, ...] = ()
    unnamed: tuple[str, ...] = ()

    @classmethod
    def of(cls, message: Message, author: Speaker) -> "Excerpt":
        """The links of a stranger, who can be quoted as a thread's opener, are not followed."""
        name = "You" if message.own else storable(author.name or "Someone")
        text = message.text if len(message.text) <= _LONGEST else f"{message.text[:_LONGEST]} [cut]"
        files = "".join(f" [file: {attachment.name}]" for attachment in message.attachments)
        links = message.links if author.may_talk else ()
        return cls(
            name, storable(text + files), author.id, message.attachments, links, message.unnamed
        )


_FORMAT = TypeAdapter(Excerpt)


def keep(tx: Transaction, message: Message, author: Speaker) -> None:
    """Store the message, and drop the oldest beyond the limit."""
    key, body = message.conversation.key, _FORMAT.dump_json(Excerpt.of(message, author)).decode()
    sql = "INSERT INTO asides (conversation, person, at, body) VALUES (?, ?, ?, ?)"
    tx.execute(sql, key, author.id, time.time(), body)
    # The first may be the alert that the thread is about, so it stays.
    tx.execute(
        "DELETE FROM asides WHERE conversation = ? "
        "AND id > (SELECT min(id) FROM asides WHERE conversation = ?) "
        "AND id NOT IN (SELECT id FROM asides WHERE conversation = ? ORDER BY id DESC LIMIT ?)",
        *(key, key, key, LIMIT),
    )


async def take(tx: Transaction, where: Conversation) -> list[Excerpt]:
    """Remove and return the conversation's background, oldest first."""
    sql = "DELETE FROM asides WHERE conversation = ? RETURNING id, person, body"
    rows = sorted(await tx.fetch(sql, where.key), key=lambda row: row["id"])
    return [replace(_FORMAT.validate_json(row["body"]), author_id=row["person"]) for row in rows]


async def conversations_in(tx: Transaction, place: str) -> set[str]:
    """The keys of the place's conversations that have background."""
    rows = await tx.fetch("SELECT conversation FROM asides WHERE conversation LIKE ?", f"{place}%")
    return {key for row in rows if address.place_of(key := row["conversation"]) == place}


async def conversations_of(database: Database | Transaction, person: str) -> set[str]:
    """The keys of the conversations that have background by this person."""
    rows = await database.fetch("SELECT conversation FROM asides WHERE person = ?", person)
    return {row["conversation"] for row in rows}


def move(tx: Transaction, old: Conversation, new: Conversation) -> None:
    """Follow a conversation to its room's new id."""
    tx.execute("UPDATE asides SET conversation = ? WHERE conversation = ?", new.key, old.key)


def forget_conversation(tx: Transaction, key: str) -> None:
    """Remove the conversation's background."""
    tx.execute("DELETE FROM asides WHERE conversation = ?", key)


def forget_person(tx: Transaction, person: str) -> None:
    """Remove the person's words, wherever they said them."""
    tx.execute("DELETE FROM asides WHERE person = ?", person)


def prune(tx: Transaction, before: float) -> None:
    """Remove what was said before that time."""
    tx.execute("DELETE FROM asides WHERE at < ?", before)
