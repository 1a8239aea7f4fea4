"""Calls to the Bot API: `telegram.Bot` over aiohttp, with plain JSON in and out."""

import logging
import re
from typing import Any

import aiohttp
from telegram import Bot
from telegram.error import BadRequest, NetworkError, RetryAfter, TelegramError
from telegram.request import BaseRequest, RequestData

from channels.telegram.errors import BAD_TOKEN, NotSent, translate
from gateway.chat.port import Misconfigured, Rejected, Unavailable, read_at_most
from gateway.proxies import proxy_for

POLL_SECONDS = 25
_CALL = aiohttp.ClientTimeout(total=POLL_SECONDS + 10, connect=10)
_TRANSFER = aiohttp.ClientTimeout(total=300, connect=10, sock_read=60)
_NEVER_CONNECTED = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
)

# At DEBUG the SDK logs the token and the text of every message.
logging.getLogger("telegram.Bot").setLevel(logging.INFO)


class _Request(BaseRequest):
    """Stands in for the SDK's httpx client, which costs milliseconds of CPU a call."""

    read_timeout = None

    def __init__(self, url: str) -> None:
        self.http = aiohttp.ClientSession(
            proxy=proxy_for(url), timeout=_CALL, cookie_jar=aiohttp.DummyCookieJar()
        )

    async def initialize(self) -> None:
        """The session connects on first use."""

    async def shutdown(self) -> None:
        await self.http.close()

    async def do_request(
        self, url: str, method: str, request_data: RequestData | None = None, *_: Any, **__: Any
    ) -> tuple[int, bytes]:
        body = _body(request_data or RequestData())
        # Only the kind of failure is kept: aiohttp's own text may hold the URL, and so the token.
        try:
            async with self.http.request(method, url, allow_redirects=False, **body) as response:
                status, payload = response.status, await response.read()
        except _NEVER_CONNECTED as error:
            raise NotSent(f"no connection ({type(error).__name__})") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise NetworkError(f"no answer ({type(error).__name__})") from None
        if status == 413:
            raise BadRequest("too large")
        if payload.startswith(b"{"):
            return status, payload
        # A proxy's own page, which the SDK would log whole.
        if status == 429:
            raise RetryAfter(5)
        raise (NotSent if 300 <= status < 500 else NetworkError)(f"HTTP {status}")


def _body(data: RequestData) -> dict[str, Any]:
    if not data.contains_files:
        return {"json": data.parameters}
    form = aiohttp.FormData(data.json_parameters, quote_fields=False)
    for field, (name, content, media_type) in data.multipart_data.items():
        form.add_field(field, content, filename=name, content_type=media_type)
    return {"data": form, "timeout": _TRANSFER}


class Api:
    """One attempt a call. Raises only the port's errors, and none of them holds the token."""

    def __init__(self, token: str, url: str) -> None:
        if not re.fullmatch(r"[0-9]+:[A-Za-z0-9_-]+", token):
            raise Misconfigured(BAD_TOKEN)
        self._request = request = _Request(url)
        self._bot = Bot(
            token, f"{url}/bot", f"{url}/file/bot", request=request, get_updates_request=request
        )

    async def close(self) -> None:
        """End the HTTP session."""
        await self._request.shutdown()

    async def call(self, method: str, **params: Any) -> Any:
        """The result as JSON.

        The SDK's typed methods build objects that nobody reads, and fail a whole batch of
        updates for one odd field.
        """
        try:
            # The underscore, which the SDK drops, keeps it from warning that a typed method exists.
            return await self._bot.do_api_request(f"{method}_", params)
        except TelegramError as error:
            # `do_api_request` rewords a 401 or a 404; the cause tells the two apart.
            cause = error.__cause__ if isinstance(error.__cause__, TelegramError) else error
            raise translate(cause, method, self._bot.token) from None

    async def fetch(self, path: str, most: int) -> bytes:
        """The file at a path that `getFile` gave."""
        url = f"{self._bot.base_file_url}/{path}"
        try:
            async with self._request.http.get(
                url, allow_redirects=False, timeout=_TRANSFER
            ) as response:
                if response.status != 200:
                    passing = response.status == 429 or response.status >= 500
                    raise (Unavailable if passing else Rejected)(
                        f"Telegram download: HTTP {response.status}"
                    )
                return await read_at_most(response.content.iter_any(), most)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unavailable(f"Telegram download: {type(error).__name__}") from None
