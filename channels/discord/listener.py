"""The connection to Discord's gateway: kept up, and resumed where that is possible."""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import aiohttp
from yarl import URL

from channels.discord import errors
from channels.discord.api import Api, Json
from channels.discord.sdk import ConnectionClosed, DiscordWebSocket, ReconnectWebSocket, Sockets
from gateway.chat.port import Host, Unavailable

_IDENTIFY_SECONDS = 5  # Discord takes one new session in this time
_RESUME_TRIES = 5
_MOST_DELAY = 120  # keeps a day's attempts under the 1,000 sessions at which the token is reset
_CONNECT_SECONDS = 20
_STEADY_SECONDS = 90  # a connection that lasted this long starts the back-off afresh
_BREAKS = (ReconnectWebSocket, ConnectionClosed, aiohttp.ClientError, OSError)


class Listener:
    """One gateway session at a time, with back-off between attempts."""

    def __init__(self, api: Api, url: URL | None, events: Iterable[str]) -> None:
        self._url = url
        self._arrived: list[tuple[str, Json]] = []
        self._resume: dict[str, Any] = {}
        self._identify_at = 0.0
        self._has_worked = False
        self._fruitless = 0  # attempts in a row that brought no event
        handled = (*events, "READY", "RESUMED")
        self._sockets = Sockets(api, {event: partial(self._note, event) for event in handled})

    async def run(self, host: Host, take: Callable[[str, Json], None]) -> None:
        """Pass events to `take` until cancelled, resuming the session for as long as that works."""
        failures = 0
        while True:
            began = time.monotonic()
            try:
                await self._connect(host, take)
            except _BREAKS as error:
                if isinstance(error, ConnectionClosed) and error.code > 4000:
                    raise errors.closed(error.code) from None
                reason = f"the connection to Discord ended ({type(error).__name__})"
                if not self._has_worked and not isinstance(error, ReconnectWebSocket):
                    raise Unavailable(reason) from None
                host.disconnected(reason)
            steady = time.monotonic() - began > _STEADY_SECONDS
            # Resuming costs no session, so one that worked needs no back-off either.
            failures = 1 if steady or (self._resume and not self._fruitless) else failures + 1
            if self._fruitless >= _RESUME_TRIES:
                self._resume = {}
            await asyncio.sleep(min(0.25 * 3 ** min(failures - 1, 10), _MOST_DELAY))

    async def _connect(self, host: Host, take: Callable[[str, Json], None]) -> None:
        self._fruitless += 1
        if not self._resume:
            await asyncio.sleep(self._identify_at - time.monotonic())
        async with asyncio.timeout(_CONNECT_SECONDS):
            socket = await self._sockets.open(**self._resume or {"gateway": self._url})
        if not self._resume:
            self._identify_at = time.monotonic() + _IDENTIFY_SECONDS
        code = 4000  # any code but 1000 and 1001 keeps the session
        try:
            await self._read(socket, host, take)
        except asyncio.CancelledError:
            code = 1000
            raise
        finally:
            self._resume = self._resumption(socket)
            with suppress(TimeoutError):  # a dead peer would hold up the stop for 30 s
                await asyncio.wait_for(socket.close(code), 2)

    async def _read(
        self, socket: DiscordWebSocket, host: Host, take: Callable[[str, Json], None]
    ) -> None:
        announced = False
        while True:
            await socket.poll_event()
            if not self._arrived:
                continue
            event, data = self._arrived.pop()
            if event == "READY":
                take(event, data)  # catching up must know which servers to wait for
            # A resumed session replays what was missed before it says RESUMED.
            if not announced:
                announced = self._has_worked = True
                self._fruitless = 0
                await host.connected()
            if event not in ("READY", "RESUMED"):
                take(event, data)

    def _resumption(self, socket: DiscordWebSocket) -> dict[str, Any]:
        if not socket.session_id:
            return {}
        return {
            "resume": True,
            "session": socket.session_id,
            "sequence": socket.sequence,
            "gateway": self._url or socket.gateway,
        }

    def _note(self, event: str, data: Json) -> None:
        self._arrived.append((event, data))
