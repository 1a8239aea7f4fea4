"""Opens a controller's sessions, one object for each resource and scope, and closes them."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any

from gateway.context import Context, Dynamic, maybe_await, resolve
from gateway.controller import resolving
from gateway.controller.core.definition import Definition
from gateway.controller.core.extension import Extension
from gateway.controller.core.presence import Presence
from gateway.controller.core.session_core import SessionCore
from gateway.controller.core.tool_index import ToolIndex
from gateway.controller.session import Session
from gateway.controller.store import session_table, thread_table
from gateway.controller.store.session_table import session_key, split_key
from gateway.controller.store.store import Store
from gateway.controller.transitions import threads
from gateway.storage import StorageError
from gateway.tasks import Tasks
from gateway.tools.browser.browser import Browser
from gateway.tools.workspace.workspace import Workspace

log = logging.getLogger(__name__)


class Registry:
    """The only maker of `SessionCore`s."""

    def __init__(
        self,
        definition: Definition,
        tools: ToolIndex,
        store: Store,
        presence: Presence,
        extensions: Sequence[Extension],
    ) -> None:
        self._definition, self._store, self._presence = definition, store, presence
        self._new_core = partial(
            SessionCore,
            definition=definition,
            tools=tools,
            store=store,
            presence=presence,
            extensions=extensions,
        )
        self._refreshes = Tasks()
        # How a job gets its session, with nobody present. Channels put their own way here.
        self.reopen: Callable[[str, str | None], Awaitable[SessionCore]] = partial(
            self.open, attended=False
        )

    def core(self, resource_id: str, scope: str | None) -> SessionCore:
        """The one object for this pair, which may not be open yet."""
        key = session_key(self._definition.id, resource_id, scope)
        if not (core := self._presence.cores.get(key)):
            core = self._presence.cores[key] = self._new_core(resource_id, scope)
            core.facade = Session(core, self.open)
        return core

    def core_of(self, session: Session) -> SessionCore:
        """What stands behind one of this controller's sessions."""
        return self.core(session.resource_id, session.scope)

    async def open(
        self,
        resource_id: str,
        scope: str | None,
        *,
        thread_id: str | None = None,
        identity: Mapping[str, Any] | None = None,
        workspace: Dynamic[Workspace | None] = None,
        browser: Dynamic[Browser | None] = None,
        request_context: Mapping[str, Any] | None = None,
        attended: bool = True,
    ) -> SessionCore:
        """The pair's session, equipped and bound. `identity` counts only if it was not open."""
        core, is_shared = self.core(resource_id, scope), self._store.cluster.is_shared
        async with core.binding:
            if opening := not core.is_open:
                await core.load()
            context = partial(core.context, _for_factories(core, request_context))
            if workspace:
                core.own_workspace = await self.workspace_for(context(), workspace)
            elif opening and not core.own_workspace:
                setting = self._definition.workspace
                core.default_workspace = await self.workspace_for(context(), setting)
            if browser:
                core.own_browser = await resolve(browser, context())
            bound = core.thread.id if core.thread else None
            if opening:
                await core.follow_browser(context)
                wanted = thread_id or bound or await threads.unused_id(core)
                if wanted != bound or identity or self._definition.thread_lock:
                    await _bind(core, wanted, identity or {}, insist=bool(thread_id))
            elif thread_id and thread_id != bound:
                await _bind(core, thread_id, {}, insist=True)
            if self._presence.closing:  # `close_all` may have freed the locks before this took one
                await self._unlock(core)
                return core
            core.is_open = True
            core.keep_if_needed()
            if opening and is_shared and core.view.busy:
                await core.refresh()  # signals that came while it opened were dropped
            if attended and not core.attended:
                core.attended = True
                if (
                    is_shared
                    and core.thread
                    and core.thread.run
                    and core.thread.run.input.workspace
                ):
                    async with core.change() as change:  # jobs have left this run for its program
                        change.wake_if_due()
        return core

    async def for_job(self, thread_id: str, key: str) -> SessionCore | None:
        """The session that a job names, unless it has left that thread."""
        core = self._presence.cores.get(key)
        # Opening a session that is bound to no thread would make one.
        is_open = core and core.is_open
        is_bound = is_open or await session_table.binds(self._store.database, key, thread_id)
        if not is_bound or self._presence.closing:
            return None
        _, resource_id, scope = split_key(key)
        return await self.reopen(resource_id, scope)

    async def busy_sessions(self) -> list[tuple[str, str | None]]:
        """The resource and scope of each session that has work left."""
        keys = map(split_key, await thread_table.busy_sessions(self._store.database))
        return [
            (resource_id, scope) for id, resource_id, scope in keys if id == self._definition.id
        ]

    async def workspace_for(
        self, context: Context, setting: Dynamic[Workspace | None]
    ) -> Workspace:
        """The workspace that a setting gives, ready, and kept away from the database."""
        if setting is None:
            return Workspace(f"{self._definition.id}-empty")
        workspace: Workspace | None = await resolve(setting, context)
        if not workspace:
            raise ValueError("the workspace factory returned None; every session needs a workspace")
        workspace.protect(*self._store.storage.files)
        await workspace.init()
        return workspace

    def changed_elsewhere(self, key: str | None) -> None:
        """Another process has changed this session, or with None may have changed any."""
        cores = self._presence.cores
        for core in list(cores.values()) if key is None else [cores.get(key)]:
            if core and core.is_open and not self._presence.closing:
                self._refreshes.spawn(_refresh(core))

    async def close_all(self) -> None:
        """Clean up after the runs, free the thread locks and let the listeners finish."""
        await self._refreshes.wait()
        cores = list(self._presence.cores.values())
        for core in cores:
            core.is_open = core.view.awake = False
            core.view.nudge()
        await asyncio.gather(*(core.cleaned_up() for core in cores))
        self._presence.pinned.clear()
        await asyncio.gather(*map(self._unlock, cores))
        buses = (self._presence.bus, *(core.bus for core in cores))
        await asyncio.gather(*(bus.aclose(0.5) for bus in buses))

    async def _unlock(self, core: SessionCore) -> None:
        thread_id, core.locked_thread = core.locked_thread, None
        try:
            if (lock := self._definition.thread_lock) and thread_id:
                await maybe_await(lock.release(thread_id))
        except Exception:
            log.exception("cannot release the lock of thread %s", thread_id)


def _for_factories(core: SessionCore, passed: Mapping[str, Any] | None) -> dict[str, Any]:
    """A click may be what opens the session of a waiting run, which is still its asker's."""
    context = dict(passed or core.request_context)
    if resolving.current() and core.thread and core.thread.run:
        asked = core.thread.run.input.request_context
        context |= {name: value for name, value in asked.items() if value is not None}
    return context


async def _bind(
    core: SessionCore, thread_id: str, identity: Mapping[str, Any], *, insist: bool
) -> None:
    async with threads.moving(core, thread_id) as change:
        change.session = change.session.model_copy(update=identity)
        if change.thread_id == thread_id or (change.bound and not insist):
            return
        if insist and await thread_table.find(change.tx, thread_id):
            threads.switch(change, await threads.owned(change, thread_id))
        else:
            threads.create(change, thread_id)


async def _refresh(core: SessionCore) -> None:
    with contextlib.suppress(StorageError):  # a reconnection signals again
        await core.refresh()
