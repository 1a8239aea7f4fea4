"""The table `audit`. Each entry commits together with what it records."""

import json
import time
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

from gateway.chat.address import place_of
from gateway.controller import events
from gateway.controller.core.extension import Extension
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import Event, Reason
from gateway.facts import Fact
from gateway.masking import mask, storable
from gateway.storage import Database, Row, Transaction

FIELDS = (
    *("time", "kind", "person", "place", "conversation"),
    *("thread", "run", "call", "name", "outcome", "details"),
)
KINDS = (
    *("request", "command", "card", "vote", "decision", "grant", "revoke"),
    *("tool_start", "tool_end", "run", "mode", "model", "schedule", "member", "forget", "restore"),
    *("network", "setup", "pull_request", "memory"),
)
_ADD = """
    INSERT INTO audit (at, kind, person, place, conversation, thread_id, run_id, call_id, name,
    outcome, details) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"""
_BLANK = "UPDATE audit SET details = NULL WHERE"
_PAGE = 500
_LONGEST_ERROR = 1000


class Audit(Extension):
    """Writes an entry for each event and fact of a session."""

    def on_fact(self, change: UnitOfWork, fact: Fact) -> None:
        """Record a fact. Its own fields become the details."""
        details = fact.details
        if fact.source and fact.source != change.core.scope:
            details["from"] = fact.source  # such as the conversation that has a card's copy
        _add(change, fact.kind, fact.by, details, fact.call_id, fact.name, fact.outcome)

    def on_event(self, change: UnitOfWork, event: Event) -> None:
        """Record cards, decisions, calls, and changes of mode or model."""
        match event:
            case events.CallEvent(tool_call_id=call_id, parent_call_id=parent):
                kind = "tool_start" if isinstance(event, events.ToolStart) else "card"
                details: dict[str, Any] = {"args": event.args} | (
                    {"subagent_call": parent} if parent else {}
                )
                call = change.run.find(call_id)
                if kind == "card" and call and call.pinned is not None:  # more than its arguments
                    details["shown"] = asdict(call.display)
                _add(change, kind, _asker(change), details, call_id, event.tool_name)
            case events.ToolSettled(tool_call_id=call_id, reason=reason):
                name, _ = _request(change, call_id)
                details = {"reason": reason} if reason else {}
                _add(change, "decision", event.by, details, call_id, name, event.outcome)
            case events.ToolEnd():
                _add_end(change, event)
            case events.ModeChanged():
                _add(change, "mode", None, {}, name=event.mode_id)
            case events.ModelChanged():
                _add(change, "model", None, {}, name=event.model_id)

    def on_run_end(self, change: UnitOfWork, reason: Reason) -> None:
        """Record how the run ended."""
        error = failure_of(change, reason)
        _add(change, "run", _asker(change), {"error": error} if error else {}, outcome=reason)


def failure_of(change: UnitOfWork, reason: Reason) -> str | None:
    """Why the run that is ending has failed, if it has."""
    errors = [event.error for event in change.events if isinstance(event, events.Error)]
    return errors[-1][:_LONGEST_ERROR] if errors and reason == "error" else None


def record(
    tx: Transaction, kind: str, *, conversation: str | None = None, name: str, outcome: str
) -> None:
    """Record what the operator did, outside any session."""
    place = conversation and place_of(conversation)
    tx.execute(
        _ADD, time.time(), kind, None, place, conversation, None, None, None, name, outcome, "{}"
    )


def forget_conversation(tx: Transaction, scope: str | None, key: str, why: str) -> None:
    """Take the words out of a conversation's entries, and record that."""
    tx.execute(f"{_BLANK} conversation = ?", scope)
    record(tx, "forget", conversation=scope, name=key, outcome=why)


def forget_person(tx: Transaction, person: str) -> None:
    """Take the words out of a person's entries, and record that."""
    tx.execute(f"{_BLANK} person = ?", person)
    record(tx, "forget", name=person, outcome="asked")


def forget_results(tx: Transaction, scope: str | None, call_ids: Iterable[str]) -> None:
    """Take the words out of these calls' ends, which repeat the reason for a refusal."""
    for call_id in call_ids:
        tx.execute(
            f"{_BLANK} conversation = ? AND call_id = ? AND kind = 'tool_end'", scope, call_id
        )


