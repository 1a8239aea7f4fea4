"""This process as a Procrastinate worker: one loop that shows it is alive and takes jobs.

Its jobs and leases hang on its row in `procrastinate_workers`. When the row has been silent for
too long by the database's clock, a peer deletes it, and that frees them all at once.
"""

import asyncio
import contextlib
import json
import logging
import time

from psycopg.errors import UniqueViolation

from gateway.storage.cluster import Handler
from gateway.storage.database import Row, Statement, StorageError
from gateway.storage.pg import jobs
from gateway.storage.pg.connection import END_FROZEN
from gateway.storage.pg.database import Postgres

BEAT_SECONDS = 1.0
SILENT_SECONDS = 10.0  # after which peers take over
TRUSTED_SECONDS = 8.0  # a heartbeat's validity, so that a process stops before its peers start
GRACE_SECONDS = 4.0  # for peers to report back after an outage
_AT_ONCE = 8

_CLAIM = """
    INSERT INTO leases (name, worker_id) SELECT ?, id FROM procrastinate_workers WHERE id = ?
    ON CONFLICT (name) DO NOTHING"""
_HOLDS = "SELECT 1 FROM leases WHERE name = ? AND worker_id = ?"
_DROP_LEASES = "DELETE FROM leases WHERE worker_id = ? AND name <> ALL (?::text[])"

log = logging.getLogger(__name__)


