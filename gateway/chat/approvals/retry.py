"""A model's outage in chat: one notice while the run waits, then a button to try again."""

import hashlib

from gateway.chat.approvals.terms import RunTerms
from gateway.chat.approvals.votes import PLAN_CARD, Votes
from gateway.chat.conversations.origin import origin_of
from gateway.chat.markdown import escape
from gateway.chat.outbox.store import Notice, Outbox
from gateway.chat.port import Button, Click
from gateway.chat.request import Refused, Request
from gateway.controller.core.extension import Extension
from gateway.controller.core.session_core import SessionCore
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import Event, ModelOutage, Reason
from gateway.controller.records import Run
from gateway.controller.transitions import runs, suspensions

COMMAND = "retry"
_GIVEN_UP = "⚠️ The model still does not answer, so I have stopped trying."
_NOTHING = "There is nothing to retry here: the work has gone on, or a later request replaced it."


class Retries(Extension):
    """Retrying keeps the queue, and the approval for as long as its approvers have their rights."""

    def __init__(self, outbox: Outbox, terms: RunTerms, votes: Votes) -> None:
        self._outbox, self._terms, self._votes = outbox, terms, votes

    def on_event(self, change: UnitOfWork, event: Event) -> None:
        """Report the start of an outage, and the end of the wait."""
        if not (isinstance(event, ModelOutage) and (origin := origin_of(change.bound))):
            return
        error = escape(event.error[:1000])
        if event.retry_at is None:
            notice = Notice(
                to=origin.conversation,
                sections=(f"{_GIVEN_UP} {error}",),
                buttons=(Button("Retry", _key(change.run), "primary"),),
                without_buttons=f"Send `/{COMMAND}` to try again.",
                notify=None if origin.conversation.direct else origin.asker,
                final=False,
            )
            self._outbox.put(change.tx, _key(change.run), notice)
        elif event.attempt == 1:
            waiting = "I will keep trying. A new message makes me try again at once."
            self._outbox.reply(change, f"⚠️ {error}\n\n{waiting}")

    def on_run_end(self, change: UnitOfWork, reason: Reason) -> None:
        """A later request, or `/stop`, voids the button."""
        if change.run.is_stalled:
            self._settle(change, "⏹️ Cancelled")

    async def command(self, request: Request) -> None:
        """The Retry button, and `/retry`."""
        await request.core.refresh()
        seen = request.core.thread and request.core.thread.run
        still_holds = not (seen and seen.is_stalled) or await self._still_holds(request.core, seen)
        async with request.change() as change:
            run, incoming, speaker = change.thread.run, request.incoming, request.speaker
            if not (run and seen and run.is_stalled and run.id == seen.id):
                raise Refused(_NOTHING)
            if isinstance(incoming, Click) and incoming.data != _key(run):
                raise Refused(_NOTHING)
            if not self._terms.may_steer(run, speaker):
                raise Refused("Only the person who asked, or an approver, can retry.")
            runs.retry(change)
            verdict = f"🔁 Retried by {escape(speaker.name)}"
            if not still_holds:
                planning = self._terms.planning_mode(request.conversation.place)
                suspensions.withdraw_approval(change, planning)
                verdict += ". The approval no longer holds, so changes need a new plan."
            self._settle(change, verdict)

    async def _still_holds(self, core: SessionCore, run: Run) -> bool:
        """A run has its tools from an approved plan, or else from its asker's own rights."""
        if card := PLAN_CARD.get(run):
            return await self._votes.still_holds(card)
        return await self._terms.may_keep_mode(core, run)

    def _settle(self, change: UnitOfWork, verdict: str) -> None:
        if origin := origin_of(change.bound):
            notice = Notice(to=origin.conversation, sections=(_GIVEN_UP,), footer=verdict)
            self._outbox.put(change.tx, _key(change.run), notice)


def _key(run: Run) -> str:
    """The key of the notice, and its button's data. A program's run ids may be of any length."""
    return f"{COMMAND}:{hashlib.sha256(run.id.encode()).hexdigest()[:24]}"
