"""The run loop: ask the model, commit its reply and calls, run or park them, repeat."""

import asyncio
import logging
import time
from dataclasses import replace

from gateway.context import maybe_await
from gateway.controller.core import attachments
from gateway.controller.core.extension import Halt
from gateway.controller.core.lease import RunLease, Superseded, cursor_of
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import FilesLeftOut, MessageEnd, MessageStart, UsageUpdate
from gateway.controller.records import AgentCursor, Input
from gateway.controller.run import calls, model_call
from gateway.controller.run.memory import recall, subagent_window
from gateway.controller.run.prompt import Prompt, assignment, build
from gateway.controller.store import message_table
from gateway.controller.transitions import inputs, results, runs
from gateway.masking import mask
from gateway.models.errors import ModelError
from gateway.models.messages import Message, ToolCall
from gateway.storage import StorageError
from gateway.tools.tool import Output, presentable

_CUT_SHORT = "The model's reply hit its length limit and is cut short."
_MOST_CUT_SHORT = 2  # replies in a row that the model may make again in smaller parts

log = logging.getLogger(__name__)


async def drive(lease: RunLease) -> None:
    """Take the run's steps, until it has ended or parked."""
    if not lease.run.told:
        await _tell(lease)
    while True:
        if lease.run.cursor.calls:
            await _run_calls(lease, None)
            if not lease.run.cursor.calls:
                continue
            async with lease.change() as change:
                if change.run.pending and not calls.next_up(lease, change.run.cursor):
                    runs.pause(change)
                    return
                results.close_step_if_over(change, change.run.cursor)
        elif lease.run.cursor.last_step:
            await _finish(lease)
            async with lease.change() as change:
                runs.end(change, "complete")
            return
        elif lease.run.cursor.steps >= (limit := lease.definition.max_steps):
            raise Halt(f"I stopped at the limit of {limit} steps. Tell me to go on if I should.")
        elif lease.run.unheard and (lease.run.cursor.steps or lease.run.outage):
            await _hear(lease)
        elif await _step(lease):
            return


async def _prepared(lease: RunLease, input: Input) -> Input:
    input = await attachments.save(lease.core.workspace, input)
    for extension in lease.core.extensions:
        input = await extension.prepare(lease, input)
    return input


async def _tell(lease: RunLease) -> None:
    input = await _prepared(lease, lease.run.input)
    prompt = await _prompt(lease, None) if input.call else None
    async with lease.change() as change:
        runs.tell(change, input)
        if input.call and prompt:
            cursor = change.run.cursor
            calls.admit(change, cursor, _record(change, cursor, "", (input.call,)), prompt)
            cursor.last_step = True


async def _hear(lease: RunLease) -> None:
    """The oldest message that was sent into the run joins the transcript."""
    async with lease.change() as change:
        waiting = await inputs.unheard(change)
        change.run.unheard = len(waiting)
    if not waiting:
        return
    row, stored = next(iter(waiting.items()))
    if (wait := stored.not_before - time.time()) > 0:
        await asyncio.sleep(wait)
        return
    try:
        input = await _prepared(lease, stored.model_copy(deep=True))
    except Halt as why:  # one unreadable message must not end the work that it was sent into
        input = stored.model_copy(update={"content": f"{stored.content}\n[{why}]".strip()})
    async with lease.change() as change:
        if (await inputs.unheard(change)).get(row) == stored:  # or more of it has arrived
            inputs.hear(change, row, input)
            change.run.unheard -= 1


async def _step(lease: RunLease) -> bool:
    """One model call of the agent's own. True if that ended or parked the run."""
    _stop_if_repeating(lease.run.cursor)
    prompt = await _prompt(lease, None)
    notes, window = await recall(lease, prompt)
    answer = await model_call.ask(lease, prompt, notes, window, shown=True)
    reply = answer.reply
    if reply.finish == "stop" and not reply.tool_calls:
        await _finish(lease)
    async with lease.change() as change:
        cursor = change.run.cursor
        if not (lease.draft and lease.draft.id == cursor.message_id):
            change.announce(MessageStart(cursor.thread_id, Message(cursor.message_id, "assistant")))
        if left_out := {*window.left_out, *reply.left_out}:
            change.emit(FilesLeftOut(cursor.thread_id, tuple(sorted(left_out))))
            window.left_out.clear()
        _commit(change, cursor, prompt, answer)
        if reply.finish != "stop" and not cursor.calls:
            runs.fail(change, _CUT_SHORT)
        elif not cursor.calls:
            runs.end(change, "complete")
        elif change.run.pending and not calls.next_up(lease, cursor):
            runs.pause(change)
        return not lease.holds(change.thread)


async def _delegate(lease: RunLease, parent_id: str) -> ModelError | None:
    """A subagent's loop, until it reports, waits for a person, or returns an outage to wait out."""
    try:
        while True:
            if cursor_of(lease.run, parent_id).calls:
                await _run_calls(lease, parent_id)
                async with lease.change() as change:
                    cursor = cursor_of(change.run, parent_id)
                    if any(call.status == "pending" for call in cursor.calls):
                        return None
                    results.close_step_if_over(change, cursor)
            elif await _substep(lease, parent_id):
                return None
    except StorageError:
        raise
    except Exception as error:
        if isinstance(error, ModelError) and error.retryable and lease.definition.wait_for_model:
            return error
        if not isinstance(error, Halt | ModelError):
            log.exception("the subagent of %s failed", parent_id)
        async with lease.change() as change:
            _report(change, parent_id, Output(f"The subagent failed: {error}", is_error=True))
    return None


