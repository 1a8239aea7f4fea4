"""SQLite through aiosqlite: one connection, used by one transaction at a time."""

import asyncio
import contextlib
import sqlite3
import time
from pathlib import Path
from typing import Any

import aiosqlite

from gateway.storage.database import Database, Row, Statement, StorageError, Transaction

_BUSY_SECONDS = 2  # under the 3 s that Slack and Discord allow for an acknowledgement


class _Connection(aiosqlite.Connection):
    """Crossing to aiosqlite's thread costs more than most statements, so they cross in batches.

    A look-up by key does not cross at all: it takes microseconds, and never waits for a lock or
    for the disk to sync.
    """

    _sent = _done = 0  # they differ while the thread is at work, even for a cancelled task

    async def batch(self, statements: list[Statement], *, quick: bool = False) -> list[Row]:
        deadline = time.monotonic() + _BUSY_SECONDS
        while self._running:
            try:
                if quick and self._sent == self._done:
                    return self._run(statements)
                self._sent += 1
                rows: list[Row] = await self._execute(self._run_there, statements)  # type: ignore[no-untyped-call]
                return rows
            except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
                raise  # our fault, which waiting will not mend
            except sqlite3.DatabaseError as error:
                # If another program is writing, none of these statements has run yet.
                locked = getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
                if not locked or self.in_transaction or time.monotonic() > deadline:
                    raise StorageError(f"SQLite: {error}") from error
            await asyncio.sleep(0.005)
        raise StorageError("the database is closed")

    def _run(self, statements: list[Statement]) -> list[Row]:
        rows = []
        for sql, values in statements:
            rows = self._conn.execute(sql, values).fetchall()
        return rows

    def _run_there(self, statements: list[Statement]) -> list[Row]:
        try:
            return self._run(statements)
        finally:
            self._done += 1


class _Transaction(Transaction):
    def __init__(self, connection: _Connection, turn: asyncio.Lock) -> None:
        super().__init__()
        self._connection, self._turn = connection, turn
        self.execute("BEGIN IMMEDIATE")

    def lock(self, name: str) -> None:
        """There is one writer, so everything is locked already."""

    async def fetch_one(self, sql: str, *values: Any) -> Row | None:
        self.execute(sql, *values)
        return next(iter(await self._connection.batch(self._take(), quick=True)), None)

    async def _send(self, statements: list[Statement]) -> list[Row]:
        return await self._connection.batch(statements)

    async def _commit(self, statements: list[Statement]) -> None:
        try:
            await self._send([*statements, ("COMMIT", ())])
        except BaseException:
            await self._rollback()
            raise
        self._turn.release()

    async def _rollback(self) -> None:
        try:
            with contextlib.suppress(StorageError):  # it never began, or SQLite has ended it
                await self._send([("ROLLBACK", ())])
        finally:
            self._turn.release()


class Sqlite(Database):
    types = {"serial": "INTEGER PRIMARY KEY", "real": "REAL", "blob": "BLOB"}  # noqa: RUF012

    def __init__(self, path: Path | None) -> None:
        """With no path it is in memory."""
        super().__init__()
        self._path = path
        self._turn = asyncio.Lock()
        self._unhurried = asyncio.Lock()  # admits one at a time to the queue for `_turn`
        self._connection = _Connection(self._connect, iter_chunk_size=64)

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._path or ":memory:",
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        connection.row_factory = sqlite3.Row
        # NORMAL could forget "this tool has started" in a power cut, and run it twice.
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("PRAGMA busy_timeout = 0")  # `batch` waits, without blocking
        return connection

    async def open(self) -> None:
        try:
            await self._connection
        except sqlite3.Error as error:
            raise StorageError(f"cannot open {self._path}: {error}") from error

    async def use_write_ahead_log(self) -> None:
        """It changes the file, so it comes once the file is known to be ours."""
        await self.fetch("PRAGMA journal_mode = WAL")

    async def fetch(self, sql: str, *values: Any) -> list[Row]:
        return await self._read((sql, values))

    async def fetch_one(self, sql: str, *values: Any) -> Row | None:
        return next(iter(await self._read((sql, values), quick=True)), None)

    async def has_table(self, tx: Transaction, name: str) -> bool:
        return bool(await tx.fetch("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    async def _begin(self) -> Transaction:
        await self._take_turn()
        return _Transaction(self._connection, self._turn)

    async def _read(self, statement: Statement, *, quick: bool = False) -> list[Row]:
        await self._take_turn()
        try:
            return await self._connection.batch([statement], quick=quick)
        finally:
            self._turn.release()

    async def _take_turn(self) -> None:
        urgent = asyncio.current_task() in self._urgent
        async with contextlib.nullcontext() if urgent else self._unhurried:
            await self._turn.acquire()

    async def _close(self) -> None:
        async with self._unhurried, self._turn:
            await self._connection.close()
