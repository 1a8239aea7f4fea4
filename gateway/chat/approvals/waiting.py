"""The life of a card: opened and closed with its call, recalled and expired by the clock."""

import secrets
import time
import weakref
from collections.abc import Collection

from gateway.chat import address, rules
from gateway.chat.approvals import cards, store
from gateway.chat.approvals.cards import CARD, Card
from gateway.chat.approvals.store import EXPIRE, REMIND, Waiting
from gateway.chat.conversations.access import Access
from gateway.chat.conversations.origin import Origin, origin_of
from gateway.chat.conversations.places import Places
from gateway.chat.conversations.sessions import Sessions
from gateway.chat.markdown import code_span
from gateway.chat.outbox import store as posts
from gateway.chat.outbox.store import Notice, Outbox, new_key
from gateway.chat.port import Conversation, Person
from gateway.chat.request import NAMES
from gateway.controller import permissions
from gateway.controller.core.extension import Extension
from gateway.controller.core.lease import RunLease
from gateway.controller.core.session_core import SessionCore
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import Event, ToolApprovalRequired, ToolSettled, ToolSuspended
from gateway.controller.records import Call, Note
from gateway.controller.store import receipt_table
from gateway.controller.transitions import suspensions
from gateway.storage import Storage, Transaction
from gateway.storage.timers import Timer, Timers

SENT_BACK = Note("sent_back", str)  # on a run: the text of the plan that it is to revise
_RESTORED = "⚠️ A backup was restored. This may have been decided, and have run, since it was made."


