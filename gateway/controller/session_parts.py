"""The parts of a session that have a name of their own: `session.thread`, `session.mode`, ..."""

import asyncio
import builtins
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, get_args, overload

from pydantic import BaseModel

from gateway.context import maybe_await
from gateway.controller import permissions
from gateway.controller.core.session_core import SessionCore
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import StateChanged
from gateway.controller.records import Policy, Rules, Terms
from gateway.controller.store import message_table, thread_table
from gateway.controller.transitions import runs, suspensions, threads
from gateway.controller.transitions.threads import Thread
from gateway.memory.settings import ROLES
from gateway.models.catalogue import model_id_of
from gateway.models.messages import Message
from gateway.tools.tool import Category

Opener = Callable[[str, str | None], Awaitable[SessionCore]]
Schema = TypeVar("Schema", bound=BaseModel)

# The `state.update` whose function this code runs in, also from a task that the function started.
_update: ContextVar[object] = ContextVar("update", default=None)


class SessionPart:
    """What a session and its parts share: the ways to begin a unit of work."""

    def __init__(self, core: SessionCore, reopen: Opener) -> None:
        self._core, self._reopen = core, reopen

    async def _opened(self) -> SessionCore:
        """A session that outlived `aclose` works again after the next `init`."""
        core = self._core
        core.presence.check_open()
        return core if core.is_open else await self._reopen(core.resource_id, core.scope)

    @asynccontextmanager
    async def _change(self) -> AsyncIterator[UnitOfWork]:
        async with (await self._opened()).change() as change:
            yield change

    @asynccontextmanager
    async def _on_thread(self) -> AsyncIterator[UnitOfWork]:
        """A change that needs a thread, which an unbound session is first given."""
        while True:
            await threads.ensure(core := await self._opened())
            async with core.change() as change:
                if change.bound:  # else it has just been deleted, here or in another process
                    yield change
                    return

    @asynccontextmanager
    async def _moving(self, thread_id: str | None) -> AsyncIterator[UnitOfWork]:
        core = await self._opened()
        async with core.binding, threads.moving(core, thread_id) as change:
            yield change


class SessionThread(SessionPart):
    """`session.thread`: the threads of the session's resource."""

    @property
    def id(self) -> str | None:
        """The id of the bound thread, if there is one."""
        return self._core.thread.id if self._core.thread else None

    async def create(self, title: str | None = None, id: str | None = None) -> Thread:
        """Make a thread and bind it. Raises `ValueError` if the id is taken."""
        thread_id = id or await threads.unused_id(await self._opened())
        async with self._moving(thread_id) as change:
            if await thread_table.find(change.tx, thread_id):
                raise ValueError(f"the thread id {thread_id!r} is taken")
            return Thread.of(threads.create(change, thread_id, title))

    async def switch(self, id: str) -> Thread:
        """Bind another of the resource's threads. Raises `ThreadNotFound`."""
        async with self._change() as change:  # before its lock is asked for
            await threads.owned(change, id)
        async with self._moving(id) as change:
            threads.switch(change, await threads.owned(change, id))
            return Thread.of(change.thread)

    async def clone(self, id: str | None = None) -> Thread:
        """Bind a copy of a thread, by default of the bound one, with its messages and mode."""
        thread_id = await threads.unused_id(await self._opened())
        async with self._moving(thread_id) as change:
            return Thread.of(threads.clone(change, await threads.owned(change, id), thread_id))

    async def rename(self, title: str) -> None:
        """Give the bound thread a title."""
        async with self._change() as change:
            (await threads.owned(change, None)).title = title

    async def delete(self, id: str | None = None) -> None:
        """Delete a thread, by default the bound one, and abort its run."""
        async with self._moving(None) as change:
            await threads.delete(change, await threads.owned(change, id, hidden=True))

    async def messages(
        self, id: str | None = None, limit: int | None = None
    ) -> builtins.list[Message]:
        """Oldest first; with `limit`, only the newest so many."""
        if limit is not None and limit < 0:
            raise ValueError("limit cannot be negative")
        if id is None and not self._core.thread:
            return []
        async with self._change() as change:
            thread = await threads.owned(change, id, hidden=True)
            return await message_table.newest(change.tx, thread.id, limit)

    async def list(
        self, all_resources: bool = False, include_forks: bool = False
    ) -> builtins.list[Thread]:
        """The resource's threads, newest first."""
        resource_id = None if all_resources else self._core.resource_id
        return await threads.listing(
            (await self._opened()).store.database, resource_id, include_forks
        )


class SessionMode(SessionPart):
    """`session.mode`: the mode of the bound thread."""

    def get(self) -> str:
        """The id of the current mode."""
        return self._core.mode_of(self._core.thread).id

    async def switch(self, mode_id: str) -> None:
        """Enter a mode, from the next model call on. Raises `ValueError` if it is unknown."""
        mode = self._core.definition.modes[mode_id]
        async with self._on_thread() as change:
            runs.enter_mode(change, mode)


