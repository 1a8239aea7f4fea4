"""The inside of a session: what this process knows of it, and the one way to change it."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from gateway.context import Context, resolve
from gateway.controller.core.definition import Definition
from gateway.controller.core.event_bus import EventBus
from gateway.controller.core.presence import Presence, ThreadView
from gateway.controller.core.tool_index import ToolIndex
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import (
    AgentEnd,
    Event,
    MessageEnd,
    SubagentEnd,
    ToolEnd,
    ToolSettled,
)
from gateway.controller.modes import Mode
from gateway.controller.records import Rules, Run, SessionRecord, ThreadRecord
from gateway.controller.resolving import Overrides
from gateway.controller.store import event_table, session_table, thread_table
from gateway.controller.store.session_table import session_key
from gateway.controller.store.store import Store
from gateway.models.catalogue import model_id_of
from gateway.storage import Row
from gateway.tools.browser.browser import Browser
from gateway.tools.workspace.workspace import Workspace

if TYPE_CHECKING:
    from pydantic_ai.models import Model

    from gateway.controller.core.extension import Extension

_ENDINGS = (ToolSettled, ToolEnd, SubagentEnd, MessageEnd, AgentEnd)
_CLEANUP_SECONDS = 5

log = logging.getLogger(__name__)


class SessionCore:
    """One resource and scope in this process. `Session` is its public face."""

    facade: object  # its one `Session`, which lives exactly as long as it does
    default_workspace: Workspace  # the controller's, unless the session opened with its own

    def __init__(
        self,
        resource_id: str,
        scope: str | None,
        *,
        definition: Definition,
        tools: ToolIndex,
        store: Store,
        presence: Presence,
        extensions: "Sequence[Extension]",
    ) -> None:
        self.definition, self.tools, self.store = definition, tools, store
        self.presence, self.extensions = presence, extensions
        self.move(resource_id, scope)
        self._first_state = definition.states.initial()
        self.record = self.blank()
        self.view = ThreadView()
        self.bus = EventBus()
        self.binding = asyncio.Lock()  # held while it opens or moves to another thread
        self.is_open = False
        self.locked_thread: str | None = None
        self.request_context: Mapping[str, Any] = {}
        self.own_workspace: Workspace | None = None
        self.attended = False  # a program or a channel has opened it, and not only a job
        self.held: dict[str, tuple[str, asyncio.Task[None]]] = {}  # by token: run id, keeper
        self.own_browser: Browser | None = None
        self._browser: tuple[object, Browser | None] = (None, None)  # the setting, and its result

    def move(self, resource_id: str, scope: str | None) -> None:
        """Take on another resource and scope, and their key."""
        self.resource_id, self.scope = resource_id, scope
        self.key = session_key(self.definition.id, resource_id, scope)

    def blank(self) -> SessionRecord:
        """The record of a session that has yet to be stored."""
        id = self.definition.id
        return SessionRecord(id=id, owner_id=id, state=deepcopy(self._first_state))

    @property
    def thread(self) -> ThreadRecord | None:
        """The bound thread as last committed. Edit it only through `change`."""
        return self.view.record

    @property
    def default_mode(self) -> Mode:
        """The mode in which this session's threads start."""
        modes = self.definition.modes
        return modes.get(self.definition.defaults(self.scope).mode_id) or modes.default

    @property
    def rules(self) -> tuple[Rules, Rules]:
        """The session's rules as last committed, then the controller's."""
        return self.record.rules, self.definition.rules

    def mode_of(self, thread: ThreadRecord | None) -> Mode:
        """The mode of the thread's run, else of the thread, else the default."""
        own = thread.run.mode_id if thread and thread.run else None
        mode_id = own or (thread.mode_id if thread else None)
        return self.definition.modes.get(mode_id) or self.default_mode

    def model_of(self, thread: ThreadRecord | None, mode: Mode) -> "str | Model | None":
        """The thread's model for a mode, else the scope's, the mode's or the agent's."""
        agent_model = self.definition.modes.agent_of(mode).model
        chosen = (
            (thread and thread.models.get(mode.id))
            or self.definition.defaults(self.scope).model_id
            or mode.default_model_id
        )
        # A model given as an object cannot be found again by its id.
        same = agent_model is not None and chosen == model_id_of(agent_model)
        return agent_model if same or not chosen else chosen

    def context(self, request_context: Mapping[str, Any]) -> Context:
        """What a dynamic setting is told about this session."""
        state = self.definition.states.load(self.record.state)
        return Context(self.resource_id, self.scope, state, dict(request_context))

    @property
    def overrides(self) -> Overrides | None:
        """What the current run was given in memory."""
        run = self.thread and self.thread.run
        return self.presence.overrides.get(run.input.context_key or "") if run else None

    @property
    def workspace(self) -> Workspace:
        """The current run's own workspace, else the session's, else the controller's."""
        given = self.overrides
        return (given and given.workspace) or self.own_workspace or self.default_workspace

    def lacks_workspace_of(self, run: Run) -> bool:
        """Whether the run began in an override that this process has not been given."""
        return run.input.workspace not in (None, location_of(self.workspace))

    @property
    def browser(self) -> Browser | None:
        """The current run's own browser, else the session's, else the controller's."""
        given = self.overrides
        return (given and given.browser) or self.own_browser or self._browser[1]

    async def follow_browser(self, context: Callable[[], Context]) -> None:
        """Resolves the controller's browser once, and again after `set_browser`."""
        setting = self.definition.browser
        if not self.own_browser and self._browser[0] is not setting:
            self._browser = (setting, await resolve(setting, context()))

    def hold(self, run_id: str, cleanup: Callable[[], Awaitable[object]]) -> str:
        """Call `cleanup` once the run has ended or the controller closes. Returns a token."""
        token, view = secrets.token_hex(8), self.view

        async def keep() -> None:
            while self.is_open and self.view is view and view.run_id == run_id:
                await view.changed()
            try:
                await cleanup()
            except Exception:
                log.exception("cleaning up after run %s failed", run_id)
            del self.held[token]
            self.keep_if_needed()

        self.held[token] = (run_id, asyncio.create_task(keep()))
        self.keep_if_needed()
        return token

    async def cleaned_up(self, except_run_id: str | None = None) -> None:
        """Wait for the cleanups of runs that have ended."""
        if tasks := [task for run_id, task in self.held.values() if run_id != except_run_id]:
            await asyncio.wait(tasks, timeout=_CLEANUP_SECONDS)

    def keep_if_needed(self) -> None:
        """An idle session is only weakly held, unless it has something that no row can restore."""
        overrides = self.own_workspace or self.own_browser
        if self.bus.has_listeners or self.locked_thread or self.held or overrides:
            self.presence.pinned.add(self)
        else:
            self.presence.pinned.discard(self)

    @asynccontextmanager
    async def change(self) -> AsyncIterator[UnitOfWork]:
        """Everything done to the change commits together, or not at all."""
        async with self.store.database.transaction() as tx:
            tx.lock(self.resource_id)
            change = UnitOfWork(self, tx, await session_table.load(tx, self.key, self.resource_id))
            missed = []
            if self.bus and self.is_open and change.session.last_event > self.record.last_event:
                missed = await event_table.after(tx, self.key, self.record.last_event)
            yield change
            change.save()
            tx.after_commit(lambda: self._adopt(change, missed))

    async def load(self) -> None:
        """Read the records, writing nothing."""
        row = await session_table.load(self.store.database, self.key, self.resource_id)
        self.record, thread = self.parse(row)
        self.view = self.presence.view_of(thread.id if thread else None)
        if not (self.view.record and self.view.awake):  # such a view may be newer than the row
            self.view.show(thread, awake=self.store.cluster.is_shared)

    def parse(self, row: Row | None) -> tuple[SessionRecord, ThreadRecord | None]:
        """The records in a row of `session_table.load`."""
        if not row:
            return self.blank(), None
        thread = thread_table.parse(row) if row["thread"] else None
        return SessionRecord.model_validate_json(row["session"]), thread

    async def refresh(self) -> None:
        """Catch up with what other processes have committed."""
        async with self.change():
            pass

    def publish(self, event: Event) -> None:
        """Hand an event to the session's listeners and to the controller's."""
        self.bus.publish(event)
        self.presence.bus.publish(event)

    def _adopt(self, change: UnitOfWork, missed: list[Event]) -> None:
        self.record = change.session
        if change.thread_id != (self.thread and self.thread.id):
            left, self.view = self.view, self.presence.view_of(change.thread_id)
            if left.lease and left.lease.core is self:
                left.lease.cancel()
            left.nudge()
        woke = change.woke or self.store.cluster.is_shared
        self.view.show(change.bound, awake=(woke and not self.presence.closing) or None)
        for event in missed:
            self.bus.publish(event)
        for event in change.events:
            self.publish(event)
            if change.bystander and isinstance(event, _ENDINGS):
                change.bystander.bus.publish(event)


def location_of(workspace: Workspace) -> str:
    """What tells one workspace from another across restarts."""
    return str(workspace.root or workspace.id)
