"""A tool call from the model's request to its result. It is marked running before it runs."""

import asyncio
import logging
import secrets
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

from gateway.controller import builtins, permissions, results, suspensions
from gateway.controller.briefing import Briefing
from gateway.controller.change import Change
from gateway.controller.events import ToolStart
from gateway.controller.records import Call, Track
from gateway.controller.runtime import span
from gateway.controller.turn import Turn
from gateway.models.messages import ToolCall
from gateway.storage import StorageError
from gateway.tools.tool import Output, Tool, ToolContext, ToolError

MOST_WAITING = 20  # nobody reads more cards than that with care

log = logging.getLogger(__name__)


def with_our_ids(requests: Sequence[ToolCall]) -> tuple[ToolCall, ...]:
    """A model may repeat its ids, and an old card must never settle a new call."""
    return tuple(replace(request, id=f"call_{secrets.token_hex(12)}") for request in requests)


def admit(change: Change, track: Track, requests: Sequence[ToolCall], briefing: Briefing) -> None:
    """Decide each call: it is refused, waits for a person, or is ready to run."""
    root, category_of = _root(change), change.engine.category_of
    track.mode_id = briefing.mode.id
    track.calls = [
        Call(request=one, category=category_of(one.name, briefing.tools.get(one.name)), root=root)
        for one in requests
    ]
    for call in track.calls:
        _cleared(change, call, briefing)


def next_up(turn: Turn, track: Track) -> Call | None:
    """A call may build on those before it, so it waits for them. Subagents in a row do not."""
    ahead: set[str] = set()  # the statuses of the calls before it
    for call in track.calls:
        name = call.request.name
        only_keeps_records = name in turn.engine.builtins and name != "subagent"
        harmless = {"done", "delegated"} if name == "subagent" else {"done"}
        if call.status == "ready" and (only_keeps_records or ahead <= harmless):
            return call
        ahead.add(call.status)
    return None


async def run(turn: Turn, call_id: str, briefing: Briefing) -> None:
    # Counted from before it is marked running, or closing could leave it in doubt for nothing.
    turn.tools_running += 1
    try:
        await _run(turn, call_id, briefing)
    finally:
        turn.tools_running -= 1


async def _run(turn: Turn, call_id: str, briefing: Briefing) -> None:
    async with turn.change() as change:
        call = _open_call(change, call_id)
        if call.status != "ready":  # its plan has just been rejected
            return
        if not (tool := _cleared(change, call, briefing)):  # again: a grant may be gone by now
            return
        request = call.request
        args, parent_id = deepcopy(request.args), change.run.parent_id(call)
        change.emit(ToolStart(change.thread.id, call_id, request.name, args, parent_id))
        if tool is change.engine.builtins.get(request.name):
            builtins.apply(change, call, tool.check(request.args))
            return
        call.status = "running"

    context = ToolContext(
        **vars(turn.context()),
        thread_id=turn.thread.id,
        tool_call_id=call_id,
        author=turn.run.input.author,
        workspace=turn.live.workspace,
        session=turn.live.session,
    )
    attributes = {"gen_ai.tool.name": request.name, "gen_ai.tool.call.id": call_id}
    await turn.engine.cluster.confirm()
    with span(turn.engine.runtime, f"tool {request.name}", attributes):
        output = await _call(tool, request, context)
    await _store(turn, call_id, output)


async def _call(tool: Tool, request: ToolCall, context: ToolContext) -> Output:
    try:
        return await tool.run(request.args, context)
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        return Output("Something that the tool waited for was cancelled.", is_error=True)


async def _store(turn: Turn, call_id: str, output: Output) -> None:
    """The result exists only here, so it waits out a database that is briefly away."""
    while True:
        try:
            async with turn.change() as change:
                if (call := _open_call(change, call_id)).status == "running":
                    results.finish(change, call, output)
                    change.run.crashes = 0
            return
        except StorageError as error:
            log.warning("cannot store the result of %s yet: %s", call_id, error)
            await asyncio.sleep(1)


def _cleared(change: Change, call: Call, briefing: Briefing) -> Tool | None:
    """The call's tool, if it may run now. If not, the call has a result or waits for approval."""
    tool = _usable(change, call, briefing)
    if not tool or call.approved or permissions.decide(change, call) != "ask":
        return tool
    if len(change.run.pending) >= MOST_WAITING:
        results.fail(change, call, "Not run: too many calls wait already. Ask again later.")
    else:
        call.grant = permissions.grant_for(change, call)
        suspensions.suspend(change, call, "approval")
    return None


def _usable(change: Change, call: Call, briefing: Briefing) -> Tool | None:
    """The call's tool; or None, and the call has a result that says why not."""
    request, rules = call.request, change.session.rules
    tool = briefing.tools.get(request.name)
    if not tool or permissions.by_rule(change.engine, rules, tool.name, call.category) == "deny":
        offered = ", ".join(briefing.tools) or "none"
        where = f"in {briefing.mode.id} mode. The tools are: {offered}"
        results.deny(change, call, f"Denied: {request.name} is not available {where}.")
    elif call.root != _root(change):
        results.deny(change, call, "Denied: the workspace is not the one that this was asked in.")
    elif request.malformed is not None:
        results.fail(change, call, "The arguments were not a JSON object. Try again.")
    else:
        try:
            tool.check(request.args)
        except ToolError as error:
            results.fail(change, call, str(error))
        else:
            return tool
    return None


def _open_call(change: Change, call_id: str) -> Call:
    call = change.run.find(call_id)
    assert call
    return call


def _root(change: Change) -> str | None:
    root = change.live.workspace.root
    return str(root) if root else None
