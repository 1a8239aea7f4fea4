"""Signals between processes, by LISTEN and NOTIFY."""

import asyncio
import contextlib
import json
import logging
import secrets
from collections import defaultdict
from collections.abc import Callable

import psycopg

from gateway.storage.database import Statement, StorageError
from gateway.storage.pg.connection import Connection, failure, parameters

_PIECE = 7900  # a notification holds less than 8000 bytes
_QUIET_SECONDS = 5  # after which the connection is tested

log = logging.getLogger(__name__)


class Signals:
    """One listening connection, which reconnects by itself."""

    def __init__(self, url: str) -> None:
        self._parameters = parameters(url)
        self._me = secrets.token_hex(6)
        self._listeners: dict[str, list[Callable[[str | None], object]]] = defaultdict(list)

    async def open(self) -> None:
        """Connect and start listening."""
        self._connection = await self._connect()
        self._task = asyncio.create_task(self._listen())

    async def aclose(self) -> None:
        """Stop listening and disconnect."""
        self._task.cancel()
        await asyncio.wait([self._task])
        await self._connection.aclose()

    def statements(self, topic: str, subject: str) -> list[Statement]:
        """The statements that send a signal. A long one goes in pieces, which arrive in order."""
        text = json.dumps([topic, subject])
        pieces = [text[at : at + _PIECE] for at in range(0, len(text), _PIECE)]
        # Equal notifications of one transaction are folded into one, which pieces must not be.
        tag = secrets.token_hex(4) if len(pieces) > 1 else ""
        return [
            ("SELECT pg_notify('threadgate', ?)", (f"{self._me} {tag} {left} {piece}",))
            for left, piece in zip(reversed(range(len(pieces))), pieces, strict=True)
        ]

    def listen(self, topic: str, listener: Callable[[str | None], object]) -> None:
        """The listener gets each subject, or None after a reconnection."""
        if listener not in self._listeners[topic]:
            self._listeners[topic].append(listener)

    async def _connect(self) -> Connection:
        connection = await Connection.open(self._parameters)
        await connection.batch([("LISTEN threadgate", ())])
        return connection

    async def _listen(self) -> None:
        while True:
            try:
                await self._hear()
            except StorageError as error:
                log.warning("signals from other processes are interrupted: %s", error)
            await self._connection.aclose()
            while self._connection.raw.closed:
                await asyncio.sleep(0.5)
                with contextlib.suppress(StorageError):
                    self._connection = await self._connect()
            for topic in list(self._listeners):
                self._tell(topic, None)

    async def _hear(self) -> None:
        pieces: list[str] = []
        try:
            while True:
                async for notification in self._connection.raw.notifies(timeout=_QUIET_SECONDS):
                    sender, _, left, piece = notification.payload.split(" ", 3)
                    if sender != self._me:
                        pieces.append(piece)
                        if left == "0":
                            self._tell(*json.loads("".join(pieces)))
                            pieces.clear()
                await self._connection.batch([("SELECT 1", ())])
        except psycopg.Error as error:
            raise failure(error) from None
        except ValueError:
            raise StorageError("something else is notifying the channel threadgate") from None

    def _tell(self, topic: str, subject: str | None) -> None:
        for listener in self._listeners.get(topic, ()):
            try:
                listener(subject)
            except Exception:
                log.exception("a listener for %s failed", topic)
