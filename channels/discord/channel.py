"""The port's methods, for Discord."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

from channels.discord import backlog, files, inbound, markdown, render
from channels.discord.api import Api, Json, checked_api_url, checked_token, checked_url
from channels.discord.errors import Archived, CannotReply, NoPermission, NoSuchChannel, ThreadExists
from channels.discord.history import MESSAGE, MESSAGES, Reader
from channels.discord.inbox import EVENTS, Inbox, persist
from channels.discord.listener import Listener
from channels.discord.manifest import commands
from channels.discord.servers import Servers
from gateway.chat.port import (
    Attachment,
    ChannelError,
    Conversation,
    Description,
    Host,
    Limits,
    Message,
    MessageId,
    Person,
    Post,
    RateLimited,
    Rejected,
    Unavailable,
    Upload,
)
from gateway.masking import keep_secret

_NONCE_SECONDS = 60  # Discord promises only "a few minutes"
_HAS_THREAD = 1 << 5

log = logging.getLogger(__name__)


class DiscordChannel:
    """A Discord bot. The two addresses are for proxies and simulators."""

    name = "discord"
    limits = Limits(text=markdown.LIMIT, upload=10 << 20)
    exclusive = True
    notices_breaks = True
    typing_lasts = 10.0

    def __init__(
        self, *, token: str, api_url: str | None = None, gateway_url: str | None = None
    ) -> None:
        self._token = checked_token(token)
        keep_secret(self._token)
        self._api_url = checked_api_url(api_url)
        self._gateway_url = (
            checked_url("DISCORD_GATEWAY_URL", gateway_url, "wss", "ws") if gateway_url else None
        )
        self._session: tuple[Api, Servers] | None = None
        self._threadless: set[str] = set()  # threads that could not be made

    async def open(self) -> None:
        """Log in. If a session is open already, this only checks the token."""
        api = Api(self._api_url, self._token)
        try:
            user = await api.log_in()
        except BaseException:
            await api.close()
            raise
        if self._session:
            await api.close()  # the session that is already open may have calls under way
        else:
            self._session = api, Servers(api, inbound.Bot(user["id"]))

    async def close(self) -> None:
        """End the HTTP session."""
        session, self._session = self._session, None
        if session:
            await session[0].close()

    async def listen(self, host: Host) -> None:
        """Register the slash commands, and pass the gateway's events to `host`."""
        api, servers = self._opened()
        inbox = Inbox(api, servers, host)
        try:
            # Trouble with the menu must not keep the bot from listening.
            await asyncio.wait([inbox.tasks.spawn(self._offer_commands())], timeout=1)
            await Listener(api, self._gateway_url, EVENTS).run(host, inbox.take)
        finally:
            await inbox.close()

    def measure(self, text: str) -> int:
        """The length of the rendered content, in UTF-16 units."""
        return markdown.measure(text)

    def pace(self, to: Conversation) -> dict[str, float]:
        """Progress edits take a share of the thread's allowance and of the bot's."""
        # Discord allows about 5 edits in 5 s for a channel, and 50 calls a second for the bot.
        return {f"discord:{self._channel_of(to)}": 1.5, "discord": 0.04}

    async def send(self, to: Conversation, post: Post, key: str) -> MessageId:
        """Post with `key` as the nonce, so that Discord drops a quick repeat."""
        body = render.message(post)
        sent = await self._post(to, body | render.once(key))
        message = inbound.post_id(to, sent)
        if not render.shows(sent, body):  # a repeated nonce returns what was first sent with it
            # The post has arrived, so a failed edit is no failed send. The caller edits it again.
            with suppress(ChannelError):
                await self.edit(to, message, post)
        return message

    async def edit(self, to: Conversation, message: MessageId, post: Post) -> None:
        """Replace a post's content and buttons, reopening an archived thread for it."""
        await self._change("PATCH", to, message, render.message(post))

    async def delete(self, to: Conversation, message: MessageId) -> None:
        """Delete a post, reopening an archived thread for it."""
        await self._change("DELETE", to, message)

    async def find(self, to: Conversation, post: Post, key: str, since: float) -> MessageId | None:
        """Look in the history for the post, once its nonce may have expired."""
        if time.time() - since < _NONCE_SECONDS:
            return None  # Discord itself drops the repeat
        # History does not keep nonces, so the post is known by its look.
        api, servers = self._opened()
        body, after = render.message(post), inbound.snowflake_before(since)
        with suppress(Rejected):
            await self._check_thread(to)
        async for stored in Reader(api, servers).after(self._channel_of(to), after):
            if stored["author"]["id"] == servers.bot.id and render.shows(stored, body):
                return inbound.post_id(to, stored)
        return None

    async def typing(self, to: Conversation, on: bool) -> None:
        """Show the typing sign. It fades by itself, and a post ends it."""
        if on:
            # The typing sign has a rate limit of its own, which must not pause the room's posts.
            with suppress(RateLimited):
                path = "/channels/{channel_id}/typing"
                await self._api.call("POST", path, channel_id=self._channel_of(to))

    async def start_thread(self, to: Conversation, title: str) -> None:
        """Create the thread. Where that is refused, posts become replies in the channel."""
        api, servers = self._opened()
        if not to.thread or servers.known(to.thread):
            return
        path, body = MESSAGE + "/threads", render.thread(title)
        try:
            made = await api.call("POST", path, body, channel_id=to.room, message_id=to.thread)
        except ThreadExists:
            self._threadless.discard(to.thread)
        except Rejected as error:
            log.warning("no thread for %s, so replying in the channel: %s", to.key, error)
            self._threadless.add(to.thread)
        else:
            servers.remember(made)

    async def upload(self, to: Conversation, file: Upload, key: str) -> None:
        """Post a file as an attachment."""
        try:
            await self._post(to, render.once(key) | {"allowed_mentions": {"parse": []}}, file)
        except NoPermission as error:  # if only Attach Files is missing, text still gets through
            raise Rejected(str(error)) from None

    async def download(self, attachment: Attachment, most: int) -> bytes:
        """Fetch an attachment, renewing its link if that has expired."""
        return await files.download(self._api, attachment, most)

    async def look_up(self, person: Person, where: Conversation, groups: Sequence[str]) -> Person:
        """Ask for the person's roles in the server that `where` is in."""
        return await self._opened()[1].look_up(person, where)

    async def describe(self, where: Conversation) -> Description:
        """The channel's name, and a link to the thread."""
        place = await self._opened()[1].place(where.room)
        name = "a direct chat" if where.direct else f"#{place.name or where.room}"
        server = place.space or "@me"
        return Description(name, f"https://discord.com/channels/{server}/{self._channel_of(where)}")

    def missed(self, where: Conversation, after: MessageId) -> AsyncIterator[Message]:
        """Read a channel or thread on from a message."""
        return Reader(*self._opened()).missed(where, after)

    async def earlier(self, where: Conversation, before: MessageId, most: int) -> list[Message]:
        """Read a thread's opening post and its latest replies."""
        return await Reader(*self._opened()).earlier(where, before, most)

    async def open_link(self, where: Conversation, link: str) -> Message | None:
        """Fetch a linked message of the same channel or of one of its public threads."""
        return await Reader(*self._opened()).open_link(where, link)

    async def name_of(self, mention: str) -> str:
        """Name a mentioned person or channel."""
        return await self._opened()[1].name_of(mention)

    def rooms(
        self, since: float, known: Sequence[Conversation], people: Sequence[str]
    ) -> AsyncIterator[Conversation]:
        """List the servers' active channels and threads, and the direct chats of `people`."""
        return backlog.active_rooms(*self._opened(), since, people)

    async def written(self, room: Conversation, since: float) -> list[Message]:
        """Read a channel's direct messages, mentions and replies to the bot since a time."""
        return await Reader(*self._opened()).calls(room, since)

    def _opened(self) -> tuple[Api, Servers]:
        if not self._session:
            raise Unavailable("Discord is not logged in")
        return self._session

    @property
    def _api(self) -> Api:
        return self._opened()[0]

    async def _offer_commands(self) -> None:
        async def offer() -> None:
            application = await self._api.call("GET", "/applications/@me")
            path = "/applications/{application_id}/commands"
            await self._api.call("PUT", path, commands(), application_id=application["id"])

        try:
            await persist(offer)
        except Rejected as error:
            log.warning("the slash commands are not registered: %s", error)

    def _channel_of(self, to: Conversation) -> str:
        if to.thread in self._threadless and not (
            self._session and self._session[1].known(to.thread)  # someone has made it since
        ):
            return to.room
        return to.thread or to.room

    async def _check_thread(self, to: Conversation) -> None:
        """Learn again, after a restart or in another process, that a thread was never made."""
        if to.thread and not self._opened()[1].known(to.thread):
            first = await self._api.call("GET", MESSAGE, channel_id=to.room, message_id=to.thread)
            if inbound.is_written(first) and not first.get("flags", 0) & _HAS_THREAD:
                self._threadless.add(to.thread)

    async def _post(self, to: Conversation, body: Json, file: Upload | None = None) -> Json:
        if self._channel_of(to) == (to.thread or to.room):
            try:
                return await self._create(to.thread or to.room, body, file)
            except NoSuchChannel:
                with suppress(Rejected):
                    await self._check_thread(to)
                if to.thread not in self._threadless:
                    raise
        try:
            return await self._create(to.room, body | render.reply_to(to.thread), file)
        except CannotReply:
            return await self._create(to.room, body, file)

    async def _create(self, channel_id: str, body: Json, file: Upload | None) -> Json:
        content = render.multipart(body, file) if file else body
        created: Json = await self._api.call("POST", MESSAGES, content, channel_id=channel_id)
        return created

    async def _change(
        self, method: str, to: Conversation, message: MessageId, body: Json | None = None
    ) -> None:
        elsewhere, _, message_id = message.rpartition("/")
        ids = {"channel_id": elsewhere or to.thread or to.room, "message_id": message_id}
        try:
            await self._api.call(method, MESSAGE, body, None, **ids)
        except Archived:  # a new message reopens a thread by itself, but a change does not
            await self._api.call(
                "PATCH", "/channels/{channel_id}", {"archived": False}, None, **ids
            )
            await self._api.call(method, MESSAGE, body, None, **ids)
