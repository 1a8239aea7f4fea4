"""The job "deliver this conversation": its notices in order, progress as the pace allows."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Mapping

from gateway.chat.conversations.handle import ChannelHandle
from gateway.chat.conversations.places import Places, place_of
from gateway.chat.outbox import pacing
from gateway.chat.outbox.delivery import Delivery, Overtaken
from gateway.chat.outbox.store import Notice, Outbox, job_for
from gateway.chat.port import RateLimited
from gateway.controller.engine import Engine
from gateway.storage import StorageError

_DUE = """
    SELECT posts.*, (SELECT until FROM pauses WHERE name = ?) AS held_until FROM posts
    WHERE conversation = ? AND due = 1 ORDER BY id LIMIT 16"""
_LONGEST_PAUSE = 30
_HOPELESS = 20  # failures of one post, counting only those between which others got through

log = logging.getLogger(__name__)


class OutboxWorker:
    def __init__(
        self, engine: Engine, links: Mapping[str, ChannelHandle], outbox: Outbox, places: Places
    ) -> None:
        self._engine, self._links, self._outbox, self._places = engine, links, outbox, places
        self._database = engine.database
        self._served: set[str] = set()
        self._stopping = False
        self._writing: set[asyncio.Future[None]] = set()

    async def serve(self, channel: str) -> None:
        """The channel has opened. Deliver what is due there, from now on."""
        if channel not in self._served:
            await self._engine.cluster.register(job_for(channel), self._deliver)
            self._served.add(channel)
        async with self._database.transaction() as tx:
            for row in await tx.fetch("SELECT DISTINCT conversation FROM posts WHERE due = 1"):
                if row["conversation"].startswith(f"{channel}:"):
                    self._outbox.wake(tx, row["conversation"])

    async def stop(self) -> None:
        """The calls that are under way get a moment, since a broken one might be repeated."""
        cluster, jobs = self._engine.cluster, list(map(job_for, self._served))
        self._stopping = True
        for job in jobs:
            cluster.drain(job)
        if self._writing:
            await asyncio.wait(self._writing, timeout=2)
        await asyncio.gather(*map(cluster.stop, jobs))

    async def _deliver(self, key: str, _: str) -> None:
        link = self._links[key.partition(":")[0]]
        self._outbox.watched[key] = nudged = asyncio.Event()
        try:
            await self._rounds(link, key, nudged)
        finally:
            del self._outbox.watched[key]

    async def _rounds(self, link: ChannelHandle, key: str, nudged: asyncio.Event) -> None:
        turn_at: float | None = None  # reserved for the next progress edit
        failures, hopeless, successes = 0, 0, link.writes
        while True:
            nudged.clear()
            rows = await self._database.fetch(_DUE, place_of(key), key)
            if not rows:
                return
            if (wait := (rows[0]["held_until"] or 0) - time.time()) > 0:
                await asyncio.sleep(wait)
                continue
            due = [(row, Notice.model_validate_json(row["body"])) for row in rows]
            row, notice = next((one for one in due if not one[1].progress), due[0])
            to = self._places.current(notice.to)
            if notice.progress and link.edits:
                if turn_at is None:
                    allowances = link.paced.pace(to) if link.paced else {key: 1.0}
                    turn_at = await pacing.reserve(self._database, to.channel, allowances)
                if (wait := turn_at - time.time()) > 0:
                    await _rest(nudged, wait)
                    continue
                turn_at = None

            delivery = Delivery(self._engine, link, row, to, notice)
            try:
                done = await self._step(delivery)
            except Overtaken:
                continue
            except StorageError:
                raise
            except RateLimited as error:
                link.errors["rate_limited"] += 1
                async with self._database.transaction() as tx:
                    pacing.hold(tx, to, error.retry_after)
            except Exception as error:  # a fault in a channel must not stop its conversation either
                link.errors["send"] += 1
                log.warning("a post to %s failed: %s: %s", key, type(error).__name__, error)
                hopeless += link.writes > successes
                failures, successes = failures + 1, link.writes
                if hopeless >= _HOPELESS or (notice.progress and failures > 3):
                    await delivery.give_up(error)
                    failures = hopeless = 0
                await asyncio.sleep(min(0.1 * 2 ** min(failures, 10), _LONGEST_PAUSE))
            else:
                link.writes += 1
                failures, hopeless, successes = 0, 0, link.writes
                if done and len(rows) == 1:
                    return  # whatever was put since has a job of its own

    async def _step(self, delivery: Delivery) -> bool:
        if self._stopping:
            await asyncio.Event().wait()  # until the job is cancelled, and so left to others
        self._writing.add(writing := asyncio.get_running_loop().create_future())
        try:
            return await delivery.step()
        finally:
            self._writing.discard(writing)
            writing.set_result(None)


async def _rest(nudged: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await nudged.wait()
