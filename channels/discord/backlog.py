"""Lists the channels, threads and direct chats that have had a message since some time."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import suppress
from typing import Any

from channels.discord import inbound
from channels.discord.api import Api, Json
from channels.discord.servers import Servers
from gateway.chat.port import Conversation, RateLimited, Rejected

_WITHOUT_MESSAGES = (4, 15, 16)  # channel types: a category, a forum and a media channel
_WITH_PUBLIC_THREADS = (0, 5, 15, 16)
_MOST_PARENTS = 500  # channels whose archived threads are listed
_PAUSE = 0.05  # seconds between two calls, which leaves most of the bot's 50 a second to replies


async def active_rooms(
    api: Api, servers: Servers, since: float, people: Sequence[str]
) -> AsyncIterator[Conversation]:
    """A channel comes before its threads, since a thread's opening message is in the channel."""

    async def ask(method: str, path: str, body: object = None, **ids: str) -> Any:
        """None if the bot has no access."""
        with suppress(Rejected):
            while True:
                await asyncio.sleep(_PAUSE)
                try:
                    return await api.call(method, path, body, None, **ids)
                except RateLimited as limit:
                    await asyncio.sleep(limit.retry_after)
        return None

    def active(channels: Iterable[Json], guild: str = "") -> list[Conversation]:
        return [
            servers.remember(channel, guild).conversation
            for channel in channels
            if channel["type"] not in _WITHOUT_MESSAGES
            and inbound.time_of(channel.get("last_message_id") or "0") > since
        ]

    parents: list[tuple[str, Json]] = []
    for guild in list(servers.guilds):
        channels = await ask("GET", "/guilds/{guild_id}/channels", guild_id=guild) or []
        listing = await ask("GET", "/guilds/{guild_id}/threads/active", guild_id=guild) or {}
        parents += [(guild, one) for one in channels if one["type"] in _WITH_PUBLIC_THREADS]
        for room in active([*channels, *listing.get("threads", ())], guild):
            yield room

    # No route lists direct chats. Opening one gives the existing chat, and shows nothing to anyone.
    for person in filter(str.isdecimal, people):
        if direct := await ask("POST", "/users/@me/channels", {"recipient_id": person}):
            for room in active([direct]):
                yield room

    for guild, parent in parents[:_MOST_PARENTS]:
        path = "/channels/{channel_id}/threads/archived/public"  # the 50 latest
        listing = await ask("GET", path, channel_id=parent["id"]) or {}
        for room in active(listing.get("threads", ()), guild):
            yield room