class WaitingCards(Extension):
    """Shows a card for each call that waits for a person."""

    def __init__(
        self,
        storage: Storage,
        places: Places,
        access: Access,
        sessions: Sessions,
        outbox: Outbox,
        timers: Timers,
        channels: Collection[str],
    ) -> None:
        self._storage, self._places, self._sessions = storage, places, sessions
        self._outbox, self._timers, self._channels = outbox, timers, channels
        self._access = access
        self._deciders = weakref.WeakKeyDictionary[SessionCore, dict[str, list[Person]] | None]()

    async def begin(self, lease: RunLease) -> None:
        """Find whom the run's cards should call, since nothing can be looked up as they open."""
        self._deciders[lease.core] = None
        if not (origin := origin_of(lease.thread)):
            return
        where = origin.conversation
        approvals = self._places.approvals(where.place)
        if not (origin.asker and lease.run.input.trusted and rules.allows_grants(approvals)):
            channels = {where.channel, address.channel_of(approvals.notify or where.place)}
            self._deciders[lease.core] = {
                channel: await self._access.approvers(channel, where.place, origin.asker_id)
                for channel in channels
            }

    def on_event(self, change: UnitOfWork, event: Event) -> None:
        """Open or close the call's card, in the change that makes it wait or settles it."""
        if not isinstance(event, ToolApprovalRequired | ToolSuspended | ToolSettled):
            return
        if (origin := origin_of(change.bound)) and (call := change.run.find(event.tool_call_id)):
            if isinstance(event, ToolSettled):
                self._close(change, call, event)
            else:
                self._open(change, origin, call)

    def show(self, change: UnitOfWork, card: Card, call: Call) -> None:
        """Keep the card with its call, and bring its posts up to date."""
        CARD.set(call, card)
        for to in card.places:
            self._outbox.put_with_twins(change.tx, card.key, cards.waiting(card, call, to))

    async def on_timer(self, timer: Timer) -> None:
        """Recall a card that still waits, or deny it."""
        if not (row := await store.find(self._storage.database, timer.key)):
            return
        async with (await self._sessions.reopen(row.resource_id, row.scope)).change() as change:
            call = suspensions.pending(change, row.call_id)
            if not (await timer.claim(change.tx) and call and (card := CARD.get(call))):
                return
            if timer.kind == EXPIRE:
                suspensions.refuse(change, call, "It expired: nobody decided in time.")
                return
            text = f"⏰ Card {code_span(card.code)} is still waiting: {code_span(row.summary)}"
            for to in card.places:
                notice = Notice(to=to, sections=(text,), notify=card.calls_on(to))
                self._outbox.put(change.tx, new_key(), notice)

    def _open(self, change: UnitOfWork, origin: Origin, call: Call) -> None:
        where, now = self._places.current(origin.conversation), time.time()
        approvals = self._places.approvals(where.place)
        is_question = call.waits_for == "question"
        copy = None if is_question else self._copy_for(where, approvals.notify)
        offers_grant = bool(call.grant) and rules.allows_grants(approvals)
        card = Card(
            id=secrets.token_hex(10),
            sections=_sections(change, origin, call),
            compact=call.waits_for == "approval",
            cautions=_cautions(change, call, offers_grant=offers_grant),
            places=[where, copy] if copy else [where],
            asker=origin.asker,
            asker_id=origin.asker_id,
            deciders=None if is_question and origin.asker else self._deciders.get(change.core),
            quorum=approvals.quorum,
            offers_grant=offers_grant,
        )
        row = Waiting(
            id=card.id,
            call_id=call.request.id,
            conversation=where.key,
            copy=copy.key if copy else None,
            copy_place=copy.place if copy else None,
            resource_id=change.core.resource_id,
            scope=change.core.scope,
            thread_id=change.thread.id,
            kind=call.waits_for,
            summary=cards.summary(call),
            asked_by=origin.asker_id,
            since=now,
        )
        store.add(change.tx, row)
        for kind, after in ((REMIND, approvals.remind_after), (EXPIRE, approvals.expire_after)):
            if after and not is_question:
                self._timers.set(change.tx, kind, card.id, now + after.total_seconds())
        self.show(change, card, call)

    def _close(self, change: UnitOfWork, call: Call, event: ToolSettled) -> None:
        if not (card := CARD.get(call)):
            return
        store.remove(change.tx, card.id)
        receipt_table.add(change.tx, card.key)  # tells a late press from one on a card that is lost
        if call.waits_for == "plan":
            is_sent_back = event.outcome == "rejected" and event.reason
            SENT_BACK.set(change.run, cards.plan_text(call.request.args) if is_sent_back else "")
        decider = event.by and (NAMES.get(change.run) or {}).get(event.by, event.by)
        for to in card.places:
            self._outbox.put_with_twins(
                change.tx, card.key, cards.settled(card, event, decider, to)
            )

    def _copy_for(self, where: Conversation, notify: str | None) -> Conversation | None:
        if not notify:
            return None
        to = self._places.current(Conversation(*address.destination(notify, where.place)))
        return to if to.key != where.key and to.channel in self._channels else None


async def reopen(tx: Transaction, row: Waiting, call: Call) -> None:
    """After a restore: the card loses its votes, gets a warning and is shown anew.

    The caller stores the call's thread.
    """
    if card := CARD.get(call):
        card.votes, card.voters = {}, {}
        if _RESTORED not in card.cautions:
            card.cautions += (_RESTORED,)
        CARD.set(call, card)
        for key, to in zip(row.shown_in, card.places, strict=True):
            await posts.show_again(tx, key, card.key, cards.waiting(card, call, to))


def _sections(change: UnitOfWork, origin: Origin, call: Call) -> tuple[str, ...]:
    if call.waits_for == "question":
        return cards.question(call.request.args)
    if call.waits_for == "plan":
        previous = SENT_BACK.get(change.run)
        return cards.plan(call.request.args, origin.revises if previous is None else previous)
    return cards.approval(call)


def _cautions(change: UnitOfWork, call: Call, *, offers_grant: bool) -> tuple[str, ...]:
    lists_commands = call.waits_for == "plan" and bool(call.request.args.get("commands"))
    parent = change.run.find(change.run.parent_id(call) or "")
    return cards.cautions(
        call,
        unsandboxed=lists_commands and change.core.workspace.sandbox.mode == "off",
        subagent=parent.request.args["agent_type"] if parent else None,
        in_doubt=permissions.is_in_doubt(change.thread, call),
        offers_grant=offers_grant and call.waits_for == "approval",
    )
