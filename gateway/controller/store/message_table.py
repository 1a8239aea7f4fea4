"""`messages`: each thread's transcript, a row for each message."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from pydantic import TypeAdapter

from gateway.controller.records import ThreadRecord
from gateway.models.messages import Message
from gateway.storage import Database, Row, Transaction

_NO_END = 2**31 - 1
_MOST_READ = 4000  # messages for one prompt; more than any model's window takes
_CACHED_THREADS = 64
_CACHED_BYTES = 16 * 2**20


@cache
def _format() -> TypeAdapter[Message]:
    return TypeAdapter(Message)


def append(tx: Transaction, thread_id: str, seq: int, message: Message) -> None:
    """Store the thread's next message."""
    sql = "INSERT INTO messages (thread_id, seq, body) VALUES (?, ?, ?)"
    tx.execute(sql, thread_id, seq, _dump(message))


def replace(tx: Transaction, thread_id: str, seq: int, message: Message) -> None:
    """Store another message in the place of one."""
    sql = "UPDATE messages SET body = ? WHERE thread_id = ? AND seq = ?"
    tx.execute(sql, _dump(message), thread_id, seq)


def replace_all(tx: Transaction, thread_id: str, messages: Sequence[Message]) -> None:
    """Rewrite a transcript. The caller sets the thread's `length` and raises its `revision`."""
    erase(tx, thread_id)
    for seq, message in enumerate(messages):
        append(tx, thread_id, seq, message)


def erase(tx: Transaction, thread_id: str) -> None:
    """Remove a thread's messages."""
    tx.execute("DELETE FROM messages WHERE thread_id = ?", thread_id)


def copy(tx: Transaction, source: ThreadRecord, to: str) -> int:
    """Copy all but a last message whose calls have no results yet. Returns how many that is."""
    length = source.length - bool(source.run and source.run.cursor.calls)
    tx.execute(
        "INSERT INTO messages (thread_id, seq, body) "
        "SELECT ?, seq, body FROM messages WHERE thread_id = ? AND seq < ?",
        *(to, source.id, length),
    )
    return length


async def read(
    database: Database | Transaction, thread_id: str, start: int = 0, end: int = _NO_END
) -> list[Message]:
    """The messages numbered from `start` up to `end`."""
    sql = "SELECT body FROM messages WHERE thread_id = ? AND seq >= ? AND seq < ? ORDER BY seq"
    return _parsed(await database.fetch(sql, thread_id, start, end))


async def newest(tx: Transaction, thread_id: str, limit: int | None) -> list[Message]:
    """The last `limit` messages, oldest first."""
    sql = "SELECT body FROM messages WHERE thread_id = ? ORDER BY seq DESC LIMIT ?"
    return _parsed(await tx.fetch(sql, thread_id, _NO_END if limit is None else limit))[::-1]


def _dump(message: Message) -> str:
    return _format().dump_json(message, exclude_defaults=True).decode()


def _parsed(rows: list[Row]) -> list[Message]:
    return [_format().validate_json(row["body"]) for row in rows]


@dataclass
class _Stretch:
    start: int
    messages: list[Message]
    size: int


class RecentTranscripts:
    """Keeps busy threads parsed, so that turn 200 costs about what turn 10 does."""

    def __init__(self) -> None:
        self._stretches: OrderedDict[tuple[str, float, int], _Stretch] = OrderedDict()
        self._size = 0

    async def since(self, database: Database, thread: ThreadRecord, start: int) -> list[Message]:
        """The thread's messages from number `start` on."""
        steps = thread.run.cursor.steps if thread.run else 0  # a run's request is always read
        start = max(start, thread.length - _MOST_READ - 2 * steps)
        kept = self._stretches.get(_key(thread))
        if kept and kept.start <= start and kept.start + len(kept.messages) == thread.length:
            return kept.messages[start - kept.start :]
        messages = await read(database, thread.id, start, thread.length)
        self._keep(thread, _Stretch(start, list(messages), sum(map(_size, messages))))
        return messages

    def put_last(self, thread: ThreadRecord, seq: int, message: Message) -> None:
        """The thread's last message has been committed: a new one, or one in its own place."""
        kept = self._stretches.get(_key(thread)) or _Stretch(0, [], 0)
        if 0 <= (index := seq - kept.start) <= len(kept.messages):
            size = kept.size + _size(message) - sum(map(_size, kept.messages[index:]))
            self._keep(thread, _Stretch(kept.start, [*kept.messages[:index], message], size))

    def _keep(self, thread: ThreadRecord, stretch: _Stretch) -> None:
        if old := self._stretches.pop(_key(thread), None):
            self._size -= old.size
        self._stretches[_key(thread)] = stretch
        self._size += stretch.size
        while self._size > _CACHED_BYTES or len(self._stretches) > _CACHED_THREADS:
            self._size -= self._stretches.popitem(last=False)[1].size


def _key(thread: ThreadRecord) -> tuple[str, float, int]:
    return thread.id, thread.created_at, thread.revision  # a deleted thread's id may be reused


def _size(message: Message) -> int:
    files = (*message.files, *(file for result in message.tool_results for file in result.files))
    args = sum(len(str(value)) for call in message.tool_calls for value in call.args.values())
    return 500 + len(message.content) + args + sum(len(file.data) for file in files)
