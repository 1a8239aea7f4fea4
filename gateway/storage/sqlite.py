"""SQLite: one connection, used by one transaction at a time."""

import asyncio
import contextlib
import logging
import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from gateway.storage.database import Database, InUse, Row, Statement, StorageError, Transaction
from gateway.storage.line import Line
from gateway.storage.worker_thread import WorkerThread

_BUSY_SECONDS = 2  # under the 3 s that Slack and Discord allow for an acknowledgement
_PAGES_AT_ONCE = 500  # that are given back to the disk while other writers wait
_T = TypeVar("_T")

log = logging.getLogger(__name__)


class _StringAgg:
    """PostgreSQL's `string_agg`, which SQLite has only from version 3.44."""

    def __init__(self) -> None:
        self._values: list[str] = []

    def step(self, value: str, separator: str) -> None:
        self._values += (separator, value)

    def finalize(self) -> str:
        return "".join(self._values[1:])


class _Connection:
    """Statements run on a thread. Crossing to it costs more than most do, so they go in batches.

    A look-up by key does not cross at all: it takes microseconds, and never waits for a lock or
    for the disk to sync.
    """

    _raw: sqlite3.Connection

    def __init__(self) -> None:
        self._thread = WorkerThread()
        self._is_open = False

    async def open(self, path: Path | None) -> None:
        self._thread.start()
        try:
            await self._thread.call(self._connect, path)
        except BaseException:
            self._thread.finish()
            raise
        self._is_open = True

    async def close(self) -> None:
        if self._is_open:
            self._is_open = False
            closed = self._thread.call(sqlite3.Connection.close, self._raw)
            self._thread.finish()
            await closed

    async def batch(self, statements: list[Statement], *, quick: bool = False) -> list[Row]:
        deadline = time.monotonic() + _BUSY_SECONDS
        while self._is_open:
            try:
                if quick and self._thread.is_idle:
                    return self._run(statements)
                return await self._thread.call(self._run, statements)
            except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
                raise  # our fault, which waiting will not mend
            except sqlite3.DatabaseError as error:
                # If another program is writing, none of these statements has run yet.
                locked = getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
                if not locked or self._raw.in_transaction or time.monotonic() > deadline:
                    raise StorageError(f"SQLite: {error}") from error
            await asyncio.sleep(0.005)
        raise StorageError("the database is closed")

    def _connect(self, path: Path | None) -> None:
        self._raw = sqlite3.connect(
            path or ":memory:", timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._raw.row_factory = sqlite3.Row
        self._raw.create_aggregate("string_agg", 2, _StringAgg)  # type: ignore[arg-type]
        # NORMAL could forget "this tool has started" in a power cut, and run it twice.
        self._raw.execute("PRAGMA synchronous = FULL")
        self._raw.execute("PRAGMA secure_delete = ON")
        self._raw.execute("PRAGMA busy_timeout = 0")  # `batch` waits, without blocking

    def _run(self, statements: list[Statement]) -> list[Row]:
        rows = []
        for sql, values in statements:
            rows = self._raw.execute(sql, values).fetchall()
        return rows


class _Transaction(Transaction):
    def __init__(self, connection: _Connection, line: Line) -> None:
        super().__init__()
        self._connection, self._line = connection, line
        self.execute("BEGIN IMMEDIATE")

    def lock(self, name: str) -> None:
        """There is one writer, so everything is locked already."""

    async def fetch_few(self, sql: str, *values: Any) -> list[Row]:
        self.execute(sql, *values)
        return await self._connection.batch(self._take(), quick=True)

    async def _send(self, statements: list[Statement]) -> list[Row]:
        return await self._connection.batch(statements)

    async def _commit(self, statements: list[Statement]) -> None:
        try:
            await self._send([*statements, ("COMMIT", ())])
        except BaseException:
            await self._rollback()
            raise
        self._line.leave()

    async def _rollback(self) -> None:
        try:
            with contextlib.suppress(StorageError):  # it never began, or SQLite has ended it
                await self._send([("ROLLBACK", ())])
        finally:
            self._line.leave()


class Sqlite(Database):
    """A SQLite file, or memory if there is no path."""

    types = {"serial": "INTEGER PRIMARY KEY", "real": "REAL", "blob": "BLOB"}  # noqa: RUF012

    def __init__(self, path: Path | None) -> None:
        super().__init__()
        self._path = path
        self._line = Line()
        self._connection = _Connection()

    async def open(self) -> None:
        """Connect. The file is not changed."""
        try:
            await self._connection.open(self._path)
        except sqlite3.Error as error:
            raise StorageError(f"cannot open {self._path}: {error}") from error

    async def use_write_ahead_log(self) -> None:
        """Switch to WAL mode, and let the file shrink. First make sure that the file is ours."""
        await self.fetch("PRAGMA journal_mode = WAL")
        if self._path and not (await self.fetch("PRAGMA auto_vacuum"))[0][0]:
            try:  # the setting takes effect only when the file is written anew
                await self.fetch("PRAGMA auto_vacuum = INCREMENTAL")
                await self.fetch("VACUUM")
                await self.fetch("PRAGMA wal_checkpoint(TRUNCATE)")
            except StorageError as error:  # a full disk, which must not keep `forget` from running
                log.warning("%s cannot shrink until it has been rewritten: %s", self._path, error)

    async def fetch(self, sql: str, *values: Any) -> list[Row]:
        """Read what is committed, on the connection's thread."""
        return await self._read((sql, values))

    async def fetch_few(self, sql: str, *values: Any) -> list[Row]:
        """Look rows up on the event loop."""
        return await self._read((sql, values), quick=True)

    async def scan(self, sql: str, *values: Any) -> list[Row]:
        """Read on a connection of its own, so that no transaction waits for this."""
        if not self._path:
            return await self.fetch(sql, *values)
        return await _apart(self._path, lambda raw: raw.execute(sql, values).fetchall())

    async def has_table(self, tx: Transaction, name: str) -> bool:
        """Whether the table exists."""
        return bool(await tx.fetch("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    async def scrub(self) -> None:
        """Give the free pages back, and empty the log, which holds deleted rows' old pages."""
        if self._path:
            await _apart(self._path, _shrink)

    async def has_other_gateways(self, tx: Transaction) -> bool:
        """Whether another process holds the file's lock."""
        try:
            with (
                unused(self._path, shared_in_process=True)
                if self._path
                else contextlib.nullcontext()
            ):
                return False
        except InUse:
            return True

    async def _begin(self) -> Transaction:
        await self._line.enter(urgent=self.is_urgent)
        return _Transaction(self._connection, self._line)

    async def _read(self, statement: Statement, *, quick: bool = False) -> list[Row]:
        await self._line.enter(urgent=self.is_urgent)
        try:
            return await self._connection.batch([statement], quick=quick)
        finally:
            self._line.leave()

    async def _close(self) -> None:
        await self._line.enter()
        try:
            await self._connection.close()
        finally:
            self._line.leave()


async def _apart(path: Path, work: Callable[[sqlite3.Connection], _T]) -> _T:
    """Do long work on a thread and a connection of its own."""

    def connected() -> _T:
        # A checkpoint keeps writers out while it waits, so it must give up before they do.
        raw = sqlite3.connect(path, timeout=_BUSY_SECONDS / 2, isolation_level=None)
        with contextlib.closing(raw):
            raw.row_factory = sqlite3.Row
            raw.create_function("lower", 1, str.lower, deterministic=True)  # its own is ASCII only
            return work(raw)

    try:
        return await asyncio.to_thread(connected)
    except sqlite3.OperationalError as error:
        raise StorageError(f"SQLite: {error}") from error


def _shrink(raw: sqlite3.Connection) -> None:
    [free] = raw.execute("PRAGMA freelist_count").fetchone()
    raw.execute("PRAGMA secure_delete = ON")
    for _ in range(0, free, _PAGES_AT_ONCE):
        raw.executescript(f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})")  # `execute` frees one
        time.sleep(0.01)  # a waiting writer gets its turn
    raw.execute("PRAGMA wal_checkpoint(TRUNCATE)")


@contextlib.contextmanager
def unused(path: Path, *, shared_in_process: bool = False) -> Iterator[None]:
    """Keep every gateway off a SQLite file.

    Raises:
        InUse: one is running on it.
    """
    from filelock import FileLock, Timeout

    name = f"{path.resolve()}.lock"
    lock = FileLock(name, blocking=False, thread_local=False, is_singleton=shared_in_process)
    try:
        lock.acquire()
    except Timeout:
        raise InUse(
            f"another process is using {path}; stop it, or share a PostgreSQL database instead"
        ) from None
    try:
        yield
    finally:
        lock.release()
