"""How the processes on one database divide the work, and the case where there is only one."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Protocol

from gateway.storage.database import Transaction

Handler = Callable[[str, str], Awaitable[None]]  # gets a job's key and detail

log = logging.getLogger(__name__)


class Cluster(Protocol):
    """A job only says "look at this": what there is to do is in the database, so it may repeat."""

    is_shared: bool  # other processes may be writing too

    async def register(self, kind: str, handler: Handler) -> None:
        """Take jobs of this kind. One that raises, or whose process dies, is run again."""

    def drain(self, kind: str) -> None:
        """Leave new jobs to other processes. A job that returns from now on counts as not done."""

    async def stop(self, kind: str) -> None:
        """Take no more jobs of this kind. Cancel those that run, and leave them to the others."""

    async def check_lease(self) -> None:
        """For a job to await just before it does what cannot be undone.

        It returns at once, unless this process has been frozen or cut off. Then it waits to learn
        whether the job is still its own, and if not, the job is cancelled.
        """

    def defer(
        self, tx: Transaction, kind: str, key: str, detail: str = "", *, here: bool = False
    ) -> None:
        """Have the handler run after `tx` commits. Jobs of one kind and key never overlap.

        `here` keeps the job for this process, for as long as it lives and takes such jobs.
        """

    def signal(self, tx: Transaction, topic: str, subject: str) -> None:
        """Tell the other processes, if `tx` commits, that `subject` has changed."""

    def on_signal(self, topic: str, listener: Callable[[str | None], object]) -> None:
        """The listener gets each subject, or None when signals may have been missed."""

    async def run_as_leader(
        self, name: str, work: Callable[[], Awaitable[None]], standing_by: Callable[[], None]
    ) -> None:
        """Do `work` in one process at a time, until it returns or raises.

        `standing_by` is called whenever this process finds that another is the leader.
        """

    async def aclose(self) -> None:
        """Cancel this process's jobs, and give up its leases."""


class Alone:
    """One process: a job is a task. Jobs die with it, so their owners defer them again at start."""

    is_shared = False

    def __init__(self) -> None:
        self._handlers: dict[str, Handler] = {}
        self._waiting: dict[tuple[str, str], list[str]] = {}
        self._tasks: dict[tuple[str, str], asyncio.Task[None]] = {}

    async def register(self, kind: str, handler: Handler) -> None:
        """Start the jobs of this kind that are deferred from now on."""
        self._handlers[kind] = handler

    async def stop(self, kind: str) -> None:
        """Cancel the jobs of this kind, and drop those that wait."""
        self._handlers.pop(kind, None)
        tasks = [self._tasks.pop(job) for job in list(self._tasks) if job[0] == kind]
        self._waiting = {job: details for job, details in self._waiting.items() if job[0] != kind}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def drain(self, kind: str) -> None:
        """There is no other process to leave jobs to."""

    async def check_lease(self) -> None:
        """There is nobody to take a job over."""

    def defer(
        self, tx: Transaction, kind: str, key: str, detail: str = "", *, here: bool = False
    ) -> None:
        """Start the job as a task once `tx` commits."""
        tx.after_commit(lambda: self._start(kind, key, detail))

    def signal(self, tx: Transaction, topic: str, subject: str) -> None:
        """There is nobody to tell."""

    def on_signal(self, topic: str, listener: Callable[[str | None], object]) -> None:
        """There is nobody to hear from."""

    async def run_as_leader(
        self, name: str, work: Callable[[], Awaitable[None]], standing_by: Callable[[], None]
    ) -> None:
        """The only process is always the leader."""
        await work()

    async def aclose(self) -> None:
        """Cancel every job."""
        for kind in list(self._handlers):
            await self.stop(kind)

    def _start(self, kind: str, key: str, detail: str) -> None:
        if kind not in self._handlers:
            return
        waiting = self._waiting.setdefault((kind, key), [])
        if detail not in waiting:
            waiting.append(detail)
        if (kind, key) not in self._tasks:
            self._tasks[kind, key] = asyncio.create_task(self._drain(kind, key, waiting))

    async def _drain(self, kind: str, key: str, waiting: list[str]) -> None:
        pause = 0.25
        while waiting:
            detail = waiting.pop(0)
            try:
                await self._handlers[kind](key, detail)
            except Exception:
                log.exception("job %s for %s failed; trying again in %g s", kind, key, pause)
                waiting.insert(0, detail)
                await asyncio.sleep(pause)
                pause = min(2 * pause, 10)
        self._waiting.pop((kind, key), None)
        self._tasks.pop((kind, key), None)
