"""One connection to PostgreSQL: it takes SQL written for both databases, a batch at a time."""

import asyncio
import contextlib
import itertools
import re
import select
import socket
from collections.abc import AsyncIterator
from functools import lru_cache
from typing import Any, Self

import psycopg
from procrastinate.exceptions import ConnectorException
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import InsufficientPrivilege
from psycopg.rows import dict_row

from gateway.storage.database import Row, Statement, StorageError

IDLE_SECONDS = 8  # for which a frozen process can keep a transaction open, and so its locks
_STATEMENT_SECONDS = 12  # so that a statement can wait out a frozen process's locks
_ANSWER_SECONDS = 15  # for a server that is itself frozen

_DEFAULTS = {  # the URL may say otherwise
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
}
_SETTINGS = f"""
    SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '{IDLE_SECONDS}s';
    SET tcp_keepalives_idle = 30;
    SET statement_timeout = """

# The server's own timeout misses a client that froze halfway through a batch or through its answer.
END_FROZEN = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user
    AND application_name = 'threadgate' AND wait_event_type = 'Client'
    AND xact_start IS NOT NULL AND state_change < now() - interval '{IDLE_SECONDS} s'"""


def parameters(url: str) -> dict[str, Any]:
    """What psycopg connects with. libpq's own error is hidden, as it may quote the password."""
    scheme, _, rest = url.partition("://")
    with contextlib.suppress(psycopg.Error, UnicodeError):
        given = conninfo_to_dict(f"{scheme.lower()}://{rest}")
        if not any("@" in str(given.get(part)) for part in ("host", "port", "dbname")):
            return _DEFAULTS | given
    raise StorageError(
        "the URL must be like postgresql://user:password@host:5432/database, "
        "with any @, / or % in the password written as %40, %2F or %25"
    )


class Connection:
    """A psycopg connection that gives up on a server which does not answer."""

    def __init__(self, raw: psycopg.AsyncConnection[Row], patient: bool) -> None:
        self.raw, self._patient = raw, patient

    @classmethod
    async def open(cls, parameters: dict[str, Any], *, patient: bool = False) -> Self:
        """A `patient` connection has no time limits, as migrating and copying need."""
        ours: dict[str, Any] = {
            "client_encoding": "utf8",
            "application_name": "threadgate schema" if patient else "threadgate",
        }
        try:
            raw = await psycopg.AsyncConnection.connect(
                autocommit=True,
                prepare_threshold=2,
                row_factory=dict_row,
                **parameters | ours,
            )
        except psycopg.Error as error:
            raise failure(error) from None
        raw.prepared_max = 256
        raw.adapters.register_loader("numeric", _Number)
        try:
            await raw.execute(f"{_SETTINGS}'{0 if patient else _STATEMENT_SECONDS}s'")
        except psycopg.Error as error:
            await raw.close()
            raise failure(error) from None
        return cls(raw, patient)

    @property
    def is_usable(self) -> bool:
        """An idle connection has something to read only if the server is closing it."""
        if self.raw.closed:
            return False
        poll = select.poll()
        poll.register(self.raw.fileno(), select.POLLIN)
        return not poll.poll(0)

    async def batch(self, statements: list[Statement]) -> list[Row]:
        """One round trip, and one transaction unless one is open."""
        async with self.lend():
            return await self._pipeline(statements)

    @contextlib.asynccontextmanager
    async def lend(self) -> AsyncIterator[psycopg.AsyncConnection[Row]]:
        """The psycopg connection, for a limited time. A failure closes it."""
        loop = asyncio.get_running_loop()
        watchdog = None if self._patient else loop.call_later(_ANSWER_SECONDS, self._sever)
        try:
            yield self.raw
        except BaseException as error:
            await self.aclose()
            cause = error.__cause__ if isinstance(error, ConnectorException) else error
            if isinstance(cause, psycopg.Error) and not _is_our_fault(cause):
                raise failure(cause) from None
            raise
        finally:
            if watchdog:
                watchdog.cancel()

    async def aclose(self) -> None:
        """Disconnect, which rolls back an open transaction."""
        await self.raw.close()

    async def _pipeline(self, statements: list[Statement]) -> list[Row]:
        bound = [
            (_numbered(sql) if values else sql, [_adapted(value) for value in values])
            for sql, values in statements
        ]
        cursor = psycopg.AsyncRawCursor(self.raw)
        if len(bound) == 1:
            await cursor.execute(*bound[0])
        else:
            async with self.raw.pipeline():
                for sql, values in bound:
                    cursor = await psycopg.AsyncRawCursor(self.raw).execute(sql, values)
        return await cursor.fetchall() if cursor.pgresult and cursor.pgresult.ntuples else []

    def _sever(self) -> None:
        """Cut the socket. Cancelling the query would wait for the silent server once more."""
        with (
            contextlib.suppress(OSError, psycopg.Error),
            socket.socket(fileno=socket.dup(self.raw.fileno())) as line,
        ):
            line.shutdown(socket.SHUT_RDWR)


def failure(error: psycopg.Error) -> StorageError:
    """The error with only its first line, because the others may quote a row."""
    cause = error.diag.message_primary or str(error).partition("\n")[0]
    return StorageError(f"PostgreSQL: {cause}")


def _is_our_fault(error: psycopg.Error) -> bool:
    """Whether the error is a bug in the statement, which a retry would only repeat."""
    faults = (psycopg.IntegrityError, psycopg.ProgrammingError, psycopg.DataError)
    return isinstance(error, faults) and not isinstance(error, InsufficientPrivilege)


@lru_cache(maxsize=512)
def _numbered(sql: str) -> str:
    numbers = itertools.count(1)
    return re.sub(r"'[^']*'|\?", lambda it: f"${next(numbers)}" if it[0] == "?" else it[0], sql)


def _adapted(value: Any) -> Any:
    """Flags are INTEGER columns, and PostgreSQL's text cannot hold a NUL."""
    if isinstance(value, str):
        return value.replace("\0", "\ufffd")
    return int(value) if isinstance(value, bool) else value


class _Number(Loader):
    """A sum is an int or a float, as in SQLite, and not a Decimal."""

    def load(self, data: Buffer) -> float:
        text = bytes(data)
        return float(text) if b"." in text else int(text)
