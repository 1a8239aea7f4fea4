"""What a running gateway removes by itself."""

import asyncio
import logging
import time
from collections.abc import Callable
from datetime import timedelta

from gateway.operations.conversations import Stored
from gateway.operations.forgetting import Folders, Forgetter
from gateway.storage import Storage

_EVENT_SECONDS = 600  # listeners in other processes read them at once, or after a reconnection
_SWEEP_SECONDS = 300
_PAGE = 200

log = logging.getLogger(__name__)


class Upkeep:
    def __init__(
        self,
        storage: Storage,
        folders: Folders,
        keep_for: timedelta | None,
        has_repository: Callable[[str], bool],
    ) -> None:
        self._storage, self._folders = storage, folders
        self._keep_for, self._has_repository = keep_for, has_repository

    async def run(self) -> None:
        while True:
            try:
                await self.sweep()
            except Exception:
                log.exception("old data could not be removed; the next sweep tries again")
            await asyncio.sleep(_SWEEP_SECONDS)

    async def sweep(self) -> None:
        now = time.time()
        await self._storage._database.execute(
            "DELETE FROM events WHERE at < ?", now - _EVENT_SECONDS
        )
        if self._keep_for:
            await self._expire(now - self._keep_for.total_seconds())

    async def _expire(self, before: float) -> None:
        database, forgetter = self._storage._database, Forgetter(self._storage, self._folders)
        await database.execute("DELETE FROM asides WHERE at < ?", before)
        sql = "SELECT * FROM conversations WHERE active_at < ? AND key > ? ORDER BY key LIMIT ?"
        last, count = "", 0
        while rows := await database.fetch(sql, before, last, _PAGE):
            for stored in map(Stored.of, rows):
                # A checkout may hold unfinished work, which its own idle timer commits first.
                keep = self._has_repository(stored.where.place)
                count += await forgetter.conversation(stored, idle_since=before, keep_folder=keep)
            last = rows[-1]["key"]
        if count:
            await forgetter.scrub()
            log.info("retention removed %d conversations", count)
