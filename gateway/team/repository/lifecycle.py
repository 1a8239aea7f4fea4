"""Keeps each checkout in step with its conversation's runs."""

import logging
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from weakref import WeakSet

from gateway.chat.approvals.cards import clipped
from gateway.chat.approvals.terms import approvers_of
from gateway.chat.conversations.origin import origin_of
from gateway.chat.markdown import escape, visible
from gateway.chat.outbox.store import Outbox
from gateway.controller.core.extension import Extension, Halt
from gateway.controller.core.lease import RunLease
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import Event, Reason, ToolSettled
from gateway.controller.records import Note, ThreadRecord
from gateway.controller.store import session_table
from gateway.masking import mask
from gateway.storage import Storage
from gateway.storage.timers import Timer, Timers
from gateway.team.repository import IDLE
from gateway.team.repository.attribution import PLAN, Attribution, Plan
from gateway.team.repository.branch import Branch, PathsOf
from gateway.team.repository.checkout import Checkout
from gateway.team.repository.git import GitError
from gateway.team.repository.remote import Fetched
from gateway.team.repository.submodules import refusal_for
from gateway.tools.tool import Tool

_RECENT_SECONDS = 60
_FETCH_FAILED = Note("fetch_failed", str)

log = logging.getLogger(__name__)


