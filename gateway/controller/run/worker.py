"""The job "advance this thread": claim its run, drive it, and go on until nothing is left to do."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator

from gateway.controller.core.extension import Halt
from gateway.controller.core.lease import RunLease, Superseded
from gateway.controller.core.session_core import SessionCore
from gateway.controller.run import loop
from gateway.controller.runtime import Runtime, span
from gateway.controller.store import session_table
from gateway.controller.transitions import inputs, runs
from gateway.models.catalogue import Catalogue
from gateway.models.errors import ModelError
from gateway.storage import StorageError

_AT_ONCE_SECONDS = 0.25  # a lease that ends sooner needs no sign of life
_NO_WORKSPACE = (
    "This message was sent to a session with a workspace of its own, which the session no longer "
    "has. Pass the same workspace to create_session after a restart."
)

log = logging.getLogger(__name__)


class Worker:
    """Takes this process's share of a controller's runs."""

    def __init__(self, catalogue: Catalogue, runtime: Runtime, max_concurrent_runs: int) -> None:
        self._catalogue, self._runtime = catalogue, runtime
        self._slots = asyncio.Semaphore(max_concurrent_runs)
        self._quarantine = asyncio.Lock()
        self.leases: set[RunLease] = set()
        # Cleared while runs could only wait, since a crash counts against every run that is taken.
        self.ready = asyncio.Event()
        self.ready.set()

    async def advance(self, core: SessionCore, thread_id: str) -> None:
        """Do the thread's work, run after run, until all that is left waits for a person."""
        await self.ready.wait()
        while not core.presence.closing:
            if self._slots.locked() and core.thread and core.thread.has_work:
                for extension in core.extensions:
                    await extension.waits_for_slot(core)
            async with self._slots, self._quarantined(core):
                if (wait := await self._take_run(core, thread_id)) is None:
                    return
            if wait:
                await _rest(core, wait)
            if not (core.thread and core.thread.id == thread_id and core.thread.has_work):
                return

    async def halt(self, grace: float) -> None:
        """Give up every lease so that its run can be resumed. Tools get `grace` seconds to end."""
        leases = list(self.leases)
        tasks = [lease.task for lease in leases if lease.task]
        for lease in leases:
            if not lease.tools_running:
                lease.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=grace)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=1)
        for lease in leases:
            with contextlib.suppress(Superseded, StorageError):
                async with lease.change() as change:
                    runs.pause(change)
                    change.wake_if_due()

    @contextlib.asynccontextmanager
    async def _quarantined(self, core: SessionCore) -> AsyncIterator[None]:
        """Runs make their last attempt one at a time, each until it has made progress.

        A crash counts against every run that was going, and only its cause should be given up.
        They wait in their slots, or newer work would pass them without end.
        """
        run = core.thread and core.thread.run
        if not (run and runs.is_last_attempt(run)):
            yield
            return
        await self._quarantine.acquire()
        cleared = asyncio.create_task(_progress(core))
        cleared.add_done_callback(lambda _: self._quarantine.release())
        try:
            yield
        finally:
            cleared.cancel()

    async def _take_run(self, core: SessionCore, thread_id: str) -> float | None:
        """Returns how long to wait before the next, or None if this session has no more to take."""
        presence, lease = core.presence, None
        try:
            async with core.change() as change:
                if change.thread_id != thread_id or not change.thread.has_work:
                    return None
                change.woke = True
                if not change.thread.run:
                    await inputs.start_next(change)
                # Sessions may share a thread, and a message runs under the rules of its own.
                sender = change.run.input.session or core.key
                if sender != core.key and await session_table.binds(change.tx, sender, thread_id):
                    change.wake(sender)
                    return None
                if core.lacks_workspace_of(change.run) and not core.attended:
                    return None  # until its program opens the session with that workspace again
                if (wait := change.run.not_before - time.time()) > 0:
                    return wait
                if not presence.closing and (claim := runs.claim(change)):
                    # Known before the commit, so that a `halt` that comes meanwhile gives it up.
                    view = presence.view_of(thread_id)
                    lease = RunLease(core, view, claim, self._catalogue, self._runtime)
                    self.leases.add(lease)
            if lease and not presence.closing:
                await _take(lease)
            return 0
        finally:
            if lease:
                self.leases.discard(lease)


async def _progress(core: SessionCore) -> None:
    while core.thread and core.thread.run and core.thread.run.crashes:
        await core.view.changed()


async def _rest(core: SessionCore, seconds: float) -> None:
    """Wait, unless a commit brings the run's time forward or ends the run."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while core.thread and core.thread.run and core.thread.run.not_before > time.time():
                await core.view.changed()


async def _restore_overrides(lease: RunLease) -> None:
    if (key := lease.run.input.context_key) and not lease.core.overrides:
        for extension in lease.core.extensions:
            if given := await extension.restore(lease):
                lease.core.presence.overrides[key] = given


async def _take(lease: RunLease) -> None:
    """The run is driven in a task of its own, so that stopping it does not stop the job."""
    extensions, view = lease.core.extensions, lease.view
    companions: list[asyncio.Task[None]] = []

    def accompany() -> None:
        companions.extend(asyncio.create_task(one.accompany(lease)) for one in extensions)

    timer = asyncio.get_running_loop().call_later(_AT_ONCE_SECONDS, accompany)
    view.lease, lease.task = lease, asyncio.create_task(_drive(lease))
    try:
        await asyncio.wait([lease.task])
    finally:
        timer.cancel()
        for task in (lease.task, *companions):
            task.cancel()
        view.lease = None
        await asyncio.gather(*companions, return_exceptions=True)
    if not lease.task.cancelled():
        lease.task.result()


async def _drive(lease: RunLease) -> None:
    """Whatever goes wrong ends the run visibly. Only a storage failure is left to a retry."""
    with contextlib.suppress(Superseded):
        run_id, core = lease.run.id, lease.core
        attributes = {"threadgate.run.id": run_id, "gen_ai.conversation.id": lease.thread.id}
        try:
            with span(lease.runtime, "run", attributes):
                await _restore_overrides(lease)
                if core.lacks_workspace_of(lease.run):
                    raise Halt(_NO_WORKSPACE)
                await core.cleaned_up(except_run_id=run_id)
                await core.follow_browser(lease.context)
                for extension in lease.core.extensions:
                    await extension.begin(lease)
                await loop.drive(lease)
        except StorageError:
            raise
        except Exception as error:
            if not (expected := isinstance(error, Halt | ModelError)):
                log.exception("run %s failed", run_id)
            why = str(error) if expected else f"The run failed: {type(error).__name__}: {error}"
            async with lease.change() as change:
                if isinstance(error, ModelError) and error.retryable:
                    runs.wait_out(change, error)
                else:
                    runs.fail(change, why)
