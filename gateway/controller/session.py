"""`Session`: the live object for one resource and scope."""

import asyncio
import secrets
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, get_args

from gateway.controller import facets, inputs, runs, suspensions
from gateway.controller.attachments import FileLike, as_files
from gateway.controller.display import (
    DisplayState,
    OpenCall,
    QueuedMessage,
    RunResult,
    display_state,
)
from gateway.controller.events import AgentEnd, AgentStart, AnyEvent, Event, MessageEnd
from gateway.controller.feed import EventStream
from gateway.controller.live import Live
from gateway.controller.records import Input
from gateway.controller.suspensions import Decision
from gateway.models.messages import Usage
from gateway.tools.browser.browser import Browser
from gateway.tools.grants import Grant
from gateway.tools.tool import Category
from gateway.tools.workspace.workspace import Workspace


class Session(facets.Facet):
    """Get one from `AgentController.create_session`."""

    def __init__(self, live: Live) -> None:
        super().__init__(live)
        self.thread = facets.SessionThread(live)
        self.mode = facets.SessionMode(live)
        self.model = facets.SessionModel(live)
        self.subagents = facets.SessionSubagents(live)
        self.om = facets.SessionMemory(live)
        self.state = facets.SessionState(live)
        self.permissions = facets.SessionPermissions(live)

    @property
    def id(self) -> str:
        return self._live.record.id

    @property
    def owner_id(self) -> str:
        return self._live.record.owner_id

    @property
    def resource_id(self) -> str:
        return self._live.resource_id

    @property
    def scope(self) -> str | None:
        return self._live.scope

    @property
    def tags(self) -> Any:
        return self._live.record.tags or {}

    @property
    def workspace(self) -> Workspace:
        return self._live.workspace

    @property
    def browser(self) -> Browser | None:
        return self._live.browser

    @property
    def is_running(self) -> bool:
        return self._live.view.busy

    @property
    def pending(self) -> list[OpenCall]:
        return list(self.display_state.pending)

    @property
    def token_usage(self) -> Usage:
        return self.display_state.token_usage

    @property
    def display_state(self) -> DisplayState:
        return display_state(self._live)

    def subscribe(self, listener: Callable[[AnyEvent], object]) -> Callable[[], None]:
        """A sync listener is called on the event loop, so slow work belongs in an async one."""
        live, remove = self._live, self._live.feed.subscribe(listener)
        live.keep_if_needed()

        def unsubscribe() -> None:
            remove()
            live.keep_if_needed()

        return unsubscribe

    def events(self) -> EventStream:
        return self._live.feed.stream(self)

    async def send_message(
        self,
        content: str,
        *,
        files: Iterable[FileLike] | None = None,
        author: str | None = None,
        message_id: str | None = None,
        request_context: Mapping[str, Any] | None = None,
    ) -> RunResult:
        """Run it and wait for the end; or, if the thread is busy or parked, queue it."""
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
        """Queue it, and do not wait."""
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
        """Abort the run, and run this ahead of the queue."""
        return await self._send("steer", content, files, author, message_id, request_context)

    async def abort(self) -> list[QueuedMessage]:
        """Stop the run, deny what waits, and empty the queue, which is returned."""
        if not self._live.engine.is_open:
            return []
        turn = self._live.view.turn
        async with self._change() as change:
            dropped = await inputs.drop_all(change) if change.bound else []
            if change.bound and change.bound.run:
                runs.abort(change)
        if turn and turn.task and turn.task is not asyncio.current_task():
            await asyncio.wait([turn.task], timeout=5)
        return [QueuedMessage(input.content, input.files, input.author) for input in dropped]

    async def wait_idle(self) -> None:
        while self._live.view.busy:
            await self._live.view.changed()

    async def resume(self) -> None:
        """Continue an interrupted run and then the queue. Returns once the session is idle."""
        async with self._change() as change:
            if change.bound and change.bound.has_work:
                change.wake()
        await self.wait_idle()

    async def grant_tool(self, name: str) -> None:
        async with self._on_thread() as change:
            suspensions.grant(change, Grant("tool", name))

    async def grant_category(self, category: Category) -> None:
        facets.one_of("category", category, get_args(Category))
        async with self._on_thread() as change:
            suspensions.grant(change, Grant("category", category))

    async def revoke_grants(self) -> None:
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
        facets.one_of("decision", decision, get_args(Decision))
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
        live, engine = self._live, self._live.engine
        context = {**live.request_context, **(request_context or {})}
        stored = {key: inputs.as_json(value) for key, value in context.items()}
        input = Input(
            id=engine.new_id(),
            content=inputs.storable(content),
            files=(attached := await as_files(files)),
            incomplete=bool(attached and live.workspace.root),
            author=author and inputs.storable(author),
            request_context=stored,
            context_key=None if stored == context else secrets.token_hex(8),
            session=live.key,
        )
        outcome = _Outcome(input.id)
        unsubscribe = self.subscribe(outcome.hear)
        try:
            async with self._on_thread() as change:
                if message_id and not await inputs.is_new(change.tx, f"{live.key}:{message_id}"):
                    return RunResult("ignored")
                if key := input.context_key:
                    change.tx.after_commit(lambda: engine.contexts.update({key: context}))
                if how == "steer":
                    if change.thread.run:
                        runs.abort(change, "The user changed course.")
                    inputs.start(change, input)
                    change.wake()
                elif not inputs.enqueue(change, input) or how == "follow":
                    return RunResult("queued")
                outcome.after = change.events
            while not outcome.reason and live.view.busy:
                await live.view.changed()
        finally:
            unsubscribe()
        # With no end to hear, it is either kept for the next start or another session ended it.
        kept = live.thread and live.thread.run
        return RunResult(outcome.reason or ("suspended" if kept else "aborted"), outcome.text)


class _Outcome:
    """Listens for the end of one run's first turn."""

    def __init__(self, run_id: str) -> None:
        self._run_id, self._started = run_id, False
        self.reason, self.text = "", ""
        # The events of the change that made the run. Those are about others, whatever their ids.
        self.after: list[Event] | None = None

    def hear(self, event: Event) -> None:
        if self.after is None or any(event is earlier for earlier in self.after):
            return
        match event:
            case AgentStart(run_id=self._run_id):
                self._started = True
            case MessageEnd(message=message) if self._started and not self.reason:
                self.text = message.text or self.text
            case AgentEnd(run_id=self._run_id):
                self.reason = self.reason or event.reason
