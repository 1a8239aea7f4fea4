"""Reads what is stored of a conversation."""

from collections.abc import AsyncIterator
from typing import Any

from pydantic import TypeAdapter

from gateway.chat.conversations import store
from gateway.chat.conversations.store import Binding
from gateway.controller.records import ThreadRecord
from gateway.controller.store import message_table, thread_table
from gateway.models.messages import Message
from gateway.storage import Database, Transaction

_PAGE = 200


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
    database: Database | Transaction, thread: ThreadRecord
) -> AsyncIterator[Message]:
    """A thread's messages, with one page in memory at a time."""
    for start in range(0, thread.length, _PAGE):
        for message in await message_table.read(database, thread.id, start, start + _PAGE):
            yield message


async def exported(database: Database, thread: ThreadRecord) -> AsyncIterator[dict[str, Any]]:
    """A thread's messages as JSON, without what only the model's provider can read."""
    form = TypeAdapter(Message)
    opaque: Any = {"provider": True, "tool_calls": {"__all__": {"provider"}}}
    async for message in messages(database, thread):
        yield form.dump_python(message, mode="json", exclude=opaque)
