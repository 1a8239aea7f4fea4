"""Reads what was written before: to catch up, to give background, and to find a post of ours."""

import logging
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace

from channels.discord import inbound
from channels.discord.api import Api, Json
from channels.discord.errors import NoSuchChannel
from channels.discord.servers import Servers
from gateway.chat.port import ChannelError, Conversation, Message, Rejected

MESSAGES = "/channels/{channel_id}/messages"
MESSAGE = MESSAGES + "/{message_id}"
_PAGE = 100
_MOST_SEARCHED = 5000  # messages of one channel's backlog

log = logging.getLogger(__name__)


class Reader:
    """Lives for one reading, so the roles that it has looked up are never stale."""

    def __init__(self, api: Api, servers: Servers) -> None:
        self._api, self._servers = api, servers
        self._members: dict[str, Json | None] = {}

    async def after(self, channel_id: str, message_id: str) -> AsyncIterator[Json]:
        """Oldest first. A thread that does not exist has nothing in it."""
        with suppress(NoSuchChannel):
            while True:
                page = await self._page(channel_id, after=message_id)
                for payload in page:
                    yield payload
                if len(page) < _PAGE:
                    return
                message_id = page[-1]["id"]

    async def missed(self, where: Conversation, after: str) -> AsyncIterator[Message]:
        async for payload in self.after(where.thread or where.room, after):
            if inbound.is_reported(payload, self._servers.bot):
                yield await self._message(payload)

    async def calls(self, where: Conversation, since: float) -> list[Message]:
        """The direct messages, mentions and replies to the bot since a time, oldest first."""
        await self._servers.loaded()  # the bot's role is mentioned by its id
        channel_id, bot = where.thread or where.room, self._servers.bot
        found, count = [], 0
        async for payload in self.after(channel_id, inbound.snowflake_before(since)):
            if (count := count + 1) > _MOST_SEARCHED:
                log.warning("only %d messages of %s are searched", _MOST_SEARCHED, where.key)
                break
            if inbound.is_reported(payload, bot):
                place = await self._servers.place(channel_id)
                if where.direct or inbound.message(payload, place, bot).to_bot:
                    found.append(await self._message(payload))
        return found

    async def earlier(self, where: Conversation, before: str, most: int) -> list[Message]:
        replies: list[Json] = []
        cursor = before
        with suppress(NoSuchChannel):
            while len(replies) < most:
                page = await self._page(where.thread or where.room, before=cursor)
                reported = [p for p in page if inbound.is_reported(p, self._servers.bot)]
                replies = [p for p in reported if p["id"] != where.thread] + replies
                if len(page) < _PAGE:
                    break
                cursor = page[0]["id"]
        found = [await self._message(payload) for payload in replies[-most:]]
        if where.thread not in ("", before) and (opening := await self._opening(where)):
            first = await self._message(opening)
            found.insert(0, replace(first, conversation=where, opens_thread=True))
        return found

    async def read(self, payload: Json, place: inbound.Place) -> Message:
        """A reply does not give the roles of the person it quotes, and access may rest on them."""
        message = inbound.message(payload, place, self._servers.bot)
        quoted = message.quoted.author if message.quoted and message.to_bot else None
        if place.space and quoted and not quoted.is_bot and quoted.id != message.author.id:
            with suppress(ChannelError):  # better without its quote than late
                payload["referenced_message"]["member"] = await self._member(place.space, quoted.id)
                return inbound.message(payload, place, self._servers.bot)
        return message

    async def _opening(self, where: Conversation) -> Json | None:
        """It has the thread's id. A forum post holds it; any other thread hangs under it."""
        for channel_id in (where.room, where.thread):
            with suppress(Rejected):
                found = await self._api.read(
                    MESSAGE, channel_id=channel_id, message_id=where.thread
                )
                return found if inbound.is_reported(found, self._servers.bot) else None
        return None

    async def _page(self, channel_id: str, **anchor: str) -> list[Json]:
        page = await self._api.read(MESSAGES, {"limit": _PAGE, **anchor}, channel_id=channel_id)
        return sorted(page, key=lambda payload: int(payload["id"]))

    async def _message(self, payload: Json) -> Message:
        """Unlike a live message, a stored one names neither its server nor its author's roles."""
        await self._servers.loaded()
        place, author = await self._servers.place(payload["channel_id"]), payload["author"]
        if place.space and not author.get("bot"):
            payload["member"] = await self._member(place.space, author["id"])
        return await self.read(payload, place)

    async def _member(self, guild: str, user: str) -> Json | None:
        if user not in self._members:
            self._members[user] = await self._servers.member(guild, user)
        return self._members[user]
