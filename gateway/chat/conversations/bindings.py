"""The stored map from a conversation to its session and thread, and the hooks that bend it."""

import asyncio
import logging
import time
import weakref
from collections import OrderedDict
from dataclasses import dataclass, replace
from typing import Any

from gateway.chat.config import ChannelsConfig, ChatThread
from gateway.chat.conversations.access import Speaker
from gateway.chat.conversations.origin import Origin
from gateway.chat.port import Command, Conversation, Message, MessageId
from gateway.context import maybe_await
from gateway.controller.controller import AgentController
from gateway.controller.core.session_core import SessionCore
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.transitions import threads
from gateway.storage import Row, StorageError

_WARM = 128  # sessions kept in memory between messages

log = logging.getLogger(__name__)


class Declined(Exception):
    """A hook raised, so the message or click is dropped without a word."""


@dataclass(frozen=True)
class Binding:
    thread: ChatThread
    unread: bool = True  # what was said there before has yet to be quoted
    stored: bool = False


def request_context(conversation: Conversation, speaker: Speaker) -> dict[str, Any]:
    return {
        "channel": conversation.channel,
        "conversation": conversation.key,
        "place": conversation.place,
        "user": speaker.id,
        "user_id": speaker.person.id,
        "user_name": speaker.name,
    }


def conversation_of(row: Row) -> Conversation:
    return Conversation(row["channel"], row["room"], row["thread"], bool(row["direct"]))


class Bindings:
    def __init__(self, config: ChannelsConfig, controller: AgentController) -> None:
        self._config, self._controller, self._engine = config, controller, controller._engine
        self._started = weakref.WeakKeyDictionary[SessionCore, asyncio.Event]()
        self._warm: OrderedDict[SessionCore, None] = OrderedDict()

    async def find(self, key: str) -> Binding | None:
        sql = "SELECT * FROM conversations WHERE key = ?"
        if not (row := await self._engine.database.fetch_one(sql, key)):
            return None
        thread = ChatThread(
            conversation_of(row), row["resource_id"], row["scope"], row["thread_id"]
        )
        return Binding(thread, bool(row["unread"]), stored=True)

    async def propose(self, first: Message | Command) -> Binding:
        """For a new conversation. It is stored along with the effect of its first message."""
        where = first.conversation
        owner = first.author.id if where.direct else where.room
        default = ":".join(filter(None, (where.channel, first.space, owner)))
        thread = ChatThread(where, default, where.key)
        if hook := self._config.resolve_resource_id:
            chosen = await _called(hook, thread, first, default)
            thread = replace(thread, resource_id=chosen or default)
        return Binding(thread)

    async def session(self, thread: ChatThread, context: dict[str, Any]) -> SessionCore:
        live: SessionCore
        if hook := self._config.resolve_session:
            if not (session := await _called(hook, self._controller, thread, context)):
                raise Declined
            live = session._core
        else:
            live = await self._engine.open(
                thread.resource_id, thread.scope, request_context=context
            )
        await threads.ensure(live)
        self._warm[live] = None
        self._warm.move_to_end(live)
        if len(self._warm) > _WARM:
            self._warm.popitem(last=False)
        await self._start(live, thread.conversation)
        return live

    async def _start(self, live: SessionCore, conversation: Conversation) -> None:
        """Whatever else arrives for the session waits until the hook has returned."""
        if not (hook := self._config.on_session_start):
            return
        if live in self._started:
            await self._started[live].wait()
            return
        self._started[live] = started = asyncio.Event()
        thread = ChatThread(conversation, live.resource_id, live.scope, live.session.thread.id)
        try:
            await maybe_await(hook(live.session, thread))
        except Exception:
            log.exception("on_session_start failed for %s", thread.id)
        finally:
            started.set()

    def store(self, change: UnitOfWork, conversation: Conversation, read: bool = False) -> None:
        """Bind the conversation to the change's session and thread."""
        where, live = conversation, change.core
        change.tx.execute(
            "INSERT INTO conversations (key, channel, room, thread, direct, resource_id, scope, "
            "thread_id, unread, active_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (key) "
            "DO UPDATE SET resource_id = excluded.resource_id, scope = excluded.scope, thread_id = "
            "excluded.thread_id, unread = conversations.unread * excluded.unread, "
            "active_at = excluded.active_at",
            *(where.key, where.channel, where.room, where.thread, int(where.direct)),
            *(live.resource_id, live.scope, change.thread_id, int(not read), time.time()),
        )
        if "origin" not in change.thread.notes:
            change.thread.notes["origin"] = Origin(conversation=where).stored()

    def advance(self, change: UnitOfWork, conversation: Conversation, message: MessageId) -> None:
        sql = "UPDATE conversations SET last_message = ? WHERE key = ?"
        change.tx.execute(sql, message, conversation.key)


async def _called(hook: Any, *arguments: object) -> Any:
    try:
        return await maybe_await(hook(*arguments))
    except StorageError:
        raise  # not a refusal: the platform should deliver it again
    except Exception as error:
        log.info("a hook refused with %s", type(error).__name__)
        raise Declined from error
