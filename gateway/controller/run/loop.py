"""The run loop: ask the model, commit its reply and calls, run or park them, repeat."""

import asyncio
import logging

from gateway.context import maybe_await
from gateway.controller.core import attachments
from gateway.controller.core.extension import Halt
from gateway.controller.core.lease import RunLease, Superseded, cursor_of
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import MessageEnd, MessageStart, UsageUpdate
from gateway.controller.records import AgentCursor
from gateway.controller.run import calls, model_call
from gateway.controller.run.memory import recall
from gateway.controller.run.prompt import Prompt, assignment, build
from gateway.controller.store import message_table
from gateway.controller.transitions import results, runs
from gateway.masking import mask
from gateway.models.errors import ModelError
from gateway.models.messages import Message, ToolCall
from gateway.storage import StorageError
from gateway.tools.tool import Output, presentable

_CUT_SHORT = {
    "length": "The model's reply hit its length limit and is cut short.",
    "filtered": "The provider's content filter stopped the reply.",
}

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
        elif await _step(lease):
            return


async def _tell(lease: RunLease) -> None:
    input = await attachments.save(lease.core.workspace, lease.run.input)
    for extension in lease.core.extensions:
        input = await extension.prepare(lease, input)
    prompt = await _prompt(lease, None) if input.call else None
    async with lease.change() as change:
        runs.tell(change, input)
        if input.call and prompt:
            _record(change, change.run.cursor, prompt, "", (input.call,))
            change.run.cursor.last_step = True


async def _step(lease: RunLease) -> bool:
    """One model call of the agent's own. True if that ended or parked the run."""
    prompt = await _prompt(lease, None)
    answer = await model_call.ask(lease, prompt, *await recall(lease, prompt), shown=True)
    reply = answer.reply
    if reply.finish == "stop" and not reply.tool_calls:
        await _finish(lease)
    async with lease.change() as change:
        cursor = change.run.cursor
        if not (lease.draft and lease.draft.id == cursor.message_id):
            change.announce(MessageStart(cursor.thread_id, Message(cursor.message_id, "assistant")))
        _commit(change, cursor, prompt, answer)
        if reply.finish != "stop":
            runs.fail(change, _CUT_SHORT[reply.finish])
        elif not cursor.calls:
            runs.end(change, "complete")
        elif change.run.pending and not calls.next_up(lease, cursor):
            runs.pause(change)
        return not lease.holds(change.thread)


async def _delegate(lease: RunLease, parent_id: str) -> None:
    """A subagent's loop. Returns when it has reported, or one of its calls waits for a person."""
    try:
        while True:
            if cursor_of(lease.run, parent_id).calls:
                await _run_calls(lease, parent_id)
                async with lease.change() as change:
                    cursor = cursor_of(change.run, parent_id)
                    if any(call.status == "pending" for call in cursor.calls):
                        return
                    results.close_step_if_over(change, cursor)
            elif await _substep(lease, parent_id):
                return
    except StorageError:
        raise
    except Exception as error:
        if not isinstance(error, Halt | ModelError):
            log.exception("the subagent of %s failed", parent_id)
        async with lease.change() as change:
            _report(change, parent_id, Output(f"The subagent failed: {error}", is_error=True))


async def _substep(lease: RunLease, parent_id: str) -> bool:
    """One model call of a subagent's. True if it has reported."""
    subagent, _, _ = assignment(lease, parent_id)
    assert subagent
    cursor = cursor_of(lease.run, parent_id)
    history = await message_table.read(lease.core.store.database, cursor.thread_id)
    replies = [message for message in history if message.role == "assistant"]
    steps = replies[len(replies) - cursor.steps :]
    capped = subagent.step_cap is not None and cursor.steps >= subagent.step_cap
    if capped or (steps and subagent.stop_when and await maybe_await(subagent.stop_when(steps))):
        said = next((step.text for step in reversed(steps) if step.text), "")
        text = f"{said}\n(The subagent stopped after {cursor.steps} steps.)".strip()
        async with lease.change() as change:
            _report(change, parent_id, Output(text, is_error=capped))
        return True

    prompt = await _prompt(lease, parent_id)
    answer = await model_call.ask(lease, prompt, "", history, shown=False)
    reply = answer.reply
    async with lease.change() as change:
        cursor = cursor_of(change.run, parent_id)
        _commit(change, cursor, prompt, answer)
        if reply.finish != "stop":
            _report(change, parent_id, Output(_CUT_SHORT[reply.finish], is_error=True))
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
        await asyncio.gather(*tasks)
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
    # The calls of a reply that was cut short may be cut short themselves.
    requests = reply.tool_calls if reply.finish == "stop" else ()
    _record(change, cursor, prompt, reply.text, requests, reply.provider)
    if reply.usage:
        change.thread.usage += reply.usage
        change.emit(UsageUpdate(change.thread.id, reply.usage, change.thread.usage))
        model_call.count(change, answer.model_id, reply.usage)


def _record(
    change: UnitOfWork,
    cursor: AgentCursor,
    prompt: Prompt,
    text: str,
    requests: tuple[ToolCall, ...],
    provider: dict[str, object] | None = None,
) -> None:
    requests = calls.with_our_ids(requests)
    message = Message(
        cursor.message_id, "assistant", mask(text), tool_calls=requests, provider=provider
    )
    change.append(cursor, message)
    cursor.message_id, cursor.steps = change.definition.new_id(), cursor.steps + 1
    change.run.crashes = 0
    if cursor is change.run.cursor:
        change.emit(MessageEnd(cursor.thread_id, message))
    calls.admit(change, cursor, requests, prompt)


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


def _stop_if_closing(lease: RunLease) -> None:
    if lease.core.presence.closing:
        raise Superseded
