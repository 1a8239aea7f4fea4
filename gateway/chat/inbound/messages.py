"""What a message for the agent does: it completes the last one, answers a card, or is queued."""

import time
from collections import defaultdict
from typing import Any

from gateway.chat.approvals.decisions import Decisions
from gateway.chat.approvals.terms import RunTerms, redirectors_of
from gateway.chat.approvals.waiting import SENT_BACK
from gateway.chat.conversations.access import Access
from gateway.chat.conversations.origin import Origin
from gateway.chat.conversations.sessions import Sessions
from gateway.chat.conversations.store import Binding
from gateway.chat.facts import Requested
from gateway.chat.inbound import background, signs
from gateway.chat.inbound.references import Gathered, References
from gateway.chat.policy import ChatLimits
from gateway.chat.port import Conversation, Message
from gateway.chat.request import Refused, Request
from gateway.chat.rules import Speaker
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.records import Input, Run
from gateway.controller.transitions import inputs, runs

_PARTS_WAIT = 1.0  # seconds for the rest of an album, a split paste or several forwards
_FORWARD_WAIT = 0.1  # seconds for a forward, where a client sends the comment on it first
_LATE_FORWARD = 1.0  # seconds more in which a forward still belongs to that comment


class _Rate:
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


class Messages:
    """Takes in the messages that are for the agent and are no command."""

    def __init__(
        self,
        limits: ChatLimits,
        access: Access,
        sessions: Sessions,
        decisions: Decisions,
        terms: RunTerms,
        signs: signs.Signs,
    ) -> None:
        self._limits, self._references = limits, References(access)
        self._sessions, self._decisions = sessions, decisions
        self._terms, self._signs, self._rate = terms, signs, _Rate()

    async def accept(self, request: Request, message: Message, binding: Binding) -> None:
        """Store the message's effect.

        Raises:
            Refused: it is past a limit, or its author may start no turn.
        """
        where, speaker = message.conversation, request.speaker
        number = self._rate.count(speaker.id, message)
        self._check_limits(number, message)
        pointed_at = await self._references.shown_in(message)
        shown = await self._decisions.shown_before(request, message.sent_at)
        async with request.change(read=True) as change:
            files = tuple(attachment.name for attachment in message.attachments)
            change.record(
                Requested(by=speaker.id, source=where.key, text=message.text, files=files)
            )
            if await self._joins_the_last(change, message, speaker, pointed_at):
                return
            if (effect := self._decisions.typed(request, change, message, shown)) == "taken":
                return
            if not speaker.may_talk:
                raise Refused("You may decide cards, but are not on this bot's list of users.")
            if change.thread.queued >= (limit := self._limits.queue_length):
                raise Refused(
                    f"{limit} messages are queued here already. Send that one again later."
                )
            if comment := _comment_being_answered(change, message, speaker):
                # The comment stays in the transcript, so the forward's own run answers both.
                runs.abort(change, "The rest of the request has arrived.")
            called_in = binding.unread and not message.opens_thread
            input = request.input(
                change,
                message.text,
                message_id=message.id,
                attachments=message.attachments,
                read_earlier=bool(called_in and where.thread and request.channel.history),
                overheard=comment.overheard if comment else not (where.direct or message.to_bot),
                opens_thread=message.opens_thread,
                album=message.album,
                may_continue=message.may_continue,
                forwarded=message.forwarded,
                **(_handed_on(change.run) if effect == "follows" else {}),
            )
            asides = Gathered()
            for excerpt in [] if where.direct else await background.take(change.tx, where):
                asides.add(excerpt)
            _add_background(input, asides)
            _add_background(input, pointed_at)
            # An incomplete input joins the transcript only after `on_session_start` has returned.
            input.incomplete |= self._sessions.is_starting(request.core)
            if not (message.text.strip() or message.attachments):
                input.content = "(They called you without saying anything more.)"
            _wait_for_more(input, message, opens_exchange=number == 1)
            self._hand_over(change, input, speaker, where, corrects=effect == "corrects")

    async def is_awaited(self, binding: Binding, message: Message, speaker: Speaker) -> bool:
        """Whether the message is a further part of a request whose first part named the bot."""
        async with self._sessions.stored(binding).change() as change:
            if not change.bound:
                return False
            return bool(
                await _unfinished(change, message, speaker)
                or _comment_being_answered(change, message, speaker)
            )

    def _hand_over(
        self,
        change: UnitOfWork,
        input: Input,
        speaker: Speaker,
        where: Conversation,
        *,
        corrects: bool,
    ) -> None:
        """The work under way hears its asker and approvers. Other messages wait for their turn.

        A parked run hears only a message that `corrects` it, since hearing cancels its cards.
        """
        run = change.thread.run
        is_ending = run and (run.cursor.last_step or run.input.call)
        listens = run and not is_ending and (corrects or run.status != "parked")
        if run and listens and self._terms.may_steer(run, speaker):
            plan_in = self._terms.redirect(change, speaker, where.place)
            inputs.interject(change, input, replan_in=plan_in)
            self._signs.give(change, where, signs.HEARD_ANEW if plan_in else signs.HEARD)
            return
        inputs.enqueue(change, input)
        if run and change.thread.run is run and (run.pending or not is_ending):
            self._signs.give(change, where, signs.BEHIND_A_CARD if run.pending else signs.QUEUED)

    def _check_limits(self, number_in_minute: int, message: Message) -> None:
        limits = self._limits
        if (over := number_in_minute - limits.messages_per_minute) > 0:
            said = f"That is over {limits.messages_per_minute} messages a minute."
            raise Refused(f"{said} Until you slow down, I ignore them." if over == 1 else "")
        self._check_length(message.text)
        if any(attachment.size > limits.attachment_bytes for attachment in message.attachments):
            size = f"{limits.attachment_bytes / 2**20:.3g} MB"
            raise Refused(f"I did not take that message: a file in it is over the limit of {size}.")

    def _check_length(self, text: str) -> None:
        if len(text) > (limit := self._limits.message_characters):
            raise Refused(
                f"That message is over the limit of {limit:,} characters. Send it as a file."
            )

    async def _joins_the_last(
        self, change: UnitOfWork, message: Message, speaker: Speaker, pointed_at: Gathered
    ) -> bool:
        if not (last := await _unfinished(change, message, speaker)):
            return False
        origin = Origin.model_validate(last.origin)
        origin.attachments += message.attachments
        is_split = origin.may_continue and not (message.album or message.forwarded)
        origin.may_continue, origin.forwarded = message.may_continue, message.forwarded
        last.origin = origin.stored()
        last.incomplete |= bool(origin.attachments)
        texts = (last.content, message.text)
        last.content = "".join(texts) if is_split else "\n".join(filter(None, texts))
        # The parts of a paste or an album all reply to the same message, which is quoted once.
        if not (is_split or message.album):
            _add_background(last, pointed_at)
        self._check_length(last.content)
        _wait_for_more(last, message)
        inputs.replace_newest(change, last)
        return True


