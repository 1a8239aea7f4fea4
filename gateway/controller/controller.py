"""`AgentController`: one agent, its modes and its tools, hosting many sessions."""

import asyncio
import os
import uuid
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, Self, get_args

from pydantic import BaseModel

from gateway.context import Dynamic, maybe_await, resolve
from gateway.controller import resolving
from gateway.controller.core.state import States
from gateway.controller.engine import Engine
from gateway.controller.intervals import IntervalHandler, Intervals
from gateway.controller.modes import Agent, Mode, Modes, Subagent, Tools, refuse_repeats
from gateway.controller.records import Rules
from gateway.controller.run.builtins import builtin_tools
from gateway.controller.run.memory import status
from gateway.controller.runtime import PubSub, Runtime, ThreadLock
from gateway.controller.session import Session
from gateway.controller.session_parts import one_of
from gateway.controller.store import thread_table
from gateway.controller.store.session_table import session_key
from gateway.controller.transitions import threads
from gateway.memory.observations import OMRecord
from gateway.memory.settings import Memory, OMConfig
from gateway.models.catalogue import AvailableModel
from gateway.models.gateways import AuthStatus, ModelGateway
from gateway.storage import Storage
from gateway.tools.browser.browser import Browser
from gateway.tools.tool import Category
from gateway.tools.workspace.workspace import Workspace

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

UseCounts = Mapping[str, int]


class Integration(Protocol):
    """All that the controller knows of channels."""

    async def start(self) -> None: ...

    async def pause(self) -> None: ...

    async def stop(self) -> None: ...


class IntegrationConfig(Protocol):
    def attach(self, controller: "AgentController") -> Integration: ...


class AgentController:
    """Use it as `async with`, or call `init` and `aclose`. docs/library.md has each parameter."""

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
    ) -> None:
        if min(max_steps, max_concurrent_runs) < 1:
            raise ValueError("max_steps and max_concurrent_runs must be at least 1")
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
        self._engine = Engine(
            id=id,
            runtime=replace(
                services,
                storage=storage or services.storage,
                pubsub=services.pubsub if pubsub is None else pubsub,
                gateways=(*(gateways or ()), *services.gateways),
            ),
            modes=Modes(modes, agent, default_mode_id),
            states=States(state_schema, initial_state),
            rules=rules,
            builtins=builtin_tools(by_id, disable_builtin_tools or ()),
            subagents=by_id,
            instructions=instructions,
            tools=tools,
            memory=memory,
            om_config=om_config or OMConfig(),
            workspace=workspace,
            browser=browser,
            thread_lock=thread_lock,
            new_id=id_generator or (lambda: str(uuid.uuid4())),
            category_resolver=tool_category_resolver or (lambda name: None),
            track_model_use=model_use_count_tracker or (lambda model_id: None),
            max_steps=max_steps,
            plans_cover_contained=plans_cover_contained,
            slots=asyncio.Semaphore(max_concurrent_runs),
        )
        self._resource_id = id if resource_id is None else _named(resource_id)
        self._use_counts = model_use_count_provider or dict
        self._workspace = workspace if isinstance(workspace, Workspace) else None
        self._intervals = Intervals()
        self._lifecycle = asyncio.Lock()
        self._started: AsyncExitStack | None = None
        self._channels = channels.attach(self) if channels else None

    @property
    def id(self) -> str:
        return self._engine.id

    async def init(self) -> None:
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
        self._engine.check_open()
        if resolution := resolving.current():
            scope = resolution.scope if scope is None else scope
        identity = {"id": id, "owner_id": owner_id or id, "tags": tags}
        core = await self._engine.open(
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
                passed.workspace = await self._engine.workspace_for(context, workspace)
            if browser:
                passed.browser = await resolve(browser, context)
        elif request_context is not None:
            core.request_context = request_context
        return core.session

    async def get_session_by_resource(
        self, resource_id: str, scope: str | None = None
    ) -> Session | None:
        core = self._engine.cores.get(session_key(self.id, resource_id, scope))
        return core.session if core and core.is_open else None

    async def set_resource_id(self, session: Session, resource_id: str) -> None:
        await threads.rekey(await session._opened(), _named(resource_id))

    async def get_known_resource_ids(self, session: Session | None = None) -> list[str]:
        self._engine.check_open()
        return await thread_table.resource_ids(self._engine.database)

    def list_modes(self) -> list[Mode]:
        return list(self._engine.modes.all)

    def get_current_agent(self, session: Session) -> Agent:
        modes = self._engine.modes
        return modes.agent_of(modes[session.mode.get()])

    def has_workspace(self) -> bool:
        return self._engine.workspace is not None

    def is_workspace_ready(self) -> bool:
        return bool(self._workspace and self._workspace.is_ready)

    def get_workspace(self) -> Workspace | None:
        return self._workspace

    async def resolve_workspace(
        self, session: Session, request_context: Mapping[str, Any] | None = None
    ) -> Workspace:
        """A session's workspace is resolved once, when it opens; this is that one."""
        if callable(self._engine.workspace):
            self._workspace = session.workspace
        return session.workspace

    def set_browser(self, browser: Dynamic[Browser | None]) -> None:
        self._engine.browser = browser

    def get_runtime(self) -> Runtime | None:
        return self._parent or (self._engine.runtime if self._engine.is_open else None)

    def get_channels(self) -> Any:
        return self._channels

    async def get_current_model_auth_status(self, session: Session) -> AuthStatus:
        core = session._core
        model = core.model_of(core.thread, core.mode_of(core.thread))
        if isinstance(model, str):
            return await self._engine.catalogue.auth_status(model)
        return AuthStatus(model is not None, None)

    async def list_available_models(self) -> list[AvailableModel]:
        return await self._engine.catalogue.list(await maybe_await(self._use_counts()))

    def invalidate_available_models_cache(self) -> None:
        self._engine.catalogue.invalidate()

    async def load_om_progress(self, session: Session) -> None:
        if record := await self.get_observational_memory_record(session):
            session._core.publish(status(record, self._engine.om_config))

    async def get_observational_memory_record(self, session: Session) -> OMRecord | None:
        thread = session._core.thread
        return thread.observations if thread else None

    def get_tool_category(self, tool_name: str) -> str | None:
        return self._engine.category_of(tool_name)

    def register_interval(self, handler: IntervalHandler) -> None:
        self._intervals.start(handler)

    async def remove_interval(self, id: str) -> None:
        await self._intervals.stop(id)

    async def stop_intervals(self) -> None:
        await self._intervals.stop_all()


def _named(resource_id: str) -> str:
    """An empty id is usually a look-up that failed, and must not join everybody's data."""
    if not resource_id:
        raise ValueError("resource_id cannot be empty")
    return resource_id
