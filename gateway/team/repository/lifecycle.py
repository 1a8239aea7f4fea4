"""Keeps each checkout in step with its conversation's runs."""

import json
import logging
import time
from collections.abc import Callable
from functools import partial

from gateway.chat.approvals.cards import clipped
from gateway.chat.conversations.origin import origin_of
from gateway.chat.markdown import escape
from gateway.chat.service import ChatService
from gateway.controller.core.extension import Extension, Halt
from gateway.controller.core.lease import RunLease
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import Event, Reason, ToolSettled
from gateway.controller.store import session_table
from gateway.storage.timers import Timer
from gateway.team.repository import diff, undo
from gateway.team.repository.attribution import PLAN, Attribution
from gateway.team.repository.branch import CheckoutPaths
from gateway.team.repository.checkout import Checkout
from gateway.team.repository.git import GitError

IDLE = "idle checkout"

log = logging.getLogger(__name__)


def attach(hub: ChatService, paths_of: Callable[[str, str | None], CheckoutPaths | None]) -> None:
    """`paths_of` takes a session's resource id and scope."""
    hub.engine.extend(lifecycle := Lifecycle(hub, paths_of))
    hub.engine.extend(undo.Undo(hub))
    hub.commands |= {"diff": diff.command, "undo": undo.command}
    hub.timers.handle(diff.TIMER, partial(diff.post, hub))
    hub.timers.handle(IDLE, lifecycle.remove_if_idle)


class Lifecycle(Extension):
    def __init__(
        self, hub: ChatService, paths_of: Callable[[str, str | None], CheckoutPaths | None]
    ) -> None:
        self._hub, self._paths_of = hub, paths_of

    async def begin(self, turn: RunLease) -> None:
        await self._before_work(turn)

    async def before_model(self, turn: RunLease, model_id: str) -> None:
        """A card may be approved while its run is still going, and then nothing begins anew."""
        if turn.run.notes.get("approvers"):
            await self._before_work(turn)

    async def finish(self, turn: RunLease) -> None:
        if not isinstance(workspace := turn.core.workspace, Checkout):
            return
        try:
            async with workspace.paths.branch() as branch:
                await branch.finish(Attribution.of(turn.thread))
        except GitError as error:  # the answer is still worth having
            text = escape(f"The changes are in the checkout, but not committed: {error}")
            async with turn.change() as change:
                if origin := origin_of(change.bound):
                    to = self._hub.places.current(origin.conversation)
                    self._hub.outbox.say(change.tx, to, f"⚠️ {text}")

    def on_event(self, change: UnitOfWork, event: Event) -> None:
        if isinstance(event, ToolSettled) and event.outcome == "approved":
            call = change.run.find(event.tool_call_id)
            if call and call.waits_for == "plan":
                title = clipped(call.request.args["title"], 100) or "Untitled"
                change.run.notes[PLAN] = {"id": str(time.time_ns()), "title": title}

    def on_run_end(self, change: UnitOfWork, reason: Reason) -> None:
        live = change.core
        if paths := self._paths_of(live.resource_id, live.scope):
            due_at = time.time() + paths.remote.table.idle_after.total_seconds()
            self._hub.timers.set(change.tx, IDLE, live.key, due_at)

    async def remove_if_idle(self, timer: Timer) -> None:
        """A checkout that stays gets its next timer when its next run ends."""
        _, resource_id, scope = json.loads(timer.key)
        if not ((paths := self._paths_of(resource_id, scope)) and paths.exists):
            return
        try:
            async with paths.branch() as branch:
                # Asked under the lock: a run that starts later waits for it, then checks out anew.
                row = await session_table.load(self._hub.database, timer.key, resource_id)
                _, thread = self._hub.engine.core(resource_id, scope).parse(row)
                if not (thread and (thread.run or thread.queued)):
                    await branch.remove_files()
        except GitError:
            log.warning("the idle checkout %s stays: its work cannot be committed", paths.name)

    async def _before_work(self, turn: RunLease) -> None:
        if not isinstance(workspace := turn.core.workspace, Checkout):
            return
        try:
            async with workspace.paths.branch() as branch:
                await branch.open(turn.thread.id, Attribution.of(turn.thread))
                if plan := turn.run.notes.get(PLAN):
                    await branch.mark(plan["id"], plan["title"])
        except GitError as error:
            raise Halt(f"I could not check out the repository: {error}") from None
