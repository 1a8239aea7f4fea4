"""The one input queue. A message becomes a run when the thread has none, and waits otherwise."""

import json
import secrets
from collections.abc import Iterator
from typing import Any

from pydantic_core import to_jsonable_python

from gateway.controller.core.session_core import location_of
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import FollowUpQueued
from gateway.controller.modes import Mode
from gateway.controller.records import AgentCursor, Input, Run
from gateway.controller.resolving import Overrides
from gateway.controller.store import input_table
from gateway.controller.transitions import runs, suspensions

OVERTAKEN = "A new message arrived first."


def set_overrides(change: UnitOfWork, input: Input, given: Overrides) -> None:
    """Give an input the request context, workspace and browser of its run.

    What JSON cannot hold stays in memory. After a restart, `Extension.restore` may give it anew.
    """
    context, workspace = given.request_context, given.workspace or change.core.own_workspace
    input.request_context = {name: _as_json(value) for name, value in context.items()}
    input.workspace = location_of(workspace) if workspace else None
    if input.request_context != context or given.workspace or given.browser:
        key = input.context_key = secrets.token_hex(8)
        change.tx.after_commit(lambda: change.core.presence.overrides.update({key: given}))


def enqueue(change: UnitOfWork, input: Input) -> bool:
    """True if its run is the next thing to happen, False if it has to wait."""
    thread = change.thread
    if thread.run and thread.run.is_stalled:
        runs.abort(change, "A later request took its place.")
    first = not (thread.run or thread.queued)
    input.session = change.core.key
    if first:
        start(change, input)
    else:
        input_table.add(change.tx, thread.id, input)
        thread.queued += 1
        change.emit(FollowUpQueued(thread.id, thread.queued))
    change.wake_if_due()
    return first


def interject(change: UnitOfWork, input: Input, *, replan_in: Mode | None = None) -> bool:
    """Queue a message that the current run is to hear before its next step.

    No call starts until then. If the run takes no further step, the message gets a run of its own.
    With `replan_in`, what was approved no longer holds. False if there is no run to join.
    """
    run = change.thread.run
    if not run or run.is_stalled or run.input.call or run.cursor.last_step or input.call:
        enqueue(change, input)
        return False
    input.joins, input.interjection = run.id, "replan" if replan_in else "continue"
    run.unheard += 1
    if run.outage:
        run.outage.retry_at = 0
    runs.cancel_unstarted(change, OVERTAKEN)
    if replan_in:
        suspensions.withdraw_approval(change, replan_in)
    runs.resume_if_free(change)
    enqueue(change, input)
    return True


async def unheard(change: UnitOfWork) -> dict[int, Input]:
    """The queued inputs that join the current run, by their row."""
    queue = await input_table.of_thread(change.tx, change.thread.id)
    return {row: input for row, input in queue.items() if input.joins == change.run.id}


def hear(change: UnitOfWork, row: int, input: Input) -> None:
    """One of the `unheard` leaves the queue and joins the transcript."""
    input_table.remove(change.tx, row)
    change.thread.queued -= 1
    change.append(change.run.cursor, input.as_message(input.interjection))
    change.run.cursor.failures = {}
    change.forget_context(input)


def start(change: UnitOfWork, input: Input) -> None:
    """The input becomes the run of a thread that has none."""
    thread = change.thread
    cursor = AgentCursor(
        thread_id=thread.id, message_id=change.definition.new_id(), length=thread.length
    )
    thread.run = Run(input=input, cursor=cursor)
    if not input.trusted:
        distrust(change)


def distrust(change: UnitOfWork) -> None:
    """The run gets nothing from what was approved before it began."""
    run, default = change.run, change.core.default_mode
    run.input.trusted = False
    if not (run.cursor.steps or change.mode.is_within(default, change.core.tools.known)):
        run.mode_id = default.id


async def start_next(change: UnitOfWork) -> None:
    """The oldest queued input becomes the thread's run."""
    change.thread.queued -= 1
    start(change, await input_table.take_oldest(change.tx, change.thread.id))


async def drop_all(change: UnitOfWork) -> list[Input]:
    """Empty the queue, and return what was in it."""
    if not change.thread.queued:
        return []
    dropped = list((await input_table.of_thread(change.tx, change.thread.id)).values())
    input_table.erase(change.tx, change.thread.id)
    change.thread.queued = 0
    for input in dropped:
        change.forget_context(input)
    return dropped


async def newest_unread(change: UnitOfWork) -> Input | None:
    """The last input, if no worker has taken it yet."""
    thread = change.thread
    if thread.queued:
        return await input_table.newest(change.tx, thread.id)
    unread = thread.run and thread.run.status == "due" and not thread.run.told
    return change.run.input if unread else None


def replace_newest(change: UnitOfWork, input: Input) -> None:
    """Put `input` in the place of what `newest_unread` gave."""
    if change.thread.queued:
        input_table.replace_newest(change.tx, change.thread.id, input)
    else:
        change.run.input = input


def _as_json(value: object) -> Any:
    """What JSON can hold of a value, with None for the rest."""

    def convert(part: object) -> object:
        if isinstance(part, Iterator):  # such as an open file, which reading would use up
            return None
        return to_jsonable_python(part, bytes_mode="base64", fallback=lambda _: None)

    try:
        return json.loads(json.dumps(value, default=convert, skipkeys=True))
    except ValueError:  # it holds itself
        return None
