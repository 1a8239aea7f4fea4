"""Turns a session's events into notices, inside the change that causes them. No I/O."""

from collections.abc import Mapping, Sequence

from pydantic import Field

from gateway.chat.approvals import cards
from gateway.chat.conversations.handle import ChannelHandle
from gateway.chat.conversations.origin import Origin, origin_of
from gateway.chat.markdown import code_span, escape
from gateway.chat.outbox.store import Notice, Outbox
from gateway.chat.port import Conversation
from gateway.controller import events
from gateway.controller.core.extension import Extension
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import Event, Reason
from gateway.controller.records import Call, Note, Record, Run, Task
from gateway.models.messages import Message

_SHOWN = (
    events.MessageEnd,
    events.CallEvent,
    events.ToolEnd,
    events.TaskUpdated,
    events.Error,
    events.FilesLeftOut,
)
_SHORT_REMARK = 400  # characters; one that is longer starts a post of its own
_ALL_REMARKS = 1700  # characters, which leaves room for the status line on every platform
SILENCE = "NO_REPLY"  # models find it hard to write nothing at all
_TICKS = {"pending": "⬜", "in_progress": "▶️", "completed": "✅"}


class _Activity(Record):
    """The calls since the last card, and the model's remarks between them. They share one post."""

    key: str  # the id of the first call or remark
    uses: dict[str, int] = Field(default_factory=dict)  # by label
    remarks: tuple[str, ...] = ()
    is_answer: bool = False  # it began with a remark, in the post that may have streamed it

    @property
    def notice_key(self) -> str:
        return answer_key(self.key) if self.is_answer else f"activity:{self.key}"


STREAMED = Note("streamed", str)  # the id of the last message whose start was shown early
_SAID = Note("said", bool)
_ACTIVITY = Note("activity", _Activity)
_HAS_CHECKLIST = Note("tasks", bool)


def answer_key(message_id: str) -> str:
    """The key of the notice that shows one of the model's messages."""
    return f"answer:{message_id}"


def may_join_activity(run: Run, text: str) -> bool:
    """Whether the text, if calls follow it, will be added to the post that shows the activity."""
    activity = _ACTIVITY.get(run) if len(text) <= _SHORT_REMARK else None
    return bool(activity and sum(map(len, activity.remarks)) + len(text) <= _ALL_REMARKS)


