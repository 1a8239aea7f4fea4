"""Two ways to get updates. Both confirm an update only after the gateway has stored it."""

import asyncio
import hmac
import logging
import re
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

from channels.telegram import render
from channels.telegram.api import POLL_SECONDS, Api
from channels.telegram.errors import Competing
from channels.telegram.inbound import Json, Move, Reader
from channels.telegram.manifest import MENU, UPDATES
from gateway.chat.plugin import Finding
from gateway.chat.port import (
    ChannelError,
    Click,
    Host,
    Message,
    Misconfigured,
    Rejected,
    Unavailable,
)
from gateway.tasks import Tasks

if TYPE_CHECKING:
    from aiohttp import web

log = logging.getLogger(__name__)

WEBHOOK_PATH = "/telegram/webhook"
_STORE_AGAIN_SECONDS = 1
# Asked for the same offset again within half a second, the Bot API gives only one update.
_LOOK_PAST_SECONDS = 0.6
_RIVAL_SECONDS = 2

Read = Message | Click | Move


class Inbox:
    """Hands updates to the host, for as long as one `listen` lasts."""

    def __init__(self, api: Api, reader: Reader, host: Host) -> None:
        self._api, self._reader, self._host = api, reader, host
        self._tasks = Tasks()
        self._newest = WeakValueDictionary[str, asyncio.Task[None]]()  # each chat's last update

    async def connect(self) -> None:
        """Tell the host that updates flow, and set the command menu."""
        await self._host.connected()
        self._tasks.spawn(self._try("setMyCommands", commands=MENU))

    async def close(self) -> None:
        """Cancel what is still under way. Telegram repeats the updates that were not stored."""
        await self._tasks.cancel()

    async def store(self, update: Json) -> bool:
        """Make one attempt. False if the update must come again."""
        read = self._read(update)
        return not read or await self._attempt(update["update_id"], read)

    def queue(self, update: Json) -> asyncio.Task[None]:
        """Store the update after the earlier ones of its chat, however many attempts that takes.

        Chats go side by side, so that they share commits and a slow one holds up no other.
        """
        rooms = _rooms_of(read := self._read(update))
        earlier = [task for room in rooms if (task := self._newest.get(room)) and not task.done()]
        task = self._tasks.spawn(self._store_after(earlier, update["update_id"], read))
        self._newest.update(dict.fromkeys(rooms, task))
        return task

    def _read(self, update: Json) -> Read | None:
        try:
            return self._reader.read(update)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            log.warning("Skipped Telegram update %s: %s", update["update_id"], type(error).__name__)
            return None

    async def _store_after(
        self, earlier: list[asyncio.Task[None]], number: int, read: Read | None
    ) -> None:
        for task in earlier:
            await task
        while read and not await self._attempt(number, read):
            await asyncio.sleep(_STORE_AGAIN_SECONDS)

    async def _attempt(self, number: int, read: Read) -> bool:
        try:
            await self._store(read)
        except Exception:
            log.exception("Could not store Telegram update %s", number)
            return False
        return True

    async def _store(self, read: Read) -> None:
        if isinstance(read, Move):
            await self._host.moved(read.room, read.to)
            return
        response = await self._host.receive(read)
        if isinstance(read, Click):  # the button spins until it is answered
            self._tasks.spawn(self._try("answerCallbackQuery", **render.answer(read, response)))

    async def _try(self, method: str, **params: Any) -> None:
        """Make a call that no update waits for, and that may fail without loss."""
        try:
            await self._api.call(method, **params)
        except ChannelError as error:
            log.warning("%s", error)


def _rooms_of(read: Read | None) -> tuple[str, ...]:
    if isinstance(read, Move):
        return read.room, read.to
    return (read.conversation.room,) if read else ()


