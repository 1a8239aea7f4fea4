"""One process's hold on a run, from claiming it until it ends or parks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from gateway.context import Context
from gateway.controller.core.presence import ThreadView
from gateway.controller.core.session_core import SessionCore
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.records import AgentCursor, Run, ThreadRecord
from gateway.controller.runtime import Runtime
from gateway.memory.window import Window
from gateway.models.catalogue import Catalogue


class Superseded(BaseException):
    """The run was stopped, or another process took it over. Like a cancellation, it is no error."""


@dataclass
class Draft:
    """The reply that is streaming in."""

    id: str
    text: str = ""


class RunLease:
    """The right to commit for a run, which lasts while the run bears this lease's claim."""

    def __init__(
        self,
        core: SessionCore,
        view: ThreadView,
        claim: str,
        catalogue: Catalogue,
        runtime: Runtime,
    ) -> None:
        self.core, self.definition, self.view = core, core.definition, view
        self.catalogue, self.runtime = catalogue, runtime
        self.claim = claim
        self.draft: Draft | None = None
        self.tools_running = 0
        self.memory_roles: set[str] = set()  # those that have been asked
        self.windows: dict[str, Window] = {}  # by thread: the agent's and its subagents'
        self.task: asyncio.Task[None] | None = None
        self._letting_go = False

    def holds(self, thread: ThreadRecord | None) -> bool:
        """Whether the thread's run still bears this lease's claim."""
        return bool(thread and thread.run and thread.run.claim == self.claim)

    @property
    def thread(self) -> ThreadRecord:
        """As last committed; do not edit it."""
        if not (self.view.record and self.holds(self.view.record)):
            raise Superseded
        return self.view.record

    @property
    def run(self) -> Run:
        """The run as last committed. Edit it only through `change`."""
        assert self.thread.run
        return self.thread.run

    def context(self) -> Context:
        """What the run's dynamic settings and tools are told."""
        input, given = self.run.input, self.core.overrides
        return self.core.context(given.request_context if given else input.request_context)

    @asynccontextmanager
    async def change(self) -> AsyncIterator[UnitOfWork]:
        """Refused once the claim is lost, so a process that froze and woke can commit nothing."""
        async with self.core.change() as change:
            if not self.holds(change.bound):
                raise Superseded
            yield change
            self._letting_go = not self.holds(change.bound)

    def cancel(self) -> None:
        """Stop driving the run, unless this lease has itself just ended or parked it."""
        if self.task and not self._letting_go:
            self.task.cancel()


def cursor_of(run: Run, parent_id: str | None) -> AgentCursor:
    """The run's own cursor, or that of the subagent under the call `parent_id`."""
    if parent_id is None:
        return run.cursor
    parent = run.find(parent_id)
    assert parent and parent.child
    return parent.child