class Worker:
    """Runs this process's jobs, and keeps its leases."""

    def __init__(self, url: str, tell_peers: list[Statement]) -> None:
        self.id = 0  # while it has no row
        self.handlers: dict[str, Handler] = {}  # by task: the jobs to take
        self.leases: set[str] = set()  # those to keep
        self.trusted_until = 0.0
        # Its own connection, so that a queue for the others cannot silence it.
        self._database = Postgres(url, connections=1)
        self._tell_peers = tell_peers
        self._running: dict[int, tuple[str, asyncio.Task[None]]] = {}
        self._outcomes: dict[int, Statement] = {}
        self._loop: asyncio.Task[None] | None = None
        self._in_round, self._woken, self._beaten = asyncio.Lock(), asyncio.Event(), asyncio.Event()
        self._next_beat = self._prune_from = 0.0

    async def start(self) -> None:
        """Register and start the loop, unless that is done."""
        async with self._in_round:
            if not self._loop:
                await self._beat()
                self._loop = asyncio.create_task(self._run())

    def wake(self) -> None:
        """Look for jobs now, and not only at the next heartbeat."""
        self._woken.set()

    async def check_lease(self) -> None:
        """Wait until the last heartbeat is recent enough to act on."""
        while self._loop and time.monotonic() >= self.trusted_until:
            await self._beaten.wait()

    async def claim(self, name: str) -> int | None:
        """Take a lease if it is free. Returns this worker's id if it now holds the lease."""
        async with self._in_round:
            if time.monotonic() >= self.trusted_until:
                await self._beat()
            lease = (name, self.id)
            if name in self.leases or not await self._send([(_CLAIM, lease), (_HOLDS, lease)]):
                return None
            self.leases.add(name)
            return self.id

    async def stop(self, task: str) -> None:
        """Cancel the running jobs of a task, and hand them over."""
        self.handlers.pop(task, None)
        async with self._in_round:
            stopping = [job for job, (its, _) in self._running.items() if its == task]
        await self._cancel(stopping)
        await self.hand_over()

    async def hand_over(self) -> None:
        """Free at once what is no longer held. Failing that, the next heartbeat will."""
        if time.monotonic() < self.trusted_until:
            async with self._in_round:
                with contextlib.suppress(StorageError):
                    await self._send([*self._let_go(), *self._tell_peers])

    async def aclose(self) -> None:
        """Cancel every job, and unregister."""
        loop, self._loop = self._loop, None
        if loop:
            loop.cancel()
            await asyncio.wait([loop])
            await self._cancel(list(self._running))
            with contextlib.suppress(StorageError):  # it lapses instead
                leave = (jobs.UNREGISTER, (self.id,))
                await self._send([leave, jobs.SHARE_ORPHANS, *self._tell_peers])
        self._beaten.set()
        await self._database.aclose()

    async def _run(self) -> None:
        failing = False
        while True:
            self._woken.clear()
            try:
                async with self._in_round:
                    if time.monotonic() >= self._next_beat:
                        await self._beat()
                    await self._take()
            except Exception as error:
                if not failing:
                    unexpected = not isinstance(error, StorageError)
                    log.warning("cannot take jobs for now: %s", error, exc_info=unexpected)
                failing, self._next_beat = True, 0
                self._prune_from = time.monotonic() + GRACE_SECONDS
                await asyncio.sleep(BEAT_SECONDS / 2)
                continue
            failing = False
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._next_beat - time.monotonic()):
                    await self._woken.wait()

    async def _beat(self) -> None:
        began = time.monotonic()
        if self.id and began >= self.trusted_until:  # the outage may have silenced the peers too
            self._prune_from = began + GRACE_SECONDS
        if self.id and not await self._send([*self._let_go(), (jobs.HEARTBEAT, (self.id,))]):
            log.warning("this process was silent for too long, and others have taken its work")
            self.id, self.trusted_until = 0, 0
            await self._cancel(list(self._running))
        if not self.id:
            [row] = await self._database.fetch(jobs.REGISTER)
            self.id = row["worker_id"]
        self.trusted_until, self._next_beat = began + TRUSTED_SECONDS, began + BEAT_SECONDS
        self._beaten.set()
        self._beaten.clear()
        if began >= self._prune_from:
            prune = jobs.prune(SILENT_SECONDS, GRACE_SECONDS)
            await self._database.batch([(END_FROZEN, ()), prune, jobs.SHARE_ORPHANS])

    async def _take(self) -> None:
        handlers = dict(self.handlers)
        if not (handlers or self._outcomes):
            return
        try:
            taken = await self._send([jobs.fetch(self.id, list(handlers), _AT_ONCE)])
        except UniqueViolation:  # a peer took a job of the same key at the same moment
            self.wake()
            return
        for job in taken:
            running = asyncio.create_task(self._do(self.id, job, handlers[job["task_name"]]))
            self._running[job["id"]] = (job["task_name"], running)
        if len(taken) == _AT_ONCE:
            self.wake()

    async def _do(self, worker: int, job: Row, handler: Handler) -> None:
        task, (key, detail) = job["task_name"], json.loads(job["args"]["job"])
        outcome = jobs.finish(worker, job["id"])
        try:
            await self.check_lease()
            if task in self.handlers:
                await handler(key, detail)
        except Exception as error:
            pause = min(0.25 * 2 ** min(job["attempts"], 6), 10.0)
            said = "job %s for %s failed; trying again in %g s: %s"
            trace = not isinstance(error, StorageError)
            log.error(said, task, key, pause, type(error).__name__, exc_info=trace)
            outcome = jobs.retry(worker, job["id"], pause)
        except BaseException:  # the next heartbeat frees it
            self._running.pop(job["id"], None)
            raise
        if task in self.handlers:  # otherwise it may have stopped short, and `stop` hands it on
            del self._running[job["id"]]
            self._outcomes[job["id"]] = outcome
            self.wake()

    def _let_go(self) -> list[Statement]:
        """Free the jobs and leases that this process is unaware of, as after a lost answer."""
        return [
            jobs.give_up_all_but(self.id, list(self._running), list(self.handlers)),
            (_DROP_LEASES, (self.id, list(self.leases))),
        ]

    async def _send(self, statements: list[Statement]) -> list[Row]:
        """Run statements, after those that record the outcomes of ended jobs."""
        outcomes = dict(self._outcomes)
        rows = await self._database.batch([*outcomes.values(), *statements])
        for job in outcomes:
            self._outcomes.pop(job, None)
        return rows

    async def _cancel(self, ids: list[int]) -> None:
        tasks = [self._running[job][1] for job in ids if job in self._running]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for job in ids:
            self._running.pop(job, None)
