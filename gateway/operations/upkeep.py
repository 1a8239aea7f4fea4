"""A running gateway's share of forgetting: retention, and what follows a `gateway forget`."""

import asyncio
import logging
import time
from datetime import timedelta

from gateway.chat import address
from gateway.chat.conversations import store as bindings
from gateway.chat.conversations.sessions import Sessions
from gateway.chat.inbound import background
from gateway.chat.port import Conversation
from gateway.chat.settings import ChatThread
from gateway.controller.store.session_table import split_key
from gateway.operations import conversations, erasing
from gateway.operations.folders import Folders
from gateway.operations.forgetting import FORGOTTEN, WAKE, Forgetter
from gateway.storage import Storage
from gateway.storage.timers import Timer, Timers

SWEEP_SECONDS = 300

log = logging.getLogger(__name__)


class Upkeep:
    """`keep_for` is how long an unused conversation is kept, or None for ever."""

    def __init__(
        self,
        storage: Storage,
        sessions: Sessions,
        timers: Timers,
        folders: Folders,
        keep_for: timedelta | None,
    ) -> None:
        self._storage, self._sessions = storage, sessions
        self._folders, self._keep_for = folders, keep_for
        timers.handle(WAKE, self._wake)
        timers.handle(FORGOTTEN, self._end_forgotten_work)

    async def sweep(self) -> None:
        """Forget the conversations and the background that are older than `keep_for`."""
        if not self._keep_for:
            return
        before, database = time.time() - self._keep_for.total_seconds(), self._storage.database
        async with database.transaction() as tx:
            background.prune(tx, before)
        forgetter, count = Forgetter(self._storage, self._folders), 0
        async for binding in conversations.idle_since(database, before):
            count += await forgetter.conversation(binding, idle_since=before)
        await database.scrub()
        if count:
            log.info("retention removed %d conversations", count)

    async def _wake(self, timer: Timer) -> None:
        """Drop a forgotten person's run, and serve whoever was queued behind it."""
        _, resource_id, scope = split_key(timer.key)
        await self._sessions.wake(resource_id, scope)

    async def _end_forgotten_work(self, timer: Timer) -> None:
        """Stop a forgotten conversation's commands, and remove what they have written since."""
        _, resource_id, scope = split_key(timer.key)
        thread = ChatThread(Conversation(*address.split(timer.detail)), resource_id, scope)
        if (core := self._sessions.stored(thread)).is_open:
            lease = core.view.lease
            await core.refresh()
            if lease and lease.task:
                await asyncio.wait([lease.task])
            await core.cleaned_up(core.view.run_id)
        if not await bindings.find(self._storage.database, thread.id):
            await asyncio.to_thread(erasing.conversation, self._folders, thread)