class SessionModel(SessionPart):
    """`session.model`: the model of the bound thread's current mode."""

    def get(self) -> str | None:
        """The model's id, or None if no model is set."""
        core = self._core
        model = core.model_of(core.thread, core.mode_of(core.thread))
        return None if model is None else model_id_of(model)

    async def switch(self, model_id: str) -> None:
        """Choose the model for the current mode of this thread."""
        async with self._on_thread() as change:
            runs.choose_model(change, model_id)
        await self._core.definition.count_model_use(model_id)


class SessionSubagents(SessionPart):
    """`session.subagents`: the models that the thread's subagents use."""

    async def set_model(self, model_id: str, agent_type: str | None = None) -> None:
        """Choose the model of one type of subagent, or of all that have no choice of their own."""
        if agent_type is not None:
            one_of("agent_type", agent_type, tuple(self._core.definition.subagents))
        async with self._on_thread() as change:
            change.thread.subagent_models[agent_type or ""] = model_id


class SessionMemory(SessionPart):
    """`session.om`: the models of the thread's observational memory."""

    async def set_model(self, role: str, model_id: str) -> None:
        """Choose the model of the `observer` or of the `reflector`."""
        one_of("role", role, ROLES)
        async with self._on_thread() as change:
            change.thread.memory_models[role] = model_id


class SessionState(SessionPart):
    """`session.state`: the program's own values, stored with the session."""

    def __init__(self, core: SessionCore, reopen: Opener) -> None:
        super().__init__(core, reopen)
        self._writing = asyncio.Lock()
        self._updating: object = None  # a token of the update whose function is running

    @overload
    def get(self) -> dict[str, Any]: ...

    @overload
    def get(self, schema: type[Schema]) -> Schema: ...

    def get(self, schema: type[BaseModel] | None = None) -> dict[str, Any] | BaseModel:
        """A copy: a dictionary, or an instance of `schema`, which a type checker understands."""
        state = self._core.definition.states.load(self._core.record.state)
        return schema.model_validate(state, by_name=True) if schema else state

    async def set(self, mapping: Mapping[str, Any] | None = None, /, **updates: Any) -> None:
        """Merge these values in. Raises `ValueError` for an invalid value or an unknown key."""
        self._refuse_nesting()
        async with self._writing, self._change() as change:
            _merge(change, {**(mapping or {}), **updates})

    async def update(
        self,
        fn: Callable[[dict[str, Any]], Mapping[str, Any] | Awaitable[Mapping[str, Any]] | None],
    ) -> None:
        """Merge in what `fn(state)` returns. It runs again if another process wrote meanwhile."""
        self._refuse_nesting()
        async with self._writing:
            while True:
                seen = self._core.record.state
                self._updating = object()
                token = _update.set(self._updating)
                try:
                    updates = await maybe_await(fn(self.get()))
                finally:
                    self._updating = None
                    _update.reset(token)
                async with self._change() as change:
                    if change.session.state == seen:
                        _merge(change, updates or {})
                        return

    def _refuse_nesting(self) -> None:
        if self._updating and _update.get() is self._updating:
            raise RuntimeError("state cannot be written inside state.update: return the values")


def _merge(change: UnitOfWork, updates: Mapping[str, Any]) -> None:
    states = change.definition.states
    stored, changed = states.merge(change.session.state, updates)
    if changed:
        change.session.state = stored
        change.emit(StateChanged(change.thread_id, states.load(stored), changed))


class SessionPermissions(SessionPart):
    """`session.permissions`: the session's own rules, which outrank the controller's."""

    async def set_for_tool(self, name: str, policy: Policy) -> None:
        """Set a tool's rule, and settle the waiting approvals that it decides."""
        one_of("policy", policy, get_args(Policy))
        self._core.tools.check(Rules(tools={name: policy}))
        async with self._change() as change:
            change.session.rules.tools[name] = policy
            suspensions.reconsider(change)

    async def set_for_category(self, category: Category, policy: Policy) -> None:
        """Set a category's rule, and settle the waiting approvals that it decides."""
        one_of("category", category, get_args(Category))
        one_of("policy", policy, get_args(Policy))
        async with self._change() as change:
            change.session.rules.categories[category] = policy
            suspensions.reconsider(change)

    def resolve(self, name: str) -> Policy:
        """The tool's policy now, grants for the whole tool or its category included."""
        core = self._core
        category = core.tools.category_of(name)
        declared = core.tools.known.get(name) or Terms()
        policy = permissions.by_rule(core.rules, name, category, declared)
        granted = policy == "ask" and permissions.is_granted(core.thread, name, category)
        return "allow" if granted else policy


def one_of(name: str, value: object, choices: tuple[str, ...]) -> None:
    """Raise `ValueError` unless the parameter's value is among its choices."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
