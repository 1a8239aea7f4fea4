"""Things to do at a set time. A timer is a row, so it outlives the process that set it."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from gateway.storage.database import Database, StorageError, Transaction

_POLL_SECONDS = 5  # how late a timer fires when the process that set it is gone
_RETRY_SECONDS = 15
_AT_ONCE = 32  # of each kind

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Timer:
    """A row of `timers`."""

    kind: str
    key: str
    due_at: float
    detail: str

    async def claim(self, tx: Transaction) -> bool:
        """Spend the timer in the transaction of its effect. Only one transaction gets True."""
        sql = "DELETE FROM timers WHERE kind = ? AND key = ? AND due_at = ? RETURNING 1"
        return bool(await tx.fetch(sql, self.kind, self.key, self.due_at))


class Timers:
    """Sets timers, and fires the handlers that are registered for their kinds."""

    def __init__(self) -> None:
        self._handlers: dict[str, Callable[[Timer], Awaitable[None]]] = {}
        self._firing: dict[Timer, asyncio.Task[None]] = {}
        self._changed = asyncio.Event()

    def handle(self, kind: str, handler: Callable[[Timer], Awaitable[None]]) -> None:
        """A timer whose handler returns is spent; one whose handler raises fires again."""
        self._handlers[kind] = handler
        self._changed.set()

    def set(self, tx: Transaction, kind: str, key: str, due_at: float, detail: str = "") -> None:
        """Set a timer, or move the one that has this kind and key."""
        tx.execute(
            "INSERT INTO timers (kind, key, due_at, detail) VALUES (?, ?, ?, ?) ON CONFLICT "
            "(kind, key) DO UPDATE SET due_at = excluded.due_at, detail = excluded.detail",
            *(kind, key, due_at, detail),
        )
        if due_at < time.time() + _POLL_SECONDS:
            tx.after_commit(self._changed.set)

    def cancel(self, tx: Transaction, kind: str, key: str) -> None:
        """Remove the timer, if it is set."""
        tx.execute("DELETE FROM timers WHERE kind = ? AND key = ?", kind, key)

    async def run(self, database: Database) -> None:
        """Fire timers until cancelled."""
        self._database = database
        try:
            while True:
                self._changed.clear()
                pause: float = _POLL_SECONDS
                with contextlib.suppress(StorageError):  # `/readyz` reports it
                    pause = await self._fire_due()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await self._changed.wait()
        finally:
            for task in self._firing.values():
                task.cancel()
            await asyncio.gather(*self._firing.values(), return_exceptions=True)

    async def _fire_due(self) -> float:
        """Start the timers that are due, and return the seconds until the next look.

        Each kind has its own allowance, so that slow handlers of one kind delay no other.
        """
        started = set(self._firing)  # one that ends during the query may still be in its rows
        firing = Counter(timer.kind for timer in started)
        full = [kind for kind, count in firing.items() if count >= _AT_ONCE]
        others = f"WHERE kind NOT IN ({', '.join('?' * len(full))})" if full else ""
        rows = await self._database.fetch(
            f"SELECT kind, key, due_at, detail FROM timers {others} ORDER BY due_at LIMIT ?",
            *(*full, len(started) + _AT_ONCE),
        )
        pause: float = _POLL_SECONDS
        for timer in (Timer(**row) for row in rows):
            if (wait := timer.due_at - time.time()) > 0:
                return min(wait, pause)
            if timer not in started and firing[timer.kind] < _AT_ONCE:
                firing[timer.kind] += 1
                self._firing[timer] = asyncio.create_task(self._fire(timer))
                pause = 0  # more may be due beyond this page
        return pause

    async def _fire(self, timer: Timer) -> None:
        try:
            # A timer whose feature has been switched off has no handler, and is dropped.
            if handler := self._handlers.get(timer.kind):
                await handler(timer)
            async with self._database.transaction() as tx:
                await timer.claim(tx)
        except Exception:
            log.exception("timer %s for %s failed; it will fire again", timer.kind, timer.key)
            await self._postpone(timer)
        finally:
            del self._firing[timer]
            self._changed.set()

    async def _postpone(self, timer: Timer) -> None:
        """Put a failed timer behind all that are due now."""
        sql = "UPDATE timers SET due_at = ? WHERE kind = ? AND key = ? AND due_at = ?"
        try:
            retry_at = time.time() + _RETRY_SECONDS
            await self._database.execute(sql, retry_at, timer.kind, timer.key, timer.due_at)
        except StorageError:
            await asyncio.sleep(_RETRY_SECONDS)
