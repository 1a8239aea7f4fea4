"""`Session`: the live object for one resource and scope."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, get_args

from gateway.controller import session_parts
from gateway.controller.core.attachments import FileLike, as_files
from gateway.controller.core.event_bus import EventStream
from gateway.controller.core.session_core import SessionCore
from gateway.controller.display import (
    DisplayState,
    OpenCall,
    QueuedMessage,
    RunResult,
    display_state,
)
from gateway.controller.events import (
    AgentEnd,
    AgentStart,
    AnyEvent,
    Error,
    Event,
    MessageEnd,
    ModelOutage,
    Reason,
)
from gateway.controller.records import Input
from gateway.controller.resolving import Overrides
from gateway.controller.store import receipt_table
from gateway.controller.transitions import inputs, runs, suspensions
from gateway.controller.transitions.suspensions import Decision
from gateway.masking import storable
from gateway.models.messages import Usage
from gateway.tools.browser.browser import Browser
from gateway.tools.grants import Grant
from gateway.tools.tool import Category
from gateway.tools.workspace.workspace import Workspace


class Session(session_parts.SessionPart):
    """One resource and scope, bound to a thread. `AgentController.create_session` gives it."""

    def __init__(self, core: SessionCore, reopen: session_parts.Opener) -> None:
        super().__init__(core, reopen)
        self.thread = session_parts.SessionThread(core, reopen)
        self.mode = session_parts.SessionMode(core, reopen)
        self.model = session_parts.SessionModel(core, reopen)
        self.subagents = session_parts.SessionSubagents(core, reopen)
        self.om = session_parts.SessionMemory(core, reopen)
        self.state = session_parts.SessionState(core, reopen)
        self.permissions = session_parts.SessionPermissions(core, reopen)

    @property
    def id(self) -> str:
        """The id given to `create_session`, or the controller's."""
        return self._core.record.id

    @property
    def owner_id(self) -> str:
        """The owner given to `create_session`, or else the session's id."""
        return self._core.record.owner_id

    @property
    def resource_id(self) -> str:
        """Whose threads the session can reach, such as a customer's or a project's."""
        return self._core.resource_id

    @property
    def scope(self) -> str | None:
        """What tells the session from others of its resource."""
        return self._core.scope

    @property
    def tags(self) -> Any:
        """The tags that it puts on the threads that it makes."""
        return self._core.record.tags or {}

    @property
    def workspace(self) -> Workspace:
        """The workspace that its tools act in."""
        return self._core.workspace

    @property
    def browser(self) -> Browser | None:
        """The browser that its tools use, if it has one."""
        return self._core.browser

    @property
    def is_running(self) -> bool:
        """Whether a run is going or about to. A run that waits for a person is not."""
        return self._core.view.busy

    @property
    def pending(self) -> list[OpenCall]:
        """The calls that wait for a person."""
        return list(self.display_state.pending)

    @property
    def token_usage(self) -> Usage:
        """What the bound thread has consumed in all."""
        return self.display_state.token_usage

    @property
    def display_state(self) -> DisplayState:
        """A frozen picture of the session, for a user interface."""
        return display_state(self._core)

    def subscribe(self, listener: Callable[[AnyEvent], object]) -> Callable[[], None]:
        """Have `listener` called with each event. Returns the function that unsubscribes.

        A sync listener runs on the event loop, so slow work belongs in an async one.
        """
        core, remove = self._core, self._core.bus.subscribe(listener)
        core.keep_if_needed()

        def unsubscribe() -> None:
            remove()
            core.keep_if_needed()

        return unsubscribe

    def events(self) -> EventStream:
        """An async iterator over the session's events, which buffers them from now on."""
        return self._core.bus.stream(self)

    async def send_message(
        self,
        content: str,
        *,
        files: Iterable[FileLike] | None = None,
        author: str | None = None,
        message_id: str | None = None,
        request_context: Mapping[str, Any] | None = None,
    ) -> RunResult:
        """Run a message and wait for the end. If the thread is busy or parked, queue it."""
        return await self._send("send", content, files, author, message_id, request_context)

    async def follow_up(
        self,
        content: str,
        *,
        files: Iterable[FileLike] | None = None,
        author: str | None = None,
        message_id: str | None = None,
        request_context: Mapping[str, Any] | None = None,
    ) -> RunResult:
        """Queue a message, and return without waiting for its run."""
        return await self._send("follow", content, files, author, message_id, request_context)

    async def steer(
        self,
        content: str,
        *,
        files: Iterable[FileLike] | None = None,
        author: str | None = None,
        message_id: str | None = None,
        request_context: Mapping[str, Any] | None = None,
    ) -> RunResult:
        """Abort the run, and run this message ahead of the queue."""
        return await self._send("steer", content, files, author, message_id, request_context)

    async def abort(self) -> list[QueuedMessage]:
        """Stop the run, deny what waits, and empty the queue, which is returned."""
        if not self._core.presence.is_open:
            return []
        lease = self._core.view.lease
        async with self._change() as change:
            dropped = await inputs.drop_all(change) if change.bound else []
            if change.bound and change.bound.run:
                runs.abort(change)
        if lease and lease.task and lease.task is not asyncio.current_task():
            await asyncio.wait([lease.task], timeout=5)
        return [QueuedMessage(input.content, input.files, input.author) for input in dropped]

    async def wait_idle(self) -> None:
        """Wait until nothing runs or is about to."""
        while self._core.view.busy:
            await self._core.view.changed()

    async def resume(self) -> None:
        """Continue an interrupted run and then the queue. Returns once the session is idle."""
        async with self._change() as change:
            change.wake_if_due()
        await self.wait_idle()

    async def grant_tool(self, name: str) -> None:
        """Let a tool run without asking in this thread, unless a rule denies it."""
        async with self._on_thread() as change:
            suspensions.grant(change, Grant("tool", name))

    async def grant_category(self, category: Category) -> None:
        """Let a category's tools run without asking in this thread, unless a rule denies them."""
        session_parts.one_of("category", category, get_args(Category))
        async with self._on_thread() as change:
            suspensions.grant(change, Grant("category", category))

    async def revoke_grants(self) -> None:
        """Drop all of the thread's grants."""
        async with self._change() as change:
            if change.bound:
                suspensions.revoke(change)

    async def respond_to_tool_approval(
        self,
        tool_call_id: str,
        decision: Decision,
        by: str | None = None,
        reason: str | None = None,
    ) -> bool:
        """True once the answer is stored; False if no such call waits for approval."""
        session_parts.one_of("decision", decision, get_args(Decision))
        async with self._change() as change:
            call = suspensions.pending(change, tool_call_id)
            if not call or call.waits_for != "approval":
                return False
            suspensions.decide(change, call, decision, by, reason)
        return True

    async def respond_to_tool_suspension(
        self, tool_call_id: str, resume_data: Any, by: str | None = None
    ) -> bool:
        """True once the answer is stored; False if no such question or plan waits."""
        async with self._change() as change:
            call = suspensions.pending(change, tool_call_id)
            if not call or call.waits_for == "approval":
                return False
            suspensions.respond(change, call, resume_data, by)
        return True

    async def _send(
        self,
        how: Literal["send", "follow", "steer"],
        content: str,
        files: Iterable[FileLike] | None,
        author: str | None,
        message_id: str | None,
        request_context: Mapping[str, Any] | None,
    ) -> RunResult:
        core = self._core
        context = {**core.request_context, **(request_context or {})}
        input = Input(
            id=core.definition.new_id(),
            content=storable(content),
            files=(attached := await as_files(files)),
            incomplete=bool(attached),
            author=author and storable(author),
            session=core.key,
        )
        outcome = _Outcome(input.id)
        unsubscribe = self.subscribe(outcome.hear)
        try:
            async with self._on_thread() as change:
                if message_id and not await receipt_table.is_new(
                    change.tx, f"{core.key}:{message_id}"
                ):
                    return RunResult("ignored")
                inputs.set_overrides(change, input, Overrides(context))
                if how == "steer":
                    if change.thread.run:
                        runs.abort(change, "The user changed course.")
                    inputs.start(change, input)
                    change.wake()
                elif not inputs.enqueue(change, input) or how == "follow":
                    return RunResult("queued")
                outcome.after = change.events
            while not outcome.reason and core.view.busy:
                await core.view.changed()
        finally:
            unsubscribe()
        # With no `agent_end`, the run is kept for the next start, or another session has ended it.
        kept = core.thread and core.thread.run
        return RunResult(
            outcome.reason or ("suspended" if kept else "aborted"), outcome.text, outcome.error
        )


def session_of(core: SessionCore) -> Session:
    """The public face of a session."""
    assert isinstance(core.facade, Session)
    return core.facade


class _Outcome:
    """Listens for the first `agent_end` of one run."""

    def __init__(self, run_id: str) -> None:
        self._run_id, self._started = run_id, False
        self.reason: Reason | None = None
        self._is_waiting = False  # for its model, so the next `agent_end` is not the outcome
        self.text = ""
        self.error: str | None = None
        # The events that committed with the input. They concern earlier runs, even if ids repeat.
        self.after: list[Event] | None = None

    def hear(self, event: Event) -> None:
        if self.after is None or any(event is earlier for earlier in self.after):
            return
        match event:
            case AgentStart(run_id=self._run_id):
                self._started = True
            case MessageEnd(message=message) if self._started and not self.reason:
                self.text = message.text or self.text
            case Error(error=error) if self._started and not self.reason:
                self.error = error
            case ModelOutage(retry_at=retry_at) if self._started:
                self._is_waiting = retry_at is not None
            case AgentEnd(run_id=self._run_id) if self._is_waiting:
                self._is_waiting = False
            case AgentEnd(run_id=self._run_id):
                self.reason = self.reason or event.reason
