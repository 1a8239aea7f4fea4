"""Procrastinate's app on the gateway's connections, with a worker that outlasts an outage."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

from procrastinate import App, PsycopgConnector
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Job
from procrastinate.manager import JobManager
from psycopg import AsyncConnection
from psycopg_pool import AsyncConnectionPool

from gateway.storage.database import StorageError
from gateway.storage.pg.connection import parameters
from gateway.storage.pg.database import Postgres

_REFUSALS = (StorageError, ConnectorException)  # an outage, or a peer that was quicker


class Queue(App):
    """`manager` is Procrastinate's API as it comes. The worker gets `job_manager`."""

    job_manager: "_WorkersManager"

    def __init__(self, url: str, process_id: Callable[[], int]) -> None:
        super().__init__(connector=PsycopgConnector())
        # One connection of its own: a queue for the others cannot silence the heartbeat, and
        # `taken` is up to date whenever a query returns.
        self.database = Postgres(url, connections=1)
        self.pool = _Pool(url, self.database)
        self.manager = JobManager(self.connector)
        self.job_manager = _WorkersManager(self, process_id)


class _Pool(AsyncConnectionPool[Any]):
    """Lends the gateway's connections, which fail at once in an outage and return as quickly."""

    def __init__(self, url: str, database: Postgres) -> None:
        super().__init__(kwargs=parameters(url), open=False)  # the worker listens with these
        self._database = database

    @contextlib.asynccontextmanager
    async def connection(self, timeout: float | None = None) -> AsyncIterator[AsyncConnection[Any]]:
        with contextlib.ExitStack() as held:
            async with (await self._database.borrow(held)).lend() as raw:
                yield raw


class _WorkersManager(JobManager):
    """Every worker of a process bears that process's id, and no failed query ends one.

    A worker that ended would take no job until its running ones were done, which may be hours.
    """

    def __init__(self, app: App, process_id: Callable[[], int]) -> None:
        super().__init__(app.connector)
        self.taken: set[int | None] = set()  # fetched, and not yet finished or put back
        self._process_id = process_id

    async def register_worker(self) -> int:
        return self._process_id()

    async def unregister_worker(self, worker_id: int) -> None:
        """The row is the process's, which may go on with another worker."""

    async def fetch_job(self, queues: Iterable[str] | None, worker_id: int) -> Job | None:
        with contextlib.suppress(*_REFUSALS):
            if job := await super().fetch_job(queues, worker_id):
                self.taken.add(job.id)
                return job
        return None

    async def finish_job(self, job: Job, *args: Any, **options: Any) -> None:
        with contextlib.suppress(*_REFUSALS):
            await super().finish_job(job, *args, **options)
        self.taken.discard(job.id)

    async def retry_job(self, job: Job, *args: Any, **options: Any) -> None:
        with contextlib.suppress(*_REFUSALS):
            await super().retry_job(job, *args, **options)
        self.taken.discard(job.id)

    async def listen_for_jobs(self, **options: Any) -> None:
        while True:
            with contextlib.suppress(ConnectorException):
                await super().listen_for_jobs(**options)
            await asyncio.sleep(1)
