"""Refuses a connection pooler in transaction mode, behind which no message would be answered."""

import asyncio
import secrets
from typing import Any

import psycopg

from gateway.storage.database import StorageError
from gateway.storage.pg.connection import failure, parameters

_ANSWER_SECONDS = 15
_NOTIFY_SECONDS = 3


async def require_sessions(url: str) -> None:
    """Raise `StorageError` unless a connection keeps its session from one statement to the next."""
    try:
        async with asyncio.timeout(_ANSWER_SECONDS), await _connect(url) as connection:
            # A pooler makes up the process id with which it greets a client.
            greeted = connection.info.backend_pid
            actual = await (await connection.execute("SELECT pg_backend_pid()")).fetchone()
            if actual == (greeted,) or await _hears(connection, url):
                return
    except psycopg.Error as error:
        raise failure(error) from None
    except TimeoutError:
        raise StorageError(f"PostgreSQL: no answer in {_ANSWER_SECONDS} s") from None
    raise StorageError(
        "the URL leads to a pooler in transaction mode, such as PgBouncer, which cannot pass on "
        "LISTEN; use PostgreSQL's own port, or a pool in session mode"
    )


async def _hears(listener: psycopg.AsyncConnection[Any], url: str) -> bool:
    channel = f"threadgate_{secrets.token_hex(8)}"
    await listener.execute(f"LISTEN {channel}")
    async with await _connect(url) as sender:
        await sender.execute(f"NOTIFY {channel}")
    return bool([it async for it in listener.notifies(timeout=_NOTIFY_SECONDS, stop_after=1)])


async def _connect(url: str) -> psycopg.AsyncConnection[Any]:
    """Without the gateway's own settings, which a pooler would hand on to its other clients."""
    return await psycopg.AsyncConnection.connect(autocommit=True, **parameters(url))
