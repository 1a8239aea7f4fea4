"""A tool call from the model's request to its result. It is marked running before it runs."""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import TypeVar

from gateway.controller import permissions
from gateway.controller.core.lease import RunLease
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import ToolStart
from gateway.controller.records import AgentCursor, Call, Terms
from gateway.controller.run import builtins
from gateway.controller.run.prompt import Prompt
from gateway.controller.runtime import span
from gateway.controller.session import session_of
from gateway.controller.tool_context import ToolContext
from gateway.controller.transitions import inputs, results, runs, suspensions
from gateway.facts import Fact
from gateway.masking import storable
from gateway.models.messages import ToolCall
from gateway.storage import StorageError
from gateway.tools.tool import AskAgain, Output, Preview, Tool, ToolError

T = TypeVar("T")

MOST_WAITING = 20  # nobody reads more cards than that with care
_CUT_SHORT = (
    "Not run: your reply hit its length limit before it was complete. Do the same in smaller "
    "calls: write the first part of a long file, and add the rest with edits."
)

log = logging.getLogger(__name__)


def with_our_ids(requests: Sequence[ToolCall]) -> tuple[ToolCall, ...]:
    """A model may repeat its ids, and an old card must never settle a new call."""
    return tuple(replace(request, id=f"call_{secrets.token_hex(12)}") for request in requests)


def admit(
    change: UnitOfWork, cursor: AgentCursor, requests: Sequence[ToolCall], prompt: Prompt
) -> None:
    """Decide each call: it is refused, waits for a person, or is ready to run."""
    root, category_of = _root(change), change.core.tools.category_of
    cursor.mode_id = prompt.mode.id
    cursor.calls = [
        Call(request=one, category=category_of(one.name, prompt.tools.get(one.name)), root=root)
        for one in requests
    ]
    if change.run.unheard:  # the model made these calls without knowing of the message
        runs.cancel_unstarted(change, inputs.OVERTAKEN)
    for call in cursor.calls:
        if call.status == "ready":  # and not stopped by the refusal of one before it
            _cleared(change, call, prompt)


def refuse_cut_short(change: UnitOfWork, cursor: AgentCursor, requests: Sequence[ToolCall]) -> None:
    """The reply hit its length limit, so any of its calls may lack its end."""
    cursor.calls = [Call(request=request) for request in requests]
    for call in cursor.calls:
        results.fail(change, call, _CUT_SHORT)


def next_up(lease: RunLease, cursor: AgentCursor) -> Call | None:
    """The call to run now. It may build on those before it, so it waits for them.

    Subagents in a row do not wait for each other, and a question or a plan is put at once.
    """
    ahead: set[str] = set()  # the statuses of the calls before it
    for call in cursor.calls:
        name = call.request.name if call.request.name in lease.core.tools.builtins else ""
        harmless = {"done", "delegated"} if name == "subagent" else {"done"}
        if call.status == "ready" and (name in builtins.ASKING or ahead <= harmless):
            return call
        ahead.add(call.status)
    return None


async def run(lease: RunLease, call_id: str, prompt: Prompt) -> None:
    """Take a ready call one step on: to its result, or to its card."""
    call = lease.run.find(call_id)
    tool = prompt.tools.get(call.request.name) if call else None
    if tool and tool.name not in lease.core.tools.builtins:
        for extension in lease.core.extensions:
            await extension.before_tool(lease, tool)
    # Counted before the call is marked running, so that closing waits instead of casting doubt.
    lease.tools_running += 1
    try:
        to_preview = await _run(lease, call_id, prompt)
    finally:
        lease.tools_running -= 1
    if to_preview:
        await _preview(lease, call_id, to_preview)


async def _run(lease: RunLease, call_id: str, prompt: Prompt) -> Tool | None:
    """Returns the call's tool if that has to make a preview first."""
    async with lease.change() as change:
        call = _open_call(change, call_id)
        if call.status != "ready":  # a call before it has just been refused
            return None
        if not (tool := _cleared(change, call, prompt)):  # again: a grant may be gone by now
            return None
        if _must_ask(change, call, tool):
            for extension in change.core.extensions:
                extension.on_preview(change, call)
            return tool
        request = call.request
        args, parent_id = deepcopy(request.args), change.run.parent_id(call)
        change.emit(ToolStart(change.thread.id, call_id, request.name, args, parent_id))
        if tool is change.core.tools.builtins.get(request.name):
            builtins.apply(change, call, prompt, tool.check(request.args))
            return None
        call.status = "running"

    attributes = {"gen_ai.tool.name": request.name, "gen_ai.tool.call.id": call_id}
    await lease.core.store.cluster.check_lease()
    with span(lease.runtime, f"tool {request.name}", attributes):
        try:
            context = _context(lease, call)
            outcome: Output | AskAgain = await _guarded(
                tool.run(request.args, context, context.workspace.keep_private_output)
            )
        except AskAgain as again:
            outcome = again
    await _store(lease, call_id, outcome)
    return None


async def _preview(lease: RunLease, call_id: str, tool: Tool) -> None:
    """The call stays ready meanwhile, so after a crash the preview is simply made again."""
    call = lease.run.find(call_id)
    assert call
    preview = await _guarded(tool.prepare(call.request.args, _context(lease, call)))
    async with lease.change() as change:
        if (call := _open_call(change, call_id)).status != "ready":
            return
        if isinstance(preview, Preview):
            call.display, call.pinned = preview.display, preview.pinned
            _ask(change, call)
            suspensions.reconsider(change)  # a rule may have changed meanwhile
        else:
            results.finish(change, call, preview)


