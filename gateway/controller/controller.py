"""`AgentController`: one agent, its modes and its tools, hosting many sessions."""

import asyncio
import os
import uuid
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Protocol, Self, cast, get_args

from pydantic import BaseModel

from gateway.context import Dynamic, maybe_await, resolve, seconds
from gateway.controller import resolving
from gateway.controller.core.definition import Definition
from gateway.controller.core.state import States
from gateway.controller.core.tool_index import ToolIndex
from gateway.controller.display import SessionInfo, session_info
from gateway.controller.engine import Engine
from gateway.controller.events import OMStatus
from gateway.controller.intervals import IntervalHandler, Intervals
from gateway.controller.modes import Agent, Mode, Modes, Subagent, Tools, refuse_repeats
from gateway.controller.records import Rules
from gateway.controller.run import builtins
from gateway.controller.runtime import PubSub, Runtime, ThreadLock
from gateway.controller.session import Session, session_of
from gateway.controller.session_parts import one_of
from gateway.controller.store import session_table, thread_table
from gateway.controller.store.session_table import session_key
from gateway.controller.transitions import threads
from gateway.memory.observations import OMRecord
from gateway.memory.settings import Memory, OMConfig
from gateway.models.catalogue import AvailableModel
from gateway.models.gateways import AuthStatus, ModelGateway
from gateway.storage import Storage
from gateway.tools.browser.browser import Browser
from gateway.tools.browser.tools import BrowserTools
from gateway.tools.tool import Category
from gateway.tools.workspace.workspace import Workspace

if TYPE_CHECKING:
    from aiohttp import web
    from opentelemetry.trace import TracerProvider

UseCounts = Mapping[str, int]


class Integration(Protocol):
    """All that the controller knows of channels."""

    def routes(self) -> "list[web.RouteDef]":
        """The channels' webhooks and pages, for an aiohttp application."""

    async def problems(self) -> dict[str, str]:
        """Why a channel or the storage is not working, by its name. Empty if all is well."""

    async def pair(self, code: str, *, approver: bool = False) -> str | None:
        """Let in whoever was sent this code. Returns their id, or None if the code is not valid."""

    async def start(self) -> None:
        """Connect the channels. The controller is already taking jobs."""

    async def pause(self) -> None:
        """Take nothing more in. Replies still go out."""

    async def stop(self) -> None:
        """Deliver what is due, and disconnect."""


class IntegrationConfig(Protocol):
    """What the `channels` parameter takes: a `ChannelsConfig`."""

    def attach(self, controller: "AgentController", engine: Engine) -> Integration:
        """Make the integration for this controller, without any I/O."""


