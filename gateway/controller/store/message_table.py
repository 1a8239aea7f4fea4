"""A thread's messages: a row each, only ever added to."""

from collections import OrderedDict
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
    body = _format().dump_json(message, exclude_defaults=True).decode()
    tx.execute("INSERT INTO messages (thread_id, seq, body) VALUES (?, ?, ?)", thread_id, seq, body)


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
    database: Database, thread_id: str, start: int = 0, end: int = _NO_END
) -> list[Message]:
    sql = "SELECT body FROM messages WHERE thread_id = ? AND seq >= ? AND seq < ? ORDER BY seq"
    return _parsed(await database.fetch(sql, thread_id, start, end))


async def newest(tx: Transaction, thread_id: str, limit: int | None) -> list[Message]:
    sql = "SELECT body FROM messages WHERE thread_id = ? ORDER BY seq DESC LIMIT ?"
    return _parsed(await tx.fetch(sql, thread_id, _NO_END if limit is None else limit))[::-1]


def _parsed(rows: list[Row]) -> list[Message]:
    return [_format().validate_json(row["body"]) for row in rows]


@dataclass
class _Stretch:
    start: int
    messages: list[Message]
    size: int


class RecentTranscripts:
    """Keeps busy threads parsed, so that turn 200 costs about what turn 10 does."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._stretches: OrderedDict[tuple[str, float], _Stretch] = OrderedDict()
        self._size = 0

    async def since(self, thread: ThreadRecord, start: int) -> list[Message]:
        start = max(start, thread.length - _MOST_READ)
        kept = self._stretches.get(_key(thread))
        if kept and kept.start <= start and kept.start + len(kept.messages) == thread.length:
            return kept.messages[start - kept.start :]
        messages = await read(self._database, thread.id, start, thread.length)
        self._keep(thread, _Stretch(start, list(messages), sum(map(_size, messages))))
        return messages

    def extend(self, thread: ThreadRecord, seq: int, message: Message) -> None:
        kept = self._stretches.get(_key(thread)) or _Stretch(0, [], 0)
        if kept.start + len(kept.messages) == seq:
            size = kept.size + _size(message)
            self._keep(thread, _Stretch(kept.start, [*kept.messages, message], size))

    def _keep(self, thread: ThreadRecord, stretch: _Stretch) -> None:
        if old := self._stretches.pop(_key(thread), None):
            self._size -= old.size
        self._stretches[_key(thread)] = stretch
        self._size += stretch.size
        while self._size > _CACHED_BYTES or len(self._stretches) > _CACHED_THREADS:
            self._size -= self._stretches.popitem(last=False)[1].size


def _key(thread: ThreadRecord) -> tuple[str, float]:
    return thread.id, thread.created_at  # an id may be used again after a deletion


def _size(message: Message) -> int:
    files = (*message.files, *(file for result in message.tool_results for file in result.files))
    return 500 + len(message.content) + sum(len(file.data) for file in files)