async def entries(
    database: Database,
    *,
    since: float | None = None,
    until: float | None = None,
    people: Sequence[str] = (),
    places: Sequence[str] = (),
    kinds: Sequence[str] = (),
) -> AsyncIterator[dict[str, Any]]:
    """Oldest first, a page at a time. `details` is None where it has been forgotten."""
    tests: list[tuple[str, Sequence[object]]] = [
        ("at >= ?", [] if since is None else [since]),
        ("at < ?", [] if until is None else [until]),
        (f"person IN ({_marks(people)})", people),
        (f"(place IN ({_marks(places)}) OR conversation IN ({_marks(places)}))", [*places] * 2),
        (f"kind IN ({_marks(kinds)})", kinds),
    ]
    where = "".join(f" AND {test}" for test, given in tests if given)
    values = [value for _, given in tests for value in given]
    sql, last = f"SELECT * FROM audit WHERE id > ?{where} ORDER BY id LIMIT {_PAGE}", 0
    while rows := await database.fetch(sql, last, *values):
        for row in rows:
            yield {
                "time": datetime.fromtimestamp(row["at"], UTC).isoformat(timespec="milliseconds"),
                **{key: row[key] for key in ("kind", "person", "place", "conversation")},
                **{key: row[f"{key}_id"] for key in ("thread", "run", "call")},
                **{key: row[key] for key in ("name", "outcome")},
                "details": row["details"] and json.loads(row["details"]),
            }
        last = rows[-1]["id"]


@dataclass(frozen=True)
class CardEntry:
    """A card that was raised, a vote on it or its decision."""

    at: float
    kind: str
    call_id: str
    person: str | None
    outcome: str | None
    details: dict[str, Any]


async def cards_of_run(database: Database, run_id: str) -> list[CardEntry]:
    """What happened to one run's cards, in order."""
    rows = await database.fetch(
        "SELECT at, kind, call_id, person, outcome, details FROM audit "
        "WHERE run_id = ? AND kind IN ('card', 'vote', 'decision') ORDER BY id",
        run_id,
    )
    return [CardEntry(**{**row, "details": json.loads(row["details"] or "{}")}) for row in rows]


async def pull_requests(database: Database, since: float) -> list[Row]:
    """The `at`, `place`, `conversation`, `name` and `outcome` of each opening and merge since."""
    return await database.scan(
        "SELECT at, place, conversation, name, outcome FROM audit WHERE kind = 'pull_request' "
        "AND at >= ? AND outcome IN ('opened', 'merged') ORDER BY at",
        since,
    )


def _add_end(change: UnitOfWork, event: events.ToolEnd) -> None:
    name, args = _request(change, event.tool_call_id)
    outcomes = {"unknown": event.outcome_unknown, "denied": event.denied, "error": event.is_error}
    outcome = next((word for word, holds in outcomes.items() if holds), "ok")
    # A call that was refused has no `tool_start` to give its arguments.
    details = {} if outcome == "ok" else {"args": args, "error": event.result[-_LONGEST_ERROR:]}
    _add(change, "tool_end", _asker(change), details, event.tool_call_id, name, outcome)


def _add(
    change: UnitOfWork,
    kind: str,
    person: str | None,
    details: Mapping[str, Any],
    call_id: str | None = None,
    name: str | None = None,
    outcome: str | None = None,
) -> None:
    scope, run = change.core.scope, change.bound and change.bound.run
    # A message that arrives during a run is not part of it.
    run_id = run.id if run and kind not in ("request", "command") else None
    change.tx.execute(
        _ADD,
        *(time.time(), kind, person, place_of(scope), scope, change.thread_id, run_id, call_id),
        *(name and storable(name)[:200], outcome, json.dumps(_masked(details), default=str)),
    )


def _asker(change: UnitOfWork) -> str | None:
    return change.run.input.author_id


def _request(change: UnitOfWork, call_id: str) -> tuple[str | None, Mapping[str, Any]]:
    call = change.run.find(call_id)
    return (call.request.name, call.request.args) if call else (None, {})


def _masked(value: Any) -> Any:
    """Mask every string, before JSON's escapes can disguise a secret."""
    if isinstance(value, Mapping):
        return {_masked(key): _masked(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_masked(inner) for inner in value]
    return mask(value) if isinstance(value, str) else value


def _marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))
