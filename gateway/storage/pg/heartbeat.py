"""This process's row among Procrastinate's workers, on which its jobs and its leases hang.

When the row has been silent for too long by the database's clock, a peer deletes it, and that
frees them all at once. Procrastinate's own heartbeat ends at the first error, pauses while a
worker drains, and does not tell a process that it has been given up.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable

from procrastinate.manager import JobManager

from gateway.storage.database import Statement, StorageError
from gateway.storage.pg.connection import END_FROZEN
from gateway.storage.pg.database import Postgres

BEAT_SECONDS = 1.0
SILENT_SECONDS = 10.0  # after which peers take over
TRUSTED_SECONDS = 8.0  # a heartbeat's validity, so that a process stops before its peers start
GRACE_SECONDS = 4.0  # for peers to report back after an outage

_CLAIM = """
    INSERT INTO leases (name, worker_id) SELECT ?, id FROM procrastinate_workers WHERE id = ?
    ON CONFLICT (name) DO NOTHING"""
_HOLDS = "SELECT 1 FROM leases WHERE name = ? AND worker_id = ?"
_DROP_LEASES = "DELETE FROM leases WHERE worker_id = ? AND name <> ALL (?::text[])"
_SETTLED = "SELECT 1 WHERE pg_postmaster_start_time() < now() - ? * interval '1 s'"

log = logging.getLogger(__name__)


class Heartbeat:
    """Shows that this process is alive, keeps its leases, and gives up on silent peers."""

    def __init__(
        self,
        database: Postgres,
        manager: JobManager,
        *,
        on_beat: Callable[[], Awaitable[None]],
        on_lapse: Callable[[], Awaitable[None]],
    ) -> None:
        self.id = 0  # while it has no row
        self.trusted_until = 0.0
        self._database, self._manager = database, manager
        self._on_beat, self._on_lapse = on_beat, on_lapse
        self._leases: set[str] = set()
        self._loop: asyncio.Task[None] | None = None
        self._turn, self._beaten = asyncio.Lock(), asyncio.Event()
        self._prune_from = 0.0

    async def start(self) -> None:
        """Register and start beating, unless that is done."""
        async with self._turn:
            if not self._loop:
                await self._beat()
                self._loop = asyncio.create_task(self._run())

    async def stop(self) -> None:
        """Beat no more. The row stays."""
        loop, self._loop = self._loop, None
        if loop:
            loop.cancel()
            await asyncio.wait([loop])
        self._beaten.set()

    async def living(self) -> set[int]:
        """The ids of the processes that have not been given up."""
        rows = await self._database.fetch("SELECT id FROM procrastinate_workers")
        return {row["id"] for row in rows}

    async def check_lease(self) -> None:
        """Wait until the last heartbeat is recent enough to act on."""
        while self._loop and time.monotonic() >= self.trusted_until:
            await self._beaten.wait()

    async def claim(self, name: str) -> int | None:
        """Take a lease if it is free. Returns this process's id if it now holds the lease."""
        await self.start()
        async with self._turn:
            if time.monotonic() >= self.trusted_until:
                await self._beat()
            lease = (name, self.id)
            claim: list[Statement] = [(_CLAIM, lease), (_HOLDS, lease)]
            if name in self._leases or not await self._database.batch(claim):
                return None
            self._leases.add(name)
            return self.id

    async def release(self, name: str) -> None:
        """Give a lease up at once. Failing that, the next heartbeat will."""
        self._leases.discard(name)
        if time.monotonic() < self.trusted_until:
            async with self._turn:
                with contextlib.suppress(StorageError):
                    await self._database.fetch(_DROP_LEASES, self.id, list(self._leases))

    async def _run(self) -> None:
        failing = False
        while True:
            try:
                async with self._turn:
                    await self._beat()
                    await self._prune()
                await self._on_beat()
                failing = False
            except Exception as error:
                if not failing:
                    unexpected = not isinstance(error, StorageError)
                    log.warning("cannot take jobs for now: %s", error, exc_info=unexpected)
                failing, self._prune_from = True, time.monotonic() + GRACE_SECONDS
            await asyncio.sleep(BEAT_SECONDS / 2 if failing else BEAT_SECONDS)

    async def _beat(self) -> None:
        began = time.monotonic()
        if self.id:
            if began >= self.trusted_until:  # the outage may have silenced the peers too
                self._prune_from = began + GRACE_SECONDS
            await self._manager.update_heartbeat(self.id)
            if self.id not in await self.living():
                log.warning("this process was silent for too long, and others have taken its work")
                self.id, self.trusted_until = 0, 0
                await self._on_lapse()
        self.id = self.id or await self._manager.register_worker()
        self.trusted_until = began + TRUSTED_SECONDS
        self._beaten.set()
        self._beaten.clear()

    async def _prune(self) -> None:
        """Drop the leases that this process is unaware of, and the peers that are silent."""
        await self._database.fetch(_DROP_LEASES, self.id, list(self._leases))
        if self._prune_from <= time.monotonic() < self.trusted_until and await self._database.batch(
            [(END_FROZEN, ()), (_SETTLED, (GRACE_SECONDS,))]
        ):
            await self._manager.prune_stalled_workers(SILENT_SECONDS)
