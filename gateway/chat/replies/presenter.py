"""Turns a session's events into notices, inside the change that causes them. No I/O."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gateway.chat.approvals import cards
from gateway.chat.approvals import store as waiting
from gateway.chat.conversations.origin import Origin, origin_of
from gateway.chat.markdown import code_span, escape
from gateway.chat.outbox.store import Notice
from gateway.chat.port import Conversation
from gateway.controller import events
from gateway.controller.core.extension import Extension
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import Event, Reason
from gateway.controller.records import Task

if TYPE_CHECKING:
    from gateway.chat.service import ChatService

_SHOWN = (
    *(events.MessageEnd, events.CallEvent, events.ToolSettled, events.ToolEnd),
    *(events.TaskUpdated, events.Error),
)
_TICKS = {"pending": "⬜", "in_progress": "▶️", "completed": "✅"}


def answer_key(message_id: str) -> str:
    return f"answer:{message_id}"


class Presenter(Extension):
    def __init__(self, hub: "ChatService") -> None:
        self._hub, self._outbox = hub, hub.outbox

    def on_event(self, change: UnitOfWork, event: Event) -> None:
        if not isinstance(event, _SHOWN) or not (origin := self._origin(change)):
            return
        tx, to, run = change.tx, origin.conversation, change.run
        match event:
            case events.MessageEnd(message=message) if not run.input.call:
                text = message.text.strip()
                if not (text or message.tool_calls or run.notes.get("said")):
                    text = "Done." if run.cursor.steps > 1 else "The model's answer was empty."
                if text or run.notes.get("streamed") == message.id:
                    run.notes["said"] = True
                    self._outbox.put(tx, answer_key(message.id), Notice(to=to, sections=(text,)))
            case events.ToolApprovalRequired() | events.ToolSuspended():
                if call := run.find(event.tool_call_id):
                    waiting.open_card(self._hub, change, origin, call)
                self._close_activity(change, to)
            case events.ToolSettled():
                if call := run.find(event.tool_call_id):
                    waiting.close_card(self._hub, change, call, event)
            case events.ToolStart():
                self._show_activity(change, to, event)
            case events.ToolEnd(outcome_unknown=True):
                if call := run.find(event.tool_call_id):
                    what = code_span(cards.summary(call))
                    text = f"⚠️ Outcome unknown: {what} was interrupted."
                    self._outbox.say(tx, to, f"{text} It may or may not have taken effect.")
            case events.TaskUpdated(tasks=tasks):
                run.notes["tasks"] = True
                self._outbox.put(tx, f"tasks:{run.id}", _checklist(to, tasks, final=False))
            case events.Error(error=error):
                self._outbox.say(tx, to, f"⚠️ {escape(error[:1000])}")

    def on_run_end(self, change: UnitOfWork, reason: Reason) -> None:
        run = change.run
        if not run.notes.keys() & {"streamed", "activity", "tasks"}:
            return
        if origin := self._origin(change):
            to = origin.conversation
            self._outbox.abandon(change.tx, to, answer_key(run.cursor.message_id))
            self._close_activity(change, to)
            if run.notes.get("tasks"):
                checklist = _checklist(to, change.thread.tasks, final=True)
                self._outbox.put(change.tx, f"tasks:{run.id}", checklist)

    def _origin(self, change: UnitOfWork) -> Origin | None:
        if origin := origin_of(change.bound):
            origin.conversation = self._hub.places.current(origin.conversation)
        return origin

    def _show_activity(self, change: UnitOfWork, to: Conversation, event: events.ToolStart) -> None:
        """One line for all the calls between two cards. A subagent's calls count as its own."""
        name, args = event.tool_name, event.args
        if event.parent_call_id or (name in change.engine.builtins and name != "subagent"):
            return
        activity = change.run.notes.setdefault("activity", {"key": event.tool_call_id, "uses": {}})
        label = f"subagent {args['agent_type']}" if name == "subagent" else name
        activity["uses"][label] = activity["uses"].get(label, 0) + 1
        detail = args.get("task") or args.get("command") or args.get("path") or args.get("pattern")
        about = f" {code_span(cards.clipped(str(detail), 80))}" if detail else ""
        steps = sum(activity["uses"].values())
        line = f"⚙️ {escape(label)}{about}{f' (step {steps})' if steps > 1 else ''}"
        notice = Notice(to=to, sections=(line,), progress="status", final=False)
        self._outbox.put(change.tx, f"activity:{activity['key']}", notice)

    def _close_activity(self, change: UnitOfWork, to: Conversation) -> None:
        if activity := change.run.notes.pop("activity", None):
            uses = (f"{name} ({n})" if n > 1 else name for name, n in activity["uses"].items())
            line = f"⚙️ Used {escape(cards.clipped(', '.join(uses), 300))}"
            notice = Notice(to=to, sections=(line,), progress="status")
            self._outbox.amend(change.tx, f"activity:{activity['key']}", notice)


def _checklist(to: Conversation, tasks: Sequence[Task], *, final: bool) -> Notice:
    lines = (f"{_TICKS[task.status]} {escape(cards.clipped(task.content, 200))}" for task in tasks)
    return Notice(to=to, sections=("\n".join(lines),), progress="status", final=final)
