"""What a running gateway removes by itself."""

import asyncio
import json
import logging
import time
from datetime import timedelta

from gateway.chat.service import ChatService
from gateway.operations.conversations import Stored
from gateway.operations.folders import Folders
from gateway.operations.forgetting import WAKE, Forgetter
from gateway.storage import Storage
from gateway.storage.timers import Timer

_EVENT_SECONDS = 600  # listeners in other processes read them at once, or after a reconnection
_SWEEP_SECONDS = 300
_PAGE = 200

log = logging.getLogger(__name__)


class Upkeep:
    def __init__(
        self, hub: ChatService, storage: Storage, folders: Folders, keep_for: timedelta | None
    ) -> None:
        self._hub, self._storage, self._folders, self._keep_for = hub, storage, folders, keep_for
        hub.timers.handle(WAKE, self._wake)

    async def run(self) -> None:
        while True:
            try:
                await self.sweep()
            except Exception:
                log.exception("old data could not be removed; the next sweep tries again")
            await asyncio.sleep(_SWEEP_SECONDS)

    async def sweep(self) -> None:
        now = time.time()
        if self._hub.engine.cluster.is_shared:
            await self._hub.storage.database.execute(
                "DELETE FROM events WHERE at < ?", now - _EVENT_SECONDS
            )
        if self._keep_for:
            await self._expire(now - self._keep_for.total_seconds())

    async def _expire(self, before: float) -> None:
        database, forgetter = self._storage.database, Forgetter(self._storage, self._folders)
        await database.execute("DELETE FROM asides WHERE at < ?", before)
        sql = "SELECT * FROM conversations WHERE active_at < ? AND key > ? ORDER BY key LIMIT ?"
        last, count = "", 0
        while rows := await database.fetch(sql, before, last, _PAGE):
            for stored in map(Stored.of, rows):
                count += await forgetter.conversation(stored, idle_since=before)
            last = rows[-1]["key"]
        if count:
            await forgetter.scrub()
            log.info("retention removed %d conversations", count)

    async def _wake(self, timer: Timer) -> None:
        """Serve whoever was queued behind a run that has been forgotten."""
        _, resource_id, scope = json.loads(timer.key)
        async with (await self._hub.sessions.reopen(resource_id, scope)).change() as change:
            if change.bound and change.bound.has_work:
                change.wake()
