"""What a controller's sessions share: its settings, its storage and the registry of live ones."""

import asyncio
import contextlib
import logging
import weakref
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

from gateway.context import Context, Dynamic, maybe_await, resolve
from gateway.controller import resolving
from gateway.controller.core.event_bus import EventBus
from gateway.controller.core.extension import Extension
from gateway.controller.core.lease import RunLease
from gateway.controller.core.session_core import SessionCore, ThreadView
from gateway.controller.core.state import States
from gateway.controller.modes import Modes, Subagent, Tools
from gateway.controller.records import Rules, Terms
from gateway.controller.resolving import Overrides
from gateway.controller.run import worker
from gateway.controller.run.prompt import as_tools
from gateway.controller.runtime import Runtime, ThreadLock
from gateway.controller.session import Session
from gateway.controller.store import event_table, session_table, thread_table
from gateway.controller.store.session_table import session_key, split_key
from gateway.controller.store.store import Store
from gateway.controller.transitions import threads
from gateway.memory.settings import Memory, OMConfig
from gateway.models.catalogue import Catalogue
from gateway.storage import StorageError
from gateway.tasks import Tasks
from gateway.tools.browser.browser import Browser
from gateway.tools.browser.tools import BrowserTools
from gateway.tools.tool import Tool
from gateway.tools.workspace.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Defaults:
    """A scope's own starting mode and model, where it has them."""

    mode_id: str | None = None
    model_id: str | None = None


