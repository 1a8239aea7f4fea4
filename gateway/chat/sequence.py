"""Hands a channel's messages to the router in the order that they were sent, gaps filled."""

import asyncio
import contextlib
import logging
import time
import weakref
from typing import TYPE_CHECKING

from gateway.chat import router
from gateway.chat.bindings import conversation_of
from gateway.chat.link import Link
from gateway.chat.port import (
    ChannelError,
    Command,
    Conversation,
    Message,
    MessageId,
    RateLimited,
    Rejected,
    Response,
)
from gateway.storage import StorageError

if TYPE_CHECKING:
    from gateway.chat.hub import Hub

CATCH_UP_DAYS = 30
CATCH_UP_CONVERSATIONS = 1000
_KNOWN = """
    SELECT * FROM conversations WHERE channel = ? AND active_at > ? AND last_message IS NOT NULL
    ORDER BY active_at DESC LIMIT ?"""

# In seconds:
_PATIENCE = 1.5  # for the history, while the platform waits for its acknowledgement
_UNDER_WAY = 600  # for which a platform may still be trying to deliver a message
_LATE = 2  # after which somebody may have replied to a message
_REST = 60  # without looking back, so that a slow or rationed history serves those who need it

log = logging.getLogger(__name__)


class Sequencer:
    def __init__(self, hub: "Hub", link: Link) -> None:
        self._hub, self._link = hub, link
        self._turns: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._gaps: dict[Conversation, MessageId] = {}  # and the last message before each
        self._unstored: dict[str, dict[str, Message]] = {}  # by conversation and id, oldest first
        self._filling: asyncio.Task[None] | None = None
        self._connections = 0
        self._resting_until = 0.0

    async def take(self, incoming: Message | Command) -> Response:
        where = incoming.conversation
        async with self._turns.setdefault(where.key, asyncio.Lock()):
            if where in self._gaps:
                with contextlib.suppress(ChannelError, TimeoutError):
                    async with asyncio.timeout(_PATIENCE):
                        await self._fill(where)
                return await self._route([], incoming)
            if isinstance(incoming, Command) or not self._may_be_overtaken(incoming):
                return await self._route([], incoming)
            await self._route(await self._look_back(incoming), incoming)
            await self._look_ahead(incoming)
            return None

    async def catch_up(self) -> None:
        """Fetch, in the background, what was said while no events flowed."""
        self._connections += 1
        if self._link.history:
            since, name = time.time() - CATCH_UP_DAYS * 86400, self._link.name
            for row in await self._hub.database.fetch(_KNOWN, name, since, CATCH_UP_CONVERSATIONS):
                self._note_gap(conversation_of(row), row["last_message"])

    async def _route(self, earlier: list[Message], incoming: Message | Command) -> Response:
        """A message that could not be stored is sent again later, and must not be overtaken."""
        where = incoming.conversation
        line: dict[str, Message | Command] = {message.id: message for message in earlier}
        line |= self._unstored.pop(where.key, {})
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

    def _may_be_overtaken(self, message: Message) -> bool:
        """A platform with one listener has one stream. Others deliver each message on its own."""
        link = self._link
        return bool(link.history) and not (link.channel.exclusive or message.author.is_bot)

    async def _look_back(self, message: Message) -> list[Message]:
        """What was sent just before it and is not stored yet: a slower process may hold it."""
        where, history = message.conversation, self._link.history
        resting = time.monotonic() < self._resting_until
        if resting or not (history and self._hub.engine.cluster.is_shared):
            return []
        if not (last := await self._last_stored(where)) or last == message.id:
            return []
        try:
            async with asyncio.timeout(_PATIENCE):
                since = [found async for found in history.missed(where, last)]
        except Rejected:
            return []
        except (ChannelError, TimeoutError) as error:
            self._resting_until = time.monotonic() + _REST
            reason = str(error) or "its history is slow"
            log.warning("the order of %s goes unchecked for %d s: %s", where.channel, _REST, reason)
            return []
        return [found for found in since if 0 < message.sent_at - found.sent_at < _UNDER_WAY]

    async def _look_ahead(self, message: Message) -> None:
        """Replies that came before the bot was called into their thread were not for it, then."""
        where = message.conversation
        late = message.to_bot and not where.direct and time.time() - message.sent_at > _LATE
        if late and await self._last_stored(where) == message.id:
            self._note_gap(where, message.id)

    async def _last_stored(self, where: Conversation) -> MessageId | None:
        sql = "SELECT last_message FROM conversations WHERE key = ?"
        with contextlib.suppress(StorageError):  # storing the message is what reports that
            if row := await self._hub.database.fetch_one(sql, where.key):
                last: MessageId | None = row["last_message"]
                return last
        return None

    def _note_gap(self, where: Conversation, after: MessageId) -> None:
        self._gaps.setdefault(where, after)
        if not self._filling or self._filling.done():
            self._filling = self._hub.spawn(self._fill_all())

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
