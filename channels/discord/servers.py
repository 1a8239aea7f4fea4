"""The little that must be known about servers: each channel's place, and the roles."""

import asyncio
from collections import OrderedDict
from contextlib import suppress
from dataclasses import replace

from channels.discord import inbound
from channels.discord.api import Api, Json
from channels.discord.inbound import Bot, Place
from gateway.chat.port import Conversation, Person, Rejected

EVENTS = (
    "READY",
    "GUILD_CREATE",
    "GUILD_ROLE_CREATE",
    "GUILD_ROLE_UPDATE",
    "CHANNEL_CREATE",
    "CHANNEL_UPDATE",
    "THREAD_CREATE",
    "THREAD_UPDATE",
    "THREAD_DELETE",
)
_MOST_PLACES = 10_000
_LOADING_SECONDS = 3


class Servers:
    """Learns from the gateway's events, and asks the API for what they have not told."""

    def __init__(self, api: Api, bot: Bot) -> None:
        self.bot = bot
        self.guilds: set[str] = set()
        self._api = api
        self._places: OrderedDict[str, Place] = OrderedDict()
        self._loading: set[str] = set()
        self._loaded = asyncio.Event()

    def note(self, event: str, data: Json) -> None:
        """Take in one of `EVENTS`."""
        if event == "READY":
            self.guilds = {guild["id"] for guild in data["guilds"]}
            self._loading = set(self.guilds)
            self._loaded.clear()
        elif event == "GUILD_CREATE":
            self.guilds.add(data["id"])
            self._note_roles(data.get("roles", []))
            for channel in (*data.get("channels", ()), *data.get("threads", ())):
                self.remember(channel, data["id"])
            self._loading.discard(data["id"])
            if not self._loading:
                self._loaded.set()
        elif event.startswith("GUILD_ROLE_"):
            self._note_roles([data["role"]])
        elif event == "THREAD_DELETE":
            self._places.pop(data["id"], None)
        else:
            self.remember(data)

    def remember(self, channel: Json, space: str = "") -> Place:
        """Keep the place of a channel object."""
        place = self._places[channel["id"]] = inbound.place(channel, space)
        if len(self._places) > _MOST_PLACES:
            self._places.popitem(last=False)
        return place

    def known(self, channel_id: str) -> Place | None:
        """The channel's place, if that is known without a call."""
        return self._places.get(channel_id)

    async def place(self, channel_id: str) -> Place:
        """A message in a thread does not name its parent, and archived threads are not listed."""
        return self.known(channel_id) or self.remember(
            await self._api.read("/channels/{channel_id}", channel_id=channel_id)
        )

    async def member(self, guild: str, user: str) -> Json | None:
        """The person's nickname and roles in a server, or None if they have left it."""
        path = "/guilds/{guild_id}/members/{user_id}"
        try:
            member: Json = await self._api.read(path, guild_id=guild, user_id=user)
        except Rejected:
            return None
        return member

    async def look_up(self, person: Person, where: Conversation) -> Person:
        """`person` with their current roles in the server of `where`. A direct chat has none."""
        if where.direct:
            return replace(person, groups=())
        with suppress(Rejected):  # the channel is gone, or closed to the bot
            if member := await self.member((await self.place(where.room)).space, person.id):
                return inbound.person(member["user"], member)
        return replace(person, groups=(), outsider=True)

    async def name_of(self, mention: str) -> str:
        """`<@123>` or `<#123>` as a client shows it."""
        id = mention.strip("<@!#>")
        if mention.startswith("<#"):
            return f"#{(await self.place(id)).name or id}"
        return f"@{inbound.person(await self._api.read('/users/{user_id}', user_id=id), None).name}"

    async def loaded(self) -> None:
        """Wait for the servers of a new session. One that is having an outage never comes."""
        if self._loading:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._loaded.wait(), _LOADING_SECONDS)
            self._loading.clear()

    def _note_roles(self, roles: list[Json]) -> None:
        for role in roles:
            self.bot.role_names[role["id"]] = role["name"].removeprefix("@")  # as in "@everyone"
            if (role.get("tags") or {}).get("bot_id") == self.bot.id:
                self.bot.roles.add(role["id"])
