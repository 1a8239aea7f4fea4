"""Reads what is stored of a conversation."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from gateway.chat.approvals import store as cards
from gateway.chat.conversations import store
from gateway.chat.conversations.store import Binding
from gateway.controller.records import ThreadRecord
from gateway.controller.store import message_table, thread_table
from gateway.models.messages import Message
from gateway.storage import Database, Transaction
from gateway.team.activity import store as activity

_PAGE = 200


@dataclass(frozen=True)
class WaitingCard:
    """A card that waits, with the request that it belongs to."""

    code: str
    conversation: str
    thread_id: str
    kind: str
    summary: str
    asked_by: str
    since: float
    name: str  # of whoever asked
    title: str  # of their request


async def waiting_cards(database: Database, limit: int = 2**31 - 1) -> list[WaitingCard]:
    """Those that have waited longest."""
    found = []
    for card in await cards.everywhere(database, limit):
        run = await activity.of_thread(database, card.scope, card.thread_id, newest=True)
        name, title = (run.name or "", run.title or "") if run else ("", "")
        about = (card.kind, card.summary, card.asked_by, card.since, name, title)
        found.append(WaitingCard(card.code, card.conversation, card.thread_id, *about))
    return found


async def idle_since(database: Database, moment: float) -> AsyncIterator[Binding]:
    """Every conversation that nobody has used since that time."""
    last = ""
    while page := await store.idle(database, moment, last, _PAGE):
        for binding in page:
            yield binding
        last = page[-1].id


async def threads(database: Database | Transaction, binding: Binding) -> list[ThreadRecord]:
    """The present thread and those that `/new` left behind, oldest first."""
    found = [
        await thread_table.find(database, id) for id in await store.thread_ids(database, binding)
    ]
    return sorted(filter(None, found), key=lambda thread: thread.created_at)


async def messages(
    database: Database | Transaction, thread: ThreadRecord, first: int = 0
) -> AsyncIterator[Message]:
    """A thread's messages from number `first` on, with one page in memory at a time."""
    # Not up to `thread.length`, which a subagent's thread does not keep.
    while page := await message_table.read(database, thread.id, first, first + _PAGE):
        for message in page:
            yield message
        first += _PAGE


async def exported(database: Database, thread: ThreadRecord) -> AsyncIterator[dict[str, Any]]:
    """A thread's messages as JSON, without what only the model's provider can read."""
    form = TypeAdapter(Message)
    opaque: Any = {"provider": True, "tool_calls": {"__all__": {"provider"}}}
    async for message in messages(database, thread):
        yield form.dump_python(message, mode="json", exclude=opaque)
