"""Hands a channel's messages to the router in the order that they were sent, gaps filled."""

import asyncio
import contextlib
import logging
import time
import weakref
from dataclasses import dataclass

from gateway.chat.conversations import store as conversations
from gateway.chat.conversations.handle import ChannelHandle
from gateway.chat.inbound.router import Router
from gateway.chat.port import (
    Command,
    Conversation,
    Message,
    MessageId,
    RateLimited,
    Rejected,
    Response,
)
from gateway.storage import Storage, StorageError
from gateway.tasks import Tasks

CATCH_UP_DAYS = 30
CATCH_UP_CONVERSATIONS = 1000

# In seconds:
_PATIENCE = 1.5  # for the history, while the platform waits for its acknowledgement
_UNDER_WAY = 600  # for which a platform may still be trying to deliver a message
_LATE = 2  # after which somebody may have replied to a message
_REST = 60  # without looking back, so that a slow or rationed history serves those who need it
_AGAIN = 2  # after a failure

log = logging.getLogger(__name__)


@dataclass
class _Gap:
    after: MessageId  # the last message before it
    breaks: int = 0  # what was fetched before the latest break may be incomplete


class Sequencer:
    def __init__(self, link: ChannelHandle, router: Router, storage: Storage, tasks: Tasks) -> None:
        self._link, self._router, self._storage, self._tasks = link, router, storage, tasks
        self._turns: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._gaps: dict[Conversation, _Gap] = {}
        self._unstored: dict[str, dict[str, Message]] = {}  # by conversation and id
        self._filling: asyncio.Task[None] | None = None
        self._storing: asyncio.Task[None] | None = None
        self._resting_until = 0.0

    async def take(self, incoming: Message | Command) -> Response:
        where = incoming.conversation
        async with self._turn(where):
            if where in self._gaps:
                try:
                    await self._fill(where, contextlib.nullcontext(), _PATIENCE)
                except StorageError:
                    raise
                except Exception as error:  # `_fill_all` goes on trying
                    log.debug("%s does not wait for its history: %r", where.key, error)
                return await self._route([], incoming)
            if isinstance(incoming, Command) or not self._may_be_overtaken(incoming):
                return await self._route([], incoming)
            await self._route(await self._look_back(incoming), incoming)
            await self._look_ahead(incoming)
            return None

    async def catch_up(self) -> None:
        """Fetch, in the background, what was said while no events flowed."""
        if self._link.history:
            since, name = time.time() - CATCH_UP_DAYS * 86400, self._link.name
            database, limit = self._storage.database, CATCH_UP_CONVERSATIONS
            for known in await conversations.to_catch_up(database, name, since, limit):
                assert known.last_message
                self._note_gap(known.conversation, known.last_message)

    def _turn(self, where: Conversation) -> asyncio.Lock:
        return self._turns.setdefault(where.key, asyncio.Lock())

    async def _route(self, earlier: list[Message], incoming: Message | Command) -> Response:
        """A message that could not be stored is sent again later, and must not be overtaken."""
        where, response = incoming.conversation, None
        known = [*earlier, *self._unstored.pop(where.key, {}).values(), incoming]
        line = list({one.id: one for one in known}.values())
        line.sort(key=lambda one: (isinstance(one, Command), one.sent_at))
        for index, one in enumerate(line):
            in_sequence = where not in self._gaps
            try:
                if one is incoming:
                    response = await self._router.route(one, in_sequence)
                else:
                    await self._route_missed(one, in_sequence)
            except StorageError:
                # People are told that a command failed, so it must not take effect later.
                self._keep(where, [left for left in line[index:] if isinstance(left, Message)])
                raise
        return response

    async def _route_missed(self, missed: Message | Command, in_sequence: bool = True) -> None:
        """It stands before every later message, so a fault of its own must not stop them."""
        try:
            await self._router.route(missed, in_sequence)
        except StorageError:
            raise
        except Exception:
            log.exception("message %s in %s is skipped", missed.id, missed.conversation.key)

    def _keep(self, where: Conversation, messages: list[Message]) -> None:
        if not messages:
            return
        self._unstored[where.key] = {message.id: message for message in messages}
        if self._link.history and (not self._storing or self._storing.done()):
            self._storing = self._tasks.spawn(self._store_all())

    async def _store_all(self) -> None:
        """A platform whose history has to be read may give up before the database is back."""
        while self._unstored:
            await asyncio.sleep(_AGAIN)
            for *_, newest in [list(line.values()) for line in self._unstored.values()]:
                try:
                    await self.take(newest)
                except StorageError as error:
                    log.debug("%s is not stored yet: %s", newest.conversation.key, error)
                except Exception:
                    log.exception("message %s in %s is skipped", newest.id, newest.conversation.key)

    def _may_be_overtaken(self, message: Message) -> bool:
        """A platform with one listener has one stream. Others deliver each message on its own."""
        link = self._link
        return bool(link.history) and not (link.channel.exclusive or message.author.is_bot)

    async def _look_back(self, message: Message) -> list[Message]:
        """What was sent just before it and is not stored yet: a slower process may hold it."""
        where, history = message.conversation, self._link.history
        resting = time.monotonic() < self._resting_until
        if resting or not (history and self._storage.cluster.is_shared):
            return []
        if not (last := await self._last_stored(where)) or last == message.id:
            return []
        try:
            async with asyncio.timeout(_PATIENCE):
                since = [found async for found in history.missed(where, last)]
        except Rejected:
            return []
        except Exception as error:  # the check is not worth the message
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
        with contextlib.suppress(StorageError):  # storing the message is what reports that
            if known := await conversations.find(self._storage.database, where.key):
                return known.last_message
        return None

    def _note_gap(self, where: Conversation, after: MessageId) -> None:
        self._gaps.setdefault(where, _Gap(after)).breaks += 1
        if not self._filling or self._filling.done():
            self._filling = self._tasks.spawn(self._fill_all())

    async def _fill_all(self) -> None:
        while self._gaps:
            where = next(iter(self._gaps))
            try:
                await self._fill(where, self._turn(where))
            except Exception as error:
                log.warning("cannot catch up with %s yet: %s", where.key, error)
                if where in self._gaps:
                    self._gaps[where] = self._gaps.pop(where)  # after the others
                await asyncio.sleep(error.retry_after if isinstance(error, RateLimited) else _AGAIN)

    async def _fill(
        self,
        where: Conversation,
        turn: contextlib.AbstractAsyncContextManager[None],
        patience: float | None = None,
    ) -> None:
        """`turn` is held only for storing, and `patience` counts only waiting for the history."""
        while (gap := self._gaps.get(where)) and self._link.history:
            breaks = gap.breaks
            with contextlib.suppress(Rejected):  # deleted, or closed to the bot
                missed = self._link.history.missed(where, gap.after)
                while True:
                    async with asyncio.timeout(patience):
                        message = await anext(missed, None)
                    if not message:
                        break
                    async with turn:
                        await self._route_missed(message)
                    gap.after = message.id
            if self._gaps.get(where) is gap and gap.breaks == breaks:
                del self._gaps[where]
