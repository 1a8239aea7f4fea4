"""What a controller's sessions share: its settings, its storage and the registry of live ones."""

import asyncio
import contextlib
import json
import logging
import weakref
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from gateway.context import Dynamic, resolve, settled
from gateway.controller import threads, worker
from gateway.controller.briefing import as_tools
from gateway.controller.extension import Extension
from gateway.controller.feed import Feed
from gateway.controller.live import Live, ThreadView, session_key
from gateway.controller.modes import Modes, Subagent, Tools
from gateway.controller.records import Rules, Terms
from gateway.controller.runtime import Runtime, ThreadLock
from gateway.controller.session import Session
from gateway.controller.state import States
from gateway.controller.transcript import RecentTranscripts
from gateway.controller.turn import Turn
from gateway.memory.settings import Memory, OMConfig
from gateway.models.catalogue import Catalogue
from gateway.storage import StorageError
from gateway.tools.browser.browser import Browser, browser_tools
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
    slots: asyncio.Semaphore  # one for each run that may go at once
    defaults: Callable[[str | None], Defaults] = lambda scope: Defaults()
    extensions: list[Extension] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.job = f"advance:{self.id}"
        self.catalogue = Catalogue(self.runtime.gateways)
        self.feed = Feed()  # every session's events
        ours = (*Workspace("any", ".").tools(), *browser_tools(cast(Browser, None)))
        self.known: dict[str, Tool] = {}  # dynamic tools join when they are offered
        self.learn([*ours, *self.builtins.values()])
        for agent_tools in (self.tools, *(self.modes.agent_of(m).tools for m in self.modes.all)):
            if agent_tools and not callable(agent_tools):
                self.learn(as_tools(agent_tools))
        self.contexts: dict[str, Mapping[str, Any]] = {}  # of open inputs, where they are not JSON
        # How a job gets its session, with nobody present.
        self.reopen: Callable[[str, str | None], Awaitable[Live]] = self.open
        self.private_tools: dict[str, Tool] = {}
        self.lives: weakref.WeakValueDictionary[str, Live] = weakref.WeakValueDictionary()
        self.pinned: set[Live] = set()
        self.turns: set[Turn] = set()
        self.quarantine = asyncio.Lock()
        self.is_open = self.closing = False
        self._views: weakref.WeakValueDictionary[str, ThreadView] = weakref.WeakValueDictionary()
        self._refreshes: set[asyncio.Task[None]] = set()

    def extend(self, extension: Extension) -> None:
        self.extensions.append(extension)
        self.learn([*extension.tools, *extension.private_tools])
        self.private_tools.update({tool.name: tool for tool in extension.private_tools})

    async def start(self) -> None:
        self.is_open, self.closing = True, False
        self.database, self.cluster = self.runtime.storage._database, self.runtime.storage._cluster
        self.transcripts = RecentTranscripts(self.database)
        self.cluster.on_signal(self.job, self._changed_elsewhere)
        if (pubsub := self.runtime.pubsub) is not None:
            self.feed.subscribe(lambda e: e.thread_id and pubsub.publish(e.thread_id, e))
        await self.cluster.work(self.job, self._advance)

    async def stop(self) -> None:
        self.is_open, self.closing = False, True
        self.cluster.wind_down(self.job)
        await worker.halt(list(self.turns))
        await self.cluster.rest(self.job)
        await asyncio.gather(*self._refreshes)
        lives = list(self.lives.values())
        self.pinned.clear()
        for live in lives:
            live.is_open = live.view.awake = False
            live.view.nudge()
        await asyncio.gather(*map(self._unlock, lives))
        await asyncio.gather(
            *(feed.aclose(0.5) for feed in (self.feed, *(one.feed for one in lives)))
        )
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
        await settled(self.track_model_use(model_id))

    def view_of(self, thread_id: str | None) -> ThreadView:
        return self._views.setdefault(thread_id, ThreadView()) if thread_id else ThreadView()

    def live(self, resource_id: str, scope: str | None) -> Live:
        """The one object for this pair, which may not be open yet."""
        key = session_key(self.id, resource_id, scope)
        if not (live := self.lives.get(key)):
            live = self.lives[key] = Live(self, resource_id, scope)
            live.session = Session(live)
        return live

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
    ) -> Live:
        """The pair's session, equipped and bound. `identity` counts only if it was not live."""
        live = self.live(resource_id, scope)
        async with live.binding:
            if request_context is not None:
                live.request_context = request_context
            if opening := not live.is_open:
                await live.load()
            if workspace or (opening and not live.own_workspace):
                live.workspace = await self._workspace_for(live, workspace or self.workspace)
                live.own_workspace = bool(workspace)
            if browser:
                live.own_browser = await resolve(browser, live.context())
            bound = live.thread.id if live.thread else None
            if opening:
                await live.follow_browser()
                wanted = thread_id or bound or await threads.unused_id(live)
                if wanted != bound or identity or self.thread_lock:
                    await self._bind(live, wanted, identity or {}, insist=bool(thread_id))
            elif thread_id and thread_id != bound:
                await self._bind(live, thread_id, {}, insist=True)
            if self.closing:  # `stop` may have passed it by already
                await self._unlock(live)
                return live
            live.is_open = True
            live.keep_if_needed()
            if opening and self.cluster.is_shared and live.view.busy:
                await live.refresh()  # signals that came while it opened were dropped
        return live

    async def busy_sessions(self) -> list[tuple[str, str | None]]:
        """The resource and scope of each session that has work left."""
        sql = "SELECT DISTINCT busy_session FROM threads WHERE busy_session IS NOT NULL"
        keys = (json.loads(row["busy_session"]) for row in await self.database.fetch(sql))
        return [(resource_id, scope) for id, resource_id, scope in keys if id == self.id]

    async def _bind(
        self, live: Live, thread_id: str, identity: Mapping[str, Any], *, insist: bool
    ) -> None:
        async with threads.moving(live, thread_id) as change:
            change.session = change.session.model_copy(update=identity)
            if change.thread_id == thread_id or (change.bound and not insist):
                return
            if insist and await threads.find(change.tx, thread_id):
                threads.switch(change, await threads.owned(change, thread_id))
            else:
                threads.create(change, thread_id)

    async def _unlock(self, live: Live) -> None:
        thread_id, live.locked_thread = live.locked_thread, None
        try:
            if self.thread_lock and thread_id:
                await settled(self.thread_lock.release(thread_id))
        except Exception:
            log.exception("cannot release the lock of thread %s", thread_id)

    async def _workspace_for(self, live: Live, setting: Dynamic[Workspace | None]) -> Workspace:
        if setting is None:
            return Workspace(f"{self.id}-empty")
        workspace: Workspace | None = await resolve(setting, live.context())
        if not workspace:
            raise ValueError("the workspace factory returned None; every session needs a workspace")
        await workspace.init()
        return workspace

    async def _advance(self, thread_id: str, key: str) -> None:
        _, resource_id, scope = json.loads(key)
        live = self.lives.get(key)
        # A job may outlast its binding, and opening the session would then make a thread.
        is_bound = (live and live.is_open) or await threads.binds(self.database, key, thread_id)
        if is_bound and not self.closing:
            await worker.advance(await self.reopen(resource_id, scope), thread_id)

    def _changed_elsewhere(self, key: str | None) -> None:
        for live in list(self.lives.values()) if key is None else [self.lives.get(key)]:
            if live and live.is_open and not self.closing:
                self._refreshes.add(task := asyncio.create_task(self._refresh(live)))
                task.add_done_callback(self._refreshes.discard)

    async def _refresh(self, live: Live) -> None:
        with contextlib.suppress(StorageError):  # a reconnection signals again
            await live.refresh()