class AgentController:
    """Hosts an agent for many sessions, and keeps their threads and runs in storage.

    Use it as `async with`, or call `init` and `aclose`. docs/library.md has each parameter. A
    setting that cannot work raises `ValueError`.
    """

    def __init__(
        self,
        id: str,
        *,
        modes: Iterable[Mode],
        agent: Agent | None = None,
        resource_id: str | None = None,
        storage: Storage | str | os.PathLike[str] | None = None,
        state_schema: type[BaseModel] | None = None,
        initial_state: Mapping[str, Any] | None = None,
        memory: Dynamic[Memory | None] = None,
        default_mode_id: str | None = None,
        instructions: Dynamic[str] = "",
        tools: Dynamic[Tools] = (),
        workspace: Dynamic[Workspace | None] = None,
        browser: Dynamic[Browser | None] = None,
        channels: IntegrationConfig | None = None,
        interval_handlers: Iterable[IntervalHandler] | None = None,
        id_generator: Callable[[], str] | None = None,
        model_use_count_provider: Callable[[], UseCounts | Awaitable[UseCounts]] | None = None,
        model_use_count_tracker: Callable[[str], object] | None = None,
        subagents: Sequence[Subagent] | None = None,
        gateways: Sequence[ModelGateway] | None = None,
        om_config: OMConfig | None = None,
        disable_builtin_tools: Collection[str] | None = None,
        tool_category_resolver: Callable[[str], str | None] | None = None,
        pubsub: PubSub | None = None,
        thread_lock: ThreadLock | None = None,
        observability: "TracerProvider | None" = None,
        runtime: Runtime | None = None,
        permissions: Mapping[str, Mapping[str, str]] | None = None,
        max_steps: int = 200,
        max_concurrent_runs: int = 64,
        plans_cover_contained: bool = False,
        wait_for_model: timedelta | float = 0,
        shutdown_grace: timedelta | float = 4,
    ) -> None:
        if min(max_steps, max_concurrent_runs) < 1:
            raise ValueError("max_steps and max_concurrent_runs must be at least 1")
        if min(seconds(wait_for_model), seconds(shutdown_grace)) < 0:
            raise ValueError("wait_for_model and shutdown_grace cannot be negative")
        if isinstance(storage, str | os.PathLike):
            storage = Storage(storage)
        self._handlers, subagents = list(interval_handlers or ()), list(subagents or ())
        refuse_repeats("interval handler", [handler.id for handler in self._handlers])
        refuse_repeats("subagent", [subagent.id for subagent in subagents])
        by_id = {subagent.id: subagent for subagent in subagents}
        rules = Rules.model_validate(permissions or {}, extra="forbid")
        for category in rules.categories:
            one_of("category", category, get_args(Category))
        self._parent = runtime
        services = runtime or Runtime(observability=observability)
        services = replace(
            services,
            storage=storage or services.storage,
            pubsub=services.pubsub if pubsub is None else pubsub,
            gateways=(*(gateways or ()), *services.gateways),
        )
        self._definition = definition = Definition(
            id=id,
            modes=Modes(modes, agent, default_mode_id),
            states=States(state_schema, initial_state),
            rules=rules,
            subagents=by_id,
            instructions=instructions,
            tools=tools,
            memory=memory,
            om_config=om_config or OMConfig(),
            workspace=workspace,
            browser=browser,
            thread_lock=thread_lock,
            new_id=id_generator or (lambda: str(uuid.uuid4())),
            track_model_use=model_use_count_tracker or (lambda model_id: None),
            max_steps=max_steps,
            plans_cover_contained=plans_cover_contained,
            wait_for_model=seconds(wait_for_model),
            shutdown_grace=seconds(shutdown_grace),
        )
        # A rule may stand ready for a workspace or a browser that a session has yet to get.
        empty = Workspace("any")
        standard = [*empty.every_tool(), *BrowserTools(cast(Browser, None), empty, "").tools()]
        index = ToolIndex(
            builtins.builtin_tools(by_id, disable_builtin_tools or ()),
            [standard, *definition.tool_settings()],
            tool_category_resolver or (lambda name: None),
            switched_off=builtins.NAMES,
        )
        self._engine = Engine(definition, index, services, max_concurrent_runs)
        self._sessions = self._engine.sessions
        self._resource_id = id if resource_id is None else _named(resource_id)
        self._use_counts = model_use_count_provider or dict
        self._workspace = workspace if isinstance(workspace, Workspace) else None
        self._intervals = Intervals()
        self._lifecycle = asyncio.Lock()
        self._started: AsyncExitStack | None = None
        self._channels = channels.attach(self, self._engine) if channels else None
        index.check(rules)

    @property
    def id(self) -> str:
        """The name of the controller, and by default of its sessions and their resource."""
        return self._definition.id

    async def init(self) -> None:
        """Open the storage, and start the runs, channels and intervals. It may be called again."""
        async with self._lifecycle:
            if self._started:
                return
            engine, storage = self._engine, self._engine.runtime.storage
            async with AsyncExitStack() as stack:
                await stack.enter_async_context(storage.shared())
                if self._workspace:
                    await self._workspace.init()
                if self._channels:  # they outlast the runs, to deliver what those last say
                    stack.push_async_callback(self._channels.stop)
                stack.push_async_callback(engine.stop)
                await engine.start()
                if self._channels:
                    stack.push_async_callback(self._channels.pause)
                    await self._channels.start()
                for handler in self._handlers:
                    self._intervals.start(handler)
                self._started = stack.pop_all()
        await asyncio.sleep(0)  # the immediate handlers begin

    async def destroy(self) -> None:
        """Stop the intervals. Sessions live on."""
        await self._intervals.stop_all()

    async def aclose(self) -> None:
        """Halt the runs so that they can be resumed, free the locks, and close what was opened."""
        async with self._lifecycle:
            await self.destroy()
            started, self._started = self._started, None
            if started:
                await started.aclose()

    async def __aenter__(self) -> Self:
        await self.init()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def create_session(
        self,
        resource_id: str | None = None,
        scope: str | None = None,
        *,
        thread_id: str | None = None,
        id: str | None = None,
        owner_id: str | None = None,
        tags: Any = None,
        workspace: Dynamic[Workspace | None] = None,
        browser: Dynamic[Browser | None] = None,
        request_context: Mapping[str, Any] | None = None,
    ) -> Session:
        """The one `Session` of this resource and scope, opened if need be.

        It is bound to `thread_id`, which is made if it is new, or else to its last thread or a new
        one. `workspace` and `browser` take the place of the controller's.

        Raises:
            ValueError: `resource_id` is empty.
            ThreadNotFound: `thread_id` belongs to another resource.
        """
        self._engine.presence.check_open()
        if resolution := resolving.current():
            scope = resolution.scope if scope is None else scope
        identity = {"id": id, "owner_id": owner_id or id, "tags": tags}
        core = await self._sessions.open(
            self._resource_id if resource_id is None else _named(resource_id),
            scope,
            thread_id=thread_id,
            identity={name: value for name, value in identity.items() if value is not None},
            workspace=None if resolution else workspace,
            browser=None if resolution else browser,
            request_context=request_context,
        )
        if resolution:
            passed = resolution.passed
            passed.request_context.update(request_context or {})
            context = core.context(passed.request_context)
            if workspace:
                passed.workspace = await self._sessions.workspace_for(context, workspace)
            if browser:
                passed.browser = await resolve(browser, context)
        elif request_context is not None:
            core.request_context = request_context
        return session_of(core)

    async def get_session_by_resource(
        self, resource_id: str, scope: str | None = None
    ) -> Session | None:
        """The session, if it is open in this process."""
        core = self._engine.presence.cores.get(session_key(self.id, resource_id, scope))
        return session_of(core) if core and core.is_open else None

    async def list_sessions(self, resource_id: str | None = None) -> list[SessionInfo]:
        """The stored sessions of this controller, or of one resource. None of them is opened."""
        self._engine.presence.check_open()
        stored = session_table.of_controller(self._engine.store.database, self.id, resource_id)
        return [session_info(key, thread) async for key, thread in stored]

    async def resume_all(self) -> list[Session]:
        """Continue every session that has work left, and return them once they are idle.

        A run that began in a workspace override is left until its session has that again.
        """
        self._engine.presence.check_open()
        sessions = []
        for resource_id, scope in await self._sessions.busy_sessions():
            core = await self._sessions.reopen(resource_id, scope)
            if not (core.thread and core.thread.run and core.lacks_workspace_of(core.thread.run)):
                sessions.append(session_of(core))
        await asyncio.gather(*(session.resume() for session in sessions))
        return sessions

    async def set_resource_id(self, session: Session, resource_id: str) -> None:
        """Move a session, with its state and rules, to another resource. Its threads stay."""
        self._engine.presence.check_open()
        core = await self._sessions.open(session.resource_id, session.scope)
        await threads.rekey(core, _named(resource_id))

    async def get_known_resource_ids(self, session: Session | None = None) -> list[str]:
        """Every resource that has a thread, sorted."""
        self._engine.presence.check_open()
        return await thread_table.resource_ids(self._engine.store.database)

    def list_modes(self) -> list[Mode]:
        """The modes, in the order in which they were given."""
        return list(self._definition.modes.all)

    def get_current_agent(self, session: Session) -> Agent:
        """The agent of the session's current mode."""
        modes = self._definition.modes
        return modes.agent_of(modes[session.mode.get()])

    def has_workspace(self) -> bool:
        """Whether the controller was given a workspace or a factory for one."""
        return self._definition.workspace is not None

    def is_workspace_ready(self) -> bool:
        """Whether the workspace that `get_workspace` gives has been initialised."""
        return bool(self._workspace and self._workspace.is_ready)

    def get_workspace(self) -> Workspace | None:
        """The controller's workspace; with a factory, what `resolve_workspace` last gave."""
        return self._workspace

    async def resolve_workspace(
        self, session: Session, request_context: Mapping[str, Any] | None = None
    ) -> Workspace:
        """A session's workspace is resolved once, when it opens; this is that one."""
        if callable(self._definition.workspace):
            self._workspace = session.workspace
        return session.workspace

    def set_browser(self, browser: Dynamic[Browser | None]) -> None:
        """Replace the browser from the next run on, for sessions that have none of their own."""
        self._definition.browser = browser

    def get_runtime(self) -> Runtime | None:
        """The `Runtime` that was passed in; otherwise the controller's own, while it is started."""
        return self._parent or (self._engine.runtime if self._engine.presence.is_open else None)

    def get_channels(self) -> Integration | None:
        """The channel integration, if the controller was given `channels`."""
        return self._channels

    async def get_current_model_auth_status(self, session: Session) -> AuthStatus:
        """Whether the session's model has a key, and the variable that would hold it."""
        core = self._sessions.core_of(session)
        model = core.model_of(core.thread, core.mode_of(core.thread))
        if isinstance(model, str):
            return await self._engine.catalogue.auth_status(model)
        return AuthStatus(model is not None, None)

    async def list_available_models(self) -> list[AvailableModel]:
        """The models that the gateways offer, most used first. The list is cached briefly."""
        return await self._engine.catalogue.list(await maybe_await(self._use_counts()))

    def invalidate_available_models_cache(self) -> None:
        """Have the next `list_available_models` ask the gateways again."""
        self._engine.catalogue.invalidate()

    async def load_om_progress(self, session: Session) -> None:
        """Send the session's listeners an `om_status` event, if its thread has observations."""
        if record := await self.get_observational_memory_record(session):
            self._sessions.core_of(session).publish(OMStatus.of(record, self._definition.om_config))

    async def get_observational_memory_record(self, session: Session) -> OMRecord | None:
        """The notes that stand in for the older messages of the session's thread."""
        thread = self._sessions.core_of(session).thread
        return thread.observations if thread else None

    def get_tool_category(self, tool_name: str) -> str | None:
        """The answer of `tool_category_resolver`, or else the tool's own category."""
        return self._engine.tools.category_of(tool_name)

    def register_interval(self, handler: IntervalHandler) -> None:
        """Start a handler, in the place of one with the same id."""
        self._intervals.start(handler)

    async def remove_interval(self, id: str) -> None:
        """Stop a handler, and wait for its `shutdown`."""
        await self._intervals.stop(id)

    async def stop_intervals(self) -> None:
        """Stop all handlers, and wait for their `shutdown`s."""
        await self._intervals.stop_all()


def _named(resource_id: str) -> str:
    """An empty id is usually a look-up that failed, and must not join everybody's data."""
    if not resource_id:
        raise ValueError("resource_id cannot be empty")
    return resource_id
