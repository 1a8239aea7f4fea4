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
    """Reads stored messages. Make one for each use, since it caches people's roles."""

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
        """As the port's `History.missed`."""
        async for payload in self.after(where.thread or where.room, after):
            if inbound.is_reported(payload, self._servers.bot):
                yield await self._message(payload)

    async def calls(self, where: Conversation, since: float) -> list[Message]:
        """The direct messages, mentions and replies to the bot since a time, oldest first."""
        await self._servers.loaded()  # the bot's role is mentioned by its id
        channel_id, bot = where.thread or where.room, self._servers.bot
        found, count, previous = [], 0, None
        async for payload in self.after(channel_id, inbound.snowflake_before(since)):
            if (count := count + 1) > _MOST_SEARCHED:
                log.warning("only %d messages of %s are searched", _MOST_SEARCHED, where.key)
                break
            if inbound.is_reported(payload, bot):
                place = await self._servers.place(channel_id)
                if where.direct or inbound.message(payload, place, bot).to_bot:
                    call = await self._message(payload)
                    found.append(inbound.commented_on(previous, call, place, bot))
            previous = payload
        return found

    async def earlier(self, where: Conversation, before: str, most: int) -> list[Message]:
        """As the port's `History.earlier`."""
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

    async def open_link(self, where: Conversation, link: str) -> Message | None:
        """None if it is in another channel, or in a private thread that is not this one."""
        channel_id, message_id = link.split("/")
        if channel_id not in (where.room, where.thread):
            place = await self._servers.place(channel_id)
            if place.conversation.room != where.room or place.private:
                return None
        payload = await self._api.read(MESSAGE, channel_id=channel_id, message_id=message_id)
        return await self._message(payload) if inbound.is_written(payload) else None

    async def read(self, payload: Json, place: inbound.Place, *, live: bool = True) -> Message:
        """A reply does not give the roles of the person it quotes, and access may rest on them."""
        message = inbound.message(payload, place, self._servers.bot)
        quoted = message.quoted.author if message.quoted else None
        # Most replies in a server are not for the bot, and are not worth a call.
        wanted = message.to_bot or not live
        if (
            wanted
            and place.space
            and quoted
            and not quoted.is_bot
            and quoted.id != message.author.id
        ):
            with suppress(ChannelError):  # without roles, the quote may be left out
                payload["referenced_message"]["member"] = await self._member(place.space, quoted.id)
                return inbound.message(payload, place, self._servers.bot)
        return message

    async def _opening(self, where: Conversation) -> Json | None:
        """The opening post has its thread's id. It is in the channel, except in a forum."""
        for channel_id in (where.room, where.thread):
            with suppress(Rejected):
                found = await self._api.read(
                    MESSAGE, channel_id=channel_id, message_id=where.thread
                )
                return found if inbound.is_written(found) else None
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
        return await self.read(payload, place, live=False)

    async def _member(self, guild: str, user: str) -> Json | None:
        if user not in self._members:
            self._members[user] = await self._servers.member(guild, user)
        return self._members[user]
