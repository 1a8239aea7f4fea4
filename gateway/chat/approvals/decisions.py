"""The ways to decide a card: a button, `/approve` or `/deny`, and typed text."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Literal

from gateway.chat import address, rules
from gateway.chat.approvals import agreement, cards, store
from gateway.chat.approvals.cards import CARD
from gateway.chat.approvals.store import Waiting
from gateway.chat.approvals.votes import NOT_YOURS, OVER, Votes
from gateway.chat.conversations import store as conversations
from gateway.chat.conversations.access import Access
from gateway.chat.conversations.handle import ChannelHandle
from gateway.chat.conversations.sessions import Sessions
from gateway.chat.outbox import store as posts
from gateway.chat.outbox.store import Notice, Outbox, new_key
from gateway.chat.port import Click, Form, Incoming, Message, MessageId, Response
from gateway.chat.request import Refused, Request, request_context
from gateway.controller.core.session_core import SessionCore
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.records import Call
from gateway.controller.store import receipt_table
from gateway.controller.transitions import inputs, runs, suspensions
from gateway.masking import storable
from gateway.storage import Storage

_CODE = re.compile(f"[0-9a-f]{{{cards.CODE_LENGTH}}}")
_VOID = "This card is void: I have no record of it any more. Please ask again."
_FOLLOWS = "see the next message"


def is_about_a_card(click: Click) -> bool:
    """Whether the pressed button is a card's."""
    return click.data.startswith(cards.key_of(""))


