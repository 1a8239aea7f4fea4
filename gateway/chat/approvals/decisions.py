"""How a card is decided: by a button, a command, typed text or the clock. One rule for them all."""

import asyncio
import re
import time
from collections.abc import Collection
from typing import TYPE_CHECKING

from gateway.chat.approvals import cards
from gateway.chat.approvals import store as waiting
from gateway.chat.approvals.cards import Card
from gateway.chat.approvals.store import Waiting
from gateway.chat.config import ChatThread
from gateway.chat.conversations.access import Speaker
from gateway.chat.conversations.bindings import Binding, request_context
from gateway.chat.conversations.handle import ChannelHandle
from gateway.chat.conversations.places import place_of
from gateway.chat.markdown import code_span
from gateway.chat.outbox.store import Notice, new_key
from gateway.chat.port import Click, Command, Form, Message, MessageId, Response
from gateway.chat.request import Refused, Request
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.records import Call
from gateway.controller.store import receipt_table
from gateway.controller.transitions import suspensions
from gateway.masking import storable
from gateway.storage.timers import Timer

if TYPE_CHECKING:
    from gateway.chat.service import ChatService

_CODE = re.compile(f"[0-9a-f]{{{cards.CODE_LENGTH}}}")
_OVER = "That card is no longer waiting: it was decided or cancelled."
_VOID = "This card is void: I have no record of it any more. Please ask again."
_FOLLOWS = "see the next message"
_NOT_YOURS = "That did not count: only an approver can decide this card."


def is_about_a_card(click: Click) -> bool:
    return click.data.startswith(f"{cards.PREFIX}:")


async def click(hub: "ChatService", link: ChannelHandle, click: Click) -> Response:
    _, card_id, choice = [*click.data.split(":", 2), ""][:3]
    row = await waiting.find(hub.database, card_id) if card_id.isalnum() else None
    if not row and click.message:
        await _void(hub, link, click, click.message, card_id)
    if not row or click.conversation.place not in (place_of(row.conversation), row.copy_place):
        raise Refused(_OVER)
    request = await _about(hub, link, click, row)
    if choice == "changes" and not (click.text or "").strip():
        if not request.speaker.may_approve:
            raise Refused(_NOT_YOURS)
        if click.text is not None:
            raise Refused("That was empty. Say what should change, or press Reject.")
        is_here = click.conversation.key == row.conversation
        how = "Reply to the plan" if is_here else f"Send /deny {row.code}"
        otherwise = f"{how} with what should change."
        return Form("Request changes", "What should change?", click.data, otherwise)
    async with request.change() as change:
        _decide(request, change, row.call_id, choice, click.text)
    return None


async def command(request: Request, choice: str) -> None:
    """`/approve [CODE]` and `/deny [CODE] [reason]`."""
    hub, where, incoming = request.hub, request.conversation, request.incoming
    if isinstance(incoming, Click):
        raise Refused(_OVER)
    rows = [row for row in await waiting.in_room(hub.database, where) if row.kind != "question"]
    own = [row for row in rows if row.conversation == where.key]
    word, reason = [*request.text.split(maxsplit=1), "", ""][:2]
    code = word.strip("`.,:").lower()
    if named := [row for row in rows if row.code == code]:
        if len(named) > 1:
            raise Refused("Two cards happen to have that code. Press the card's button instead.")
        row = named[0]
    elif not rows:
        raise Refused("No card is waiting for approval here.")
    elif len(own) == 1 and (not word or (choice == "deny" and not _CODE.fullmatch(code))):
        row, reason = own[0], request.text
    else:
        codes = " or ".join(row.code for row in (own or rows)[:10])
        raise Refused(f"Say which card: /{choice} {codes}")
    shown_in = row.conversation if place_of(row.conversation) == where.place else row.copy or ""
    if not await _was_shown(hub, shown_in, row.id, incoming.sent_at):
        raise Refused("That did not count: it was sent before the card was shown. Read it first.")
    about = await _about(hub, request.link, incoming, row)
    async with request.change(about.live.change()) as change:
        _decide(about, change, row.call_id, choice, reason or None)


