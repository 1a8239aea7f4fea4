"""Other messages that a request points at, and the one rule on whose words reach the model.

What a message shows by itself is judged on arrival, so that a stranger's words are never stored.
What takes a call to the platform is fetched after the acknowledgement.
"""

import asyncio
import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from gateway.chat.conversations.access import Access
from gateway.chat.conversations.handle import ChannelHandle
from gateway.chat.conversations.origin import Origin, QuotedFile
from gateway.chat.inbound import background
from gateway.chat.inbound.background import Excerpt
from gateway.chat.port import ChannelError, Conversation, Message
from gateway.chat.rules import Speaker
from gateway.masking import storable
from gateway.models.messages import Quote

MOST_LINKS = 5
MOST_FILES = 10
_MOST_SHARED = 10
_MOST_NAMES = 20

_LEFT_OUT = Quote("(left out)", "A message of someone who is not allowed to use you.")
_NOT_OPENED = Quote("(missing)", "A linked message is elsewhere, or could not be read.")
_NOT_READ = Quote("(missing)", "The thread's earlier messages could not be read.")

T = TypeVar("T")
Relation = Literal["opening post", "pointed at", "earlier reply"]

log = logging.getLogger(__name__)


def may_reach_model(message: Message, author: Speaker, relation: Relation) -> bool:
    """Whether the model may read a message that is not the request, and its files.

    Calling the bot into a thread vouches for the post that the thread is about. Pointing at an
    alert vouches for it, but an app that merely replies could be relaying a stranger.
    """
    if relation == "opening post" or author.may_talk:
        return True
    return relation == "pointed at" and (message.own or author.person.is_bot)


@dataclass
class Gathered:
    """The background of one request, and what is still to be fetched for it."""

    quotes: list[Quote] = field(default_factory=list)
    files: list[QuotedFile] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    unnamed: list[str] = field(default_factory=list)

    def add(self, excerpt: Excerpt) -> None:
        """Take in a message that may reach the model."""
        name, author_id = excerpt.name, excerpt.author_id
        self.quotes.append(Quote(name, excerpt.text, author_id))
        self.files += [QuotedFile(name, author_id, file) for file in excerpt.attachments]
        self.links += excerpt.links
        self.unnamed += excerpt.unnamed

    def note_in(self, origin: Origin, *, first: bool = False) -> None:
        """Add what is still to be fetched to `origin`. Past a limit, what comes last is kept."""

        def joined(noted: tuple[T, ...], new: list[T], limit: int) -> tuple[T, ...]:
            return tuple(dict.fromkeys([*new, *noted] if first else [*noted, *new]))[-limit:]

        origin.quoted_files = joined(origin.quoted_files, self.files, MOST_FILES)
        origin.links = joined(origin.links, self.links, MOST_LINKS)
        origin.unnamed = joined(origin.unnamed, self.unnamed, _MOST_NAMES)


class References:
    """Gathers the background of requests."""

    def __init__(self, access: Access) -> None:
        self._access = access

    async def shown_in(self, message: Message) -> Gathered:
        """What a request replies to, forwards or previews. It makes no call but to find authors."""
        found = Gathered(links=list(message.links), unnamed=list(message.unnamed))
        await self._add_shown(found, message.conversation, message)
        return found

    async def fetch(self, handle: ChannelHandle, origin: Origin) -> tuple[list[Quote], list[Quote]]:
        """The thread's earlier messages, and the linked ones. Their files are noted in `origin`."""
        earlier, linked = Gathered(), Gathered()
        await self._add_earlier(earlier, handle, origin)
        earlier.note_in(origin, first=True)
        for link in origin.links:
            await self._add_linked(linked, handle, origin.conversation, link)
        linked.note_in(origin)
        origin.links = ()  # a linked message's own links are not followed
        return earlier.quotes, linked.quotes

    async def _add_earlier(self, found: Gathered, handle: ChannelHandle, origin: Origin) -> None:
        where, history, before = origin.conversation, handle.history, origin.message_id
        if not (origin.read_earlier and history and before):
            return
        try:
            messages = await handle.retrying(
                lambda: history.earlier(where, before, background.LIMIT)
            )
        except ChannelError as error:
            log.warning("cannot read the start of %s: %s", where.key, error)
            found.quotes.append(_NOT_READ)
            return
        for message in messages:
            author = await self._access.past_speaker(where.channel, message.author, where.place)
            relation: Relation = "opening post" if message.opens_thread else "earlier reply"
            if may_reach_model(message, author, relation):
                found.add(Excerpt.of(message, author))
                await self._add_shown(found, where, message, quoted=message.opens_thread)

    async def _add_linked(
        self, found: Gathered, handle: ChannelHandle, where: Conversation, link: str
    ) -> None:
        links, message = handle.links, None
        try:
            message = await handle.retrying(lambda: links.open_link(where, link)) if links else None
        except ChannelError as error:
            log.info("cannot open a link in %s: %s", where.key, error)
        if not message or message.conversation.place != where.place:
            found.quotes.append(_NOT_OPENED)
        elif await self._add_pointed_at(found, where, [message]):
            await self._add_shown(found, where, message, quoted=False)

    async def _add_shown(
        self, found: Gathered, where: Conversation, message: Message, *, quoted: bool = True
    ) -> None:
        replied_to = [message.quoted] if quoted and message.quoted else []
        shared = (*message.shared, *(one for parent in replied_to for one in parent.shared))
        await self._add_pointed_at(found, where, [*replied_to, *shared[:_MOST_SHARED]])

    async def _add_pointed_at(
        self, found: Gathered, where: Conversation, messages: list[Message]
    ) -> bool:
        """False if one of the messages is left out."""
        look_ups = (self._access.speaker(where.channel, m.author, where.place) for m in messages)
        complete = True
        for message, author in zip(messages, await asyncio.gather(*look_ups), strict=True):
            if may_reach_model(message, author, "pointed at"):
                found.add(Excerpt.of(message, author))
            else:
                found.quotes.append(_LEFT_OUT)
                complete = False
        return complete


async def with_names(handle: ChannelHandle, mentions: Iterable[str], texts: list[str]) -> list[str]:
    """`texts` with a name for each mention. One that the platform does not give keeps its id."""
    if not (names := handle.names):
        return texts
    for mention in sorted(mentions, key=len, reverse=True):  # one id may begin with another
        try:
            name = storable(await names.name_of(mention))
        except ChannelError as error:
            log.info("no name for %s: %s", mention, error)
        else:
            texts = [text.replace(mention, name) for text in texts]
    return texts