@dataclass(eq=False, kw_only=True)
class Engine:
    id: str
    runtime: Runtime
    modes: Modes
    states: States
    rules: Rules
    builtins: dict[str, Tool]
    subagents: dict[str, Subagent]
    instructions: Dynamic[str]
    tools: Dynamic[Tools]
    memory: Dynamic[Memory | None]
    om_config: OMConfig
    workspace: Dynamic[Workspace | None]
    browser: Dynamic[Browser | None]
    thread_lock: ThreadLock | None
    new_id: Callable[[], str]
    category_resolver: Callable[[str], str | None]
    track_model_use: Callable[[str], object]
    max_steps: int
    plans_cover_contained: bool
    slots: asyncio.Semaphore  # one for each run that may go at once
    defaults: Callable[[str | None], Defaults] = lambda scope: Defaults()
    extensions: list[Extension] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.store = Store(self.runtime.storage, self.id)
        self.catalogue = Catalogue(self.runtime.gateways)
        self.bus = EventBus()  # every session's events
        workspace = Workspace("any")
        ours = (*workspace.every_tool(), *BrowserTools(cast(Browser, None), workspace, "").tools())
        self.known: dict[str, Tool] = {}  # dynamic tools join when they are offered
        self.learn([*ours, *self.builtins.values()])
        for agent_tools in (self.tools, *(self.modes.agent_of(m).tools for m in self.modes.all)):
            if agent_tools and not callable(agent_tools):
                self.learn(as_tools(agent_tools))
        self.overrides: dict[str, Overrides] = {}  # of open inputs, by their `context_key`
        # How a job gets its session, with nobody present.
        self.reopen: Callable[[str, str | None], Awaitable[SessionCore]] = partial(
            self.open, attended=False
        )
        self.private_tools: dict[str, Tool] = {}
        self.cores: weakref.WeakValueDictionary[str, SessionCore] = weakref.WeakValueDictionary()
        self.pinned: set[SessionCore] = set()
        self.leases: set[RunLease] = set()
        self.quarantine = asyncio.Lock()
        self.is_open = self.closing = False
        self._views: weakref.WeakValueDictionary[str, ThreadView] = weakref.WeakValueDictionary()
        self._refreshes, self._pruning = Tasks(), Tasks()

    def extend(self, extension: Extension) -> None:
        self.extensions.append(extension)
        self.learn([*extension.tools, *extension.private_tools])
        self.private_tools.update({tool.name: tool for tool in extension.private_tools})

    async def start(self) -> None:
        self.is_open, self.closing = True, False
        self.database, self.cluster = self.runtime.storage.database, self.runtime.storage.cluster
        self.store = Store(self.runtime.storage, self.id)
        if self.cluster.is_shared:
            self._pruning.spawn(self._prune_events())
        self.cluster.on_signal(self.store.job, self._changed_elsewhere)
        if (pubsub := self.runtime.pubsub) is not None:
            self.bus.subscribe(lambda e: e.thread_id and pubsub.publish(e.thread_id, e))
        await self.cluster.register(self.store.job, self._advance)

    async def stop(self) -> None:
        self.is_open, self.closing = False, True
        self.cluster.drain(self.store.job)
        await worker.halt(list(self.leases))
        await self.cluster.stop(self.store.job)
        await self._refreshes.wait()
        await self._pruning.cancel()
        cores = list(self.cores.values())
        for core in cores:
            core.is_open = core.view.awake = False
            core.view.nudge()
        await asyncio.gather(*(core.cleaned_up() for core in cores))
        self.pinned.clear()
        await asyncio.gather(*map(self._unlock, cores))
        await asyncio.gather(*(bus.aclose(0.5) for bus in (self.bus, *(one.bus for one in cores))))
        await self.catalogue.aclose()

    def check_open(self) -> None:
        if not self.is_open:
            raise RuntimeError("the controller is not started: await init(), or use `async with`")

    def category_of(self, name: str, tool: Tool | None = None) -> str | None:
        """Given the tool, only its own category counts: a namesake's, even ours, may differ."""
        if not (tool := tool or self.known.get(name)):
            return self.category_resolver(name)
        inherited = tool.ruled_by and self.category_resolver(tool.ruled_by)
        return self.category_resolver(name) or inherited or tool.category

    def terms_of(self, name: str) -> Tool | Terms:
        return self.known.get(name) or Terms()

    def learn(self, tools: Iterable[Tool]) -> None:
        self.known.update((tool.name, tool) for tool in tools)

    async def count_model_use(self, model_id: str) -> None:
        await maybe_await(self.track_model_use(model_id))

    def view_of(self, thread_id: str | None) -> ThreadView:
        return self._views.setdefault(thread_id, ThreadView()) if thread_id else ThreadView()

    def core(self, resource_id: str, scope: str | None) -> SessionCore:
        """The one object for this pair, which may not be open yet."""
        key = session_key(self.id, resource_id, scope)
        if not (core := self.cores.get(key)):
            core = self.cores[key] = SessionCore(self, resource_id, scope)
            core.session = Session(core)
        return core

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
        """The pair's session, equipped and bound. `identity` counts only if it was not live."""
        core = self.core(resource_id, scope)
        async with core.binding:
            if opening := not core.is_open:
                await core.load()
            given = dict(request_context or core.request_context)
            if resolving.current() and core.thread and core.thread.run:  # it may be a click
                asked = core.thread.run.input.request_context
                given |= {name: value for name, value in asked.items() if value is not None}
            context = partial(core.context, given)
            if workspace:
                core.own_workspace = await self.workspace_for(context(), workspace)
            elif opening and not core.own_workspace:
                core.default_workspace = await self.workspace_for(context(), self.workspace)
            if browser:
                core.own_browser = await resolve(browser, context())
            bound = core.thread.id if core.thread else None
            if opening:
                await core.follow_browser(context)
                wanted = thread_id or bound or await threads.unused_id(core)
                if wanted != bound or identity or self.thread_lock:
                    await self._bind(core, wanted, identity or {}, insist=bool(thread_id))
            elif thread_id and thread_id != bound:
                await self._bind(core, thread_id, {}, insist=True)
            if self.closing:  # `stop` may have passed it by already
                await self._unlock(core)
                return core
            core.is_open = True
            core.keep_if_needed()
            if opening and self.cluster.is_shared and core.view.busy:
                await core.refresh()  # signals that came while it opened were dropped
            first_visit, core.attended = attended and not core.attended, attended or core.attended
            run = core.thread and core.thread.run
            if first_visit and self.cluster.is_shared and run and run.input.workspace:
                async with core.change() as change:  # a job has left the run for this moment
                    if change.bound and change.bound.has_work:
                        change.wake()
        return core

    async def busy_sessions(self) -> list[tuple[str, str | None]]:
        """The resource and scope of each session that has work left."""
        keys = map(split_key, await thread_table.busy_sessions(self.database))
        return [(resource_id, scope) for id, resource_id, scope in keys if id == self.id]

    async def _bind(
        self, core: SessionCore, thread_id: str, identity: Mapping[str, Any], *, insist: bool
    ) -> None:
        async with threads.moving(core, thread_id) as change:
            change.session = change.session.model_copy(update=identity)
            if change.thread_id == thread_id or (change.bound and not insist):
                return
            if insist and await thread_table.find(change.tx, thread_id):
                threads.switch(change, await threads.owned(change, thread_id))
            else:
                threads.create(change, thread_id)

    async def _unlock(self, core: SessionCore) -> None:
        thread_id, core.locked_thread = core.locked_thread, None
        try:
            if self.thread_lock and thread_id:
                await maybe_await(self.thread_lock.release(thread_id))
        except Exception:
            log.exception("cannot release the lock of thread %s", thread_id)

    async def workspace_for(
        self, context: Context, setting: Dynamic[Workspace | None]
    ) -> Workspace:
        if setting is None:
            return Workspace(f"{self.id}-empty")
        workspace: Workspace | None = await resolve(setting, context)
        if not workspace:
            raise ValueError("the workspace factory returned None; every session needs a workspace")
        await workspace.init()
        return workspace

    async def _advance(self, thread_id: str, key: str) -> None:
        _, resource_id, scope = split_key(key)
        core = self.cores.get(key)
        # A job may outlast its binding, and opening the session would then make a thread.
        is_bound = (core and core.is_open) or await session_table.binds(
            self.database, key, thread_id
        )
        if is_bound and not self.closing:
            await worker.advance(await self.reopen(resource_id, scope), thread_id)

    def _changed_elsewhere(self, key: str | None) -> None:
        for core in list(self.cores.values()) if key is None else [self.cores.get(key)]:
            if core and core.is_open and not self.closing:
                self._refreshes.spawn(self._refresh(core))

    async def _prune_events(self) -> None:
        while True:
            with contextlib.suppress(StorageError):
                await event_table.prune(self.database)
            await asyncio.sleep(event_table.KEEP_SECONDS / 2)

    async def _refresh(self, core: SessionCore) -> None:
        with contextlib.suppress(StorageError):  # a reconnection signals again
            await core.refresh()
