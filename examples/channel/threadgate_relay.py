"""A channel for any chat that can send and take JSON over HTTP."""

import asyncio
import hmac
from dataclasses import asdict

import aiohttp
from aiohttp import web

from gateway.chat import port
from gateway.chat.plugin import Environment, Plugin, Secret


class RelayChannel:
    name = "relay"
    limits = port.Limits(text=4000)
    exclusive = False  # every process can take a webhook

    def __init__(self, env: Environment) -> None:
        self._url = env.get("RELAY_URL", "")
        if not self._url.startswith(("http://", "https://")):
            raise port.Misconfigured("RELAY_URL: set it to the http(s) address that takes replies")
        self._bearer = f"Bearer {env['RELAY_TOKEN']}"
        self._host: port.Host | None = None

    async def open(self) -> None:
        self._http = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(10))

    async def close(self) -> None:
        await self._http.close()

    async def listen(self, host: port.Host) -> None:
        await host.connected()
        self._host = host
        try:
            await asyncio.Future()  # events come through `routes`
        finally:
            self._host = None

    def measure(self, text: str) -> int:
        return len(text)

    async def send(self, to: port.Conversation, post: port.Post, key: str) -> port.MessageId:
        buttons = [asdict(button) for button in post.buttons]
        body = {"id": key, "room": to.room, "text": post.text, "buttons": buttons}
        headers = {"Authorization": self._bearer}
        try:
            async with self._http.post(self._url, json=body, headers=headers) as answer:
                status = answer.status
        except aiohttp.ClientConnectorError:
            raise port.Unavailable("cannot connect to the relay") from None
        except (aiohttp.ClientError, TimeoutError):
            raise port.OutcomeUnknown("the relay did not answer") from None
        if status == 429:
            raise port.RateLimited(retry_after=1)
        if status >= 400:
            raise (port.OutcomeUnknown if status >= 500 else port.Rejected)(f"HTTP {status}")
        return port.MessageId(key)

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/relay/events", self._event)]

    async def _event(self, request: web.Request) -> web.Response:
        given = request.headers.get("Authorization", "")
        if not (given.isascii() and hmac.compare_digest(given, self._bearer)):
            raise web.HTTPUnauthorized
        try:
            incoming = _incoming(await request.json())
        except (ValueError, KeyError, TypeError):
            raise web.HTTPBadRequest(text="send id, room, user, and data or text and at") from None
        if self._host is None:
            raise web.HTTPServiceUnavailable
        # Acknowledge only once it is stored. If this raises, the 500 asks for it again.
        response = await self._host.receive(incoming)
        if isinstance(response, port.Form):
            response = port.Whisper(response.otherwise)
        return web.json_response({"whisper": response.text if response else None})


def _incoming(event: dict[str, str]) -> port.Incoming:
    where = port.Conversation("relay", str(event["room"]), direct=True)
    id, author = port.MessageId(str(event["id"])), port.Person(str(event["user"]))
    if "data" in event:
        return port.Click(where, id, author, str(event["data"]))
    return port.Message(where, id, author, str(event["text"]), float(event["at"]))


plugin = Plugin("relay", (Secret("RELAY_TOKEN"),), create=RelayChannel, settings=("RELAY_URL",))
