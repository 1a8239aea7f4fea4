"""Hands events to the host. Discord sends each only once, so the repeating is done here."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from channels.discord import content, inbound, interactions, servers
from channels.discord.api import Api, Json
from channels.discord.history import Reader
from gateway.chat.port import ChannelError, Host, Incoming, RateLimited, Rejected, Response
from gateway.tasks import Tasks

T = TypeVar("T")

EVENTS = (*servers.EVENTS, "MESSAGE_CREATE", "MESSAGE_UPDATE", "INTERACTION_CREATE")
_MOST_DELAY = 10
_MOST_FORWARDS = 100
_PARTING_SECONDS = 1

log = logging.getLogger(__name__)


class Inbox:
    """Delivers each conversation's events in order, for as long as one `listen` lasts."""

    def __init__(self, api: Api, known: servers.Servers, host: Host) -> None:
        self._api, self._servers, self._host = api, known, host
        self.tasks = Tasks()
        self._last: dict[str, asyncio.Task[Response]] = {}  # each conversation's newest delivery
        # By channel and author: their latest message, if that was a forward.
        self._forwards: dict[tuple[str, str], Json] = {}

    def take(self, event: str, data: Json) -> None:
        """Start on one of `EVENTS`, without waiting for it."""
        try:
            if event == "MESSAGE_CREATE":
                self._take_message(data)
            elif event == "MESSAGE_UPDATE":
                if edited_at := inbound.edit_time(data, self._servers.bot):
                    self._take_message(data, edited_at)
            elif event == "INTERACTION_CREATE":
                outcome = self._in_turn(data["channel_id"], self._interaction, data)
                self.tasks.spawn(interactions.answer(self._api, data, outcome))
            else:
                self._servers.note(event, data)
        except Exception as error:
            log.error("skipped a %s that could not be read (%s)", event, type(error).__name__)

    async def close(self) -> None:
        """Give events that are being stored a moment to finish, as Discord never repeats one."""
        try:
            if self._last:
                await asyncio.wait(list(self.tasks), timeout=_PARTING_SECONDS)
        finally:
            await self.tasks.cancel()

    def _take_message(self, data: Json, edited_at: float | None = None) -> None:
        if inbound.is_reported(data, self._servers.bot):
            place = self._servers.known(data["channel_id"])
            # A thread has the id of the message that opens it, so the two share a queue.
            queue = data["id"] if place and place.has_threads else data["channel_id"]
            forward = self._forwards.pop(sender := (data["channel_id"], data["author"]["id"]), None)
            if content.forwarded(data):
                self._forwards[sender] = data
                if len(self._forwards) > _MOST_FORWARDS:
                    del self._forwards[next(iter(self._forwards))]
            self._in_turn(queue, partial(self._message, forward, edited_at), data)

    def _in_turn(
        self, queue: str, deliver: Callable[[Json], Awaitable[Response]], data: Json
    ) -> asyncio.Task[Response]:
        """Deliver after all earlier events of the conversation. Others do not wait for it."""
        previous = self._last.get(queue)

        async def run() -> Response:
            try:
                if previous:
                    await previous
                return await deliver(data)
            except Exception as error:
                log.error("skipped event %s (%s)", data.get("id"), type(error).__name__)
                return None
            finally:
                if self._last[queue] is task:
                    del self._last[queue]

        task = self._last[queue] = self.tasks.spawn(run())
        return task

    async def _message(self, forward: Json | None, edited_at: float | None, data: Json) -> Response:
        if data.get("guild_id"):
            place = await persist(lambda: self._servers.place(data["channel_id"]))
        else:
            place = inbound.place({"id": data["channel_id"], "type": 1})
        message = await Reader(self._api, self._servers).read(data, place)
        if edited_at:
            message = replace(message, edited=True, sent_at=edited_at)
        return await self._store(inbound.commented_on(forward, message, place, self._servers.bot))

    async def _interaction(self, data: Json) -> Response:
        place = inbound.place(data["channel"], data.get("guild_id", ""))
        if incoming := inbound.interaction(data, place):
            return await self._store(incoming)
        return None

    async def _store(self, incoming: Incoming) -> Response:
        delay = 0.1
        while True:
            try:
                return await self._host.receive(incoming)
            except Exception as error:  # whatever the cause, nothing was stored
                log.warning("event %s is not stored yet (%s)", incoming.id, type(error).__name__)
            await asyncio.sleep(delay)
            delay = min(delay * 2, _MOST_DELAY)


async def persist(call: Callable[[], Awaitable[T]]) -> T:
    """Repeat a call that is safe to repeat until Discord answers or refuses it."""
    delay = 0.2
    while True:
        try:
            return await call()
        except Rejected:
            raise
        except ChannelError as error:
            await asyncio.sleep(error.retry_after if isinstance(error, RateLimited) else delay)
            delay = min(delay * 2, _MOST_DELAY)
