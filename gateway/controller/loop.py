"""The run loop: ask the model, commit its reply and calls, run or park them, repeat."""

import asyncio
import logging
from typing import TYPE_CHECKING

from gateway.context import settled
from gateway.controller import asking, attachments, calls, results, runs, transcript
from gateway.controller.briefing import Briefing, assignment, brief
from gateway.controller.change import Change
from gateway.controller.events import MessageEnd, MessageStart, UsageUpdate
from gateway.controller.extension import Halt
from gateway.controller.recall import recall
from gateway.controller.records import Track
from gateway.controller.turn import Superseded, Turn, track_of
from gateway.masking import mask
from gateway.models.errors import ModelError
from gateway.models.messages import Message, ToolCall
from gateway.storage import StorageError
from gateway.tools.tool import Output, presentable

if TYPE_CHECKING:
    from gateway.models.completion import Reply

_CUT_SHORT = {
    "length": "The model's reply hit its length limit and is cut short.",
    "filtered": "The provider's content filter stopped the reply.",
}

log = logging.getLogger(__name__)


async def drive(turn: Turn) -> None:
    """Returns when the run has ended or parked."""
    if not turn.run.told:
        await _tell(turn)
    while True:
        if turn.run.track.calls:
            await _run_calls(turn, None)
            async with turn.change() as change:
                if change.run.pending and not calls.next_up(turn, change.run.track):
                    runs.pause(change)
                    return
                _close_step(change, change.run.track)
        elif turn.run.track.last_step:
            await _finish(turn)
            async with turn.change() as change:
                runs.end(change, "complete")
            return
        elif turn.run.track.steps >= (most := turn.engine.max_steps):
            raise Halt(f"I stopped at the limit of {most} steps. Tell me to go on if I should.")
        elif await _step(turn):
            return


async def _tell(turn: Turn) -> None:
    input = await attachments.save(turn.live.workspace, turn.run.input)
    for extension in turn.engine.extensions:
        input = await extension.prepare(turn, input)
    briefing = await _brief(turn, None) if input.call else None
    async with turn.change() as change:
        runs.tell(change, input)
        if input.call and briefing:
            _record(change, change.run.track, briefing, "", (input.call,))
            change.run.track.last_step = True


async def _step(turn: Turn) -> bool:
    """One model call of the agent's own. True if that ended or parked the run."""
    briefing = await _brief(turn, None)
    model_id, reply = await asking.ask(turn, briefing, *await recall(turn, briefing), shown=True)
    if reply.finish == "stop" and not reply.tool_calls:
        await _finish(turn)
    async with turn.change() as change:
        track = change.run.track
        if not (turn.draft and turn.draft.id == track.message_id):
            change.announce(MessageStart(track.thread_id, Message(track.message_id, "assistant")))
        _commit(change, track, briefing, model_id, reply)
        if reply.finish != "stop":
            runs.fail(change, _CUT_SHORT[reply.finish])
        elif not track.calls:
            runs.end(change, "complete")
        elif change.run.pending and not calls.next_up(turn, track):
            runs.pause(change)
        return not turn.holds(change.thread)


async def _delegate(turn: Turn, parent_id: str) -> None:
    """A subagent's loop. Returns when it has reported, or one of its calls waits for a person."""
    try:
        while True:
            if track_of(turn.run, parent_id).calls:
                await _run_calls(turn, parent_id)
                async with turn.change() as change:
                    track = track_of(change.run, parent_id)
                    if any(call.status == "pending" for call in track.calls):
                        return
                    _close_step(change, track)
            elif await _substep(turn, parent_id):
                return
    except StorageError:
        raise
    except Exception as error:
        if not isinstance(error, Halt | ModelError):
            log.exception("the subagent of %s failed", parent_id)
        async with turn.change() as change:
            _report(change, parent_id, Output(f"The subagent failed: {error}", is_error=True))


