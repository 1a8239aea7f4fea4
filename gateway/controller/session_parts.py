"""The parts of a session that have a name of their own: `session.thread`, `session.mode`, ..."""

import asyncio
import builtins
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, get_args

from gateway.context import maybe_await
from gateway.controller import permissions
from gateway.controller.core import state
from gateway.controller.core.session_core import SessionCore
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.records import Policy
from gateway.controller.run.memory import ROLES
from gateway.controller.store import message_table, thread_table
from gateway.controller.transitions import runs, suspensions, threads
from gateway.controller.transitions.threads import Thread
from gateway.models.catalogue import model_id_of
from gateway.models.messages import Message
from gateway.tools.tool import Category


class SessionPart:
    def __init__(self, core: SessionCore) -> None:
        self._core = core

    async def _opened(self) -> SessionCore:
        """A session that outlived `aclose` works again after the next `init`."""
        core = self._core
        core.engine.check_open()
        return core if core.is_open else await core.engine.open(core.resource_id, core.scope)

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
    @property
    def id(self) -> str | None:
        return self._core.thread.id if self._core.thread else None

    async def create(self, title: str | None = None, id: str | None = None) -> Thread:
        thread_id = id or await threads.unused_id(await self._opened())
        async with self._moving(thread_id) as change:
            if await thread_table.find(change.tx, thread_id):
                raise ValueError(f"the thread id {thread_id!r} is taken")
            return Thread.of(threads.create(change, thread_id, title))

    async def switch(self, id: str) -> Thread:
        async with self._change() as change:  # before its lock is asked for
            await threads.owned(change, id)
        async with self._moving(id) as change:
            threads.switch(change, await threads.owned(change, id))
            return Thread.of(change.thread)

    async def clone(self, id: str | None = None) -> Thread:
        thread_id = await threads.unused_id(await self._opened())
        async with self._moving(thread_id) as change:
            return Thread.of(threads.clone(change, await threads.owned(change, id), thread_id))

    async def rename(self, title: str) -> None:
        async with self._change() as change:
            (await threads.owned(change, None)).title = title

    async def delete(self, id: str | None = None) -> None:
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
        resource_id = None if all_resources else self._core.resource_id
        return await threads.listing(
            (await self._opened()).engine.database, resource_id, include_forks
        )


class SessionMode(SessionPart):
    def get(self) -> str:
        return self._core.mode_of(self._core.thread).id

    async def switch(self, mode_id: str) -> None:
        mode = self._core.engine.modes[mode_id]
        async with self._on_thread() as change:
            runs.enter_mode(change, mode)


class SessionModel(SessionPart):
    def get(self) -> str | None:
        core = self._core
        model = core.model_of(core.thread, core.mode_of(core.thread))
        return None if model is None else model_id_of(model)

    async def switch(self, model_id: str) -> None:
        async with self._on_thread() as change:
            runs.choose_model(change, model_id)
        await self._core.engine.count_model_use(model_id)


class SessionSubagents(SessionPart):
    async def set_model(self, model_id: str, agent_type: str | None = None) -> None:
        if agent_type is not None:
            one_of("agent_type", agent_type, tuple(self._core.engine.subagents))
        async with self._on_thread() as change:
            change.thread.subagent_models[agent_type or ""] = model_id


class SessionMemory(SessionPart):
    async def set_model(self, role: str, model_id: str) -> None:
        one_of("role", role, ROLES)
        async with self._on_thread() as change:
            change.thread.memory_models[role] = model_id


class SessionState(SessionPart):
    def __init__(self, core: SessionCore) -> None:
        super().__init__(core)
        self._writing = asyncio.Lock()

    def get(self) -> dict[str, Any]:
        return self._core.engine.states.load(self._core.record.state)

    async def set(self, mapping: Mapping[str, Any] | None = None, /, **updates: Any) -> None:
        async with self._writing, self._change() as change:
            state.merge(change, {**(mapping or {}), **updates})

    async def update(
        self,
        fn: Callable[[dict[str, Any]], Mapping[str, Any] | Awaitable[Mapping[str, Any]] | None],
    ) -> None:
        """`fn` runs outside the transaction, and again if another process wrote meanwhile."""
        async with self._writing:
            while True:
                seen = self._core.record.state
                updates = await maybe_await(fn(self.get()))
                async with self._change() as change:
                    if change.session.state == seen:
                        state.merge(change, updates or {})
                        return


class SessionPermissions(SessionPart):
    async def set_for_tool(self, name: str, policy: Policy) -> None:
        one_of("policy", policy, get_args(Policy))
        async with self._change() as change:
            change.session.rules.tools[name] = policy
            suspensions.reconsider(change)

    async def set_for_category(self, category: Category, policy: Policy) -> None:
        one_of("category", category, get_args(Category))
        one_of("policy", policy, get_args(Policy))
        async with self._change() as change:
            change.session.rules.categories[category] = policy
            suspensions.reconsider(change)

    def resolve(self, name: str) -> Policy:
        core = self._core
        category = core.engine.category_of(name)
        policy = permissions.by_rule(
            (core.record.rules, core.engine.rules), name, category, core.engine.terms_of(name)
        )
        granted = policy == "ask" and permissions.is_granted(core.thread, name, category)
        return "allow" if granted else policy


def one_of(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
