"""Keeps one channel running, and is the gateway as that channel sees it."""

import asyncio
import logging
import time
from collections import deque

from gateway.chat.conversations.handle import ChannelHandle
from gateway.chat.inbound.backlog import BacklogSearch
from gateway.chat.inbound.moves import RoomMoves
from gateway.chat.inbound.ordering import Sequencer
from gateway.chat.inbound.router import Router
from gateway.chat.outbox.worker import OutboxWorker
from gateway.chat.port import ChannelError, Click, Incoming, Misconfigured, RateLimited, Response
from gateway.masking import mask
from gateway.storage import Storage, StorageError
from gateway.tasks import Tasks

_TRIES = 3

log = logging.getLogger(__name__)


class ChannelSupervisor:
    """The `port.Host` of one channel."""

    def __init__(
        self,
        handle: ChannelHandle,
        router: Router,
        worker: OutboxWorker,
        moves: RoomMoves,
        storage: Storage,
        tasks: Tasks,
    ) -> None:
        self._handle, self._router, self._worker = handle, router, worker
        self._moves, self._storage = moves, storage
        self._sequencer = Sequencer(handle, router, storage, tasks)
        self._backlog = handle.backlog and BacklogSearch(
            handle.name, handle.backlog, self._sequencer, router.access, storage
        )
        self._failures: deque[tuple[str, str]] = deque(maxlen=1000)

    async def run(self) -> None:
        """Until cancelled, or until the channel needs its operator. Other channels go on."""
        handle, pause = self._handle, 1.0
        while True:
            began = time.monotonic()
            try:
                await self._open_and_listen()
            except Misconfigured as error:
                handle.problem = mask(str(error))
                log.error("%s is off: %s", handle.name, handle.problem)
                return
            except StorageError as error:
                self.disconnected(str(error))
                pause = 1  # the platform is fine, so there is no need to back off
            except ChannelError as error:
                self.disconnected(str(error))
                if isinstance(error, RateLimited):
                    await asyncio.sleep(error.retry_after)
            except Exception as error:
                log.exception("%s failed", handle.name)
                self.disconnected(type(error).__name__)
            pause = 1 if time.monotonic() - began > 120 else min(2 * pause, 120)
            await asyncio.sleep(pause / 2)

    async def receive(self, incoming: Incoming) -> Response:
        """Store it with its effect. After three faults of our own, tell its sender instead."""
        with self._storage.database.urgently():  # the platform is waiting for its answer
            try:
                if isinstance(incoming, Click):  # it is about a card, so it waits for no message
                    return await self._router.route(incoming)
                return await self._sequencer.take(incoming)
            except StorageError:
                raise
            except Exception:
                if not self._has_failed_enough(incoming):
                    raise
                log.exception("%s in %s is given up", incoming.id, incoming.conversation.key)
                return await self._router.give_up(incoming)

    async def connected(self) -> None:
        """Events flow again, so fetch what was missed."""
        handle = self._handle
        await self._sequencer.catch_up()
        if self._backlog:
            await self._backlog.connected()
        handle.problem = None
        log.info("%s is listening", handle.name)

    def disconnected(self, reason: str) -> None:
        """Report the channel as not ready."""
        handle = self._handle
        if self._backlog:
            self._backlog.disconnected()
        handle.problem = mask(reason)
        handle.errors["connection"] += 1
        log.warning("%s is reconnecting: %s", handle.name, handle.problem)

    async def moved(self, room: str, to: str) -> None:
        """Carry a room's conversations over to its new id."""
        await self._moves.move(self._handle.name, room, to)

    def _has_failed_enough(self, incoming: Incoming) -> bool:
        """Count a failure. A channel repeats a failed event, which holds up every later one."""
        self._failures.append(key := (incoming.conversation.place, incoming.id))
        return self._failures.count(key) >= _TRIES

    async def _open_and_listen(self) -> None:
        handle, channel = self._handle, self._handle.channel
        if not handle.is_open:
            await channel.open()
            handle.opened.set()
        await self._worker.serve(handle.name)
        if not channel.exclusive:
            await self._listen()
            return

        def standing_by() -> None:
            handle.problem = None

        name = f"listen:{handle.name}"
        await self._storage.cluster.run_as_leader(name, self._listen, standing_by)

    async def _listen(self) -> None:
        try:
            await self._handle.channel.listen(self)
        finally:
            if self._backlog:
                await self._backlog.close()
