"""Hands a channel's messages to the router in the order that they were sent, gaps filled."""

import asyncio
import contextlib
import logging
import time
import weakref
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from gateway.chat.conversations import store as conversations
from gateway.chat.conversations.handle import ChannelHandle
from gateway.chat.conversations.store import Binding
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
from gateway.chat.request import Unverified, has_receipt
from gateway.storage import Storage, StorageError
from gateway.tasks import Tasks

CATCH_UP_DAYS = 30
CATCH_UP_CONVERSATIONS = 1000
_READERS = 8  # histories that are read at once
_REMEMBERED_REPLIES = 1000

# In seconds:
_HISTORY_TIMEOUT = 1.5  # while the platform waits for its acknowledgement
_REDELIVERY_WINDOW = 600  # for which a platform may still be trying to deliver a message
_LATE = 2  # after which a reply to a message may have reached a process that has since stopped
_REST = 60  # without order checks after one has failed, which leaves the history to catching up
_RETRY = 2

log = logging.getLogger(__name__)


@dataclass
class _Gap:
    """A stretch of a conversation that has to be read from the history."""

    after: MessageId  # the last message before it
    since: float  # what was sent earlier is too old, or came before the bot was called
    breaks: int = 0  # what was fetched before the latest break may be incomplete


class Sequencer:
    """Orders one channel's live messages and those that are fetched from its history."""

    def __init__(
        self, handle: ChannelHandle, router: Router, storage: Storage, tasks: Tasks
    ) -> None:
        self._handle, self._router, self._storage, self._tasks = handle, router, storage, tasks
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._gaps: dict[Conversation, _Gap] = {}
        self._held: dict[Conversation, dict[str, Message]] = {}  # not stored yet, by id
        self._replies: deque[tuple[Conversation, float]] = deque(maxlen=_REMEMBERED_REPLIES)
        self._filling: asyncio.Task[None] | None = None
        self._storing: asyncio.Task[None] | None = None
        self._resting_until = 0.0
        self.unsearched_since: float | None = None  # set while the backlog is being searched

    @property
    def holds_messages(self) -> bool:
        """Whether a message has arrived that only this process's memory keeps."""
        return bool(self._held)

    async def take(self, incoming: Message | Command) -> Response:
        """Route a live message or command, after whatever was sent before it."""
        where = incoming.conversation
        is_busy = (lock := self._lock(where)).locked()
        async with lock:
            # Slack repeats what is answered late, so copies must cost little or they pile up.
            if is_busy and await self._is_stored(incoming):
                return None
            if where in self._gaps:
                try:
                    await self._fill(where, contextlib.nullcontext(), _HISTORY_TIMEOUT)
                except StorageError:
                    raise
                except Exception as error:  # `_fill_all` goes on trying
                    log.debug("%s does not wait for its history: %r", where.key, error)
                return await self._route(where, [], incoming)
            if isinstance(incoming, Command) or incoming.author.is_bot:
                return await self._route(where, [], incoming)
            await self._route(where, await self._look_back(incoming), incoming)
            if not _is_call(incoming):
                self._note_reply(incoming)
            elif self._may_have_been_overtaken(incoming):
                await self._look_ahead(incoming)
            return None

    async def recover(self, message: Message) -> None:
        """Route a message from the backlog, unless it was handled or was not for the bot."""
        where, database = message.conversation, self._storage.database
        if message.author.is_bot:
            return
        if not _is_call(message):
            known = await conversations.find(database, where.key)
            if not known or known.followed_from is None or message.sent_at < known.followed_from:
                return
        await self._fill(where, self._lock(where))
        async with self._lock(where):
            if not await has_receipt(database, message):
                await self._route(where, [message])
                await self._look_ahead(message)

    async def catch_up(self) -> None:
        """Fetch, in the background, what was said in known conversations while no events flowed."""
        if self._handle.history:
            database, name, limit = (
                self._storage.database,
                self._handle.name,
                CATCH_UP_CONVERSATIONS,
            )
            for known in await conversations.to_catch_up(database, name, oldest_wanted(), limit):
                self._note_gap(known)

    async def catch_up_with(self, where: Conversation) -> None:
        """The same for one conversation, however long it has been idle."""
        if self._handle.history and (known := await self._known(where)):
            self._note_gap(known)

    @property
    def _can_overtake(self) -> bool:
        """A platform with one listener has one stream. Others deliver each message on its own."""
        return not self._handle.channel.exclusive

    def _lock(self, where: Conversation) -> asyncio.Lock:
        return self._locks.setdefault(where.key, asyncio.Lock())

    async def _route(
        self, where: Conversation, fetched: list[Message], live: Message | Command | None = None
    ) -> Response:
        """Route the held, the fetched and the live messages of a conversation, oldest first."""
        known = [*fetched, *self._held.get(where, {}).values(), *filter(None, [live])]
        line = list({one.id: one for one in known}.values())
        line.sort(key=lambda one: (isinstance(one, Command), one.sent_at))
        response = None
        for index, one in enumerate(line):
            try:
                answer = await self._router.route(one, where not in self._gaps)
            except StorageError:
                self._hold(line[index:])
                raise
            except Unverified:  # other people's messages need not wait for this one
                self._hold([one])
                continue
            except Exception:
                if one is live:
                    self._release(one)
                    raise
                log.exception("message %s in %s is skipped", one.id, where.key)
            else:
                response = answer if one is live else response
            self._release(one)
        return response

    def _hold(self, line: list[Message | Command]) -> None:
        """Keep messages for another try. A failed command is not kept: its sender was told."""
        for one in line:
            if isinstance(one, Message):
                self._held.setdefault(one.conversation, {})[one.id] = one
        if self._handle.history and (not self._storing or self._storing.done()):
            self._storing = self._tasks.spawn(self._store_held())

    def _release(self, one: Message | Command) -> None:
        held = self._held.get(one.conversation, {})
        if held.pop(one.id, None) and not held:
            del self._held[one.conversation]

    async def _store_held(self) -> None:
        """Try the held messages again, since the platform may have stopped repeating them."""
        while self._held:
            await asyncio.sleep(_RETRY)
            for *_, newest in [list(line.values()) for line in self._held.values()]:
                try:
                    await self.take(newest)
                except StorageError as error:
                    log.debug("%s is not stored yet: %s", newest.conversation.key, error)
                except Exception:
                    log.exception("message %s in %s is skipped", newest.id, newest.conversation.key)

    async def _look_back(self, message: Message) -> list[Message]:
        """The messages that were sent before this one and may not be stored yet."""
        if time.monotonic() < self._resting_until:
            return []
        try:
            async with asyncio.timeout(_HISTORY_TIMEOUT):
                found = await self._with_peers(message) or await self._in_backlog(message)
        except Rejected:
            return []
        except Exception as error:  # the check is not worth the message
            self._resting_until = time.monotonic() + _REST
            name, reason = self._handle.name, str(error) or "its history is slow"
            log.warning("the order of %s goes unchecked for %d s: %s", name, _REST, reason)
            return []
        return [one for one in found if one.sent_at < message.sent_at]

    async def _with_peers(self, message: Message) -> list[Message]:
        """Recent messages of a known conversation, which a slower process may be holding."""
        where, history = message.conversation, self._handle.history
        if not (history and self._can_overtake and self._storage.cluster.is_shared):
            return []
        known = await self._known(where)
        if not (last := known and known.last_message) or last == message.id:
            return []
        oldest = message.sent_at - _REDELIVERY_WINDOW
        return [one async for one in history.missed(where, last) if one.sent_at > oldest]

    async def _in_backlog(self, message: Message) -> list[Message]:
        """Missed messages of a new conversation, which the search has yet to reach."""
        where, backlog, since = message.conversation, self._handle.backlog, self.unsearched_since
        if not (backlog and since and _is_call(message)) or message.opens_thread:
            return []
        if (known := await self._known(where)) and known.last_message:
            return []
        return [one for one in await backlog.written(where, since) if one.conversation == where]

    def _note_reply(self, message: Message) -> None:
        if self._can_overtake and not message.opens_thread:
            self._replies.append((message.conversation, message.sent_at))

    def _may_have_been_overtaken(self, call: Message) -> bool:
        """Whether a later reply may have arrived first, here or in another process."""
        if not self._can_overtake or call.conversation.direct:
            return False
        if self._storage.cluster.is_shared or time.time() - call.sent_at > _LATE:
            return True
        return any(at > call.sent_at and to == call.conversation for to, at in self._replies)

    async def _look_ahead(self, message: Message) -> None:
        """Fetch the replies to a thread's first mention: those that came before it were dropped."""
        where = message.conversation
        called = message.to_bot and not where.direct and self._handle.history
        known = await self._known(where) if called else None
        if known and known.followed_from == message.sent_at:
            self._note_gap(known)

    async def _is_stored(self, incoming: Message | Command) -> bool:
        if isinstance(incoming, Message) and incoming.conversation not in self._held:
            with contextlib.suppress(StorageError):  # storing the message is what reports that
                return await has_receipt(self._storage.database, incoming)
        return False

    async def _known(self, where: Conversation) -> Binding | None:
        with contextlib.suppress(StorageError):  # storing the message is what reports that
            return await conversations.find(self._storage.database, where.key)
        return None

    def _note_gap(self, known: Binding) -> None:
        if not known.last_message:
            return
        gap = _Gap(known.last_message, max(known.followed_from or 0, oldest_wanted()))
        self._gaps.setdefault(known.conversation, gap).breaks += 1
        if not self._filling or self._filling.done():
            self._filling = self._tasks.spawn(self._fill_all())

    async def _fill_all(self) -> None:
        while self._gaps:
            line = iter(list(self._gaps))
            await asyncio.gather(*(self._fill_each(line) for _ in range(_READERS)))

    async def _fill_each(self, line: Iterator[Conversation]) -> None:
        """Take conversations from a shared line. One that fails is left to the next round."""
        for where in line:
            try:
                await self._fill(where, self._lock(where))
            except Exception as error:
                log.warning("cannot catch up with %s yet: %s", where.key, error)
                await asyncio.sleep(error.retry_after if isinstance(error, RateLimited) else _RETRY)

    async def _fill(
        self,
        where: Conversation,
        lock: contextlib.AbstractAsyncContextManager[None],
        timeout: float | None = None,
    ) -> None:
        """Close the gap. `lock` is held only for storing, and `timeout` limits each wait."""
        while (gap := self._gaps.get(where)) and self._handle.history:
            breaks = gap.breaks
            with contextlib.suppress(Rejected):  # deleted, or closed to the bot
                missed = self._handle.history.missed(where, gap.after)
                while True:
                    async with asyncio.timeout(timeout):
                        message = await anext(missed, None)
                    if not message:
                        break
                    if message.sent_at >= gap.since:
                        async with lock:
                            await self._route(message.conversation, [message])
                    gap.after = message.id
            if self._gaps.get(where) is gap and gap.breaks == breaks:
                del self._gaps[where]


def oldest_wanted() -> float:
    """The time before which a missed message is no longer answered."""
    return time.time() - CATCH_UP_DAYS * 86400


def _is_call(message: Message) -> bool:
    """Whether the message is for the bot even in a conversation that the bot does not follow."""
    return message.to_bot or message.conversation.direct