class Decisions:
    """Finds the card that a person means, and hands their choice to `Votes`."""

    def __init__(
        self, storage: Storage, access: Access, sessions: Sessions, outbox: Outbox, votes: Votes
    ) -> None:
        self._storage, self._access, self._sessions = storage, access, sessions
        self._outbox, self._votes = outbox, votes

    async def click(self, channel: ChannelHandle, click: Click) -> Response:
        """A press of a card's button, or the form that one opened."""
        _, card_id, choice = [*click.data.split(":", 2), ""][:3]
        row = await store.find(self._storage.database, card_id) if card_id.isalnum() else None
        if not row and click.message:
            await self._take_buttons_off(channel, click, click.message, storable(card_id))
        if not row or click.conversation.place not in (row.place, row.copy_place):
            raise Refused(OVER)
        request = await self._about(channel, click, row)
        if click.message and channel.edits:
            await self._outbox.adopt_twin(click.conversation, cards.key_of(row.id), click.message)
        if choice == "changes" and not (click.text or "").strip():
            if not request.speaker.may_approve:
                raise Refused(NOT_YOURS)
            if click.text is not None:
                raise Refused("That was empty. Say what should change, or press Reject.")
            is_here = click.conversation.key == row.conversation
            how = "Reply to the plan" if is_here else f"Send /deny {row.code}"
            otherwise = f"{how} with what should change."
            return Form("Request changes", "What should change?", click.data, otherwise)
        await self._decide(request, request, row, choice, click.text)
        return None

    async def command(self, request: Request) -> None:
        """`/approve [CODE]` and `/deny [CODE] [reason]`."""
        where, incoming, choice = request.conversation, request.incoming, request.command
        if isinstance(incoming, Click):
            raise Refused(OVER)
        database = self._storage.database
        rows = [row for row in await store.in_room(database, where) if row.kind != "question"]
        own = [row for row in rows if row.conversation == where.key]
        word, reason = [*request.text.split(maxsplit=1), "", ""][:2]
        code = word.strip("`.,:").lower()
        if named := [row for row in rows if row.code == code]:
            if len(named) > 1:
                raise Refused(
                    "Two cards happen to have that code. Press the card's button instead."
                )
            row = named[0]
        elif not rows:
            raise Refused("No card is waiting for approval here.")
        elif len(own) == 1 and (not word or (choice == "deny" and not _CODE.fullmatch(code))):
            row, reason = own[0], request.text
        else:
            codes = " or ".join(row.code for row in (own or rows)[:10])
            raise Refused(f"Say which card: /{choice} {codes}")
        shown_in = next(key for key in row.shown_in if address.place_of(key) == where.place)
        if not await posts.was_shown(database, shown_in, cards.key_of(row.id), incoming.sent_at):
            raise Refused(
                "That did not count: it was sent before the card was shown. Read it first."
            )
        about = await self._about(request.channel, incoming, row)
        await self._decide(request, about, row, choice, reason or None)

    async def awaits(self, incoming: Incoming) -> bool:
        """Whether a card that the author may decide waits here, or its copy does."""
        where = incoming.conversation
        rows = await store.in_room(self._storage.database, where)
        for place in {row.place for row in rows if where.key in row.shown_in}:
            if (await self._access.speaker(where.channel, incoming.author, place)).may_approve:
                return True
        return False

    async def shown_before(self, request: Request, sent_at: float) -> list[str]:
        """The calls whose cards were in the chat before a message was sent at that time."""
        database, here = self._storage.database, request.conversation.key
        return [
            call.request.id
            for call in await self._pending(request.core)
            if (card := CARD.get(call)) and await posts.was_shown(database, here, card.key, sent_at)
        ]

    def typed(
        self, request: Request, change: UnitOfWork, message: Message, shown: Collection[str]
    ) -> Literal["unrelated", "corrects", "taken", "follows"]:
        """Text answers a question, or else turns down what waits, with itself as the reason.

        Returns:
            unrelated: no card is touched.
            corrects: the run has to hear the message, even if it is parked.
            taken: nothing more is to be done with the message.
            follows: the cards are settled and their run ends, so the message starts the next turn.
        """
        text, speaker = message.text.strip(), request.speaker
        seen = [
            (call, card)
            for call_id in shown
            if (call := suspensions.pending(change, call_id)) and (card := CARD.get(call))
        ]
        waiting = [
            (call, card)
            for call, card in seen
            if rules.may_decide(speaker, call.waits_for, card.asker_id)
        ]
        if seen and not waiting:  # an asker who may not decide can still correct the request
            return "corrects" if text and not agreement.is_bare(text) else "unrelated"
        questions = [pair for pair in waiting if pair[0].waits_for == "question"]
        if not ((text and waiting) or (message.attachments and questions)):
            return "unrelated"
        if not (questions or message.attachments) and agreement.is_bare(text):
            how = "Press **Approve** on the card, or send"
            how = how if request.channel.channel.limits.buttons else "Send"
            typed = f"`/approve {waiting[0][1].code}`"
            request.say(
                change, f"A typed reply approves nothing, so I am still waiting. {how} {typed}."
            )
            return "taken"
        # Files and late parts reach the model only in a turn of their own; `/undo` asks no model.
        needs_a_turn = message.may_continue or change.run.input.call
        is_whole = not (message.attachments or (needs_a_turn and speaker.may_talk))
        settled = [call for call, _ in questions[:1] or waiting]
        # A reason that is given to a subagent stays in that subagent's transcript.
        is_passed_on = speaker.may_talk and any(map(change.run.parent_id, settled))
        for call in settled:
            if call.status == "pending":  # refusing one call also stops those behind it
                said = text if is_whole else _FOLLOWS
                self._votes.choose(
                    change, speaker, request.conversation, call.request.id, "deny", said
                )
        options = questions[0][0].request.args.get("options") if questions else None
        if text not in (options or ()):  # the model made its other calls without knowing of this
            runs.cancel_unstarted(change, inputs.OVERTAKEN, sparing_questions=True)
            runs.resume_if_free(change)
        if is_passed_on:
            return "corrects"
        if not is_whole:
            change.run.cursor.last_step = True
        return "taken" if is_whole else "follows"

    async def _about(self, channel: ChannelHandle, incoming: Incoming, row: Waiting) -> Request:
        """The request as the card's own place and session see it, wherever it was made."""
        where = incoming.conversation
        speaker = await self._access.speaker(where.channel, incoming.author, row.place)
        if not (speaker.may_talk or speaker.may_approve):
            raise Refused(NOT_YOURS)
        core = await self._sessions.reopen(row.resource_id, row.scope)
        binding = await conversations.find(self._storage.database, row.conversation)
        if binding:  # only so that `resolve_session` may refuse: the run stays its asker's
            thread = replace(binding, resource_id=row.resource_id, scope=row.scope)
            await self._sessions.open(thread, request_context(where, speaker))
        return Request(incoming, channel, speaker, core, self._outbox)

    async def _decide(
        self, request: Request, about: Request, row: Waiting, choice: str, text: str | None
    ) -> None:
        lapsed: set[str] = set()
        if choice in ("approve", "always") and about.speaker.may_approve:
            for call in await self._pending(about.core):
                if call.request.id == row.call_id and (card := CARD.get(call)):
                    lapsed = await self._votes.lapsed(card)
        async with request.change(about.core.change()) as change:
            where = request.conversation
            self._votes.choose(change, about.speaker, where, row.call_id, choice, text, lapsed)

    async def _pending(self, core: SessionCore) -> list[Call]:
        if self._storage.cluster.is_shared:
            await core.refresh()
        return core.thread.run.pending if core.thread and core.thread.run else []

    async def _take_buttons_off(
        self, channel: ChannelHandle, click: Click, message: MessageId, card_id: str
    ) -> None:
        """Update a pressed card that no longer waits: a duplicate of a settled one, or a lost one.

        A client can forge a button's data, so only an approver's press may declare a card lost.
        """
        where, key = click.conversation, cards.key_of(card_id)
        speaker = await self._access.speaker(where.channel, click.author, where.place)
        if channel.edits and (speaker.may_talk or speaker.may_approve):
            await self._outbox.adopt_twin(where, key, message)
        if speaker.may_approve:
            async with self._storage.database.transaction() as tx:
                if await receipt_table.is_new(tx, key):
                    notice = Notice(to=where, sections=(_VOID,), replaces=message)
                    self._outbox.put(tx, new_key(), notice)
