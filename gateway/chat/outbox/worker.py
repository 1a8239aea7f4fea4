"""The job "deliver this conversation": its notices in order, progress as the pace allows."""

import asyncio
import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from gateway.chat import address
from gateway.chat.conversations.handle import ChannelHandle
from gateway.chat.conversations.places import Places
from gateway.chat.outbox import pacing, store
from gateway.chat.outbox.delivery import Delivery, Overtaken
from gateway.chat.outbox.layout import Layouts
from gateway.chat.outbox.store import Due, Outbox, job_for
from gateway.chat.port import Conversation, RateLimited
from gateway.storage import Storage, StorageError

_LONGEST_PAUSE = 30  # seconds
_BEFORE_PASSING = 6  # failures in a row, after which later notices are tried too
_HOPELESS = 20  # failures of one post, counting only those between which others got through
_TIMED_OUT = 10  # seconds; a failure that takes so long points to the network, not to the post

log = logging.getLogger(__name__)


@dataclass
class _Failures:
    """What has gone wrong with one notice since a part of it last got through."""

    count: int = 0
    amid_successes: int = 0
    writes: int = 0  # the channel's successful writes, at the last failure


class OutboxWorker:
    """Delivers the notices of the channels that this process has opened."""

    def __init__(
        self,
        storage: Storage,
        channels: Mapping[str, ChannelHandle],
        outbox: Outbox,
        places: Places,
    ) -> None:
        self._storage, self._channels = storage, channels
        self._outbox, self._places = outbox, places
        self._served: set[str] = set()
        self._stopping = False
        self._writing: set[asyncio.Future[None]] = set()

    async def serve(self, channel: str) -> None:
        """The channel has opened. Deliver what is due there, from now on."""
        if channel not in self._served:
            await self._storage.cluster.register(job_for(channel), self._deliver)
            self._served.add(channel)
        async with self._storage.database.transaction() as tx:
            for key in await store.conversations_due(tx):
                if address.channel_of(key) == channel:
                    self._outbox.wake(tx, key)

    async def stop(self) -> None:
        """Give running writes a moment to end, since a post that is cut off may be sent twice."""
        cluster, jobs = self._storage.cluster, list(map(job_for, self._served))
        self._served.clear()
        self._stopping = True
        for job in jobs:
            cluster.drain(job)
        if self._writing:
            await asyncio.wait(self._writing, timeout=2)
        await asyncio.gather(*map(cluster.stop, jobs))
        self._stopping = False

    async def _deliver(self, key: str, _: str) -> None:
        self._outbox.watched[key] = nudged = asyncio.Event()
        try:
            await self._rounds(self._channels[address.channel_of(key)], key, nudged)
        finally:
            del self._outbox.watched[key]

    async def _rounds(self, handle: ChannelHandle, key: str, nudged: asyncio.Event) -> None:
        database, layouts = self._storage.database, Layouts(handle.channel)
        turn_at: float | None = None  # reserved for the next progress edit
        failures: defaultdict[int, _Failures] = defaultdict(_Failures)
        # Later notices pass one that keeps failing, but only straight after it has failed again.
        # So when a platform comes back from an outage, the oldest notice is still the first.
        passed: set[int] = set()
        while True:
            nudged.clear()
            if not (rows := await store.due(database, key)):
                return
            if (wait := rows[0].held_until - time.time()) > 0:
                passed.clear()
                await asyncio.sleep(wait)
                continue
            if not (waiting := [row for row in rows if row.id not in passed]):
                await _rest(nudged, _pause(failures[rows[0].id].count))
                passed.clear()
                continue
            row = next((row for row in waiting if not row.notice.progress), waiting[0])
            to = self._places.current(row.notice.to)
            if row.notice.progress and handle.edits:
                if turn_at is None:
                    allowances = handle.paced.pace(to) if handle.paced else {key: 1.0}
                    turn_at = await pacing.reserve(database, to.channel, allowances)
                if (wait := turn_at - time.time()) > 0:
                    passed.clear()
                    await _rest(nudged, wait)
                    continue
                turn_at = None

            delivery, began = Delivery(self._storage, handle, row, to, layouts), time.monotonic()
            try:
                done = await self._step(delivery, to)
            except Overtaken:
                continue
            except StorageError:
                raise
            except RateLimited:
                handle.errors["rate_limited"] += 1
            except Exception as error:  # a fault in a channel must not stop its conversation either
                log.warning("a post to %s failed: %s: %s", key, type(error).__name__, error)
                failed = _counted(failures[row.id], handle)
                if failed.amid_successes >= _HOPELESS or (row.notice.progress and failed.count > 3):
                    await delivery.give_up(error)
                    del failures[row.id]
                elif _may_be_passed(row, failed, time.monotonic() - began):
                    passed.add(row.id)
                else:
                    passed.clear()
                    await asyncio.sleep(_pause(failed.count))
            else:
                handle.writes += 1
                failures.pop(row.id, None)
                if done and len(rows) == 1:
                    return  # whatever was put since has a job of its own

    async def _step(self, delivery: Delivery, to: Conversation) -> bool:
        """One write, and the record of how it went. `stop` waits for both."""
        if self._stopping:
            await asyncio.Event().wait()  # until `stop` cancels the job, for another process
        self._writing.add(writing := asyncio.get_running_loop().create_future())
        try:
            return await delivery.step()
        except RateLimited as error:
            async with self._storage.database.transaction() as tx:
                pacing.hold(tx, to, error.retry_after)
            raise
        finally:
            self._writing.discard(writing)
            writing.set_result(None)


def _counted(failed: _Failures, handle: ChannelHandle) -> _Failures:
    handle.errors["send"] += 1
    failed.amid_successes += bool(failed.count) and handle.writes > failed.writes
    failed.count, failed.writes = failed.count + 1, handle.writes
    return failed


def _may_be_passed(row: Due, failed: _Failures, seconds: float) -> bool:
    """Whether the fault may be the notice's own. Nothing passes the start of a thread."""
    is_suspect = seconds < _TIMED_OUT or failed.amid_successes > 0 or row.file is not None
    return failed.count >= _BEFORE_PASSING and is_suspect and row.notice.title is None


def _pause(failures: int) -> float:
    return min(0.1 * 2.0 ** min(failures, 10), _LONGEST_PAUSE)


async def _rest(nudged: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await nudged.wait()
