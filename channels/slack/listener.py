"""The two ways in: a Socket Mode connection, or signed HTTP requests."""

import asyncio
import json
import logging

import aiohttp
from aiohttp import web
from slack_bolt.adapter.aiohttp import to_aiohttp_response, to_bolt_request
from slack_bolt.request.async_request import AsyncBoltRequest

from channels.slack.api import Api
from channels.slack.errors import translated
from channels.slack.inbound import MALFORMED, Json
from channels.slack.receiver import Receiver
from gateway.chat.port import Misconfigured
from gateway.proxies import proxy_for
from gateway.tasks import Tasks

log = logging.getLogger(__name__)

HEARTBEAT = 10.0  # a ping follows this much silence, and its pong is due in half as long again
_REFRESHES = ("warning", "refresh_requested")


class Webhook:
    """Takes Slack's signed HTTP requests."""

    def __init__(self) -> None:
        self._receiver: Receiver | None = None

    async def listen(self, receiver: Receiver) -> None:
        """Serve requests until cancelled. Before and after, they get 503."""
        await receiver.host.connected()
        self._receiver = receiver
        try:
            await asyncio.Future()
        finally:
            self._receiver = None

    async def handle(self, request: web.Request) -> web.Response:
        """Check a request's signature, and answer once its payload is stored."""
        if not (receiver := self._receiver):
            return web.Response(status=503)
        try:
            parsed = await to_bolt_request(request)
        except (*MALFORMED, RecursionError):
            return web.Response(status=400)
        response = await receiver.app.async_dispatch(parsed)
        if response.status == 401:
            log.warning("Refused a request that was not freshly signed with SLACK_SIGNING_SECRET")
        return await to_aiohttp_response(response)


class SocketMode:
    """Socket Mode. The SDK's client would hide a lost connection and retry a bad token for ever."""

    def __init__(self, api: Api) -> None:
        self._api = api

    async def listen(self, receiver: Receiver) -> None:
        """Keep a socket open until cancelled."""
        clock = asyncio.get_running_loop().time
        old: _Link | None = None
        while True:
            link, opened = _Link(await self._connect(), receiver), clock()
            receiver.tasks.spawn(link.read())
            if old:  # during a refresh the old socket stayed open, so that no click is lost
                receiver.tasks.spawn(old.retire())
            old, reason = link, await link.ended
            if reason == "link_disabled":
                raise Misconfigured(
                    "SLACK_APP_TOKEN is set but Socket Mode is off: turn it on in the Slack app"
                )
            if reason not in _REFRESHES:
                receiver.host.disconnected(reason)
                await link.retire()
                old = None
            await asyncio.sleep(opened + 1 - clock())  # at most one new socket a second

    async def _connect(self) -> aiohttp.ClientWebSocketResponse:
        url = await self._api.socket_url()
        with translated("the socket"):
            return await self._api.http.ws_connect(
                url,
                heartbeat=HEARTBEAT,
                timeout=aiohttp.ClientWSTimeout(ws_close=1),
                proxy=proxy_for(url),
            )


class _Link:
    """One socket. `ended` gives the reason once it needs a successor."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse, receiver: Receiver) -> None:
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._socket, self._receiver = socket, receiver
        self._unanswered = Tasks()

    async def read(self) -> None:
        try:
            await self._receiver.host.connected()
            async for frame in self._socket:
                if frame.type is aiohttp.WSMsgType.TEXT:
                    self._take(frame.data)
            silent = isinstance(self._socket.exception(), TimeoutError)
            self._end("the socket went silent" if silent else "the socket closed")
        except Exception as error:
            self._end(f"the socket's reader failed: {type(error).__name__}")
        finally:
            await self._socket.close()

    async def retire(self) -> None:
        """Close the socket once the envelopes that came on it have been acknowledged."""
        if self._unanswered and not self._socket.closed:
            await asyncio.wait(list(self._unanswered), timeout=3)
        await self._socket.close()

    def _end(self, reason: str) -> None:
        if not self.ended.done():
            self.ended.set_result(reason)

    def _take(self, text: str) -> None:
        try:
            frame = json.loads(text)
        except ValueError:
            frame = None
        match frame:
            case {"envelope_id": _}:
                self._unanswered.add(self._receiver.tasks.spawn(self._answer(frame)))
            case {"type": "disconnect"}:
                self._end(str(frame.get("reason", "disconnect")))
            case {"type": "hello", "num_connections": int(count)} if count > 1:
                log.info("Slack shares this app's events among %d open sockets", count)

    async def _answer(self, envelope: Json) -> None:
        ack = {"envelope_id": envelope["envelope_id"]}
        try:
            request = AsyncBoltRequest(mode="socket_mode", body=envelope["payload"])
        except MALFORMED as error:
            log.warning("Skipped an unreadable Slack envelope: %s", type(error).__name__)
        else:
            response = await self._receiver.app.async_dispatch(request)
            if response.status != 200:
                return
            if response.body:
                ack["payload"] = json.loads(response.body)
        try:
            await self._socket.send_json(ack)
        except (aiohttp.ClientError, OSError):
            log.info("The socket closed before an acknowledgement; Slack repeats the event")
