"""Finds the mentions and direct messages that were written while no events flowed.

The table `listening` says up to when each channel has been heard. After a start or a break, the
channel's rooms are searched from that time on. Only a finished search moves the time forward, so
a crash during one loses nothing.
"""

import asyncio
import itertools
import logging
import time

from gateway.chat.conversations import store as conversations
from gateway.chat.conversations.access import Access
from gateway.chat.inbound.ordering import Sequencer, oldest_wanted
from gateway.chat.port import Backlog, Conversation, Rejected
from gateway.storage import Storage, StorageError
from gateway.tasks import Tasks

MOST_ROOMS = 1000
MOST_PEOPLE = 200

# In seconds:
_CLOCK_SKEW = 30  # by which our clock may be ahead of the platform's
_UNNOTICED = 120  # for which a dead connection can pass for a live one
_CHECKPOINT_EVERY = 60
_POLL_EVERY = 15  # at most; a longer search makes the pause longer
_POLL_PAUSE_PER_READ = 3  # keeps polling to about 20 calls a minute
_LONGEST_RETRY = 300

log = logging.getLogger(__name__)


class BacklogSearch:
    """Searches one channel's backlog, and records how far the channel has been heard."""

    def __init__(
        self, name: str, backlog: Backlog, sequencer: Sequencer, access: Access, storage: Storage
    ) -> None:
        self._name, self._backlog, self._sequencer = name, backlog, sequencer
        self._access, self._storage = access, storage
        self._tasks = Tasks()

    async def connected(self) -> None:
        """Search in the background. A channel's very first connection has no backlog."""
        self.disconnected()
        if (since := await self._unheard_since()) is None:
            sql = "INSERT INTO listening VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
            await self._storage.database.execute(sql, self._name, now := time.time(), now)
        self._sequencer.unsearched_since = since
        self._tasks.spawn(self._run(since))

    def disconnected(self) -> None:
        """Stop, so that the time without events is not recorded as heard."""
        for task in self._tasks:
            task.cancel()

    async def close(self) -> None:
        """Stop, and wait until the search has ended."""
        await self._tasks.cancel()

    async def _run(self, since: float | None) -> None:
        pause = await self._search(since) if since else _POLL_EVERY
        self._sequencer.unsearched_since = None
        while True:
            await asyncio.sleep(_CHECKPOINT_EVERY if self._backlog.notices_breaks else pause)
            try:
                if self._backlog.notices_breaks:
                    await self._record(time.time() - _UNNOTICED)
                # Another process may have searched during the pause.
                elif (since := await self._unheard_since()) and time.time() - since >= pause:
                    pause = await self._search(since)
            except StorageError as error:
                log.debug("%s is not recorded as heard: %s", self._name, error)

    async def _search(self, since: float) -> float:
        """Search until every room has been read. Returns the pause that a poll should make."""
        began, read = time.time(), set[Conversation]()
        for failures in itertools.count():
            try:
                if await self._read_rooms(since, read):
                    await self._record(began)
                    break
            except Exception as error:
                log.warning("cannot search the backlog of %s yet: %s", self._name, error)
            await asyncio.sleep(min(2**failures, _LONGEST_RETRY))
        took = min(time.time() - began, _LONGEST_RETRY)
        return max(_POLL_EVERY, _POLL_PAUSE_PER_READ * max(len(read), took))

    async def _read_rooms(self, since: float, read: set[Conversation]) -> bool:
        """Read the rooms that are not in `read`, and add them. False if one of them failed."""
        used = await conversations.rooms(self._storage.database, self._name, MOST_ROOMS)
        known = list(dict.fromkeys([*used, *self._access.listed_rooms(self._name)]))
        people = await self._access.listed_people(self._name, MOST_PEOPLE)
        listed, complete = 0, True
        async for room in self._backlog.rooms(since, known, people):
            if (listed := listed + 1) > MOST_ROOMS:
                log.warning("the backlog of %s is cut off at %d rooms", self._name, MOST_ROOMS)
                break
            if room in read:
                continue
            try:
                if room.thread:  # its replies need no mention, so `written` may leave them out
                    await self._sequencer.catch_up_with(room)
                for message in await self._backlog.written(room, since):
                    await self._sequencer.recover(message)
            except Rejected as error:  # deleted, or closed to the bot
                log.debug("the backlog of %s cannot be read: %s", room.key, error)
            except Exception as error:  # one room's trouble must not hold up the others
                log.warning("cannot read the backlog of %s yet: %s", room.key, error)
                complete = False
                continue
            read.add(room)
        return complete

    async def _unheard_since(self) -> float | None:
        sql = "SELECT first_at, heard_until FROM listening WHERE channel = ?"
        if not (row := await self._storage.database.fetch_one(sql, self._name)):
            return None
        return float(max(row["first_at"], row["heard_until"] - _CLOCK_SKEW, oldest_wanted()))

    async def _record(self, heard_until: float) -> None:
        if not self._sequencer.holds_messages:
            sql = "UPDATE listening SET heard_until = ? WHERE channel = ? AND heard_until < ?"
            await self._storage.database.execute(sql, heard_until, self._name, heard_until)
