"""Keeps one channel running, and is the gateway as that channel sees it."""

import asyncio
import logging
import time
from collections import deque
from typing import TYPE_CHECKING

from gateway.chat.conversations.handle import ChannelHandle
from gateway.chat.inbound import router
from gateway.chat.inbound.ordering import Sequencer
from gateway.chat.outbox.worker import OutboxWorker
from gateway.chat.port import ChannelError, Click, Incoming, Misconfigured, RateLimited, Response
from gateway.masking import mask
from gateway.storage import StorageError

if TYPE_CHECKING:
    from gateway.chat.service import ChatService

_TRIES = 3

log = logging.getLogger(__name__)


class ChannelSupervisor:
    def __init__(self, hub: "ChatService", link: ChannelHandle, courier: OutboxWorker) -> None:
        self._hub, self._link, self._courier = hub, link, courier
        self._sequencer = Sequencer(hub, link)
        self._failures: deque[tuple[str, str]] = deque(maxlen=1000)

    async def run(self) -> None:
        """Until cancelled, or until the channel needs its operator. Other channels go on."""
        link, pause = self._link, 1.0
        while True:
            began = time.monotonic()
            try:
                await self._open_and_listen()
            except Misconfigured as error:
                link.problem = mask(str(error))
                log.error("%s is off: %s", link.name, link.problem)
                return
            except StorageError as error:
                self.disconnected(str(error))
                pause = 1  # the platform is not the one to be spared
            except ChannelError as error:
                self.disconnected(str(error))
                if isinstance(error, RateLimited):
                    await asyncio.sleep(error.retry_after)
            except Exception as error:
                log.exception("%s failed", link.name)
                self.disconnected(type(error).__name__)
            pause = 1 if time.monotonic() - began > 120 else min(2 * pause, 120)
            await asyncio.sleep(pause / 2)

    async def receive(self, incoming: Incoming) -> Response:
        with self._hub.database.urgently():  # the platform is waiting for its answer
            try:
                if isinstance(incoming, Click):  # it is about a card, so it waits for no message
                    return await router.route(self._hub, self._link, incoming)
                return await self._sequencer.take(incoming)
            except StorageError:
                raise
            except Exception:
                if not self._has_failed_enough(incoming):
                    raise
                log.exception("%s in %s is given up", incoming.id, incoming.conversation.key)
                return await router.give_up(self._hub, self._link, incoming)

    async def connected(self) -> None:
        link = self._link
        await self._sequencer.catch_up()
        link.problem = None
        log.info("%s is listening", link.name)

    def disconnected(self, reason: str) -> None:
        link = self._link
        link.problem = mask(reason)
        link.errors["connection"] += 1
        log.warning("%s is reconnecting: %s", link.name, link.problem)

    async def moved(self, room: str, to: str) -> None:
        hub = self._hub
        async with hub.database.transaction() as tx:
            for conversation in await hub.places.move(tx, self._link.name, room, to):
                hub.outbox.wake(tx, conversation.key)
            hub.engine.cluster.signal(tx, "places", room)

    def _has_failed_enough(self, incoming: Incoming) -> bool:
        """Channels repeat what fails, and all that came after it waits."""
        self._failures.append(key := (incoming.conversation.place, incoming.id))
        return self._failures.count(key) >= _TRIES

    async def _open_and_listen(self) -> None:
        hub, link, channel = self._hub, self._link, self._link.channel
        if not link.is_open:
            await channel.open()
            link.opened.set()
        await self._courier.serve(link.name)
        if not channel.exclusive:
            await channel.listen(self)
            return

        def standing_by() -> None:
            link.problem = None

        name = f"listen:{link.name}"
        await hub.engine.cluster.run_as_leader(name, lambda: channel.listen(self), standing_by)