class Poller:
    """Long polling. The SDK's own poller confirms a batch before it is handled."""

    async def listen(self, api: Api, inbox: Inbox) -> None:
        """Poll until cancelled, first removing a webhook that is in the way."""
        try:
            updates = await self._poll(api, None, 0)
        except Competing:
            if not (await api.call("getWebhookInfo"))["url"]:
                raise
            log.warning("Removing the Telegram bot's webhook, as TELEGRAM_WEBHOOK_URL is not set")
            await api.call("deleteWebhook")
            updates = await self._poll(api, None, 0)
        await inbox.connect()
        unconfirmed: dict[int, asyncio.Task[None]] = {}
        while True:
            for update in updates:
                if update["update_id"] not in unconfirmed:
                    unconfirmed[update["update_id"]] = inbox.queue(update)
            updates = await self._poll(api, await _next_offset(unconfirmed), POLL_SECONDS)

    async def _poll(self, api: Api, offset: int | None, seconds: int) -> list[Json]:
        updates: list[Json] = await api.call(
            "getUpdates", offset=offset, timeout=seconds, allowed_updates=UPDATES
        )
        return updates

    async def diagnose(self, api: Api) -> Finding:
        """Fail if the bot has a webhook, which polling would remove."""
        if url := (await api.call("getWebhookInfo"))["url"]:
            text = (
                f"not set, but the bot has a webhook at {urlsplit(url).hostname}, which starting "
                "the gateway would remove. If it is in use, give the gateway its own bot."
            )
            return Finding("failure", "TELEGRAM_WEBHOOK_URL", text)
        return Finding("ok", "TELEGRAM_WEBHOOK_URL", "not set, and the bot has no webhook")

    async def rivals(self, api: Api) -> list[Finding]:
        """Fail if another program polls within two seconds."""
        try:
            # With no offset this confirms nothing. A rival shows itself by cutting the wait short.
            await api.call("getUpdates", timeout=_RIVAL_SECONDS, limit=1)
        except Competing:
            text = "another program is polling with this token. Stop it, or give each its own bot."
            return [Finding("failure", "TELEGRAM_BOT_TOKEN", text)]
        return [Finding("ok", "TELEGRAM_BOT_TOKEN", "no other poller showed")]


async def _next_offset(unconfirmed: dict[int, asyncio.Task[None]]) -> int | None:
    """Wait a moment for the updates to be stored, and remove those that the offset confirms.

    The offset stops at the first update that is not stored. Telegram then sends that one again,
    and with it up to 99 later ones, so other chats go on meanwhile.
    """
    if not unconfirmed:
        return None  # an offset is not kept: after a quiet week, ids start again at random
    await asyncio.wait(unconfirmed.values(), timeout=_LOOK_PAST_SECONDS)
    unstored = (number for number, task in unconfirmed.items() if not task.done())
    offset = min(unstored, default=max(unconfirmed) + 1)
    for number in [number for number in unconfirmed if number < offset]:
        unconfirmed.pop(number).result()  # raises if it was cancelled before it was stored
    return offset


class Webhook:
    """Telegram posts each update, and repeats it until the answer is 2xx."""

    def __init__(self, url: str, secret: str) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,256}", secret):
            raise Misconfigured(
                "TELEGRAM_WEBHOOK_SECRET: a webhook needs a secret of 1 to 256 letters, digits, "
                "_ and -. `openssl rand -hex 32` makes one."
            )
        self._url = url if urlsplit(url).path else url + WEBHOOK_PATH
        self._secret = secret
        self._inbox: Inbox | None = None

    async def listen(self, api: Api, inbox: Inbox) -> None:
        """The webhook stays set afterwards, so that Telegram keeps what comes during a restart."""
        try:
            await api.call(
                "setWebhook", url=self._url, secret_token=self._secret, allowed_updates=UPDATES
            )
        except Rejected as error:
            # Telegram's resolver fails now and then, and takes minutes to learn a new name.
            if "failed to resolve host" in str(error).lower():
                raise Unavailable(f"TELEGRAM_WEBHOOK_URL: {error}") from None
            raise Misconfigured(
                f"TELEGRAM_WEBHOOK_URL: {error}. It must be a public https address "
                "on port 443, 80, 88 or 8443."
            ) from None
        await inbox.connect()
        self._inbox = inbox
        try:
            await asyncio.Future()
        finally:
            self._inbox = None

    async def handle(self, request: "web.Request") -> "web.Response":
        """Check the secret, and answer 200 only once the update is stored."""
        from aiohttp import web

        given = request.headers.get("X-Telegram-Bot-Api-Secret-Token", "")
        if not (given.isascii() and hmac.compare_digest(given, self._secret)):
            return web.Response(status=401)
        try:
            update = await request.json()
        except ValueError:
            update = None
        if not isinstance(update, dict) or "update_id" not in update:
            return web.Response(status=400)
        stored = self._inbox is not None and await self._inbox.store(update)
        return web.Response(status=200 if stored else 503)

    async def diagnose(self, api: Api) -> Finding:
        """Fail if the bot has another webhook, or Telegram cannot reach this one."""
        info, setting = await api.call("getWebhookInfo"), "TELEGRAM_WEBHOOK_URL"
        if not info["url"]:
            return Finding("ok", setting, "will be registered when the gateway starts")
        if info["url"] != self._url:
            text = (
                f"the bot has another webhook, at {urlsplit(info['url']).hostname}, which starting "
                "the gateway would replace. If it is in use, give the gateway its own bot."
            )
            return Finding("failure", setting, text)
        if info.get("pending_update_count") and (why := info.get("last_error_message")):
            text = f"Telegram cannot deliver ({why}). Route this address to POST {WEBHOOK_PATH}."
            return Finding("failure", setting, text)
        return Finding("ok", setting, "registered")
