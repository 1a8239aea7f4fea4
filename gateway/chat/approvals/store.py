"""The cards that wait: opened and closed with their calls, found again by id, code or place."""

import secrets
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gateway.chat.approvals import cards
from gateway.chat.approvals.cards import Card
from gateway.chat.conversations.origin import Origin
from gateway.chat.conversations.places import conversation_at
from gateway.chat.port import Conversation
from gateway.controller import permissions
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import ToolSettled
from gateway.controller.records import Call
from gateway.storage import Database

if TYPE_CHECKING:
    from gateway.chat.service import ChatService

REMIND, EXPIRE = "remind", "expire"


@dataclass(frozen=True)
class Waiting:
    """A row of `cards`."""

    id: str
    call_id: str
    conversation: str
    copy: str | None
    copy_place: str | None
    resource_id: str
    scope: str | None
    thread_id: str
    kind: str
    summary: str
    asked_by: str
    since: float

    @property
    def code(self) -> str:
        return self.id[: cards.CODE_LENGTH]


async def find(database: Database, card_id: str) -> Waiting | None:
    row = await database.fetch_one("SELECT * FROM cards WHERE id = ?", card_id)
    return Waiting(**row) if row else None


async def in_room(database: Database, where: Conversation) -> list[Waiting]:
    """The cards of all the room's conversations, and those that are copied to it."""
    sql = """
        SELECT * FROM cards WHERE copy_place = ? OR conversation IN
        (SELECT key FROM conversations WHERE channel = ? AND room = ?) ORDER BY since"""
    return [Waiting(**r) for r in await database.fetch(sql, where.place, where.channel, where.room)]


async def everywhere(database: Database, most: int = 2**31 - 1) -> list[Waiting]:
    rows = await database.fetch("SELECT * FROM cards ORDER BY since LIMIT ?", most)
    return [Waiting(**row) for row in rows]


def open_card(hub: "ChatService", change: UnitOfWork, origin: Origin, call: Call) -> None:
    where, now = origin.conversation, time.time()
    approvals = hub.places.approvals(where.place)
    is_question = call.waits_for == "question"
    copy = None if is_question else _copy_for(hub, where, approvals.notify)
    offers_grant = bool(call.grant) and not approvals.strict
    card = Card(
        id=secrets.token_hex(10),
        sections=_sections(change, call),
        cautions=_cautions(change, call, offers_grant),
        places=[where, copy] if copy else [where],
        asker=origin.asker,
        asker_id=origin.asker_id,
        quorum=approvals.quorum,
        offers_grant=offers_grant,
    )
    change.tx.execute(
        "INSERT INTO cards (id, call_id, conversation, copy, copy_place, resource_id, scope, "
        "thread_id, kind, summary, asked_by, since) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        *(card.id, call.request.id, where.key, copy and copy.key, copy and copy.place),
        *(change.core.resource_id, change.core.scope, change.thread.id, call.waits_for),
        *(cards.summary(call), origin.asker_id, now),
    )
    for kind, after in ((REMIND, approvals.remind_after), (EXPIRE, approvals.expire_after)):
        if after and not is_question:
            hub.timers.set(change.tx, kind, card.id, now + after.total_seconds())
    show(hub, change, card, call)


def show(hub: "ChatService", change: UnitOfWork, card: Card, call: Call) -> None:
    card.keep(call)
    card = _current(hub, card)
    for to in card.places:
        hub.outbox.put(change.tx, card.key, cards.waiting(card, call, to))


def close_card(hub: "ChatService", change: UnitOfWork, call: Call, event: ToolSettled) -> None:
    if not (card := Card.of(call)):
        return
    change.tx.execute("DELETE FROM cards WHERE id = ?", card.id)
    # So that a late press can be told from one on a card that has been lost.
    sql = "INSERT INTO receipts (key, at) VALUES (?, ?) ON CONFLICT DO NOTHING"
    change.tx.execute(sql, card.key, time.time())
    for kind in (REMIND, EXPIRE):
        hub.timers.cancel(change.tx, kind, card.id)
    if call.waits_for == "plan":
        revising = event.outcome == "rejected" and event.reason
        change.thread.notes["plan"] = cards.plan_text(call.request.args) if revising else None
    decider = change.run.notes.get("names", {}).get(event.by, event.by)
    for to in _current(hub, card).places:
        hub.outbox.put(change.tx, card.key, cards.settled(card, event, decider, to))


def _current(hub: "ChatService", card: Card) -> Card:
    return card.model_copy(update={"places": [hub.places.current(to) for to in card.places]})


def _copy_for(hub: "ChatService", where: Conversation, notify: str | None) -> Conversation | None:
    to = hub.places.current(conversation_at(notify)) if notify else None
    return to if to and to.key != where.key and to.channel in hub.links else None


def _sections(change: UnitOfWork, call: Call) -> tuple[str, ...]:
    if call.waits_for == "question":
        return cards.question(call.request.args)
    if call.waits_for == "plan":
        return cards.plan(call.request.args, change.thread.notes.get("plan"))
    return cards.approval(call)


def _cautions(change: UnitOfWork, call: Call, offers_grant: bool) -> tuple[str, ...]:
    planned = call.waits_for == "plan" and call.request.args.get("commands")
    runs_commands = bool(planned) or call.request.name == cards.COMMAND_TOOL
    parent = change.run.find(change.run.parent_id(call) or "")
    return cards.cautions(
        unsandboxed=runs_commands and not change.core.workspace.is_sandboxed,
        subagent=parent.request.args["agent_type"] if parent else None,
        in_doubt=permissions.is_in_doubt(change.thread, call),
        grant=call.grant if offers_grant and call.waits_for == "approval" else None,
    )
