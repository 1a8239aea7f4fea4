"""Runs this process's jobs on Procrastinate's worker, and frees the jobs that nobody runs."""

import asyncio
import contextlib
import hashlib
import json
import logging
import time
from functools import partial
from typing import Any

from procrastinate import BaseRetryStrategy, JobContext, RetryDecision
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Job, Status

from gateway.storage.cluster import Handler
from gateway.storage.database import StorageError
from gateway.storage.pg.database import PostgresTransaction
from gateway.storage.pg.heartbeat import Heartbeat
from gateway.storage.pg.queue import Queue
from gateway.tasks import Tasks

_POLL_SECONDS = 0.1  # nothing announces a job that has been waiting for another of its key
_NEVER = 365 * 86400  # seconds

# A waiting twin makes a new job needless, if it cannot start before this transaction commits.
# The row lock sees to that. Procrastinate's `queueing_lock` does not, and fails the transaction.
_TWIN = """
    SELECT 1 FROM procrastinate_jobs WHERE status = 'todo' AND lock = ? AND queue_name = ?
    AND args ->> 'job' = ? LIMIT 1 FOR SHARE SKIP LOCKED"""

log = logging.getLogger(__name__)


class Worker:
    """Each kind of job is a task, with a queue for all and a queue "ID@TASK" for each process."""

    def __init__(self, url: str) -> None:
        self._queue = queue = Queue(url, lambda: self.heartbeat.id)
        self._manager = queue.manager
        self.heartbeat = Heartbeat(
            queue.database, queue.manager, on_beat=self._tend, on_lapse=self._cancel
        )
        self._handlers: dict[str, Handler] = {}  # by task: the jobs to take
        self._running: dict[asyncio.Task[Any], str] = {}  # with each one's task
        self._workers = Tasks()  # all but the newest only finish the jobs that they have
        self._newest: asyncio.Task[None] | None = None
        self._queues: list[str] = []

    async def open(self) -> None:
        """Be ready to defer jobs."""
        await self._queue.open_async(self._queue.pool)

    async def aclose(self) -> None:
        """Cancel every job, and unregister."""
        await self.heartbeat.stop()
        self._handlers.clear()
        self._serve()
        await self._cancel()
        await self._workers.wait()
        if self.heartbeat.id:
            with contextlib.suppress(StorageError):  # it lapses instead
                await self._manager.unregister_worker(self.heartbeat.id)
                await self._free_abandoned()
        await self._queue.database.aclose()

    async def register(self, kind: str, handler: Handler) -> None:
        """Take jobs of this kind."""
        await self.heartbeat.start()
        if (task := _task_of(kind)) not in self._queue.tasks:

            @self._queue.task(name=task, pass_context=True, retry=_Retry())
            async def run(context: JobContext, job: str) -> None:
                await self._do(context.job, *json.loads(job))

        self._handlers[task] = handler
        self._serve()

    def drain(self, kind: str) -> None:
        """Take no more jobs of this kind."""
        self._handlers.pop(_task_of(kind), None)
        self._serve()

    async def stop(self, kind: str) -> None:
        """Cancel the running jobs of this kind, and hand them over."""
        self.drain(kind)
        await self._cancel(_task_of(kind))
        if time.monotonic() < self.heartbeat.trusted_until:
            with contextlib.suppress(StorageError):  # the next heartbeat does it instead
                await self._free_abandoned()

    def defer(self, tx: PostgresTransaction, kind: str, key: str, detail: str, here: bool) -> None:
        """Add a job as part of `tx`, for any process or for this one."""
        task = _task_of(kind)
        queue = self._own_queue(task) if here and task in self._handlers else task
        # jsonb cannot hold a NUL, but it can hold the JSON for one.
        lock, job = json.dumps([task, key]), json.dumps([key, detail])

        async def add() -> None:
            if not await tx.fetch(_TWIN, lock, queue, job):
                async with tx.lend() as connection:
                    configure = partial(self._queue.configure_task, connection=connection)
                    await configure(task, queue=queue, lock=lock).defer_async(job=job)

        tx.before_commit((queue, job), add)

    def _own_queue(self, task: str) -> str:
        return f"{self.heartbeat.id}@{task}"

    def _serve(self) -> None:
        """A worker's queues are fixed, so start another if they have changed, or if it ended."""
        queues = [*self._handlers, *map(self._own_queue, self._handlers)]
        if self._newest and not self._newest.done():
            if queues == self._queues:
                return
            self._newest.cancel()
        self._queues = queues
        self._newest = self._workers.spawn(self._work(queues)) if queues else None

    async def _work(self, queues: list[str]) -> None:
        with contextlib.suppress(StorageError):  # the next heartbeat starts another
            await self._queue.run_worker_async(
                queues=queues,
                concurrency=1_000_000,  # a job may only be waiting; runs have their own limit
                fetch_job_polling_interval=_POLL_SECONDS,
                delete_jobs="always",
                install_signal_handlers=False,
                abort_job_polling_interval=_NEVER,
                update_heartbeat_interval=_NEVER,
                stalled_worker_timeout=_NEVER,  # it would give up on peers straight after an outage
            )

    async def _do(self, job: Job, key: str, detail: str) -> None:
        task, running = job.task_name, asyncio.current_task()
        assert running
        self._running[running] = task
        running.add_done_callback(self._running.pop)
        await self.heartbeat.check_lease()
        if task not in self._handlers or job.worker_id != self.heartbeat.id:
            raise asyncio.CancelledError  # it was fetched just as this process let go
        try:
            await self._handlers[task](key, detail)
        except Exception as error:
            said = "job %s for %s failed; trying again in %g s: %s"
            trace = not isinstance(error, StorageError)
            log.error(said, task, key, _pause(job), type(error).__name__, exc_info=trace)
            if task in self._handlers:
                raise
        if task not in self._handlers:  # it may have stopped short, and `stop` hands it on
            await asyncio.Event().wait()

    async def _cancel(self, task: str | None = None) -> None:
        jobs = [job for job, its in self._running.items() if task in (None, its)]
        for job in jobs:
            job.cancel()
        if jobs:
            await asyncio.wait(jobs)

    async def _tend(self) -> None:
        self._serve()
        await self._free_abandoned()

    async def _free_abandoned(self) -> None:
        """Offer to all the jobs of lapsed processes, and those that this one has lost track of.

        Each is replaced by a copy. A worker finishes a job by id alone, so one that wakes from a
        freeze would otherwise delete the job that a peer has taken over.
        """
        manager, me, taken = self._manager, self.heartbeat.id, self._queue.job_manager.taken
        mine = await manager.list_jobs_async(status="doing", worker_id=me)
        lost = [job for job in mine if job.id not in taken]
        for job in (*lost, *await manager.get_stalled_jobs(seconds_since_heartbeat=_NEVER)):
            await self._copy(job)
            with contextlib.suppress(ConnectorException):  # a peer was quicker
                await manager.finish_job(job, Status.ABORTED, delete_job=True)
        queues = [queue["name"] for queue in await manager.list_queues_async(status="todo")]
        peers = {str(id) for id in await self.heartbeat.living() - {me}}
        for queue in queues:
            owner, at, _ = queue.partition("@")
            if at and owner.isdigit() and owner not in peers and queue not in self._queues:
                for job in await manager.list_jobs_async(queue=queue, status="todo"):
                    assert job.id
                    await self._copy(job)
                    await manager.cancel_job_by_id_async(job.id, delete_job=True)

    async def _copy(self, job: Job) -> None:
        await self._manager.defer_job_async(job.evolve(id=None, queue=job.task_name))


class _Retry(BaseRetryStrategy):
    """A job that failed is run again after a pause, and one that was cancelled goes to a peer."""

    def get_retry_decision(self, *, exception: BaseException, job: Job) -> RetryDecision:
        if isinstance(exception, Exception):
            return RetryDecision(retry_in={"milliseconds": int(1000 * _pause(job))})
        return RetryDecision(queue=job.task_name)


def _pause(job: Job) -> float:
    return min(0.25 * 2.0 ** min(job.attempts, 6), 10)


def _task_of(kind: str) -> str:
    """Procrastinate names a channel after each queue, which leaves 40 bytes for "ID@TASK"."""
    name = kind.encode()
    return kind if len(name) <= 28 else hashlib.sha256(name).hexdigest()[:28]
