"""One step of a session: its records, edited in a transaction together with the events they cause.

The database is the truth. A change reads the records anew and edits its own copy; the session
sees that copy only after the commit. So a failed commit leaves nothing half done in memory, and
it makes no difference whether another process wrote last.
"""

import time
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from gateway.controller.events import Event
from gateway.controller.modes import Mode
from gateway.controller.records import AgentCursor, Input, Record, Rules, Run, ThreadRecord
from gateway.controller.store import message_table
from gateway.models.messages import Message
from gateway.storage import Row, Transaction

if TYPE_CHECKING:
    from gateway.controller.core.session_core import SessionCore

LOAD = """
    SELECT sessions.body AS session, threads.body AS thread FROM sessions
    LEFT JOIN threads ON threads.id = sessions.thread_id AND threads.resource_id = ?
    WHERE sessions.key = ?"""
_SAVE_SESSION = """
    INSERT INTO sessions (key, thread_id, body) VALUES (?, ?, ?)
    ON CONFLICT (key) DO UPDATE SET thread_id = excluded.thread_id, body = excluded.body"""
_SAVE_THREAD = """
    INSERT INTO threads (id, resource_id, parent_id, busy_session, updated_at, body)
    VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
    SET busy_session = excluded.busy_session, updated_at = excluded.updated_at, body = excluded.body
"""
_LOG = "INSERT INTO events (session, seq, thread_id, at, type, body) VALUES (?, ?, ?, ?, ?, ?)"


class UnitOfWork:
    def __init__(self, core: "SessionCore", tx: Transaction, row: Row | None) -> None:
        self.core, self.engine, self.tx = core, core.engine, tx
        self._stored = (row["session"], row["thread"]) if row else (None, None)
        self.session, self.bound = core.parse(row)
        self.first_thread_id = self._stored_thread_id = self.thread_id
        self.events: list[Event] = []
        self.woke = False
        self.bystander: SessionCore | None = None  # another session, whose run this change ends

    @property
    def thread_id(self) -> str | None:
        return self.bound.id if self.bound else None

    @property
    def thread(self) -> ThreadRecord:
        if not self.bound:
            raise RuntimeError("the session's thread has been deleted")
        return self.bound

    @property
    def run(self) -> Run:
        assert self.thread.run
        return self.thread.run

    @property
    def mode(self) -> Mode:
        return self.core.mode_of(self.bound)

    @property
    def rules(self) -> tuple[Rules, Rules]:
        """The session's rules, then the controller's."""
        return self.session.rules, self.engine.rules

    def emit(self, event: Event) -> None:
        if self.engine.cluster.is_shared:  # the rows are how other processes' listeners hear of it
            self.session.last_event += 1
            row = (self.core.key, self.session.last_event, event.thread_id, time.time(), event.type)
            self.tx.execute(_LOG, *row, to_json(event, fallback=str).decode())
        self.events.append(event)
        for extension in self.engine.extensions:
            extension.on_event(self, event)

    def note(self, kind: str, by: str | None, /, **facts: Any) -> None:
        for extension in self.engine.extensions:
            extension.on_note(self, kind, by, facts)

    def announce(self, event: Event) -> None:
        """For this process's listeners only, in order with what is emitted."""
        self.events.append(event)

    def append(self, cursor: AgentCursor, message: Message) -> None:
        message_table.append(self.tx, cursor.thread_id, cursor.length, message)
        if cursor.thread_id == self.thread.id:
            thread, seq = self.thread, cursor.length
            self.tx.after_commit(lambda: self.engine.transcripts.extend(thread, seq, message))
            thread.length += 1
        cursor.length += 1

    def wake(self, session_key: str | None = None) -> None:
        """Have the thread advanced once this commits, by this session unless another is named."""
        key = session_key or self.core.key
        here = self.engine.cores.get(key) in self.engine.pinned  # it has what others lack
        self.engine.cluster.defer(self.tx, self.engine.job, self.thread.id, key, here=here)
        self.woke = True

    def forget_context(self, input: Input) -> None:
        if key := input.context_key:
            self.tx.after_commit(lambda: self.engine.contexts.pop(key, None))

    def put(self, thread: ThreadRecord, *, busy: bool = False, body: str = "") -> None:
        """Store a thread. The bound one is stored without asking."""
        row = (thread.id, thread.resource_id, thread.parent_id, self.core.key if busy else None)
        self.tx.execute(_SAVE_THREAD, *row, time.time(), body or _dump(thread))

    def save(self) -> None:
        session, thread = _dump(self.session), self.bound and _dump(self.bound)
        if self.bound and thread and thread != self._stored[1]:
            self.put(self.bound, busy=self.bound.has_work, body=thread)
        if session != self._stored[0] or self.thread_id != self._stored_thread_id:
            self.tx.execute(_SAVE_SESSION, self.core.key, self.thread_id, session)
        if (session, thread) != self._stored:
            self.engine.cluster.signal(self.tx, self.engine.job, self.core.key)
        self._stored, self._stored_thread_id = (session, thread), self.thread_id


def _dump(record: Record) -> str:
    return record.model_dump_json(exclude_none=True)
