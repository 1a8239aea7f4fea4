"""Keeps each run's row current, in the transactions that change the run."""

import time
from collections.abc import Callable

from gateway.chat.approvals.cards import clipped
from gateway.chat.conversations.origin import Origin
from gateway.chat.facts import Voted
from gateway.chat.request import NAMES
from gateway.controller import events
from gateway.controller.core.extension import Extension
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import Event, Reason
from gateway.controller.records import Input
from gateway.facts import Fact
from gateway.models.messages import Usage
from gateway.team import audit
from gateway.team.activity import store

_LONGEST_TITLE = 120


class Recorder(Extension):
    """`account_of` gives the place and the day that a scope's use is counted under."""

    def __init__(self, account_of: Callable[[str | None], tuple[str, str]]) -> None:
        self._account_of = account_of

    def on_event(self, change: UnitOfWork, event: Event) -> None:
        """Follow a run as it starts, waits for a card and goes on."""
        match event:
            case events.AgentStart():
                store.start(change.tx, self._row(change))
            case events.ToolApprovalRequired() | events.ToolSuspended():
                store.wait(change.tx, change.run.id, for_approval=_awaits_approval(change))
            case events.ToolSettled():
                _keep_name(change, event.by)
                if not _awaits_approval(change, besides=event.tool_call_id):
                    store.end_wait(change.tx, change.run.id)

    def on_fact(self, change: UnitOfWork, fact: Fact) -> None:
        """Under a quorum, not every voter settles the card."""
        if isinstance(fact, Voted):
            _keep_name(change, fact.by)

    def on_usage(self, change: UnitOfWork, model_id: str, usage: Usage) -> None:
        """Add a model call to its run."""
        run = change.bound and change.bound.run
        store.spend(change.tx, change.core.scope or "", run.id if run else None, usage)

    def on_run_end(self, change: UnitOfWork, reason: Reason) -> None:
        """Note the outcome, and the reason for a failure."""
        store.end(change.tx, change.run.id, reason, audit.failure_of(change, reason))

    def _row(self, change: UnitOfWork) -> store.RunRow:
        input, scope = change.run.input, change.core.scope
        place, day = self._account_of(scope)
        return store.RunRow(
            id=input.id,
            started_at=time.time(),
            day=day,
            place=place,
            scope=scope or "",
            thread_id=change.thread.id,
            first_seq=change.thread.length,
            person=input.author_id,
            name=input.author,
            title=clipped(_title(input), _LONGEST_TITLE),
        )


def _title(input: Input) -> str:
    if not (origin := Origin.of(input)):
        return input.content
    return origin.title or input.content or ", ".join(file.name for file in origin.attachments)


def _awaits_approval(change: UnitOfWork, besides: str = "") -> bool:
    others = (call for call in change.run.pending if call.request.id != besides)
    return any(call.waits_for != "question" for call in others)


def _keep_name(change: UnitOfWork, person: str | None) -> None:
    if person and (name := (NAMES.get(change.run) or {}).get(person)):
        store.name_decider(change.tx, person, name)
