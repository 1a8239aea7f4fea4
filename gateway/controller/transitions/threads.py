"""Making, finding, binding and deleting threads."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from gateway.context import maybe_await
from gateway.controller.core.session_core import SessionCore
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import ThreadChanged, ThreadCreated, ThreadDeleted
from gateway.controller.records import ThreadRecord
from gateway.controller.store import message_table, session_table, thread_table
from gateway.controller.store.session_table import session_key
from gateway.controller.transitions import inputs, runs, suspensions
from gateway.storage import Database


class ThreadNotFound(LookupError):
    """No thread has that id, or it belongs to another resource."""


@dataclass(frozen=True)
class Thread:
    """A stored conversation, as programs see it."""

    id: str
    resource_id: str
    title: str | None
    tags: Any
    parent_id: str | None  # set on a subagent's thread
    created_at: datetime

    @classmethod
    def of(cls, record: ThreadRecord) -> "Thread":
        """What is public in a thread's record."""
        created_at = datetime.fromtimestamp(record.created_at, UTC)
        return cls(
            record.id,
            record.resource_id,
            record.title,
            record.tags or {},
            record.parent_id,
            created_at,
        )


async def unused_id(core: SessionCore) -> str:
    """A program's own generator may start over in a new process, and give a stored thread's id."""
    taken = set()
    while await thread_table.find(core.store.database, thread_id := core.definition.new_id()):
        if thread_id in taken:
            raise ValueError(f"id_generator keeps giving {thread_id!r}, which a thread has")
        taken.add(thread_id)
    return thread_id


async def owned(change: UnitOfWork, thread_id: str | None, *, hidden: bool = False) -> ThreadRecord:
    """The resource's thread of that id, or the bound one. A subagent's counts only if `hidden`."""
    if thread_id in (None, change.thread_id):
        thread = change.bound
    else:
        thread = await thread_table.find(change.tx, str(thread_id))
    if not thread or thread.resource_id != change.core.resource_id:
        raise ThreadNotFound(f"no thread {thread_id!r}" if thread_id else "no thread is bound")
    if thread.parent_id and not hidden:
        raise ThreadNotFound(f"{thread_id!r} is a subagent's thread, which can only be read")
    return thread


async def listing(database: Database, resource_id: str | None, forks: bool) -> list[Thread]:
    """A resource's threads, or with None every resource's, newest first."""
    if resource_id is None:
        records = [record async for record in thread_table.every(database)]
    else:
        records = await thread_table.of_resource(database, resource_id)
    newest_first = sorted(records, key=lambda record: record.created_at, reverse=True)
    return [
        Thread.of(record)
        for record in newest_first
        if not record.parent_id or (forks and record.forked)
    ]


@asynccontextmanager
async def moving(core: SessionCore, thread_id: str | None) -> AsyncIterator[UnitOfWork]:
    """A change that may bind `thread_id`. Its lock is taken first; then the unused one is freed.

    The caller holds `core.binding`.
    """
    lock, old = core.definition.thread_lock, core.locked_thread
    held = {old}
    if lock and thread_id and thread_id != old:
        await maybe_await(lock.acquire(thread_id))
        held.add(thread_id)
    try:
        async with core.change() as change:
            yield change
    except asyncio.CancelledError:
        if lock:
            await core.refresh()  # a commit that had begun goes through, and decides which is kept
        raise
    finally:
        if lock:
            bound = core.thread.id if core.thread else None
            core.locked_thread = bound if bound in held else None
            core.keep_if_needed()
            for unused in held - {core.locked_thread}:
                if unused:
                    await maybe_await(lock.release(unused))


async def ensure(core: SessionCore) -> None:
    """Give an unbound session a new thread."""
    if not core.thread:
        async with core.binding:
            if not core.thread:
                async with moving(core, thread_id := await unused_id(core)) as change:
                    if not change.bound:  # another process may have been quicker
                        create(change, thread_id)


async def rekey(core: SessionCore, resource_id: str) -> None:
    """Move a session, with its state and rules, to another resource. Its threads stay behind."""
    cores, old = core.presence.cores, core.key
    new = session_key(core.definition.id, resource_id, core.scope)

    def moved() -> None:
        cores[new] = cores.pop(old)
        core.move(resource_id, core.scope)

    async with core.binding:
        if new == old:
            return
        async with moving(core, None) as change:
            change.tx.lock(resource_id)
            if await session_table.load(change.tx, new, resource_id):
                raise ValueError(f"resource {resource_id!r} already has a session in this scope")
            switch(change, None)
            change.save()  # under the old key, so that the row moves whole
            session_table.move(change.tx, old, new)
            change.tx.after_commit(moved)


def create(change: UnitOfWork, thread_id: str, title: str | None = None) -> ThreadRecord:
    """Make a thread and bind the session to it."""
    resource_id, tags = change.core.resource_id, change.session.tags
    thread = ThreadRecord(id=thread_id, resource_id=resource_id, title=title, tags=tags)
    _leave(change)
    change.emit(ThreadCreated(thread.id))
    _bind(change, thread)
    return thread


def clone(change: UnitOfWork, source: ThreadRecord, thread_id: str) -> ThreadRecord:
    """The history, mode and models carry over. Grants, waiting calls and the queue do not."""
    thread = create(change, thread_id, source.title)
    thread.length = message_table.copy(change.tx, source, thread_id)
    thread.mode_id, thread.models = source.mode_id, dict(source.models)
    return thread


def switch(change: UnitOfWork, thread: ThreadRecord | None) -> None:
    """Bind the session to this thread, or to none."""
    if thread is not change.bound:
        _leave(change)
        _bind(change, thread)
        suspensions.reconsider(change)  # the rules may have changed while it was away
        change.wake_if_due()


async def delete(change: UnitOfWork, thread: ThreadRecord) -> None:
    """Abort the thread's work and erase all that is stored of it."""
    bound = change.bound
    change.bound = thread
    await inputs.drop_all(change)
    if thread.run:
        runs.abort(change, "The thread was deleted.")
    change.bound = None if bound is thread else bound
    await thread_table.erase(change.tx, thread.id)
    change.emit(ThreadDeleted(thread.id))
    view = change.core.presence.view_of(thread.id)
    change.tx.after_commit(lambda: view.show(None))


def _leave(change: UnitOfWork) -> None:
    """End the run unless it is parked. A parked run and the queue stay with their thread."""
    if thread := change.bound:
        view = change.core.presence.view_of(thread.id)
        sender = change.core.presence.cores.get((thread.run and thread.run.input.session) or "")
        owner = view.lease.core if view.lease and view.lease.holds(thread) else sender
        if owner and owner is not change.core and owner.view is view:
            return  # the run is that of another session, which stays
        if thread.run and thread.run.status != "parked":
            runs.abort(change, "The session moved to another thread.")
        change.put(thread)
        change.tx.after_commit(lambda: view.show(thread, awake=False))


def _bind(change: UnitOfWork, thread: ThreadRecord | None) -> None:
    previous, change.bound = change.thread_id, thread
    change.emit(ThreadChanged(change.thread_id, previous))
