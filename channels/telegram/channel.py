"""The port's methods, on the Bot API."""

import contextlib
import logging
import re
import zlib
from typing import TYPE_CHECKING, Any

from telegram import InputFile

from channels.telegram import markdown, render
from channels.telegram.api import Api
from channels.telegram.errors import Migrated, NotModified
from channels.telegram.inbound import Json, Reader, locate, message_id
from channels.telegram.listener import WEBHOOK_PATH, Inbox, Poller, Webhook
from gateway.chat.plugin import Finding
from gateway.chat.port import (
    Attachment,
    Conversation,
    Description,
    Host,
    Limits,
    MessageId,
    Misconfigured,
    Post,
    Rejected,
    TooLarge,
    Unavailable,
    Upload,
)
from gateway.masking import keep_secret

if TYPE_CHECKING:
    from aiohttp import web

log = logging.getLogger(__name__)

_PHOTO_TYPES = ("image/jpeg", "image/png", "image/webp")
_PHOTO_BYTES = 10_000_000
_PRIVACY = (
    "privacy mode is on, so in groups the bot misses everything but commands and replies to it. "
    "Send /setprivacy to https://t.me/BotFather, choose Disable and add the bot to its groups "
    "again, or make it an admin there."
)


class TelegramChannel:
    """A Telegram bot. It polls, unless it is given a webhook's address and secret."""

    name = "telegram"
    limits = Limits(text=markdown.LIMIT, upload=50_000_000)
    typing_lasts = 5.0

    def __init__(
        self,
        *,
        token: str,
        api_url: str | None = None,
        webhook_url: str | None = None,
        webhook_secret: str | None = None,
    ) -> None:
        self._token = token.strip()
        keep_secret(self._token)
        keep_secret(webhook_secret)
        self._url = _address("TELEGRAM_API_URL", api_url or "https://api.telegram.org")
        self._listener = (
            Webhook(_address("TELEGRAM_WEBHOOK_URL", webhook_url), webhook_secret or "")
            if webhook_url
            else Poller()
        )
        self.exclusive = not webhook_url  # Telegram serves one poller at a time
        self._opened: Api | None = None
        self._me: Json = {}

    @property
    def _api(self) -> Api:
        if self._opened is None:
            raise Unavailable("the Telegram channel is not open")
        return self._opened

    async def open(self) -> None:
        """Log in, and learn the bot's id and username."""
        self._opened = self._opened or Api(self._token, self._url)
        self._me = await self._api.call("getMe")

    async def close(self) -> None:
        """End the HTTP session."""
        api, self._opened = self._opened, None
        if api:
            await api.close()

    async def listen(self, host: Host) -> None:
        """Pass updates to `host`, and warn if privacy mode hides some."""
        if not self._me.get("can_read_all_group_messages"):
            log.warning("Telegram: %s", _PRIVACY)
        inbox = Inbox(self._api, Reader(self._me), host)
        try:
            await self._listener.listen(self._api, inbox)
        finally:
            await inbox.close()

    async def diagnose(self) -> list[Finding]:
        """What `gateway doctor` says of a channel that opened."""
        setting = "TELEGRAM_BOT_TOKEN"
        findings = [Finding("ok", setting, f"logged in as https://t.me/{self._me['username']}")]
        if not self._me.get("can_read_all_group_messages"):
            findings.append(Finding("warning", setting, _PRIVACY))
        if not self._me.get("can_join_groups", True):
            text = "the bot cannot join groups. Send /setjoingroups to https://t.me/BotFather."
            findings.append(Finding("warning", setting, text))
        return [*findings, await self._listener.diagnose(self._api)]

    async def rivals(self) -> list[Finding]:
        """What `gateway doctor` says of other pollers. A webhook has none."""
        return await self._listener.rivals(self._api) if isinstance(self._listener, Poller) else []

    def routes(self) -> "list[web.RouteDef]":
        """`POST /telegram/webhook` with a webhook, and none when polling."""
        if not isinstance(self._listener, Webhook):
            return []
        from aiohttp import web

        return [web.post(WEBHOOK_PATH, self._listener.handle)]

    def measure(self, text: str) -> int:
        """The length of the rendered text, in UTF-16 units."""
        return markdown.measure(text)

    def pace(self, to: Conversation) -> dict[str, float]:
        """Progress edits take a share of the chat's allowance and of the bot's."""
        # Telegram allows 30 writes a second in all, 1 a second in a chat and 20 a minute in a
        # group, whose topics share them.
        return {"telegram": 1 / 15, to.place: 1.5 if to.direct else 5.0}

    async def send(self, to: Conversation, post: Post, key: str) -> MessageId:
        """Post a message. Telegram has no use for `key`."""
        return message_id(await self._post("sendMessage", to, **render.content(post)))

    async def edit(self, to: Conversation, message: MessageId, post: Post) -> None:
        """Replace a post's text and buttons."""
        with contextlib.suppress(NotModified):
            await self._api.call("editMessageText", **locate(message), **render.content(post))

    async def delete(self, to: Conversation, message: MessageId) -> None:
        """Delete a post, which works for 48 hours."""
        await self._api.call("deleteMessage", **locate(message))

    def has_drafts(self, to: Conversation) -> bool:
        """Only private chats have drafts."""
        return to.direct

    async def draft(self, to: Conversation, text: str, key: str) -> None:
        """Preview an answer for 30 seconds."""
        shown, entities = markdown.entities(text)
        number = zlib.crc32(key.encode()) >> 1 or 1  # a positive 32-bit integer
        await self._post("sendMessageDraft", to, draft_id=number, text=shown, entities=entities)

    async def typing(self, to: Conversation, on: bool) -> None:
        """Show the typing sign."""
        if on:  # Telegram cannot be told to stop: the sign fades, or a post ends it
            await self._post("sendChatAction", to, action="typing")

    async def describe(self, where: Conversation) -> Description:
        """A group without a user name has a link only to its topics."""
        chat = await self._api.call("getChat", chat_id=where.room)
        public = chat.get("username") and not where.direct
        path = chat["username"] if public else f"c/{where.room.removeprefix('-100')}"
        has_link = public or (where.thread and not where.direct)
        url = f"https://t.me/{path}/{where.thread}".rstrip("/") if has_link else None
        return Description(chat.get("title") or "a direct chat", url)

    async def upload(self, to: Conversation, file: Upload, key: str) -> None:
        """Post a picture as a photo where Telegram takes it, and anything else as a document."""
        content = InputFile(file.data, filename=re.sub(r"[\x00-\x1f\x7f]", "_", file.name))
        if file.media_type in _PHOTO_TYPES and len(file.data) <= _PHOTO_BYTES:
            with contextlib.suppress(Rejected):  # such as a very tall picture: it goes as a file
                await self._post("sendPhoto", to, photo=content)
                return
        await self._post("sendDocument", to, document=content)

    async def download(self, attachment: Attachment, most: int) -> bytes:
        """Fetch a file by its id."""
        if attachment.size > most:
            raise TooLarge(most)
        file = await self._api.call("getFile", file_id=attachment.ref)
        if "file_path" not in file:
            raise Rejected("Telegram no longer has this file")
        return await self._api.fetch(file["file_path"], most)

    async def _post(self, method: str, to: Conversation, **params: Any) -> Any:
        params |= render.address(to)
        try:
            return await self._api.call(method, **params)
        except Migrated as moved:  # a post can be ready before the news of the move is read
            return await self._api.call(method, **params | {"chat_id": moved.chat})


def _address(setting: str, url: str) -> str:
    if not re.fullmatch(r"(?i)https?://([\w.-]+|\[[0-9a-f:]+\])(:\d{1,5})?(/[^\s{}]*)?", url):
        raise Misconfigured(f"{setting}: write a whole address, such as https://example.com")
    return url.rstrip("/")
