"""Several processes on one PostgreSQL database."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from gateway.storage.cluster import Handler
from gateway.storage.database import Transaction
from gateway.storage.pg import jobs
from gateway.storage.pg.signals import Signals
from gateway.storage.pg.worker import Worker

_JOBS = "jobs"  # the topic whose subject is a task with a job to take, or "" for any
_LOOK_SECONDS = 0.5  # between two looks at a lease


class Peers:
    """The `Cluster` of PostgreSQL: jobs and leases are rows, and signals are notifications."""

    is_shared = True

    def __init__(self, url: str) -> None:
        self._signals = Signals(url)
        self._worker = Worker(url, self._signals.statements(_JOBS, ""))
        self._signals.listen(_JOBS, self._job_waits)

    async def open(self) -> None:
        """Start listening for signals."""
        await self._signals.open()

    async def aclose(self) -> None:
        """Leave this process's jobs and leases to its peers."""
        await self._worker.aclose()
        await self._signals.aclose()

    async def register(self, kind: str, handler: Handler) -> None:
        """Become a worker, if this process is none yet, and take jobs of this kind."""
        await self._worker.start()
        self._worker.handlers[jobs.task_of(kind)] = handler
        self._worker.wake()

    def drain(self, kind: str) -> None:
        """Leave new jobs of this kind to the peers."""
        self._worker.handlers.pop(jobs.task_of(kind), None)

    async def stop(self, kind: str) -> None:
        """Cancel the running jobs of this kind, and hand them over."""
        await self._worker.stop(jobs.task_of(kind))

    async def check_lease(self) -> None:
        """Wait until this process's heartbeat is recent enough to act on."""
        await self._worker.check_lease()

    def defer(
        self, tx: Transaction, kind: str, key: str, detail: str = "", *, here: bool = False
    ) -> None:
        """Add the job's row, and wake whoever may take it."""
        task = jobs.task_of(kind)
        worker = self._worker.id if here and task in self._worker.handlers else None
        sql, values = jobs.defer(task, key, detail, worker)
        tx.execute_once(sql, *values)
        if not worker:
            self.signal(tx, _JOBS, task)
        tx.after_commit(lambda: self._job_waits(task))

    def signal(self, tx: Transaction, topic: str, subject: str) -> None:
        """Notify the peers when `tx` commits."""
        for sql, values in self._signals.statements(topic, subject):
            tx.execute_once(sql, *values)

    def on_signal(self, topic: str, listener: Callable[[str | None], object]) -> None:
        """Hear the peers' signals on a topic."""
        self._signals.listen(topic, listener)

    async def run_as_leader(
        self, name: str, work: Callable[[], Awaitable[None]], standing_by: Callable[[], None]
    ) -> None:
        """Do `work` while holding the lease `name`, and stand by while a peer holds it."""
        while True:
            if not (holder := await self.claim(name)):
                standing_by()
                await asyncio.sleep(_LOOK_SECONDS)
                continue
            task = asyncio.ensure_future(work())
            try:
                while not task.done() and (left := self._time_left(holder)) > 0:
                    await asyncio.wait([task], timeout=min(left, _LOOK_SECONDS))
                if task.done():
                    return task.result()
            finally:
                task.cancel()
                try:
                    await asyncio.gather(task, return_exceptions=True)
                finally:
                    await self.release(name)

    async def claim(self, name: str) -> int | None:
        """Take a lease if it is free. Gives the id of the worker that now holds it."""
        await self._worker.start()
        return await self._worker.claim(name)

    async def release(self, name: str) -> None:
        """Give a lease up."""
        self._worker.leases.discard(name)
        await self._worker.hand_over()

    def _time_left(self, holder: int) -> float:
        worker = self._worker
        return worker.trusted_until - time.monotonic() if worker.id == holder else 0

    def _job_waits(self, task: str | None) -> None:
        if not task or task in self._worker.handlers:
            self._worker.wake()
