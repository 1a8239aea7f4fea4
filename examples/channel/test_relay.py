"""The relay channel keeps the gateway's contract. The driver plays the chat at the other end."""

import contextlib
import time
import uuid
from collections.abc import AsyncIterator
from typing import Any

import aiohttp
import threadgate_relay
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from gateway.testing import ChannelContract, Driver, Shown

TOKEN = "a-token-for-tests"


class Relay(Driver):
    """A place is the id of a room."""

    plugin, user_id = threadgate_relay.plugin, "@ana:example.com"
    has = frozenset({"colons", "faults", "repeats", "retries"})

    @contextlib.asynccontextmanager
    async def platform(self) -> AsyncIterator[None]:
        self.posts: list[dict[str, Any]] = []
        self.whispered: list[str] = []
        self.fault = ""
        async with RawTestServer(self._take_post) as self.server:
            yield

    def env(self) -> dict[str, str]:
        return {"RELAY_TOKEN": TOKEN, "RELAY_URL": str(self.server.make_url("/replies"))}

    async def direct(self) -> str:
        return "room1"

    async def with_colons(self) -> str:
        return "!room:example.com"

    async def say(self, place: str, text: str, **_: object) -> dict[str, Any]:
        event = {"id": f"${uuid.uuid4()}:example.com", "room": place, "text": text}
        await self.redeliver(said := event | {"at": time.time()})
        return said

    async def click(self, place: str, label: str) -> None:
        buttons = {b["label"]: b["data"] for post in self.posts for b in post["buttons"]}
        await self.redeliver({"id": str(uuid.uuid4()), "room": place, "data": buttons[label]})

    async def redeliver(self, said: dict[str, Any]) -> None:
        url, event = f"http://127.0.0.1:{self.port}/relay/events", said | {"user": self.user_id}
        async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {TOKEN}"}) as http:
            while (answer := await http.post(url, json=event)).status == 500:
                pass  # it was not stored
            self.whispered += filter(None, [(await answer.json())["whisper"]])

    def spoil(self, kind: str) -> None:
        self.fault = kind

    async def shown(self, place: str) -> list[Shown]:
        posts = [post for post in self.posts if post["room"] == place]
        return [Shown(post["text"], [b["label"] for b in post["buttons"]]) for post in posts]

    async def whispers(self, place: str) -> list[str]:
        return self.whispered

    async def _take_post(self, request: web.BaseRequest) -> web.Response:
        fault, self.fault = self.fault, ""
        if fault in ("", "lose"):
            self.posts.append(await request.json())
        if fault in ("drop", "lose") and request.transport:
            request.transport.abort()
        return web.Response(status=int(fault) if fault.isdecimal() else 200)


class TestRelay(ChannelContract):
    driver = Relay
