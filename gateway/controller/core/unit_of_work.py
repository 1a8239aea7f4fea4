"""One step of a session: its records, edited in a transaction together with the events they cause.

The database is the truth. A unit of work reads the records anew and edits its own copy; the
session sees that copy only after the commit. So a failed commit leaves nothing half done in
memory, and it makes no difference whether another process wrote last.
"""

from typing import TYPE_CHECKING

from gateway.controller.events import Event
from gateway.controller.modes import Mode
from gateway.controller.records import AgentCursor, Input, Rules, Run, ThreadRecord
from gateway.controller.store import (
    call_table,
    event_table,
    message_table,
    session_table,
    thread_table,
)
from gateway.facts import Fact
from gateway.models.messages import Message
from gateway.storage import Row, Transaction

if TYPE_CHECKING:
    from gateway.controller.core.session_core import SessionCore


class UnitOfWork:
    """The session's and its thread's records for one transaction. Edits to them are saved."""

    def __init__(self, core: "SessionCore", tx: Transaction, row: Row | None) -> None:
        self.core, self.definition, self.tx = core, core.definition, tx
        self.session, self.bound = core.parse(row)
        # A session that has no row gets none until it changes, so a forgotten one stays gone.
        self._stored = (row["session"], row["thread"]) if row else (self.session.to_json(), None)
        self._stored_thread_id = self.thread_id
        self._stored_calls = {self.thread_id: call_table.stored_in(row["calls"] if row else None)}
        self.events: list[Event] = []
        self.woke = False
        self.bystander: SessionCore | None = None  # another session, whose run this change ends

    @property
    def thread_id(self) -> str | None:
        """The id of the bound thread, if there is one."""
        return self.bound.id if self.bound else None

    @property
    def thread(self) -> ThreadRecord:
        """The bound thread, which must exist."""
        if not self.bound:
            raise RuntimeError("the session's thread has been deleted")
        return self.bound

    @property
    def run(self) -> Run:
        """The thread's run, which must exist."""
        assert self.thread.run
        return self.thread.run

    @property
    def mode(self) -> Mode:
        """The mode that the next step would be made in."""
        return self.core.mode_of(self.bound)

    @property
    def rules(self) -> tuple[Rules, Rules]:
        """The session's rules, then the controller's."""
        return self.session.rules, self.definition.rules

    def emit(self, event: Event) -> None:
        """Give an event to the extensions now, and to listeners once this commits."""
        if self.core.store.cluster.is_shared:  # listeners in other processes read these rows
            self.session.last_event += 1
            event_table.add(self.tx, self.core.key, self.session.last_event, event)
        self.events.append(event)
        for extension in self.core.extensions:
            extension.on_event(self, event)

    def record(self, fact: Fact) -> None:
        """Tell the extensions of something that is no event, in this transaction."""
        for extension in self.core.extensions:
            extension.on_fact(self, fact)

    def announce(self, event: Event) -> None:
        """For this process's listeners only, in order with what is emitted."""
        self.events.append(event)

    def append(self, cursor: AgentCursor, message: Message) -> None:
        """Add a message to the agent's transcript or to a subagent's."""
        message_table.append(self.tx, cursor.thread_id, cursor.length, message)
        cursor.length += 1
        self._keep_last(cursor, message)

    def replace_last(self, cursor: AgentCursor, message: Message) -> None:
        """Store a message in the place of the transcript's last one."""
        message_table.replace(self.tx, cursor.thread_id, cursor.length - 1, message)
        self._keep_last(cursor, message)

    def _keep_last(self, cursor: AgentCursor, message: Message) -> None:
        if cursor.thread_id == self.thread.id:
            thread, seq, recent = self.thread, cursor.length - 1, self.core.store.transcripts
            thread.length = cursor.length
            self.tx.after_commit(lambda: recent.put_last(thread, seq, message))

    def wake(self, session_key: str | None = None) -> None:
        """Have the thread advanced once this commits, by this session unless another is named."""
        key, presence, store = session_key or self.core.key, self.core.presence, self.core.store
        here = presence.cores.get(key) in presence.pinned  # no other process could restore it
        store.cluster.defer(self.tx, store.job, self.thread.id, key, here=here)
        self.woke = True

    def wake_if_due(self) -> None:
        """`wake`, if the thread has work that waits for nobody."""
        if self.bound and self.bound.has_work:
            self.wake()

    def forget_context(self, input: Input) -> None:
        """Drop an input's overrides from memory once this commits."""
        if key := input.context_key:
            self.tx.after_commit(lambda: self.core.presence.overrides.pop(key, None))

    def put(self, thread: ThreadRecord) -> None:
        """Store a thread that the session is not, or is no longer, bound to."""
        thread_table.put(self.tx, thread, thread.to_json(), None)
        self._save_calls(thread)

    def save(self) -> None:
        """Write the session and its thread, where they differ from what is stored."""
        key, session = self.core.key, self.session.to_json()
        thread = self.bound.to_json() if self.bound else None
        if self.bound and thread and thread != self._stored[1]:
            thread_table.put(self.tx, self.bound, thread, key if self.bound.has_work else None)
        if session != self._stored[0] or self.thread_id != self._stored_thread_id:
            session_table.save(self.tx, key, self.thread_id, session)
        calls_changed = self.bound and self._save_calls(self.bound)
        if calls_changed or (session, thread) != self._stored:
            self.core.store.signal(self.tx, key)
        self._stored, self._stored_thread_id = (session, thread), self.thread_id

    def _save_calls(self, thread: ThreadRecord) -> bool:
        before = self._stored_calls.get(thread.id)
        self._stored_calls[thread.id] = call_table.save(self.tx, thread, before)
        return self._stored_calls[thread.id] != before