class _Handle:
    """The `RunHandle` of one call."""

    def __init__(self, lease: RunLease, call_id: str) -> None:
        self._core, self._call_id = lease.core, call_id
        self._run_id, self._asker = lease.run.id, lease.run.input.author_id

    async def record(self, fact: Fact) -> None:
        fact = replace(fact, by=fact.by or self._asker, call_id=fact.call_id or self._call_id)
        async with self._core.change() as change:
            change.record(fact)

    async def hold(self, cleanup: Callable[[], Awaitable[object]], *, if_lost: str = "") -> None:
        token = self._core.hold(self._run_id, cleanup)
        if if_lost:
            async with self._core.change() as change:
                if (run := change.bound and change.bound.run) and run.id == self._run_id:
                    run.held[token] = storable(if_lost)


def _context(lease: RunLease, call: Call) -> ToolContext:
    return ToolContext(
        **vars(lease.context()),
        thread_id=lease.thread.id,
        tool_call_id=call.request.id,
        author=lease.run.input.author,
        workspace=lease.core.workspace,
        run=_Handle(lease, call.request.id),
        session=session_of(lease.core),
        lease=lease,
        pinned=deepcopy(call.pinned),
    )


async def _guarded(work: Awaitable[T]) -> T | Output:
    """A cancellation that comes from inside the tool is the tool's failure, not the run's."""
    try:
        return await work
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        return Output("Something that the tool waited for was cancelled.", is_error=True)


async def _store(lease: RunLease, call_id: str, outcome: Output | AskAgain) -> None:
    """The result exists only here, so it waits out a database that is briefly away."""
    while True:
        try:
            async with lease.change() as change:
                if (call := _open_call(change, call_id)).status != "running":
                    return
                change.run.crashes = 0
                if isinstance(outcome, AskAgain):
                    call.status, call.approved, call.pinned = "ready", False, None
                    call.outdated = storable(str(outcome))
                    if change.run.unheard:
                        runs.cancel_unstarted(change, inputs.OVERTAKEN)
                else:
                    results.finish(change, call, outcome)
                    results.close_step_if_over(change, change.run.cursor)  # saves a commit
            return
        except StorageError as error:
            log.warning("cannot store the result of %s yet: %s", call_id, error)
            await asyncio.sleep(1)


def _cleared(change: UnitOfWork, call: Call, prompt: Prompt) -> Tool | None:
    """The call's tool, if the call stays ready. Otherwise it has a result or a card."""
    tool = _usable(change, call, prompt)
    if tool and not tool.preview and _must_ask(change, call, tool):
        _ask(change, call)
        return None
    return tool


def _must_ask(change: UnitOfWork, call: Call, tool: Tool) -> bool:
    # A card that showed no preview cannot have approved what the preview pins.
    if call.approved and not (tool.preview and call.pinned is None):
        return False
    return permissions.decide(change.rules, change.thread, call) != "allow"


def _ask(change: UnitOfWork, call: Call) -> None:
    if len(change.run.pending) >= MOST_WAITING:
        results.fail(change, call, "Not run: too many calls wait already. Ask again later.")
        return
    assert call.terms
    offers = () if call.terms.always_asks else call.terms.reach.grants
    call.approved, call.grant = False, offers[0] if offers else None
    if call.outdated:
        call.display = replace(call.display, cautions=(call.outdated, *call.display.cautions))
    suspensions.suspend(change, call, "approval")


def _usable(change: UnitOfWork, call: Call, prompt: Prompt) -> Tool | None:
    """The call's tool; or None, and the call has a result that says why not."""
    request = call.request
    tool = prompt.tools.get(request.name)
    if not tool or permissions.by_rule(change.rules, tool.name, call.category, tool) == "deny":
        offered = ", ".join(prompt.tools) or "none"
        where = f"in {prompt.mode.id} mode. The tools are: {offered}"
        results.deny(change, call, f"Denied: {request.name} is not available {where}.")
        suspensions.stop_behind(change, call, sparing_reads=True)
    elif call.root != _root(change):
        results.deny(change, call, "Denied: the workspace is not the one that this was asked in.")
        suspensions.stop_behind(change, call, sparing_reads=True)
    elif request.malformed is not None:
        results.fail(change, call, "The arguments were not a JSON object. Try again.")
    else:
        try:
            display, reach = tool.describe(tool.check(request.args))
        except ToolError as error:
            results.fail(change, call, str(error))
        else:
            if call.pinned is None:
                # A card allows only what it showed, and this one lacked a caution that is due now.
                if call.terms and not set(display.cautions) <= set(call.display.cautions):
                    call.approved = False
                call.display = display
            call.terms = Terms(
                read_only=tool.read_only,
                always_asks=tool.always_asks,
                unasked=tool.unasked,
                ruled_by=tool.ruled_by,
                covered_as=tool.covered_as,
                reach=reach,
            )
            return tool
    return None


def _open_call(change: UnitOfWork, call_id: str) -> Call:
    call = change.run.find(call_id)
    assert call
    return call


def _root(change: UnitOfWork) -> str | None:
    root = change.core.workspace.root
    return str(root) if root else None
