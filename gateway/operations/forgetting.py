"""Removes a conversation, or one person's part in it, while gateways run.

Each removal is one transaction, under the lock that a session's changes take. A run that is under
way finds its claim gone, and can commit nothing more. Each table's owner removes its own rows.
"""

import asyncio
import math
import time
from dataclasses import dataclass

from gateway.chat.approvals import store as cards
from gateway.chat.conversations import pairing
from gateway.chat.conversations import store as bindings
from gateway.chat.conversations.store import Binding
from gateway.chat.inbound import background
from gateway.chat.outbox import store as posts
from gateway.controller.records import ThreadRecord
from gateway.controller.store import event_table, session_table, thread_table
from gateway.controller.store.store import Store
from gateway.operations import conversations, erasing, turns
from gateway.operations.folders import Folders
from gateway.storage import Storage, Transaction
from gateway.storage.timers import Timers
from gateway.team import audit, schedules
from gateway.team.activity import store as activity
from gateway.team.knowledge import memory_store
from gateway.team.pull_requests import store as pull_requests
from gateway.team.repository import IDLE

CONTROLLER = "threadgate"
# Kinds of timer, which reach a gateway on SQLite where a job or a signal would not. The key of each
# is a session's, and the detail is its conversation's.
WAKE, FORGOTTEN = "wake", "forgotten"


@dataclass(frozen=True)
class Presence:
    """A conversation that holds a person's words."""

    binding: Binding
    is_their_own: bool  # it is their direct chat


class Forgetter:
    """Needs only an open storage, so it works in a gateway and beside one."""

    def __init__(self, storage: Storage, folders: Folders) -> None:
        self._storage, self._folders = storage, folders

    async def conversation(self, binding: Binding, *, idle_since: float | None = None) -> bool:
        """With `idle_since`, only if it has not been used since and has nothing left to do."""
        key, expired = binding.id, idle_since is not None
        keeps_branch = expired and bool(self._folders.checkouts(binding.resource_id, binding.scope))
        async with self._storage.database.transaction() as tx:
            tx.lock(binding.resource_id)
            if not (current := await bindings.find(tx, key)):
                return False
            binding, threads = current, await conversations.threads(tx, current)
            if idle_since is not None and await _is_in_use(tx, binding, threads, idle_since):
                return False
            uploads = await _uploads(tx, threads) if self._folders.shared else []
            for thread in threads:
                await thread_table.erase(tx, thread.id)
            for card in await cards.in_conversation(tx, key):
                cards.forget(tx, card)
            for owner in (posts, background, bindings):
                owner.forget_conversation(tx, key)
            await schedules.forget_conversation(tx, binding.scope)
            activity.forget_conversation(tx, binding.scope)
            pull_requests.forget(tx, binding.scope)
            if not expired:  # a remembered fact is the place's, and outlives an idle thread
                memory_store.forget_conversation(tx, binding.scope)
            audit.forget_conversation(tx, binding.scope, key, "expired" if expired else "asked")
            at_work = any(one.has_work or (one.run and one.run.held) for one in threads)
            session = self._tell_gateways(tx, binding, FORGOTTEN if at_work else "")
            session_table.erase(tx, session)
            if keeps_branch:  # the branch stays, and its files go as an idle checkout's do
                Timers().set(tx, IDLE, session, time.time())
            else:
                Timers().cancel(tx, IDLE, session)
        await asyncio.to_thread(erasing.uploads, self._folders, binding, uploads)
        await asyncio.to_thread(erasing.conversation, self._folders, binding, keep_branch=expired)
        if binding.conversation.channel == "web" and self._folders.web.exists():
            from channels.web.channel import forget

            await forget(self._folders.web, binding.conversation)
        return True

    async def find_person(self, person: str) -> list[Presence]:
        """Reads every conversation, since anybody may be quoted in any of them."""
        database, found = self._storage.database, []
        overheard = await background.conversations_of(database, person)
        async for binding in conversations.idle_since(database, math.inf):
            speakers, where = turns.Speakers(), binding.conversation
            for thread in await conversations.threads(database, binding):
                await speakers.add(database, thread)
            # A card's copy lets somebody be quoted in a direct chat that is not theirs.
            is_own = where.direct and (person in speakers.authors or where.place == person)
            if is_own or person in speakers.authors | speakers.quoted or binding.id in overheard:
                found.append(Presence(binding, is_own))
        return found

    async def person(self, person: str) -> None:
        """Their direct chats go whole. Elsewhere their turns go, and other people's stay."""
        for presence in await self.find_person(person):
            if presence.is_their_own:
                await self.conversation(presence.binding)
            else:
                await self._their_part(person, presence.binding)
        async with self._storage.database.transaction() as tx:
            await schedules.forget_person(tx, person)
            for owner in (background, pairing, activity, memory_store, audit):
                owner.forget_person(tx, person)

    async def _their_part(self, person: str, binding: Binding) -> None:
        removal = turns.Removal(person)
        async with self._storage.database.transaction() as tx:
            tx.lock(binding.resource_id)
            binding = await bindings.find(tx, binding.id) or binding
            for thread in await conversations.threads(tx, binding):
                await removal.apply(tx, thread)
            for card in await cards.in_conversation(tx, binding.id):
                if card.call_id in removal.ids:
                    cards.forget(tx, card)
            await posts.forget_about(tx, binding.id, removal.ids)
            audit.forget_results(tx, binding.scope, removal.answered)
            session = self._tell_gateways(tx, binding, WAKE if removal.interrupted else "")
            event_table.erase_session(tx, session)
        await asyncio.to_thread(erasing.uploads, self._folders, binding, removal.uploads)

    def _tell_gateways(self, tx: Transaction, binding: Binding, timer: str) -> str:
        """Signal that the conversation's session has changed. Returns the session's key."""
        session = session_table.session_key(CONTROLLER, binding.resource_id, binding.scope)
        Store(self._storage, CONTROLLER).signal(tx, session)
        if timer:
            Timers().set(tx, timer, session, time.time(), binding.id)
        return session


async def _is_in_use(
    tx: Transaction, binding: Binding, threads: list[ThreadRecord], since: float
) -> bool:
    """A card that waits belongs to a run, so it counts as one."""
    return bool(
        binding.active_at >= since
        or any(thread.run or thread.queued for thread in threads)
        or await posts.count_due(tx, binding.id)
        or await schedules.of_scope(tx, binding.scope)
    )


async def _uploads(tx: Transaction, threads: list[ThreadRecord]) -> list[str]:
    found = [path for thread in threads if thread.run for path in thread.run.input.uploads]
    for thread in threads:
        for one in (thread, *await thread_table.children(tx, thread.id)):
            async for message in conversations.messages(tx, one):
                found += erasing.files_of(message)
    return found
