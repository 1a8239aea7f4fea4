"""What this process holds in memory of a controller's sessions and threads."""

import asyncio
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from gateway.controller.core.event_bus import EventBus
from gateway.controller.records import ThreadRecord
from gateway.controller.resolving import Overrides

if TYPE_CHECKING:
    from gateway.controller.core.lease import RunLease
    from gateway.controller.core.session_core import SessionCore


class ThreadView:
    """A thread as last committed. Sessions that are bound to the same thread share one."""

    def __init__(self) -> None:
        self.record: ThreadRecord | None = None
        self.lease: RunLease | None = None  # if this process is driving its run
        # Whether a job stands behind the thread's work. On SQLite, jobs die with their process.
        self.awake = False
        self._changed = asyncio.Event()

    @property
    def busy(self) -> bool:
        """Whether the thread has work that is being done, or is about to be."""
        return bool(self.awake and self.record and self.record.has_work)

    @property
    def run_id(self) -> str | None:
        """The id of the thread's current run."""
        return self.record.run.id if self.record and self.record.run else None

    def show(self, record: ThreadRecord | None, *, awake: bool | None = None) -> None:
        """Take in a newly committed record, and cancel a lease that it has made void."""
        self.record, self.awake = record, self.awake if awake is None else awake
        if self.lease and not self.lease.holds(record):
            self.lease.cancel()
        self.nudge()

    def nudge(self) -> None:
        """Wake everything that waits in `changed`."""
        self._changed.set()
        self._changed.clear()

    async def changed(self) -> None:
        """Wait for the next commit, or for the controller to close."""
        await self._changed.wait()


class Presence:
    """Sessions and threads are held weakly, so an idle one costs only its rows."""

    def __init__(self) -> None:
        self.is_open = self.closing = False
        self.cores: WeakValueDictionary[str, SessionCore] = WeakValueDictionary()  # by key
        self.pinned: set[SessionCore] = set()  # those with something that no row can restore
        self.overrides: dict[str, Overrides] = {}  # of open inputs, by their `context_key`
        self.bus = EventBus()  # every session's events
        self._views: WeakValueDictionary[str, ThreadView] = WeakValueDictionary()

    def check_open(self) -> None:
        """Raise `RuntimeError` unless the controller is started."""
        if not self.is_open:
            raise RuntimeError("the controller is not started: await init(), or use `async with`")

    def view_of(self, thread_id: str | None) -> ThreadView:
        """The thread's one view, or a new empty view for no thread."""
        return self._views.setdefault(thread_id, ThreadView()) if thread_id else ThreadView()
