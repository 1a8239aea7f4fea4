"""Reads what was written before: to catch up, to give background, and to find a post of ours."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

from channels.slack import render
from channels.slack.api import Api
from channels.slack.errors import NotOffered
from channels.slack.inbound import MALFORMED, Json, Link, Reader, conversation
from gateway.chat.port import Conversation, Message, MessageId, RateLimited, Rejected

log = logging.getLogger(__name__)

_CLOCK_SKEW = 300  # seconds by which our clock may be ahead of Slack's
_PREVIEW_DELAY = 1  # seconds: Slack adds a link's preview after it has sent the event
_PAGE = 200
_MOST_POSTS = 5000  # of one room's backlog
_THREAD_AGE = 86400  # beyond the newest page, older threads are not checked for new replies


class History:
    """The workspace's stored messages, as `reader` understands them."""

    def __init__(self, api: Api, reader: Reader) -> None:
        self._api, self._reader = api, reader
        self._direct_rooms: dict[str, str] = {}  # by person
        self._can_list = True

    async def find(self, to: Conversation, key: str, since: float) -> MessageId | None:
        """The bot's own post that carries `key` in its metadata."""
        bounds = {"oldest": _ts(since - _CLOCK_SKEW), "include_all_metadata": "1"}
        async for page in self._pages(to, patient_from=1, **bounds):
            for raw in page:
                if self._reader.is_ours(raw) and raw.get("metadata") == render.metadata(key):
                    return MessageId(raw["ts"])
        return None

    async def missed(self, where: Conversation, after: str, patient_from: int = 1) -> list[Message]:
        """The messages of a room or a thread after a `ts`, oldest first."""
        found = [
            message
            async for page in self._pages(where, patient_from=patient_from, oldest=after)
            for message in self._messages(where, page)
            # A room's history also lists the thread replies that were sent to the room too.
            if message.conversation.thread == where.thread or message.opens_thread
        ]
        return _in_order(found, after)

    async def earlier(self, where: Conversation, before: MessageId, most: int) -> list[Message]:
        """A thread's opening post, then its latest `most` replies before `before`."""
        if not where.thread or where.thread == before:
            return []
        opening: list[Message] = []
        replies: deque[Message] = deque(maxlen=most)
        async for page in self._pages(where, latest=before):
            for message in self._messages(where, page, own_too=True):
                if message.id == where.thread:
                    opening = [replace(message, conversation=where, opens_thread=True)]
                elif not message.own:
                    replies.append(message)
        return [*opening, *replies]

    async def open_link(self, where: Conversation, link: Link) -> Message | None:
        """The linked message if it is in this room, else what Slack's preview shows of it."""
        if link.room == where.room:
            return await self._one(link.room, link.thread, link.ts)
        await asyncio.sleep(_PREVIEW_DELAY)
        posted = await self._one(where.room, link.posted_thread, link.posted_ts)
        return next((one for one in posted.shared if one.id == link.ts), None) if posted else None

    async def rooms(
        self, known: Sequence[Conversation], people: Sequence[str]
    ) -> AsyncIterator[Conversation]:
        """Every room that the bot is in. An app without the scopes to list them has `known`."""
        if (listed := await self._listed_rooms()) is not None:
            for room in sorted(map(conversation, listed), key=lambda room: room not in known):
                yield room
            return
        for room in known:
            yield conversation(room.room)
        with suppress(NotOffered):
            for person in people:
                if direct := await self._direct_room(person):
                    yield conversation(direct)

    async def written(self, room: Conversation, since: float) -> list[Message]:
        """The messages of a room and its threads after a time, oldest first."""
        after = _ts(since)
        if room.thread:
            return await self.missed(room, after, patient_from=0)
        # No call lists a room's new replies, but each thread's opening post dates its latest one.
        posts = await self._recent_posts(room, since)
        found = self._messages(room, posts)
        for post in posts:
            if float(post.get("latest_reply", 0)) > since:
                with suppress(Rejected):  # the thread has just been deleted
                    found += await self.written(conversation(room.room, post["ts"]), since)
        return _in_order(found, after)

    async def _one(self, room: str, thread: str, ts: str) -> Message | None:
        where = conversation(room, thread or ts)
        async for page in self._pages(where, oldest=ts, latest=ts, inclusive="true"):
            for message in self._messages(where, page, own_too=True):
                if message.id == ts:
                    return message
        return None

    async def _recent_posts(self, room: Conversation, since: float) -> list[Json]:
        posts: list[Json] = []
        async for page in self._pages(room, patient_from=0):
            posts += page
            if page and float(page[-1]["ts"]) < since - _THREAD_AGE:
                break
            if len(posts) >= _MOST_POSTS:
                log.warning("Only the newest %d posts of %s are searched", len(posts), room.place)
                break
        return posts

    async def _listed_rooms(self) -> list[str] | None:
        query = {"types": "public_channel,private_channel,mpim,im", "exclude_archived": "true"}
        if not self._can_list:
            return None
        try:
            pages = self._paged("users.conversations", "channels", 0, query)
            return [room["id"] async for page in pages for room in page]
        except NotOffered as error:
            self._can_list = False
            log.warning("Only known rooms are searched for missed messages: %s", error)
            return None

    async def _direct_room(self, person: str) -> str:
        """Empty if the person has never had a direct chat with the bot."""
        if person not in self._direct_rooms:
            query = {"users": person, "prevent_creation": "true"}
            try:
                answer = await self._call("conversations.open", query, patient=True)
            except NotOffered:
                raise
            except Rejected:
                return ""
            if not answer.get("channel"):
                return ""
            self._direct_rooms[person] = answer["channel"]["id"]
        return self._direct_rooms[person]

    def _messages(
        self, where: Conversation, page: list[Json], own_too: bool = False
    ) -> list[Message]:
        found = []
        for raw in page:
            try:
                found.append(self._reader.message(where.room, raw, own_too=own_too))
            except MALFORMED as error:
                log.warning("Skipped a message in %s: %s", where.key, type(error).__name__)
        return [message for message in found if message]

    def _pages(
        self, where: Conversation, *, patient_from: int | None = None, **bounds: str
    ) -> AsyncIterator[list[Json]]:
        """A thread oldest first, its opening post leading every page; or a room newest first."""
        method = "conversations.replies" if where.thread else "conversations.history"
        query = {"channel": where.room, "ts": where.thread or None, **bounds}
        return self._paged(method, "messages", patient_from, query)

    async def _paged(
        self, method: str, field: str, patient_from: int | None, query: dict[str, Any]
    ) -> AsyncIterator[list[Json]]:
        """From the page numbered `patient_from` on, a rate limit is waited out.

        Some apps get one page a minute, so starting again would never reach the second.
        """
        cursor, number = None, 0
        while number == 0 or cursor:
            patient = patient_from is not None and number >= patient_from
            page = await self._call(method, query | {"limit": _PAGE, "cursor": cursor}, patient)
            yield page[field]
            cursor, number = page.get("response_metadata", {}).get("next_cursor"), number + 1

    async def _call(self, method: str, query: dict[str, Any], patient: bool) -> Json:
        while True:
            try:
                return await self._api.call(method, **query)
            except RateLimited as error:
                if not patient:
                    raise
                await asyncio.sleep(error.retry_after)


def _ts(unix_time: float) -> str:
    return f"{max(unix_time, 0):.6f}"


def _in_order(messages: list[Message], after: str) -> list[Message]:
    """Each message later than the `ts` `after`, once."""
    by_ts = {Decimal(message.id): message for message in messages}
    return [by_ts[ts] for ts in sorted(by_ts) if ts > Decimal(after)]