async def awaits(
    hub: "ChatService", link: ChannelHandle, incoming: Message | Command | Click
) -> bool:
    """Whether a card that the author may decide waits here, or its copy does."""
    where = incoming.conversation
    rows = await waiting.in_room(hub.database, where)
    for place in {place_of(r.conversation) for r in rows if where.key in (r.conversation, r.copy)}:
        if (await hub.speaker(link, place, incoming.author)).may_approve:
            return True
    return False


async def shown_before(request: Request, sent_at: float) -> Collection[str]:
    """The calls whose cards somebody could have read before they sent a message at that time."""
    if request.hub.engine.cluster.is_shared:
        await request.live.refresh()
    thread = request.live.thread
    pending = thread.run.pending if thread and thread.run else []
    return [
        call.request.id
        for call in pending
        if (card := Card.of(call))
        and await _was_shown(request.hub, request.conversation.key, card.id, sent_at)
    ]


def typed(request: Request, change: UnitOfWork, message: Message, shown: Collection[str]) -> bool:
    """Text answers a question, or else turns down what waits, with itself as the reason.

    True if nothing more is to be done with the message.
    """
    text = message.text.strip()
    calls = [call for call_id in shown if (call := suspensions.pending(change, call_id))]
    calls = [call for call in calls if _is_entitled(request.speaker, call)]
    questions = [call for call in calls if call.waits_for == "question"]
    if not ((text and calls) or (message.attachments and questions)):
        return False
    # Files and late parts reach the model only in a turn of their own; an `/undo` asks no model.
    needs_a_turn = message.may_continue or change.run.input.call
    is_whole = not (message.attachments or (needs_a_turn and request.speaker.may_talk))
    for call in questions[:1] or calls:
        _decide(request, change, call.request.id, "deny", text if is_whole else _FOLLOWS)
    if not is_whole:
        change.run.cursor.last_step = True  # this run makes way
    return is_whole


async def remind(hub: "ChatService", timer: Timer) -> None:
    if not (row := await waiting.find(hub.database, timer.key)):
        return
    async with (await hub.session_of(row.resource_id, row.scope)).change() as change:
        call = suspensions.pending(change, row.call_id)
        if await timer.claim(change.tx) and call and (card := Card.of(call)):
            text = f"⏰ Card {code_span(card.code)} is still waiting: {code_span(row.summary)}"
            for to in map(hub.places.current, card.places):
                notify = card.asker if to.key == row.conversation and not to.direct else None
                hub.outbox.put(change.tx, new_key(), Notice(to=to, sections=(text,), notify=notify))


async def expire(hub: "ChatService", timer: Timer) -> None:
    if not (row := await waiting.find(hub.database, timer.key)):
        return
    async with (await hub.session_of(row.resource_id, row.scope)).change() as change:
        if await timer.claim(change.tx) and (call := suspensions.pending(change, row.call_id)):
            suspensions.refuse(change, call, "It expired: nobody decided in time.")


async def _void(
    hub: "ChatService", link: ChannelHandle, click: Click, message: MessageId, card_id: str
) -> None:
    """Take the buttons off a card that was never settled and is not on record either.

    A client can forge a button's data, so only an approver's press may change a post.
    """
    where = click.conversation
    if (await hub.speaker(link, where.place, click.author)).may_approve:
        async with hub.database.transaction() as tx:
            if await receipt_table.is_new(tx, f"{cards.PREFIX}:{storable(card_id)}"):
                notice = Notice(to=where, sections=(_VOID,), replaces=message)
                hub.outbox.put(tx, new_key(), notice)


async def _about(
    hub: "ChatService", link: ChannelHandle, incoming: Message | Command | Click, row: Waiting
) -> Request:
    """The request as the card's own place and session see it, wherever it was made."""
    speaker = await hub.speaker(link, place_of(row.conversation), incoming.author)
    if not (speaker.may_talk or speaker.may_approve):
        raise Refused(_NOT_YOURS)
    where = incoming.conversation
    binding = await hub.bindings.find(row.conversation) or Binding(
        ChatThread(where, row.resource_id, row.scope, row.thread_id)
    )
    live = await hub.bindings.session(binding.thread, request_context(where, speaker))
    return Request(hub, link, incoming, speaker, binding, live)