class Presenter(Extension):
    """Shows answers, tool activity, the to-do list and errors. Cards are `approvals.waiting`'s."""

    def __init__(self, channels: Mapping[str, ChannelHandle], outbox: Outbox) -> None:
        self._channels, self._outbox = channels, outbox

    def on_event(self, change: UnitOfWork, event: Event) -> None:
        """Put the notice that shows the event, if any does."""
        if not isinstance(event, _SHOWN) or not (origin := origin_of(change.bound)):
            return
        tx, to, run = change.tx, origin.conversation, change.run
        match event:
            case events.MessageEnd(message=message) if not run.input.call:
                self._show_message(change, origin, message)
            case events.ToolApprovalRequired() | events.ToolSuspended():
                self._close_activity(change, to)
            case events.ToolStart(parent_call_id=None):  # a subagent's calls count as its own
                if (call := run.find(event.tool_call_id)) and not call.display.quiet:
                    self._show_activity(change, to, call)
            case events.ToolEnd(outcome_unknown=True):
                if call := run.find(event.tool_call_id):
                    text = f"⚠️ Outcome unknown: {code_span(cards.summary(call))} was interrupted."
                    self._outbox.say(tx, to, f"{text} It may or may not have taken effect.")
            case events.TaskUpdated(tasks=tasks):
                _HAS_CHECKLIST.set(run, True)
                self._outbox.put(tx, f"tasks:{run.id}", _checklist(to, tasks, final=False))
            case events.FilesLeftOut(names=names):
                listed = ", ".join(code_span(cards.clipped(name, 80)) for name in names[:20])
                self._outbox.say(tx, to, f"⚠️ The model could not be shown {listed}.")
            case events.Error(error=error):
                self._outbox.say(tx, to, f"⚠️ {escape(error[:1000])}")

    def on_preview(self, change: UnitOfWork, call: Call) -> None:
        """Keep the status line from naming a call that has ended."""
        if (activity := _ACTIVITY.get(change.run)) and (origin := origin_of(change.bound)):
            line = f"Preparing {escape(call.request.name)}"
            self._show_status(change, origin.conversation, activity, line)

    def on_run_end(self, change: UnitOfWork, reason: Reason) -> None:
        """Give the notices that were being updated their last look."""
        run = change.run
        is_open = STREAMED.get(run) or _ACTIVITY.get(run) or _HAS_CHECKLIST.get(run)
        if is_open and (origin := origin_of(change.bound)):
            to = origin.conversation
            if STREAMED.get(run) == run.cursor.message_id:
                self._outbox.abandon(change.tx, to, answer_key(run.cursor.message_id))
            self._close_activity(change, to)
            if _HAS_CHECKLIST.get(run):
                checklist = _checklist(to, change.thread.tasks, final=True)
                self._outbox.put(change.tx, f"tasks:{run.id}", checklist)

    def _show_message(self, change: UnitOfWork, origin: Origin, message: Message) -> None:
        run, to, text = change.run, origin.conversation, message.text.strip()
        if not text and message.id == run.cursor.message_id:  # taken back, and never finished
            self._outbox.amend(change.tx, answer_key(message.id), Notice(to=to, sections=("",)))
            STREAMED.set(run, None)
            return
        text = "" if text.strip("`*.") == SILENCE else text
        if not (text or message.tool_calls or _SAID.get(run)):
            if run.cursor.steps > 1:
                text = "Done."
            elif not origin.overheard:
                text = (
                    "I have nothing to add."
                    if message.text.strip()
                    else "The model's answer was empty."
                )
        was_streamed = STREAMED.get(run) == message.id
        if not (text or was_streamed):
            return
        _SAID.set(run, True)
        can_edit = to.channel in self._channels and self._channels[to.channel].edits
        is_remark = bool(can_edit and message.tool_calls and 0 < len(text) <= _ALL_REMARKS)
        if was_streamed or not (is_remark and may_join_activity(run, text)):
            self._close_activity(change, to)
        if not is_remark:
            self._outbox.say(change.tx, to, text, answer_key(message.id))
            return
        activity = _ACTIVITY.get(run) or _Activity(key=message.id, is_answer=True)
        activity.remarks += (cards.closed(text),)
        _ACTIVITY.set(run, activity)
        notice = Notice(to=to, sections=activity.remarks, final=False)
        self._outbox.put(change.tx, activity.notice_key, notice)

    def _show_activity(self, change: UnitOfWork, to: Conversation, call: Call) -> None:
        activity = _ACTIVITY.get(change.run) or _Activity(key=call.request.id)
        label, detail = call.display.label or call.request.name, call.display.detail
        activity.uses[label] = activity.uses.get(label, 0) + 1
        _ACTIVITY.set(change.run, activity)
        about = f" {code_span(cards.clipped(detail, 80))}" if detail else ""
        self._show_status(change, to, activity, f"{escape(label)}{about}")

    def _show_status(
        self, change: UnitOfWork, to: Conversation, activity: _Activity, line: str
    ) -> None:
        sections = (*activity.remarks, f"⚙️ {line}")
        notice = Notice(to=to, sections=sections, progress="status", final=False)
        self._outbox.put(change.tx, activity.notice_key, notice)

    def _close_activity(self, change: UnitOfWork, to: Conversation) -> None:
        if not (activity := _ACTIVITY.get(change.run)):
            return
        _ACTIVITY.set(change.run, None)
        uses = ", ".join(f"{name} ({n})" if n > 1 else name for name, n in activity.uses.items())
        line = uses and f"⚙️ Used {escape(cards.clipped(uses, 300))}"
        notice = Notice(to=to, sections=(*activity.remarks, line))
        if activity.remarks:
            self._outbox.put(change.tx, activity.notice_key, notice)
        else:  # a status line that never reached the chat is no longer worth a post
            notice.progress = "status"
            self._outbox.amend(change.tx, activity.notice_key, notice)


def _checklist(to: Conversation, tasks: Sequence[Task], *, final: bool) -> Notice:
    lines = (f"{_TICKS[task.status]} {escape(cards.clipped(task.content, 200))}" for task in tasks)
    return Notice(to=to, sections=("\n".join(lines),), progress="status", final=final)
