"""The only use of discord.py: its WebSocket, which identifies, resumes and sends heartbeats.

The public `Client` drops events that it cannot place in its caches, stops at one that it cannot
parse, and hides a lost connection. So this module uses private names, which is why the dependency
is pinned to one minor release. `tests/channels/discord/test_sdk.py` fails when they change.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import Any, cast

import aiohttp
import discord
from discord.gateway import DiscordWebSocket, ReconnectWebSocket

from channels.discord.api import Api, Json
from channels.discord.manifest import INTENTS
from gateway.proxies import proxy_for

__all__ = ["ConnectionClosed", "DiscordWebSocket", "ReconnectWebSocket", "Sockets"]

ConnectionClosed = discord.ConnectionClosed


class Sockets:
    """Opens gateway connections that pass each event's raw payload to its handler."""

    def __init__(self, api: Api, handlers: Mapping[str, Callable[[Json], None]]) -> None:
        # Below this level the SDK logs whole payloads, message text included.
        logging.getLogger("discord").setLevel(logging.WARNING)
        discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False
        self._client = discord.Client(intents=discord.Intents(sum(INTENTS.values())))
        self._client.http = cast(Any, _Transport(api))
        self._client.loop = asyncio.get_running_loop()
        self._client._connection.parsers = dict(handlers)

    async def open(self, **session: Any) -> DiscordWebSocket:
        """Connect, then identify or resume. `session` is passed on to the SDK."""
        return await DiscordWebSocket.from_client(self._client, initial=True, **session)


class _Transport:
    """The two members of discord.py's HTTP client that its WebSocket uses."""

    def __init__(self, api: Api) -> None:
        self.token, self._http = api.token, api.http

    async def ws_connect(self, url: str) -> aiohttp.ClientWebSocketResponse:
        # With `autoclose`, aiohttp would answer a close with 1000, which ends the session.
        return await self._http.ws_connect(
            url, proxy=proxy_for(url), max_msg_size=0, autoclose=False
        )