def _decide(
    request: Request, change: UnitOfWork, call_id: str, choice: str, text: str | None
) -> None:
    speaker = request.speaker
    call = suspensions.pending(change, call_id)
    if not (call and (card := Card.of(call))):
        raise Refused(_OVER)
    if not _is_entitled(speaker, call):
        raise Refused(_NOT_YOURS)
    change.run.notes.setdefault("names", {})[speaker.id] = speaker.name
    if call.waits_for == "question":
        options = dict(enumerate(call.request.args.get("options") or ()))
        if (answer := options.get(int(choice)) if choice.isdecimal() else text) is None:
            raise Refused("That is not one of the choices.")
        suspensions.answer(change, call, answer, speaker.id)
        return
    if choice not in ("approve", "always", "deny", "changes"):
        raise Refused("That is not one of the choices.")
    where = request.conversation
    change.note("vote", speaker.id, where=where, tool_call_id=call_id, choice=choice)
    if call.root and call.root != str(change.core.workspace.root):
        suspensions.refuse(change, call, "The card is void: it was made for another workspace.")
    elif choice in ("approve", "always"):
        _approve(request, change, call, card, always=choice == "always")
    elif call.waits_for == "plan":
        suspensions.reject_plan(change, call, speaker.id, text)
    else:
        suspensions.decide(change, call, "decline", speaker.id, text)


def _approve(request: Request, change: UnitOfWork, call: Call, card: Card, *, always: bool) -> None:
    hub, speaker = request.hub, request.speaker
    # The rules as they are now: tightening them also covers the cards that already wait.
    approvals = hub.places.approvals(card.places[0].place)
    human, asker = hub.access.human(speaker.id), hub.access.human(card.asker_id)
    if not approvals.self_approval:
        if human == asker:
            raise Refused("That did not count: you asked for this, so someone else must approve.")
        card.votes = {id: name for id, name in card.votes.items() if hub.access.human(id) != asker}
    voters = {hub.access.human(id) for id in card.votes}
    if human in voters and len(voters) < approvals.quorum:
        raise Refused("You have approved this already. It needs someone else as well.")
    card.votes[speaker.id], card.quorum = speaker.name, approvals.quorum
    if len(voters | {human}) < approvals.quorum:
        waiting.show(hub, change, card, call)
        return
    card.keep(call)
    change.run.notes.setdefault("approvers", {}).update(card.votes)
    if call.waits_for == "plan":
        suspensions.approve_plan(change, call, speaker.id)
    elif always and card.offers_grant and not approvals.strict:
        suspensions.decide(change, call, "always_allow", speaker.id, "always, in this thread")
    else:
        suspensions.decide(change, call, "approve", speaker.id)


def _is_entitled(speaker: Speaker, call: Call) -> bool:
    """Approvers decide. A question grants nothing, so the person it is for may answer it too."""
    card = Card.of(call)
    own_question = call.waits_for == "question" and card is not None and card.asker_id == speaker.id
    return speaker.may_approve or own_question


async def _was_shown(hub: "ChatService", conversation: str, card_id: str, sent_at: float) -> bool:
    sql = "SELECT shown, shown_at FROM posts WHERE conversation = ? AND key = ?"
    # A card can be on people's screens a moment before the platform has told us so.
    deadline = time.monotonic() + 1
    while row := await hub.database.fetch_one(sql, conversation, f"{cards.PREFIX}:{card_id}"):
        if row["shown_at"] is not None:
            coarse = 1 if float(sent_at).is_integer() else 0.001  # some clocks give whole seconds
            return bool(row["shown_at"] < sent_at + coarse)
        if row["shown"] == "{}" or time.monotonic() > deadline:
            break
        await asyncio.sleep(0.05)
    return False
