"""The inside of a session: what this process knows of it, and the one way to change it."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from copy import deepcopy
from functools import cache
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from gateway.context import Context, resolve
from gateway.controller.core.event_bus import EventBus
from gateway.controller.core.unit_of_work import LOAD, UnitOfWork
from gateway.controller.events import (
    BY_TYPE,
    AgentEnd,
    Event,
    MessageEnd,
    SubagentEnd,
    ToolEnd,
    ToolSettled,
)
from gateway.controller.modes import Mode
from gateway.controller.records import SessionRecord, ThreadRecord
from gateway.models.catalogue import model_id_of
from gateway.storage import Row
from gateway.tools.browser.browser import Browser
from gateway.tools.workspace.workspace import Workspace

if TYPE_CHECKING:
    from pydantic_ai.models import Model

    from gateway.controller.core.lease import RunLease
    from gateway.controller.engine import Engine
    from gateway.controller.session import Session

_ENDINGS = (ToolSettled, ToolEnd, SubagentEnd, MessageEnd, AgentEnd)


class ThreadView:
    """A thread as last committed. Sessions that are bound to the same thread share one."""

    def __init__(self) -> None:
        self.record: ThreadRecord | None = None
        self.lease: RunLease | None = None  # if this process is driving its run
        self.awake = False  # it has had a job since this process started, or jobs outlive processes
        self._changed = asyncio.Event()

    @property
    def busy(self) -> bool:
        return bool(self.awake and self.record and self.record.has_work)

    def show(self, record: ThreadRecord | None, *, awake: bool | None = None) -> None:
        self.record, self.awake = record, self.awake if awake is None else awake
        if self.lease and not self.lease.holds(record):
            self.lease.cancel()
        self.nudge()

    def nudge(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def changed(self) -> None:
        await self._changed.wait()


class SessionCore:
    session: "Session"
    workspace: Workspace

    def __init__(self, engine: "Engine", resource_id: str, scope: str | None) -> None:
        self.engine = engine
        self.move(resource_id, scope)
        self._first_state = engine.states.initial()
        self.record = self.blank()
        self.view = ThreadView()
        self.bus = EventBus()
        self.binding = asyncio.Lock()  # held while it opens or moves to another thread
        self.is_open = False
        self.locked_thread: str | None = None
        self.request_context: Mapping[str, Any] = {}
        self.own_workspace = False
        self.own_browser: Browser | None = None
        self._browser: tuple[object, Browser | None] = (None, None)  # the setting, and its result

    def move(self, resource_id: str, scope: str | None) -> None:
        self.resource_id, self.scope = resource_id, scope
        self.key = session_key(self.engine.id, resource_id, scope)

    def blank(self) -> SessionRecord:
        id = self.engine.id
        return SessionRecord(id=id, owner_id=id, state=deepcopy(self._first_state))

    @property
    def thread(self) -> ThreadRecord | None:
        return self.view.record

    @property
    def default_mode(self) -> Mode:
        modes = self.engine.modes
        return modes.get(self.engine.defaults(self.scope).mode_id) or modes.default

    def mode_of(self, thread: ThreadRecord | None) -> Mode:
        own = thread.run.mode_id if thread and thread.run else None
        mode_id = own or (thread.mode_id if thread else None)
        return self.engine.modes.get(mode_id) or self.default_mode

    def model_of(self, thread: ThreadRecord | None, mode: Mode) -> "str | Model | None":
        agent_model = self.engine.modes.agent_of(mode).model
        chosen = (
            (thread and thread.models.get(mode.id))
            or self.engine.defaults(self.scope).model_id
            or mode.default_model_id
        )
        # A model given as an object cannot be found again by its id.
        same = agent_model is not None and chosen == model_id_of(agent_model)
        return agent_model if same or not chosen else chosen

    def context(self, request_context: Mapping[str, Any] | None = None) -> Context:
        state = self.engine.states.load(self.record.state)
        request = {**self.request_context, **(request_context or {})}
        return Context(self.resource_id, self.scope, state, request)

    @property
    def browser(self) -> Browser | None:
        return self.own_browser or self._browser[1]

    async def follow_browser(self) -> None:
        """Resolves the controller's browser once, and again after `set_browser`."""
        setting = self.engine.browser
        if not self.own_browser and self._browser[0] is not setting:
            self._browser = (setting, await resolve(setting, self.context()))

    def keep_if_needed(self) -> None:
        """An idle session is only weakly held, unless it has something that no row can restore."""
        if self.bus.has_listeners or self.locked_thread or self.own_workspace or self.own_browser:
            self.engine.pinned.add(self)
        else:
            self.engine.pinned.discard(self)

    @asynccontextmanager
    async def change(self) -> AsyncIterator[UnitOfWork]:
        """Everything done to the change commits together, or not at all."""
        async with self.engine.database.transaction() as tx:
            tx.lock(self.resource_id)
            change = UnitOfWork(self, tx, await tx.fetch_one(LOAD, self.resource_id, self.key))
            missed = []
            if self.bus and self.is_open and change.session.last_event > self.record.last_event:
                sql = "SELECT type, body FROM events WHERE session = ? AND seq > ? ORDER BY seq"
                rows = await tx.fetch(sql, self.key, self.record.last_event)
                missed = [_reader(row["type"]).validate_json(row["body"]) for row in rows]
            yield change
            change.save()
            tx.after_commit(lambda: self._adopt(change, missed))

    async def load(self) -> None:
        """Read the records, writing nothing."""
        row = await self.engine.database.fetch_one(LOAD, self.resource_id, self.key)
        self.record, thread = self.parse(row)
        self.view = self.engine.view_of(thread.id if thread else None)
        if not (self.view.record and self.view.awake):  # else it may know of a later commit
            self.view.show(thread, awake=self.engine.cluster.is_shared)

    def parse(self, row: Row | None) -> tuple[SessionRecord, ThreadRecord | None]:
        if not row:
            return self.blank(), None
        thread = ThreadRecord.model_validate_json(row["thread"]) if row["thread"] else None
        return SessionRecord.model_validate_json(row["session"]), thread

    async def refresh(self) -> None:
        """Catch up with what other processes have committed."""
        async with self.change():
            pass

    def publish(self, event: Event) -> None:
        self.bus.publish(event)
        self.engine.bus.publish(event)

    def _adopt(self, change: UnitOfWork, missed: list[Event]) -> None:
        self.record = change.session
        if change.thread_id != (self.thread and self.thread.id):
            left, self.view = self.view, self.engine.view_of(change.thread_id)
            if left.lease and left.lease.core is self:
                left.lease.cancel()
            left.nudge()
        woke = change.woke or self.engine.cluster.is_shared
        self.view.show(change.bound, awake=(woke and not self.engine.closing) or None)
        for event in missed:
            self.bus.publish(event)
        for event in change.events:
            self.publish(event)
            if change.bystander and isinstance(event, _ENDINGS):
                change.bystander.bus.publish(event)


def session_key(controller_id: str, resource_id: str, scope: str | None) -> str:
    return json.dumps([controller_id, resource_id, scope])


@cache
def _reader(event_type: str) -> TypeAdapter[Event]:
    return TypeAdapter(BY_TYPE[event_type])
