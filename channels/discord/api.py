"""Discord's REST API: one attempt per call, failing with the port's errors.

discord.py's own client repeats a 429 or a 500 five times, and holds the call that empties a bucket
until the bucket resets. A card would then wait, unseen, behind a progress edit.
"""

import asyncio
import json
import re
import time
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import aiohttp
from yarl import URL

from channels.discord import errors
from gateway.chat.port import Misconfigured, RateLimited
from gateway.proxies import proxy_for

Json = dict[str, Any]

_API_URL = "https://discord.com/api/v10"
_USER_AGENT = "DiscordBot (threadgate, 1)"  # Discord's edge blocks agents of another form
_TIMEOUT = aiohttp.ClientTimeout(total=20, connect=10)
_UPLOAD_TIMEOUT = aiohttp.ClientTimeout(total=120, connect=10)
_GLOBAL = "global"
_BUCKET_IDS = ("channel_id", "guild_id", "webhook_id")  # each has rate limits of its own
_PATIENCE = 5  # seconds that `read` waits for a limit to pass


def checked_token(token: str) -> str:
    """The token without the prefix that people copy along with it."""
    token = token.strip().removeprefix("Bot ").strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise Misconfigured("DISCORD_BOT_TOKEN must be the token from the application's Bot page")
    return token


def checked_url(setting: str, value: str, *schemes: str) -> URL:
    """`value` as an address with one of `schemes`, or `Misconfigured` that names `setting`."""
    with suppress(ValueError):
        url = URL(value.strip())
        if url.scheme in schemes and url.host:
            return url
    raise Misconfigured(f"{setting} must be an address that starts with {schemes[0]}://")


def checked_api_url(value: str | None) -> URL:
    """The API's address: `value`, or Discord's own."""
    return checked_url("DISCORD_API_URL", (value or _API_URL).rstrip("/ "), "https", "http")


class Api:
    """One bot's HTTP session, and the rate limits that Discord has told it of."""

    def __init__(self, url: URL, token: str) -> None:
        self.url, self.token = url, token
        # It holds no token, so it also serves downloads and the gateway's socket.
        self.http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"User-Agent": _USER_AGENT},
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        self._proxy = proxy_for(str(url))
        self._empty_until: dict[str, float] = {}

    async def close(self) -> None:
        """End the session and its connections."""
        await self.http.close()

    async def log_in(self) -> Json:
        """The bot's user."""
        try:
            user = await self.call("GET", "/users/@me")
        except errors.TokenRefused:
            raise Misconfigured(errors.BAD_TOKEN) from None
        if not isinstance(user, dict) or "id" not in user:
            raise Misconfigured("DISCORD_API_URL is not Discord's API: it should end in /api/v10")
        return user

    async def call(
        self, method: str, path: str, body: object = None, query: Json | None = None, **ids: str
    ) -> Any:
        """One attempt. `ids` fill in `path`, and `body` is JSON or an `aiohttp.FormData`."""
        bucket = " ".join([method, path, *(ids.get(name, "") for name in _BUCKET_IDS)])
        # Answers to interactions, which carry their own token, are outside the global limit.
        for name in (bucket,) if "webhook_token" in ids else (bucket, _GLOBAL):
            if (wait := self._empty_until.get(name, 0) - time.monotonic()) > 0:
                raise RateLimited(wait)
        is_upload = isinstance(body, aiohttp.FormData)
        try:
            async with self.http.request(
                method,
                str(self.url) + path.format_map({k: quote(v, safe="") for k, v in ids.items()}),
                params=query,
                data=body if is_upload else None,
                json=None if is_upload else body,
                headers={"Authorization": f"Bot {self.token}"},
                proxy=self._proxy,
                timeout=_UPLOAD_TIMEOUT if is_upload else _TIMEOUT,
            ) as response:
                content = await response.read()
            # A proxy, or a ban at Discord's edge, answers with a web page.
            is_json = content and response.content_type == "application/json"
            return self._result(response, json.loads(content) if is_json else None, bucket)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise errors.broken(error) from None

    async def read(self, path: str, query: Json | None = None, **ids: str) -> Any:
        """A GET that waits out a short limit once, so that a long series of them can finish."""
        try:
            return await self.call("GET", path, None, query, **ids)
        except RateLimited as limit:
            if limit.retry_after > _PATIENCE:
                raise
            await asyncio.sleep(limit.retry_after)
        return await self.call("GET", path, None, query, **ids)

    def _result(self, response: aiohttp.ClientResponse, answer: Any, bucket: str) -> Any:
        headers = response.headers
        if response.status == 429:
            told = answer or {}
            wait = float(told.get("retry_after") or headers.get("Retry-After", 5))
            if told.get("global"):
                self._hold(_GLOBAL, wait)
            raise RateLimited(wait)
        if headers.get("X-RateLimit-Remaining") == "0":
            self._hold(bucket, float(headers.get("X-RateLimit-Reset-After", 0)))
        if response.status >= 300:
            raise errors.refused(response.status, answer)
        return answer

    def _hold(self, bucket: str, seconds: float) -> None:
        now = time.monotonic()
        self._empty_until = {name: at for name, at in self._empty_until.items() if at > now}
        self._empty_until[bucket] = now + seconds
