"""What the rest of the program may ask of a database. SQL is written once, with `?` for values."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar

from gateway.storage import meta
from gateway.tasks import Tasks

Row = Any  # indexed by column name
Statement = tuple[str, Sequence[Any]]
_T = TypeVar("_T")

log = logging.getLogger(__name__)


class StorageError(Exception):
    """The database failed: it is full, locked, out of reach or not ours to open."""


class NotSetUp(StorageError):
    """There is no database there yet, and it was not to be created."""


class InUse(StorageError):
    """A gateway is running on the database, and would have to stop first."""


class Transaction(ABC):
    """Writes wait for the next read or for the commit, so that they share its round trip."""

    def __init__(self) -> None:
        self._unsent: list[Statement] = []
        self._once: set[Statement] = set()
        self._callbacks: list[Callable[[], object]] = []

    def execute(self, sql: str, *values: Any) -> None:
        """Queue a statement whose rows are not wanted."""
        self._unsent.append((sql, values))

    def execute_once(self, sql: str, *values: Any) -> None:
        """Queue a statement, unless this transaction has had the very same one."""
        if (sql, values) not in self._once:
            self._once.add((sql, values))
            self.execute(sql, *values)

    async def fetch(self, sql: str, *values: Any) -> list[Row]:
        """Send what is queued, and give this statement's rows."""
        self.execute(sql, *values)
        return await self._send(self._take())

    async def fetch_few(self, sql: str, *values: Any) -> list[Row]:
        """For a look-up by an index. It may run on the event loop, so it must not scan."""
        return await self.fetch(sql, *values)

    async def fetch_one(self, sql: str, *values: Any) -> Row | None:
        """`fetch_few`, for a look-up by key."""
        return next(iter(await self.fetch_few(sql, *values)), None)

    def after_commit(self, callback: Callable[[], object]) -> None:
        """Called if the commit succeeds, even when the task that asked has been cancelled."""
        self._callbacks.append(callback)

    @abstractmethod
    def lock(self, name: str) -> None:
        """Make other transactions that lock `name` wait until this one ends."""

    @abstractmethod
    async def _send(self, statements: list[Statement]) -> list[Row]:
        """Run the statements in order, and give the rows of the last."""

    @abstractmethod
    async def _commit(self, statements: list[Statement]) -> None:
        """Run the statements and commit, or roll back and raise. Always frees the connection."""

    @abstractmethod
    async def _rollback(self) -> None:
        """Frees the connection, and never raises."""

    def _take(self) -> list[Statement]:
        statements, self._unsent = self._unsent, []
        return statements

    async def _finish(self) -> None:
        await self._commit(self._take())
        for callback in self._callbacks:
            try:
                callback()
            except Exception:  # the commit stands, so the caller must not be told otherwise
                log.exception("a callback failed after its commit")


class Database(ABC):
    """SQLite or PostgreSQL."""

    types: dict[str, str]  # this dialect's words for `{serial}`, `{real}` and `{blob}` in a schema

    def __init__(self) -> None:
        self._endings = Tasks()
        self._failure = ("", 0.0)
        self._urgent: set[asyncio.Task[Any] | None] = set()

    @contextmanager
    def urgently(self) -> Iterator[None]:
        """Let the current task go first in the queues for connections: a platform is waiting."""
        self._urgent.add(task := asyncio.current_task())
        try:
            yield
        finally:
            self._urgent.discard(task)

    @property
    def is_urgent(self) -> bool:
        """Whether the current task is within `urgently`."""
        return asyncio.current_task() in self._urgent

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        """All or nothing. Inside one, do no other I/O and open no other transaction."""
        try:
            tx = await self._begin()
            try:
                yield tx
            except BaseException:
                await self._shielded(tx._rollback())
                raise
            await self._shielded(tx._finish())
        except StorageError as error:
            self._failure = (str(error), time.monotonic())
            raise

    async def execute(self, sql: str, *values: Any) -> None:
        """Run one statement in a transaction of its own."""
        async with self.transaction() as tx:
            tx.execute(sql, *values)

    @abstractmethod
    async def fetch(self, sql: str, *values: Any) -> list[Row]:
        """Read what is committed."""

    async def fetch_few(self, sql: str, *values: Any) -> list[Row]:
        """For a look-up by an index. It may run on the event loop, so it must not scan."""
        return await self.fetch(sql, *values)

    async def fetch_one(self, sql: str, *values: Any) -> Row | None:
        """`fetch_few`, for a look-up by key."""
        return next(iter(await self.fetch_few(sql, *values)), None)

    async def scan(self, sql: str, *values: Any) -> list[Row]:
        """For a read that may go through a whole table. It holds up no transaction."""
        return await self.fetch(sql, *values)

    async def problem(self) -> str | None:
        """Why nothing can be stored right now, if that is so."""
        cause, at = self._failure
        # A nearly full disk may take the small probe and still refuse a message.
        if cause and time.monotonic() - at < 2:
            return cause
        try:
            async with self.transaction() as tx:
                meta.put(tx, "probe", str(time.time()))
        except StorageError as error:
            return str(error)
        return None

    @abstractmethod
    async def scrub(self) -> None:
        """Take deleted rows off the disk and free their space, as far as the database allows."""

    @abstractmethod
    async def has_other_gateways(self, tx: Transaction) -> bool:
        """Whether a gateway in another process is running on this database."""

    async def aclose(self) -> None:
        """Let the commits and rollbacks that are under way end, and disconnect."""
        await self._endings.wait()
        await self._close()

    def _shielded(self, ending: Coroutine[None, None, _T]) -> asyncio.Future[_T]:
        """A cancelled task must not leave a transaction open, or a commit unannounced."""
        return asyncio.shield(self._endings.spawn(ending))

    @abstractmethod
    async def has_table(self, tx: Transaction, name: str) -> bool:
        """Whether the table exists."""

    @abstractmethod
    async def _begin(self) -> Transaction: ...

    @abstractmethod
    async def _close(self) -> None: ...
