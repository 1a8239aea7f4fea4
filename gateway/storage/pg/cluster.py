"""Several processes on one PostgreSQL database."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from gateway.storage.cluster import Handler
from gateway.storage.database import Transaction
from gateway.storage.pg.database import PostgresTransaction
from gateway.storage.pg.signals import Signals
from gateway.storage.pg.worker import Worker

_LOOK_SECONDS = 0.5  # between two looks at a lease


class Peers:
    """The `Cluster` of PostgreSQL: jobs and leases are rows, and signals are notifications."""

    is_shared = True

    def __init__(self, url: str) -> None:
        self._signals = Signals(url)
        self._worker = Worker(url)
        self._heartbeat = self._worker.heartbeat

    async def open(self) -> None:
        """Start listening for signals."""
        await self._worker.open()
        await self._signals.open()

    async def aclose(self) -> None:
        """Leave this process's jobs and leases to its peers."""
        await self._worker.aclose()
        await self._signals.aclose()

    async def register(self, kind: str, handler: Handler) -> None:
        """Become a worker, if this process is none yet, and take jobs of this kind."""
        await self._worker.register(kind, handler)

    def drain(self, kind: str) -> None:
        """Leave new jobs of this kind to the peers."""
        self._worker.drain(kind)

    async def stop(self, kind: str) -> None:
        """Cancel the running jobs of this kind, and hand them over."""
        await self._worker.stop(kind)

    async def check_lease(self) -> None:
        """Wait until this process's heartbeat is recent enough to act on."""
        await self._heartbeat.check_lease()

    def defer(
        self, tx: Transaction, kind: str, key: str, detail: str = "", *, here: bool = False
    ) -> None:
        """Add the job's row just before `tx` commits."""
        assert isinstance(tx, PostgresTransaction)
        self._worker.defer(tx, kind, key, detail, here)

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
        """Take a lease if it is free. Gives the id of the process that now holds it."""
        return await self._heartbeat.claim(name)

    async def release(self, name: str) -> None:
        """Give a lease up."""
        await self._heartbeat.release(name)

    def _time_left(self, holder: int) -> float:
        heartbeat = self._heartbeat
        return heartbeat.trusted_until - time.monotonic() if heartbeat.id == holder else 0
