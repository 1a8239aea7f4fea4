"""discord.py's HTTP client, made to try once and never to sleep.

Left alone it repeats a 429 or a 500 five times, and holds the call that empties a bucket until the
bucket resets. A card would then wait, unseen, behind a progress edit.
"""

import asyncio
import logging
import re
import time
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import aiohttp
import discord
from discord.http import HTTPClient, Ratelimit, Route, json_or_text
from yarl import URL

from channels.discord import errors
from gateway.chat.port import Misconfigured, OutcomeUnknown, RateLimited

Json = dict[str, Any]

_API_URL = "https://discord.com/api/v10"
_TIMEOUT = aiohttp.ClientTimeout(total=20, connect=10)
_UPLOAD_TIMEOUT = aiohttp.ClientTimeout(total=120, connect=10)
_GLOBAL = "global"
_PATIENCE = 5  # seconds that `read` waits for a limit to pass


def checked_token(token: str) -> str:
    token = token.strip().removeprefix("Bot ").strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise Misconfigured("DISCORD_BOT_TOKEN must be the token from the application's Bot page")
    return token


def checked_url(setting: str, value: str, *schemes: str) -> URL:
    with suppress(ValueError):
        url = URL(value.strip())
        if url.scheme in schemes and url.host:
            return url
    raise Misconfigured(f"{setting} must be an address that starts with {schemes[0]}://")


def checked_api_url(value: str | None) -> URL:
    return checked_url("DISCORD_API_URL", (value or _API_URL).rstrip("/ "), "https", "http")


class _NoQueue(Ratelimit):
    async def __aexit__(self, *_: object) -> None:
        pass

    def update(self, response: aiohttp.ClientResponse, *, use_clock: bool = False) -> None:
        pass


class Api(HTTPClient):
    def __init__(self, url: URL) -> None:
        trace = aiohttp.TraceConfig()
        trace.on_request_end.append(self._inspect)
        super().__init__(asyncio.get_running_loop(), http_trace=trace)
        self._url = str(url)
        self._empty_until: dict[str, float] = {}
        # Below this level the SDK logs whole payloads, message text included.
        logging.getLogger("discord").setLevel(logging.WARNING)

    async def log_in(self, token: str) -> Json:
        """The bot's user."""
        try:
            user: Any = await self.static_login(token)
        except discord.LoginFailure:
            raise Misconfigured(errors.BAD_TOKEN) from None
        if not isinstance(user, dict) or "id" not in user:
            raise Misconfigured("DISCORD_API_URL is not Discord's API: it should end in /api/v10")
        return user

    async def call(self, method: str, path: str, body: object = None, **ids: Any) -> Any:
        """One attempt. `ids` fill in `path`; limits are kept by `channel_id` and `guild_id`."""
        route = Route(method, path, **ids)
        return await (self.request(route) if body is None else self.request(route, json=body))

    async def read(self, path: str, query: Json | None = None, **ids: Any) -> Any:
        """A GET that waits out a short limit once, so that a long series of them can finish."""
        try:
            return await self.request(Route("GET", path, **ids), params=query)
        except RateLimited as limit:
            if limit.retry_after > _PATIENCE:
                raise
            await asyncio.sleep(limit.retry_after)
        return await self.request(Route("GET", path, **ids), params=query)

    async def request(self, route: Route, **options: Any) -> Any:
        bucket = f"{route.key} {route.major_parameters}"
        # Answers to interactions, which carry their own token, are outside the global limit.
        for name in (bucket,) if route.webhook_token else (bucket, _GLOBAL):
            if (wait := self._empty_until.get(name, 0) - time.monotonic()) > 0:
                raise RateLimited(wait)
        # `Route.BASE` is shared by the whole process, so it is left as it is.
        route.url = self._url + route.url.removeprefix(Route.BASE)
        timeout = _UPLOAD_TIMEOUT if "form" in options else _TIMEOUT
        try:
            return await super().request(
                route, timeout=timeout, trace_request_ctx={"bucket": bucket}, **options
            )
        except discord.HTTPException as error:
            if error.status == 401 and route.path == "/users/@me":
                raise  # `static_login` looks for it
            raise errors.refused(error) from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise errors.broken(error) from None

    def get_ratelimit(self, key: str) -> Ratelimit:
        return _NoQueue(None)

    async def _inspect(
        self, _: aiohttp.ClientSession, trace: SimpleNamespace, end: aiohttp.TraceRequestEndParams
    ) -> None:
        """See each response before the SDK does, and raise for those that it would repeat."""
        if not trace.trace_request_ctx:
            return  # the WebSocket's handshake
        response, bucket = end.response, trace.trace_request_ctx["bucket"]
        headers = response.headers
        if response.status >= 500:
            response.close()
            raise OutcomeUnknown(f"Discord answered with HTTP {response.status}")
        if response.status == 429:
            body = await json_or_text(response)
            told = body if isinstance(body, dict) else {}  # a ban at the edge is a web page
            wait = float(told.get("retry_after") or headers.get("Retry-After", 5))
            if told.get("global"):
                self._hold(_GLOBAL, wait)
            raise RateLimited(wait)
        if headers.get("X-RateLimit-Remaining") == "0":
            self._hold(bucket, float(headers.get("X-RateLimit-Reset-After", 0)))

    def _hold(self, bucket: str, seconds: float) -> None:
        now = time.monotonic()
        self._empty_until = {name: at for name, at in self._empty_until.items() if at > now}
        self._empty_until[bucket] = now + seconds
