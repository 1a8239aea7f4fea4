"""The tables `conversations` and `conversation_threads`: what each conversation is bound to."""

import time
from dataclasses import dataclass

from gateway.chat.port import Conversation, Message, MessageId
from gateway.chat.settings import ChatThread
from gateway.storage import Database, Row, Transaction

KEYS_IN_ROOM = "SELECT key FROM conversations WHERE channel = ? AND room = ?"
_SAVE = """
    INSERT INTO conversations
    (key, channel, room, thread, direct, resource_id, scope, thread_id, unread, active_at)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (key) DO UPDATE
    SET resource_id = excluded.resource_id, scope = excluded.scope, thread_id = excluded.thread_id,
    unread = conversations.unread * excluded.unread, active_at = excluded.active_at"""


@dataclass(frozen=True)
class Binding(ChatThread):
    """A row of `conversations`, or what a new conversation's row will be."""

    unread: bool = True  # what was said there before the bot was called has yet to be quoted
    last_message: MessageId | None = None  # catching up starts after it
    active_at: float = 0
    followed_from: float | None = None  # when the first message that was taken in was sent


async def find(database: Database | Transaction, key: str) -> Binding | None:
    """The conversation that has this key."""
    row = await database.fetch_one("SELECT * FROM conversations WHERE key = ?", key)
    return _binding(row) if row else None


async def find_by_any_name(database: Database | Transaction, name: str) -> Binding | None:
    """By its key, with or without the last colon, by its scope, or by any of its threads."""
    if found := await find(database, name) or await find(database, f"{name}:"):
        return found
    former = "SELECT conversation FROM conversation_threads WHERE thread_id = ?"
    test = f"scope = ? OR thread_id = ? OR key IN ({former})"
    return next(iter(await _select(database, test, name, name, name)), None)


async def latest(database: Database, place: str | None, limit: int) -> list[Binding]:
    """The most recently used, in one place or in all."""
    test, values = ("channel || ':' || room = ?", [place]) if place else ("1 = 1", [])
    return await _select(database, f"{test} ORDER BY active_at DESC LIMIT ?", *values, limit)


async def to_catch_up(database: Database, channel: str, since: float, limit: int) -> list[Binding]:
    """A channel's most recently used conversations that have a `last_message`."""
    test = "channel = ? AND active_at > ? AND last_message IS NOT NULL"
    return await _select(database, f"{test} ORDER BY active_at DESC LIMIT ?", channel, since, limit)


async def rooms(database: Database, channel: str, limit: int) -> list[Conversation]:
    """A channel's rooms that have a conversation, the most recently used first."""
    sql = "SELECT room, max(direct) AS direct FROM conversations WHERE channel = ? GROUP BY room"
    rows = await database.fetch(f"{sql} ORDER BY max(active_at) DESC LIMIT ?", channel, limit)
    return [Conversation(channel, row["room"], direct=bool(row["direct"])) for row in rows]


async def idle(database: Database, since: float, after_key: str, limit: int) -> list[Binding]:
    """One page, in the order of their keys, of those that nobody has used since that time."""
    test = "active_at < ? AND key > ? ORDER BY key LIMIT ?"
    return await _select(database, test, since, after_key, limit)


async def in_room(database: Database | Transaction, channel: str, room: str) -> list[Binding]:
    """Every conversation of one room."""
    return await _select(database, "channel = ? AND room = ?", channel, room)


async def thread_ids(database: Database | Transaction, binding: Binding) -> set[str]:
    """The conversation's present thread, and those that `/new` has left behind."""
    sql = "SELECT thread_id FROM conversation_threads WHERE conversation = ?"
    ids = {row["thread_id"] for row in await database.fetch(sql, binding.id)}
    return ids | {binding.thread_id} if binding.thread_id else ids


def save(tx: Transaction, thread: ChatThread, *, read: bool) -> None:
    """Bind the conversation, and note that it is in use. `read` clears `unread` for good."""
    where = thread.conversation
    tx.execute(
        _SAVE,
        *(where.key, where.channel, where.room, where.thread, int(where.direct)),
        *(thread.resource_id, thread.scope, thread.thread_id, int(not read), time.time()),
    )


def add_thread(tx: Transaction, where: Conversation, thread_id: str) -> None:
    """Remember that a thread began in this conversation."""
    sql = "INSERT INTO conversation_threads (thread_id, conversation) VALUES (?, ?)"
    tx.execute(f"{sql} ON CONFLICT DO NOTHING", thread_id, where.key)


def advance(tx: Transaction, message: Message) -> None:
    """Note that every message of its conversation up to this one has been taken in."""
    first = "CASE WHEN followed_from < ? THEN followed_from ELSE ? END"
    sql = f"UPDATE conversations SET last_message = ?, followed_from = {first} WHERE key = ?"
    tx.execute(sql, message.id, message.sent_at, message.sent_at, message.conversation.key)


def move(tx: Transaction, old: Conversation, new: Conversation) -> None:
    """Carry a conversation over to its room's new id, in place of any that has begun there."""
    exists = "EXISTS (SELECT 1 FROM conversations WHERE key = ?)"
    tx.execute(f"DELETE FROM conversations WHERE key = ? AND {exists}", new.key, old.key)
    sql = "UPDATE conversations SET key = ?, room = ?, last_message = NULL WHERE key = ?"
    tx.execute(sql, new.key, new.room, old.key)
    sql = "UPDATE conversation_threads SET conversation = ? WHERE conversation = ?"
    tx.execute(sql, new.key, old.key)


def forget_conversation(tx: Transaction, key: str) -> None:
    """Remove the conversation's rows. Its threads are the controller's to remove."""
    tx.execute("DELETE FROM conversation_threads WHERE conversation = ?", key)
    tx.execute("DELETE FROM conversations WHERE key = ?", key)


async def _select(database: Database | Transaction, test: str, *values: object) -> list[Binding]:
    rows = await database.fetch(f"SELECT * FROM conversations WHERE {test}", *values)
    return list(map(_binding, rows))


def _binding(row: Row) -> Binding:
    where = Conversation(row["channel"], row["room"], row["thread"], bool(row["direct"]))
    bound = (row["resource_id"], row["scope"], row["thread_id"])
    progress = (row["last_message"], row["active_at"], row["followed_from"])
    return Binding(where, *bound, bool(row["unread"]), *progress)
