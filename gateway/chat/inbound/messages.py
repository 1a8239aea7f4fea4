"""What a message for the agent does: it completes the last one, answers a card, or is queued."""

import time
from collections import defaultdict
from typing import TYPE_CHECKING

from gateway.chat.approvals import decisions
from gateway.chat.config import ChatThread
from gateway.chat.conversations.access import Speaker
from gateway.chat.conversations.origin import Origin, Quote
from gateway.chat.inbound import background as asides
from gateway.chat.port import Message
from gateway.chat.request import Refused, Request
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.records import Input
from gateway.controller.transitions import inputs

if TYPE_CHECKING:
    from gateway.chat.service import ChatService

_PARTS_WAIT = 1.0  # seconds for the rest of an album, or of a paste that the client has split
_LEFT_OUT = Quote(name="(left out)", text="It replies to someone who is not allowed to use you.")


class Rate:
    """Counts each person's messages by the minute that they were sent in, in this process."""

    def __init__(self) -> None:
        self._minute = 0.0
        self._first: dict[str, float] = {}  # when each person's minutes begin
        self._seen: defaultdict[tuple[str, int], dict[tuple[str, str], int]] = defaultdict(dict)

    def count(self, person: str, message: Message) -> int:
        """The message's number in its minute. A second delivery gets the same one."""
        if time.monotonic() - self._minute >= 60:
            self._minute = time.monotonic()
            self._first.clear()
            self._seen.clear()
        first = self._first.setdefault(person, message.sent_at)
        seen = self._seen[person, int((message.sent_at - first) / 60)]
        return seen.setdefault((message.conversation.room, message.id), len(seen) + 1)


async def accept(request: Request, message: Message) -> None:
    _check_limits(request, message)
    quoted = await _quoted(request, message)
    shown = await decisions.shown_before(request, message.sent_at)
    async with request.change(read=True) as change:
        names = [attachment.name for attachment in message.attachments]
        change.note(
            "request",
            request.speaker.id,
            where=message.conversation,
            text=message.text,
            files=names,
        )
        if await _joins_the_last(request, change, message):
            return
        if decisions.typed(request, change, message, shown):
            return
        if not request.speaker.may_talk:
            raise Refused("You may decide cards, but are not on this bot's list of users.")
        if change.thread.queued >= (most := request.hub.config.limits.queue_length):
            raise Refused(f"{most} messages are queued here already. Send that one again later.")
        where = message.conversation
        background = [] if where.direct else await asides.take(change.tx, where)
        called_in = request.binding.unread and not (where.direct or message.opens_thread)
        input = request.input(
            message.text,
            message_id=message.id,
            attachments=message.attachments,
            background=(*background, *quoted),
            read_earlier=bool(called_in and where.thread and request.link.history),
            opens_thread=message.opens_thread,
            album=message.album,
            may_continue=message.may_continue,
        )
        if not (message.text.strip() or message.attachments):
            input.content = "(They called you without saying anything more.)"
        inputs.enqueue(change, _waiting_for_more(input, message))
        if change.thread.run and change.thread.run.pending:
            request.say(change, "Queued. I will get to it once the waiting card is decided.")


async def is_awaited(
    hub: "ChatService", thread: ChatThread, message: Message, speaker: Speaker
) -> bool:
    """Whether it is the rest of an album or a paste, of which only the start names the bot."""
    async with hub.engine.core(thread.resource_id, thread.scope).change() as change:
        return bool(change.bound and await _unfinished(change, message, speaker))


def _check_limits(request: Request, message: Message) -> None:
    limits = request.hub.config.limits
    over = request.hub.rate.count(request.speaker.id, message) - limits.messages_per_minute
    if over > 0:
        said = f"That is over {limits.messages_per_minute} messages a minute. Until you slow down,"
        raise Refused(f"{said} I ignore them." if over == 1 else "")
    _check_length(request, message.text)
    if any(attachment.size > limits.attachment_bytes for attachment in message.attachments):
        most = f"{limits.attachment_bytes / 2**20:.3g} MB"
        raise Refused(f"I did not take that message: a file in it is over the limit of {most}.")


def _check_length(request: Request, text: str) -> None:
    if len(text) > (most := request.hub.config.limits.message_characters):
        raise Refused(f"That message is over the limit of {most:,} characters. Send it as a file.")


async def _quoted(request: Request, message: Message) -> list[Quote]:
    if not (quoted := message.quoted):
        return []
    author = await request.hub.speaker(request.link, message.conversation.place, quoted.author)
    return [asides.quote(quoted) if author.may_talk or quoted.author.is_bot else _LEFT_OUT]


async def _unfinished(change: UnitOfWork, message: Message, speaker: Speaker) -> Input | None:
    """The input that this message is a further part of."""
    last = await inputs.newest_unread(change)
    if not (last and last.origin and last.not_before):
        return None
    origin = Origin.model_validate(last.origin)
    in_time = origin.may_continue and time.time() < last.not_before
    same_album = message.album and message.album == origin.album
    return last if origin.asker_id == speaker.id and (same_album or in_time) else None


async def _joins_the_last(request: Request, change: UnitOfWork, message: Message) -> bool:
    if not (last := await _unfinished(change, message, request.speaker)):
        return False
    origin = Origin.model_validate(last.origin)
    origin.attachments += message.attachments
    origin.may_continue = message.may_continue
    last.origin = origin.stored()
    last.incomplete |= bool(origin.attachments)
    texts = (last.content, message.text)
    last.content = "\n".join(filter(None, texts)) if message.album else "".join(texts)
    _check_length(request, last.content)
    inputs.replace_newest(change, _waiting_for_more(last, message))
    return True


def _waiting_for_more(input: Input, message: Message) -> Input:
    if message.album or message.may_continue:
        input.not_before = time.time() + _PARTS_WAIT
    return input
