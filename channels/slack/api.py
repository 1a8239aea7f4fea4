"""Slack's Web API: one attempt per call, failing with the port's errors."""

import logging
import re
from typing import Any, cast

import aiohttp
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse
from yarl import URL

from channels.slack.errors import NotOffered, TokenRefused, translated
from channels.slack.inbound import Identity, Json
from gateway.chat.port import Misconfigured, Unavailable
from gateway.proxies import proxy_for

# The SDK and Bolt log whole payloads, and our logs hold no message text.
SILENT = logging.Logger("slack_sdk", logging.CRITICAL)
SILENT.disabled = True

# By the start of their names. Methods that only read, such as `chat.getPermalink`, ignore JSON.
_TAKE_JSON = ("chat.post", "chat.update", "views.", "agents.", "files.complete")
_BOT_REMEDY = "copy the Bot User OAuth Token (xoxb-...) from the app's OAuth & Permissions page"
_APP_REMEDY = (
    "make an App-Level Token (xapp-...) with the scope connections:write"
    " on the app's Basic Information page"
)


class Api:
    """One app's client and HTTP session."""

    def __init__(self, bot_token: str, app_token: str | None, url: str | None) -> None:
        self._bot_token, self._app_token = bot_token.strip(), (app_token or "").strip()
        self.url = _address(url or AsyncWebClient.BASE_URL)
        # The SDK's default handler repeats a call after a broken connection, and so posts twice.
        self.client = AsyncWebClient(
            self._bot_token, base_url=str(self.url), retry_handlers=[], logger=SILENT
        )
        self.client.proxy = proxy_for(str(self.url))  # the SDK's own choice ignores NO_PROXY

    @property
    def http(self) -> aiohttp.ClientSession:
        """The session, which also serves files and the socket."""
        if self.client.session is None:
            raise Unavailable("the Slack channel is not open")
        return self.client.session

    def open(self) -> None:
        """Make the HTTP session, unless there is one."""
        if self.client.session is None:
            self.client.session = aiohttp.ClientSession(
                timeout=aiohttp.ClientTimeout(total=30, connect=10),
                cookie_jar=aiohttp.DummyCookieJar(),
            )

    async def close(self) -> None:
        """End the HTTP session."""
        session, self.client.session = self.client.session, None
        if session:
            await session.close()

    async def call(self, method: str, **arguments: Any) -> Json:
        """Arguments that are None are left out."""
        return cast(Json, (await self._request(method, arguments)).data)

    async def log_in(self) -> tuple[Identity, set[str]]:
        """Who the bot is, and its scopes if Slack names them."""
        answer = await self._with_token("auth.test", "SLACK_BOT_TOKEN", self._bot_token)
        if not answer.get("bot_id"):
            raise Misconfigured(f"SLACK_BOT_TOKEN is not a bot's token: {_BOT_REMEDY}")
        me = Identity(answer["user_id"], answer["bot_id"], answer["team_id"], answer["user"])
        return me, set(re.findall(r"[^,\s]+", answer.headers.get("X-OAuth-Scopes", "")))

    async def socket_url(self) -> str:
        """An address for one new Socket Mode connection."""
        answer = await self._with_token("apps.connections.open", "SLACK_APP_TOKEN", self._app_token)
        return str(answer["url"])

    async def _with_token(self, method: str, setting: str, token: str) -> AsyncSlackResponse:
        remedy = _BOT_REMEDY if setting == "SLACK_BOT_TOKEN" else _APP_REMEDY
        if not re.fullmatch(r"[!-~]+", token):
            raise Misconfigured(f"{setting} is not a token: {remedy}")
        try:
            return await self._request(method, {"token": token})
        except (TokenRefused, NotOffered) as error:
            raise Misconfigured(f"{setting} does not work ({error}): {remedy}") from None

    async def _request(self, method: str, arguments: Json) -> AsyncSlackResponse:
        given = {name: value for name, value in arguments.items() if value is not None}
        with translated(method):
            if method.startswith(_TAKE_JSON):
                return await self.client.api_call(method, json=given)
            return await self.client.api_call(method, params=given)


def _address(text: str) -> URL:
    try:
        url = URL(text.strip())
        if url.scheme in ("http", "https") and url.host:
            return url
    except ValueError:
        pass
    raise Misconfigured("SLACK_API_URL must be an address like https://slack.com/api/")