async def _unfinished(change: UnitOfWork, message: Message, speaker: Speaker) -> Input | None:
    """The input that this message is a further part of."""
    last = await inputs.newest_unread(change)
    if not (last and last.not_before and (origin := Origin.of(last))):
        return None
    belongs = origin.may_continue or origin.forwarded or message.forwarded
    in_time = belongs and time.time() < last.not_before + _LATE_FORWARD * message.forwarded
    same_album = message.album and message.album == origin.album
    return last if origin.asker_id == speaker.id and (same_album or in_time) else None


def _comment_being_answered(
    change: UnitOfWork, message: Message, speaker: Speaker
) -> Origin | None:
    """The origin of this forward's comment, if the model has that and has yet to answer it."""
    run = change.thread.run
    if not (message.forwarded and run and run.told) or run.cursor.steps or change.thread.queued:
        return None
    origin, in_time = Origin.of(run.input), time.time() < run.input.not_before + _LATE_FORWARD
    is_plain = origin and not (origin.revises or origin.shaped_by)  # it carries on no other run
    return origin if origin and is_plain and in_time and origin.asker_id == speaker.id else None


def _handed_on(run: Run) -> dict[str, Any]:
    """The fields of `Origin` by which the next turn carries on a run that makes way for it."""
    origin = Origin.of(run.input)
    askers = [origin.asker_id] if origin and origin.asker else []
    return {"revises": SENT_BACK.get(run), "shaped_by": sorted({*askers, *redirectors_of(run)})}


def _add_background(input: Input, found: Gathered) -> None:
    if found.quotes or found.links or found.unnamed:
        found.note_in(origin := Origin.model_validate(input.origin))
        input.origin = origin.stored()
        input.background += tuple(found.quotes)
        input.incomplete |= origin.has_more_to_fetch


def _wait_for_more(input: Input, message: Message, *, opens_exchange: bool = False) -> None:
    """Delay the input's run while a further part of the message may arrive.

    A forward that is not waited for still joins its comment, but wastes a model call. Forwarding
    begins in another chat, so waiting for one pays only at the start of an exchange.
    """
    if message.album or message.may_continue or message.forwarded:
        input.not_before = time.time() + _PARTS_WAIT
    elif message.may_introduce:
        input.not_before = time.time() + (_FORWARD_WAIT if opens_exchange else 0)