async def _substep(turn: Turn, parent_id: str) -> bool:
    """One model call of a subagent's. True if it has reported."""
    subagent, _, _ = assignment(turn, parent_id)
    assert subagent
    track = track_of(turn.run, parent_id)
    history = await transcript.read(turn.engine.database, track.thread_id)
    replies = [message for message in history if message.role == "assistant"]
    steps = replies[len(replies) - track.steps :]
    capped = subagent.step_cap is not None and track.steps >= subagent.step_cap
    if capped or (steps and subagent.stop_when and await settled(subagent.stop_when(steps))):
        said = next((step.text for step in reversed(steps) if step.text), "")
        text = f"{said}\n(The subagent stopped after {track.steps} steps.)".strip()
        async with turn.change() as change:
            _report(change, parent_id, Output(text, is_error=capped))
        return True

    briefing = await _brief(turn, parent_id)
    model_id, reply = await asking.ask(turn, briefing, "", history, shown=False)
    async with turn.change() as change:
        track = track_of(change.run, parent_id)
        _commit(change, track, briefing, model_id, reply)
        if reply.finish != "stop":
            _report(change, parent_id, Output(_CUT_SHORT[reply.finish], is_error=True))
        elif not track.calls:
            _report(change, parent_id, Output(reply.text))
        return not track.calls


async def _run_calls(turn: Turn, parent_id: str | None) -> None:
    """Tools go one at a time, in the model's order. Subagents in a row go side by side."""
    track = track_of(turn.run, parent_id)
    if calls.next_up(turn, track):
        briefing = await _brief(turn, parent_id, track.mode_id)
        while call := calls.next_up(turn, track_of(turn.run, parent_id)):
            _stop_if_closing(turn)
            await calls.run(turn, call.request.id, briefing)
    delegated = [c for c in track_of(turn.run, parent_id).calls if c.status == "delegated"]
    tasks = [asyncio.create_task(_delegate(turn, call.request.id)) for call in delegated]
    try:
        await asyncio.gather(*tasks)
    except Superseded:
        if turn.engine.closing and turn.tools_running:  # another subagent's, which may yet finish
            await asyncio.wait(tasks)
        raise
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _commit(
    change: Change, track: Track, briefing: Briefing, model_id: str, reply: "Reply"
) -> None:
    # The calls of a reply that was cut short may be cut short themselves.
    requests = reply.tool_calls if reply.finish == "stop" else ()
    _record(change, track, briefing, reply.text, requests, reply.provider)
    if reply.usage:
        change.thread.usage += reply.usage
        change.emit(UsageUpdate(change.thread.id, reply.usage, change.thread.usage))
        asking.count(change, model_id, reply.usage)


def _record(
    change: Change,
    track: Track,
    briefing: Briefing,
    text: str,
    requests: tuple[ToolCall, ...],
    provider: dict[str, object] | None = None,
) -> None:
    requests = calls.with_our_ids(requests)
    message = Message(
        track.message_id, "assistant", mask(text), tool_calls=requests, provider=provider
    )
    change.append(track, message)
    track.message_id, track.steps = change.engine.new_id(), track.steps + 1
    change.run.crashes = 0
    if track is change.run.track:
        change.emit(MessageEnd(track.thread_id, message))
    calls.admit(change, track, requests, briefing)


def _close_step(change: Change, track: Track) -> None:
    """Unless an answer has just made another call ready, which the next round then runs."""
    if all(call.status == "done" for call in track.calls):
        results.close_step(change, track)


def _report(change: Change, parent_id: str, output: Output) -> None:
    parent = change.run.find(parent_id)
    assert parent and parent.child
    if parent.child.calls:  # it failed between its calls
        for call in parent.child.calls:
            runs.cancel(change, call, "The subagent failed.", None)
        results.close_step(change, parent.child)
    results.finish(change, parent, Output(presentable(output.text), output.is_error))


async def _brief(turn: Turn, parent_id: str | None, mode_id: str | None = None) -> Briefing:
    _stop_if_closing(turn)
    mode = turn.engine.modes.get(mode_id) or turn.live.mode_of(turn.thread)
    return await brief(turn, mode, parent_id)


async def _finish(turn: Turn) -> None:
    for extension in turn.engine.extensions:
        await extension.finish(turn)


def _stop_if_closing(turn: Turn) -> None:
    if turn.engine.closing:
        raise Superseded