class Lifecycle(Extension):
    """Brings the files when a run needs them, commits them when it ends, and removes idle ones."""

    def __init__(self, storage: Storage, outbox: Outbox, timers: Timers, paths_of: PathsOf) -> None:
        self._storage, self._outbox, self._timers = storage, outbox, timers
        self._paths_of = paths_of
        self._with_files: WeakSet[RunLease] = WeakSet()  # the others have nothing to commit

    async def begin(self, lease: RunLease) -> None:
        """Fetch, and follow the default branch if there is nothing to lose."""
        if not isinstance(checkout := lease.core.workspace, Checkout):
            return
        async with self._preparing(lease, checkout) as branch:
            was_unfinished = branch.is_unfinished  # perhaps in another process
            is_new = not branch.has_begun(lease.run.id)
            fetched = await self._fetch(lease, branch) if is_new else None
            await branch.open(lease.thread.id, Attribution.of(lease.thread), fetched)
            await _mark_plan(lease, branch)
            if was_unfinished:
                checkout.may_have_changed(by_command=True)
                await self._bring_files(lease, branch)

    async def before_tool(self, lease: RunLease, tool: Tool) -> None:
        """Check the files out. A run that only talks never needs them."""
        if not (tool.needs_files and isinstance(checkout := lease.core.workspace, Checkout)):
            return
        if not self._has_files(lease, checkout):
            async with self._preparing(lease, checkout) as branch:
                if not self._has_files(lease, checkout):  # a subagent may have been quicker
                    await self._bring_files(lease, branch)
        if not tool.read_only:
            checkout.may_have_changed(by_command=tool.category != "edit")

    async def situation(self, lease: RunLease) -> Sequence[str]:
        """Tell the model its repository and branch, and what it should not take for granted."""
        if not isinstance(checkout := lease.core.workspace, Checkout):
            return ()
        paths = checkout.paths
        fetched = paths.remote.last_fetch
        default = f"origin/{fetched.default}"
        lines = [
            f"Repository: {paths.remote.name}, on branch {paths.branch_name}. Commits are made for "
            "you, and git can only read: `base` (where your work starts), `origin/*`, tags, and "
            "`pull/N/head` for pull request N.",
            _FETCH_FAILED.get(lease.run) or "",
            *(f"In the checkout, {line}" for line in paths.missing),
            await checkout.clutter(),
        ]
        if fetched.tip == paths.base_commit:
            lines.append(f"The default branch is {default}.")
        elif fetched.tip:
            lines.append(f"The default branch, {default}, has commits that your files lack.")
        return lines

    async def before_model(self, lease: RunLease, model_id: str) -> None:
        """Catch up with a card that was approved while its run was still going."""
        checkout = lease.core.workspace
        if approvers_of(lease.run) and isinstance(checkout, Checkout):
            async with self._preparing(lease, checkout) as branch:
                branch.attribute(Attribution.of(lease.thread))
                await _mark_plan(lease, branch)

    async def finish(self, lease: RunLease) -> None:
        """Commit the run's work, and say what could not be committed."""
        if not isinstance(checkout := lease.core.workspace, Checkout):
            return
        if lease.run.input.call:  # `/undo` commits by itself, and has no model to warn of clutter
            return
        await checkout.servers.stop(lease.thread.id)  # so that no file changes after the commit
        checkout.may_have_changed(by_command=False)  # what is committed needs no more warning
        try:
            async with checkout.paths.branch() as branch:
                if lease not in self._with_files:
                    branch.close()
                    return
                await branch.finish(Attribution.of(lease.thread))
                if written := await branch.written_in_submodules():
                    await self._warn(lease, f"Not committed: {refusal_for(written)}.")
        except GitError as error:  # the answer is still worth having
            await self._warn(lease, f"The changes are in the checkout, but not committed: {error}")

    def on_event(self, change: UnitOfWork, event: Event) -> None:
        """Note an approved plan, which names the run's commits and gets a checkpoint."""
        if isinstance(event, ToolSettled) and event.outcome == "approved":
            call = change.run.find(event.tool_call_id)
            if call and call.waits_for == "plan":
                args = call.request.args
                title, text = clipped(args["title"], 100) or "Untitled", visible(mask(args["plan"]))
                PLAN.set(change.run, Plan(id=str(time.time_ns()), title=title, text=text))

    def on_run_end(self, change: UnitOfWork, reason: Reason) -> None:
        """Start counting towards `idle_after`."""
        core = change.core
        if paths := self._paths_of(core.resource_id, core.scope):
            due_at = time.time() + paths.remote.table.idle_after.total_seconds()
            self._timers.set(change.tx, IDLE, core.key, due_at)

    async def remove_if_idle(self, timer: Timer) -> None:
        """Handle an `IDLE` timer. A checkout that stays gets its next one when a run ends."""
        _, resource_id, scope = session_table.split_key(timer.key)
        if not ((paths := self._paths_of(resource_id, scope)) and paths.exists):
            return
        try:
            async with paths.branch() as branch:
                # Asked under the lock: a run that starts later waits for it, then checks out anew.
                row = await session_table.load(self._storage.database, timer.key, resource_id)
                thread = row and row["thread"] and ThreadRecord.model_validate_json(row["thread"])
                if not (thread and (thread.run or thread.queued)):
                    await branch.remove_files()
        except GitError:
            log.warning("the idle checkout %s stays: its work cannot be committed", paths.name)

    def _has_files(self, lease: RunLease, checkout: Checkout) -> bool:
        return lease in self._with_files and checkout.paths.is_checked_out

    async def _bring_files(self, lease: RunLease, branch: Branch) -> None:
        await branch.bring_files()
        self._with_files.add(lease)

    @asynccontextmanager
    async def _preparing(self, lease: RunLease, checkout: Checkout) -> AsyncIterator[Branch]:
        """The branch, for a step that the run cannot do without. Reports what newly is missing."""
        paths, was_missing = checkout.paths, checkout.paths.missing
        try:
            async with paths.branch() as branch:
                yield branch
        except GitError as error:
            raise Halt(f"I could not check out the repository: {error}") from None
        missing = (f"In the checkout, {line}" for line in paths.missing if line not in was_missing)
        await self._warn(lease, *missing)

    async def _fetch(self, lease: RunLease, branch: Branch) -> Fetched | None:
        """None if the fetch fails and an earlier one has to do, which everyone is then told."""
        remote, origin = branch.paths.remote, origin_of(lease.thread)
        # Only a person's next message in a thread makes do with a recent fetch.
        goes_on = origin and origin.message_id and branch.is_for(lease.thread.id)
        try:
            return await remote.fetch(_RECENT_SECONDS if goes_on else 0, may_give_up=True)
        except GitError as error:
            if not (branch.paths.exists or remote.last_fetch.tip):
                raise
            text = f"The repository could not be fetched, so this copy may be out of date: {error}"
        async with lease.change() as change:
            if not _FETCH_FAILED.get(change.run):
                _FETCH_FAILED.set(change.run, text)
                self._say(change, text)
        return None

    async def _warn(self, lease: RunLease, *lines: str) -> None:
        if lines:
            async with lease.change() as change:
                self._say(change, *lines)

    def _say(self, change: UnitOfWork, *lines: str) -> None:
        self._outbox.reply(change, "\n".join(f"⚠️ {escape(line)}" for line in lines))


async def _mark_plan(lease: RunLease, branch: Branch) -> None:
    if plan := PLAN.get(lease.run):
        await branch.mark(plan)
