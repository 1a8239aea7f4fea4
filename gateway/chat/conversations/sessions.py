"""Finds a conversation's session, through the program's hooks where it has any."""

import asyncio
import logging
import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from gateway.chat.conversations import store
from gateway.chat.conversations.origin import origin_of
from gateway.chat.conversations.store import Binding
from gateway.chat.port import Command, Conversation, Message
from gateway.chat.settings import ChatSettings, ChatThread
from gateway.context import maybe_await
from gateway.controller.controller import AgentController
from gateway.controller.core.extension import Extension, Halt
from gateway.controller.core.lease import RunLease
from gateway.controller.core.session_core import SessionCore
from gateway.controller.engine import Engine
from gateway.controller.resolving import Overrides, resolving
from gateway.controller.session import session_of
from gateway.controller.transitions import threads
from gateway.storage import StorageError
from gateway.tasks import Tasks

_WARM = 128  # sessions kept in memory between messages
_START_SECONDS = 0.5  # for `on_session_start`, while the platform and its other chats wait

log = logging.getLogger(__name__)


class Declined(Exception):
    """A hook raised, so the message or click is dropped without a word."""


class Sessions(Extension):
    """Opens sessions for people, jobs and timers, and holds their runs until they are set up."""

    def __init__(
        self, hooks: ChatSettings, controller: AgentController, engine: Engine, tasks: Tasks
    ) -> None:
        self._hooks, self._controller, self._engine, self._tasks = hooks, controller, engine, tasks
        self._starts = weakref.WeakKeyDictionary[SessionCore, asyncio.Task[None]]()
        self._warm: OrderedDict[SessionCore, None] = OrderedDict()

    async def propose(self, first: Message | Command) -> Binding:
        """For a new conversation. It is stored along with the effect of its first message."""
        where = first.conversation
        owner = first.author.id if where.direct else where.room
        default = ":".join(filter(None, (where.channel, first.space, owner)))
        binding = Binding(where, default, where.key)
        if hook := self._hooks.resolve_resource_id:
            chosen = await _called("resolve_resource_id", hook, binding, first, default)
            return replace(binding, resource_id=chosen or default)
        return binding

    async def open(
        self, thread: ChatThread, context: Mapping[str, Any]
    ) -> tuple[SessionCore, Overrides]:
        """The session for one person's message or click, and what a run of theirs is given.

        Raises:
            Declined: `resolve_session` has refused them.
        """
        given = Overrides()
        if hook := self._hooks.resolve_session:
            with resolving(thread.scope) as given:
                session = await _called(
                    "resolve_session", hook, self._controller, thread, dict(context)
                )
            if not session:
                raise Declined
            core = self._engine.sessions.core_of(session)
        else:
            core = await self._engine.sessions.open(
                thread.resource_id, thread.scope, request_context=context
            )
        given.request_context |= context
        await threads.ensure(core)
        self._warm[core] = None
        self._warm.move_to_end(core)
        if len(self._warm) > _WARM:
            self._warm.popitem(last=False)
        if (start := self._hooks.on_session_start) and core not in self._starts:
            self._starts[core] = self._tasks.spawn(_start(start, core, thread.conversation))
            await asyncio.wait([self._starts[core]], timeout=_START_SECONDS)
        return core, given

    async def reopen(self, resource_id: str, scope: str | None) -> SessionCore:
        """Open a session for a job or a timer. The hooks are called as for its run's asker."""
        core = self._engine.sessions.core(resource_id, scope)
        if not core.is_open:
            await core.load()
            await self._open_for_the_asker(core)
        return await self._engine.sessions.open(resource_id, scope)

    def stored(self, thread: ChatThread) -> SessionCore:
        """The session's records alone: no hook is called and no workspace is made."""
        return self._engine.sessions.core(thread.resource_id, thread.scope)

    def is_starting(self, core: SessionCore) -> bool:
        """Whether `on_session_start` has yet to return for the session."""
        return core in self._starts and not self._starts[core].done()

    async def restore(self, lease: RunLease) -> Overrides | None:
        """Ask `resolve_session` again for what it gave the run, which only memory held."""
        try:
            return await self._open_for_the_asker(lease.core) if lease.run.input.origin else None
        except Declined:
            raise Halt("I may no longer work on this request.") from None

    async def begin(self, lease: RunLease) -> None:
        """Wait for `on_session_start`, unless the message is a program's, as the hook's own are."""
        if lease.run.input.origin and self.is_starting(lease.core):
            await asyncio.wait([self._starts[lease.core]])

    async def resume(self) -> None:
        """Take up the work that the last process left, side by side so that none is starved."""
        while True:
            try:
                busy = await self._engine.sessions.busy_sessions()
                await asyncio.gather(*(self.wake(*session) for session in busy))
                return
            except StorageError as error:
                log.warning("cannot resume yet: %s", error)
                await asyncio.sleep(1)

    async def wake(self, resource_id: str, scope: str | None) -> None:
        """Have the session's work, if it has any, go on."""
        try:
            async with (await self.reopen(resource_id, scope)).change() as change:
                if change.bound and change.bound.has_work:
                    change.wake()
        except StorageError:
            raise
        except Declined:
            log.info("%s is not resumed: a hook refused", scope)
        except Exception:
            log.exception("cannot resume %s", scope)

    async def _open_for_the_asker(self, core: SessionCore) -> Overrides | None:
        thread = core.thread
        context = thread.run.input.request_context if thread and thread.run else {}
        origin = origin_of(thread)
        if origin and (
            binding := await store.find(self._engine.store.database, origin.conversation.key)
        ):
            binding = replace(binding, resource_id=core.resource_id, scope=core.scope)
            # What JSON could not hold was stored as None, and must not hide the hook's new value.
            given = {name: value for name, value in context.items() if value is not None}
            return (await self.open(binding, given))[1]
        return None


async def _start(hook: Callable[..., object], core: SessionCore, where: Conversation) -> None:
    thread = ChatThread(where, core.resource_id, core.scope, session_of(core).thread.id)
    try:
        await maybe_await(hook(session_of(core), thread))
    except Exception:
        log.exception("on_session_start failed for %s", thread.id)


async def _called(name: str, hook: Callable[..., object], *arguments: object) -> Any:
    try:
        return await maybe_await(hook(*arguments))
    except StorageError:
        raise  # not a refusal: the platform should deliver it again
    except Exception as error:
        level = logging.INFO if isinstance(error, PermissionError) else logging.ERROR
        log.log(level, "%s raised, so a message or click is dropped", name, exc_info=True)
        raise Declined from error
