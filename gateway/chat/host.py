"""Keeps one channel running, and hands what it hears to the router in order, gaps filled."""

import asyncio
import contextlib
import logging
import time
import weakref
from typing import TYPE_CHECKING

from gateway.chat import router
from gateway.chat.bindings import conversation_of
from gateway.chat.courier import Courier
from gateway.chat.link import Link
from gateway.chat.port import (
    ChannelError,
    Click,
    Command,
    Conversation,
    Incoming,
    Message,
    MessageId,
    Misconfigured,
    RateLimited,
    Rejected,
    Response,
)
from gateway.masking import mask
from gateway.storage import StorageError

if TYPE_CHECKING:
    from gateway.chat.hub import Hub

CATCH_UP_DAYS = 30
CATCH_UP_CONVERSATIONS = 1000
_KNOWN = """
    SELECT * FROM conversations WHERE channel = ? AND active_at > ? AND last_message IS NOT NULL
    ORDER BY active_at DESC LIMIT ?"""

log = logging.getLogger(__name__)


class ChannelHost:
    def __init__(self, hub: "Hub", link: Link, courier: Courier) -> None:
        self._hub, self._link, self._courier = hub, link, courier
        self._turns: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._gaps: dict[Conversation, MessageId] = {}  # and the last message before each
        self._unstored: dict[str, dict[str, Message]] = {}  # by conversation and id, oldest first
        self._filling: asyncio.Task[None] | None = None
        self._connections = 0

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
            except Exception as error:
                log.exception("%s failed", link.name)
                self.disconnected(type(error).__name__)
            pause = 1 if time.monotonic() - began > 120 else min(2 * pause, 120)
            await asyncio.sleep(pause / 2)

    async def receive(self, incoming: Incoming) -> Response:
        where = incoming.conversation
        with self._hub.database.urgently():  # the platform is waiting for its answer
            if isinstance(incoming, Click):  # it is about a card, so it waits for no message
                return await router.route(self._hub, self._link, incoming)
            async with self._turns.setdefault(where.key, asyncio.Lock()):
                if where in self._gaps:
                    with contextlib.suppress(ChannelError, TimeoutError):
                        async with asyncio.timeout(1.5):
                            await self._fill(where)
                return await self._in_order(incoming)

    async def connected(self) -> None:
        link = self._link
        self._connections += 1
        if link.history:
            since = time.time() - CATCH_UP_DAYS * 86400
            rows = await self._hub.database.fetch(_KNOWN, link.name, since, CATCH_UP_CONVERSATIONS)
            for row in rows:
                self._gaps.setdefault(conversation_of(row), row["last_message"])
            if not self._filling or self._filling.done():
                self._filling = self._hub.spawn(self._fill_all())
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
        await hub.engine.cluster.sole(name, lambda: channel.listen(self), standing_by)

    async def _in_order(self, incoming: Message | Command) -> Response:
        """A message that could not be stored is sent again later, and must not be overtaken."""
        where = incoming.conversation
        line: dict[str, Message | Command] = {**self._unstored.pop(where.key, {})}
        line[incoming.id] = incoming
        while True:
            first = next(iter(line.values()))
            try:
                response = await router.route(self._hub, self._link, first, where not in self._gaps)
            except StorageError:
                # People are told that a command failed, so it must not take effect later.
                messages = {id: one for id, one in line.items() if isinstance(one, Message)}
                self._unstored[where.key] = messages
                raise
            del line[first.id]
            if not line:
                return response

    async def _fill_all(self) -> None:
        while self._gaps:
            where = next(iter(self._gaps))
            try:
                async with self._turns.setdefault(where.key, asyncio.Lock()):
                    await self._fill(where)
            except Exception as error:
                log.warning("cannot catch up with %s yet: %s", where.key, error)
                if where in self._gaps:
                    self._gaps[where] = self._gaps.pop(where)  # after the others
                await asyncio.sleep(error.retry_after if isinstance(error, RateLimited) else 2)

    async def _fill(self, where: Conversation) -> None:
        while where in self._gaps and self._link.history:
            connections = self._connections
            with contextlib.suppress(Rejected):  # deleted, or closed to the bot
                async for message in self._link.history.missed(where, self._gaps[where]):
                    await router.route(self._hub, self._link, message)
                    self._gaps[where] = message.id
            if connections == self._connections:  # or else there has been another gap since
                del self._gaps[where]
