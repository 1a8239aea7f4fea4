"""The port's methods for Slack."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from aiohttp import web

from channels.slack import files, markdown, render
from channels.slack.api import Api
from channels.slack.directory import People
from channels.slack.errors import NoSession, NotOffered
from channels.slack.history import History
from channels.slack.inbound import Identity, Link, Reader
from channels.slack.listener import SocketMode, Webhook
from channels.slack.manifest import NO_WAY_IN
from channels.slack.receiver import Receiver
from gateway.chat.port import (
    Attachment,
    ChannelError,
    Conversation,
    Description,
    Host,
    Limits,
    Message,
    MessageId,
    Misconfigured,
    Person,
    Post,
    Upload,
)
from gateway.masking import keep_secret

log = logging.getLogger(__name__)

_OPTIONAL_SECONDS = 2  # the longest wait for a thread's status or title


class SlackChannel:
    """One Slack app in one workspace: Socket Mode with `app_token`, else HTTP."""

    name = "slack"
    limits = Limits(text=markdown.LIMIT, upload=1_000_000_000)
    exclusive = False
    typing_lasts = 120.0

    def __init__(
        self,
        *,
        bot_token: str,
        app_token: str | None = None,
        signing_secret: str | None = None,
        api_url: str | None = None,
    ) -> None:
        self._signing_secret = "" if app_token else (signing_secret or "").strip()
        if not (app_token or self._signing_secret):
            raise Misconfigured(NO_WAY_IN)
        for secret in (bot_token, app_token, signing_secret):
            keep_secret(secret and secret.strip())
        self._api = Api(bot_token, app_token, api_url)
        self._people = People(self._api)
        self._reader = Reader(Identity("", "", ""), self._people.known_name)  # until `open`
        self._history = History(self._api, self._reader)
        self._listener = SocketMode(self._api) if app_token else Webhook()
        self.notices_breaks = bool(app_token)
        self._not_offered: set[str] = set()
        self._working: set[Conversation] = set()  # where the status should show

    async def open(self) -> None:
        """Log in, and learn the bot's ids and its workspace."""
        self._api.open()
        me, _ = await self._api.log_in()
        self._people.team = me.team
        self._reader = Reader(me, self._people.known_name)
        self._history = History(self._api, self._reader)

    async def close(self) -> None:
        """End the HTTP session."""
        await self._api.close()

    async def listen(self, host: Host) -> None:
        """Pass events, clicks and commands to `host`."""
        receiver = Receiver(self._api, self._reader, host, self._signing_secret)
        try:
            await self._listener.listen(receiver)
        finally:
            await receiver.tasks.cancel()

    def routes(self) -> list[web.RouteDef]:
        """`POST /slack/events` in HTTP mode, and none in Socket Mode."""
        if isinstance(self._listener, Webhook):
            return [web.post("/slack/events", self._listener.handle)]
        return []

    def measure(self, text: str) -> int:
        """The size of the rendered blocks, in characters."""
        return markdown.measure(text)

    def pace(self, to: Conversation) -> dict[str, float]:
        """All progress edits share the workspace's one allowance."""
        # Slack allows the workspace 50 edits a minute, of which progress may take 30.
        return {"slack:chat.update": 2.0}

    async def send(self, to: Conversation, post: Post, key: str) -> MessageId:
        """Post with `key` in the metadata, where `find` looks for it."""
        answer = await self._api.call(
            "chat.postMessage",
            channel=to.room,
            thread_ts=to.thread or None,
            metadata=render.metadata(key),
            # A preview has Slack fetch whatever address the model wrote.
            unfurl_links=False,
            unfurl_media=False,
            **render.message(post),
        )
        return MessageId(answer["ts"])

    async def edit(self, to: Conversation, message: MessageId, post: Post) -> None:
        """Replace a post's blocks."""
        await self._api.call("chat.update", channel=to.room, ts=message, **render.message(post))

    async def delete(self, to: Conversation, message: MessageId) -> None:
        """Delete a post."""
        await self._api.call("chat.delete", channel=to.room, ts=message)

    async def find(self, to: Conversation, post: Post, key: str, since: float) -> MessageId | None:
        """Look in the history for a post with `key` in its metadata."""
        return await self._history.find(to, key, since)

    async def whisper(self, where: Conversation, person: Person, text: str) -> None:
        """Post an ephemeral message."""
        await self._api.call("chat.postEphemeral", **render.ephemeral(where, person, text))

    async def typing(self, to: Conversation, on: bool) -> None:
        """Set a thread's status. Outside threads Slack has none."""
        (self._working.add if on else self._working.discard)(to)
        # A post does not end the status, so taking it down is worth more than one try. The loop
        # goes on only when `_optional` has swallowed a failure.
        for pause in (0,) if on else (0, 5, 60):
            await asyncio.sleep(pause)
            async with self._optional("status") as offered:
                if offered and to.thread and (on or to not in self._working):
                    status = "processing" if on else "active"
                    await self._api.call("agents.sessions.setStatus", **_thread(to), status=status)
                return

    async def start_thread(self, to: Conversation, title: str) -> None:
        """Give the thread its title. Slack opens it with the first reply."""
        async with self._optional("titles") as offered:
            if offered and to.thread and title.strip():
                named = _thread(to) | {"title": render.title(title)}
                try:
                    await self._api.call("agents.sessions.rename", **named)
                except NoSession:
                    await self._api.call("agents.sessions.setStatus", **named, status="active")

    async def upload(self, to: Conversation, file: Upload, key: str) -> None:
        """Share a file in the conversation."""
        await files.upload(self._api, to, file)

    async def download(self, attachment: Attachment, most: int) -> bytes:
        """Fetch a file with the bot's token."""
        return await files.download(self._api, attachment, most)

    async def identify(self, person: Person, groups: Sequence[str]) -> Person:
        """Add the person's name, standing and groups, as of at most a minute ago."""
        return await self._people.identify(person, groups)

    async def look_up(self, person: Person, where: Conversation, groups: Sequence[str]) -> Person:
        """Ask for the person's standing and groups, past the cache."""
        return await self._people.look_up(person, groups)

    async def describe(self, where: Conversation) -> Description:
        """The channel's name, and the thread's permalink."""
        name = "a direct chat" if where.direct else await self._people.name_of(f"#{where.room}")
        url = f"https://slack.com/app_redirect?team={self._people.team}&channel={where.room}"
        if where.thread:
            found = await self._api.call(
                "chat.getPermalink", channel=where.room, message_ts=where.thread
            )
            url = found["permalink"]
        return Description(name, url)

    async def missed(self, where: Conversation, after: MessageId) -> AsyncIterator[Message]:
        """Read a room or thread on from a message."""
        for message in await self._history.missed(where, after):
            yield message

    async def earlier(self, where: Conversation, before: MessageId, most: int) -> list[Message]:
        """Read a thread's opening post and its latest replies."""
        return await self._history.earlier(where, before, most)

    async def open_link(self, where: Conversation, link: str) -> Message | None:
        """Fetch a linked message of the same room, or else its preview."""
        return await self._history.open_link(where, Link(*link.split(" ")))

    async def name_of(self, mention: str) -> str:
        """Name a mentioned person, user group or channel."""
        return await self._people.name_of(mention)

    def rooms(
        self, since: float, known: Sequence[Conversation], people: Sequence[str]
    ) -> AsyncIterator[Conversation]:
        """List every room that the bot is in. Slack does not say which were active."""
        return self._history.rooms(known, people)

    async def written(self, room: Conversation, since: float) -> list[Message]:
        """Read all that was written in a room and its threads since a time."""
        return await self._history.written(room, since)

    @asynccontextmanager
    async def _optional(self, feature: str) -> AsyncIterator[bool]:
        """Yield whether to try `feature`, which only some apps have, and swallow its failures."""
        try:
            async with asyncio.timeout(_OPTIONAL_SECONDS):
                yield feature not in self._not_offered
        except NotOffered as error:
            self._not_offered.add(feature)
            log.info("Doing without thread %s: %s", feature, error)
        except (ChannelError, TimeoutError) as error:
            log.debug("No thread %s this time: %r", feature, error)


def _thread(to: Conversation) -> dict[str, str]:
    return {"channel_id": to.room, "thread_ts": to.thread}