async def _substep(lease: RunLease, parent_id: str) -> bool:
    """One model call of a subagent's. True if it has reported."""
    subagent, _, _ = assignment(lease, parent_id)
    assert subagent
    cursor = cursor_of(lease.run, parent_id)
    history = await message_table.read(lease.core.store.database, cursor.thread_id)
    replies = [message for message in history if message.role == "assistant"]
    steps = replies[len(replies) - cursor.steps :]
    capped = subagent.step_cap is not None and cursor.steps >= subagent.step_cap
    stopped = capped or lease.run.unheard
    if stopped or (steps and subagent.stop_when and await maybe_await(subagent.stop_when(steps))):
        said = next((step.text for step in reversed(steps) if step.text), "")
        text = f"{said}\n(The subagent stopped after {cursor.steps} steps.)".strip()
        async with lease.change() as change:
            _report(change, parent_id, Output(text, is_error=bool(stopped)))
        return True

    _stop_if_repeating(cursor)
    window = subagent_window(lease, cursor.thread_id, history)
    prompt = await _prompt(lease, parent_id)
    answer = await model_call.ask(lease, prompt, "", window, shown=False)
    reply = answer.reply
    async with lease.change() as change:
        cursor = cursor_of(change.run, parent_id)
        _commit(change, cursor, prompt, answer)
        if reply.finish != "stop" and not cursor.calls:
            _report(change, parent_id, Output(_CUT_SHORT, is_error=True))
        elif not cursor.calls:
            _report(change, parent_id, Output(reply.text))
        return not cursor.calls


async def _run_calls(lease: RunLease, parent_id: str | None) -> None:
    """Tools go one at a time, in the model's order. Subagents in a row go side by side."""
    cursor = cursor_of(lease.run, parent_id)
    if calls.next_up(lease, cursor):
        prompt = await _prompt(lease, parent_id, cursor.mode_id)
        while call := calls.next_up(lease, cursor_of(lease.run, parent_id)):
            _stop_if_closing(lease)
            await calls.run(lease, call.request.id, prompt)
    delegated = [c for c in cursor_of(lease.run, parent_id).calls if c.status == "delegated"]
    tasks = [asyncio.create_task(_delegate(lease, call.request.id)) for call in delegated]
    try:
        for outage in filter(None, await asyncio.gather(*tasks)):
            raise outage
    except Superseded:
        # Another subagent's tool may still finish in the time that closing allows.
        if lease.core.presence.closing and lease.tools_running:
            await asyncio.wait(tasks)
        raise
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _commit(
    change: UnitOfWork, cursor: AgentCursor, prompt: Prompt, answer: model_call.Answer
) -> None:
    reply = answer.reply
    if answer.amended:
        change.replace_last(cursor, answer.amended)
    cursor.cut_short = cursor.cut_short + 1 if reply.finish == "length" else 0
    if reply.finish == "stop":
        requests = _record(change, cursor, reply.text, reply.tool_calls, reply.provider)
        calls.admit(change, cursor, requests, prompt)
    else:
        may_retry = cursor.cut_short <= _MOST_CUT_SHORT
        # Half a file would only fill the window, and be sent back as broken JSON.
        emptied = (replace(one, args={}, malformed=None) for one in reply.tool_calls if may_retry)
        requests = _record(change, cursor, reply.text, tuple(emptied), reply.provider)
        calls.refuse_cut_short(change, cursor, requests)
    change.run.outage = None
    if reply.usage:
        change.thread.usage += reply.usage
        change.emit(UsageUpdate(change.thread.id, reply.usage, change.thread.usage))
    model_call.count(change, answer.model_id, answer.usage)


def _record(
    change: UnitOfWork,
    cursor: AgentCursor,
    text: str,
    requests: tuple[ToolCall, ...],
    provider: dict[str, object] | None = None,
) -> tuple[ToolCall, ...]:
    """Add a reply to the transcript. Returns its calls, under the ids that they are stored with."""
    requests = calls.with_our_ids(requests)
    message = Message(
        cursor.message_id, "assistant", mask(text), tool_calls=requests, provider=provider
    )
    change.append(cursor, message)
    cursor.message_id, cursor.steps = change.definition.new_id(), cursor.steps + 1
    change.run.crashes = 0
    if cursor is change.run.cursor:
        change.emit(MessageEnd(cursor.thread_id, message))
    return requests


def _report(change: UnitOfWork, parent_id: str, output: Output) -> None:
    parent = change.run.find(parent_id)
    assert parent and parent.child
    if parent.child.calls:  # it failed between its calls
        for call in parent.child.calls:
            runs.cancel(change, call, "The subagent failed.", None)
        results.close_step(change, parent.child)
    results.finish(change, parent, Output(presentable(output.text), output.is_error))


async def _prompt(lease: RunLease, parent_id: str | None, mode_id: str | None = None) -> Prompt:
    _stop_if_closing(lease)
    mode = lease.definition.modes.get(mode_id) or lease.core.mode_of(lease.thread)
    return await build(lease, mode, parent_id)


async def _finish(lease: RunLease) -> None:
    for extension in lease.core.extensions:
        await extension.finish(lease)


def _stop_if_repeating(cursor: AgentCursor) -> None:
    if (count := max(cursor.failures.values(), default=0)) >= results.STOP_AT_FAILURES:
        raise Halt(f"I stopped, because the same call failed {count} times. Tell me how to go on.")


def _stop_if_closing(lease: RunLease) -> None:
    if lease.core.presence.closing:
        raise Superseded
