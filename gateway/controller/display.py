"""A session as a user interface needs it: frozen pictures of its records."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Literal

from gateway.controller.core.session_core import SessionCore
from gateway.controller.events import OMStatus, Reason
from gateway.controller.records import Call, Task, ThreadRecord, Wait
from gateway.controller.store.session_table import split_key
from gateway.models.messages import File, Message, Usage
from gateway.tools.tool import Display

# `agent_end`'s reason, "queued", or "ignored" for a repeated `message_id`.
RunStatus = Literal[Reason, "queued", "ignored"]


@dataclass(frozen=True)
class OpenCall:
    """A tool call that has no result yet."""

    tool_call_id: str
    tool_name: str
    args: Mapping[str, Any]
    waits_for: Wait | None  # None once it runs
    display: Display = field(default_factory=Display)

    @classmethod
    def of(cls, call: Call) -> "OpenCall":
        """A copy of what is public in a stored call."""
        waits_for = call.waits_for if call.status == "pending" else None
        request = call.request
        return cls(request.id, request.name, deepcopy(request.args), waits_for, call.display)


@dataclass(frozen=True)
class QueuedMessage:
    """A message that was waiting for its run."""

    content: str
    files: tuple[File, ...]
    author: str | None


@dataclass(frozen=True)
class RunResult:
    """What became of a message."""

    status: RunStatus
    text: str = ""  # the last reply that had any
    error: str | None = None  # what went wrong, if the status is "error"


@dataclass(frozen=True)
class SessionInfo:
    """A stored session, which `create_session(resource_id, scope)` opens."""

    resource_id: str
    scope: str | None
    thread_id: str | None
    has_work: bool  # a run or a queue that waits for nobody: it is going, or was interrupted
    pending: tuple[OpenCall, ...]


@dataclass(frozen=True)
class DisplayState:
    """All that a user interface shows of a session at one moment."""

    is_running: bool = False
    current_message: Message | None = None
    active_tools: tuple[OpenCall, ...] = ()
    active_subagents: tuple[OpenCall, ...] = ()
    pending: tuple[OpenCall, ...] = ()
    queue_length: int = 0
    tasks: tuple[Task, ...] = ()
    token_usage: Usage = Usage()  # noqa: RUF009 (it is frozen)
    om_progress: OMStatus | None = None


def session_info(key: str, thread: ThreadRecord | None) -> SessionInfo:
    """A session as its rows describe it."""
    _, resource_id, scope = split_key(key)
    if not thread:
        return SessionInfo(resource_id, scope, None, False, ())
    pending = tuple(map(OpenCall.of, thread.run.pending if thread.run else ()))
    return SessionInfo(resource_id, scope, thread.id, thread.has_work, pending)


def display_state(core: SessionCore) -> DisplayState:
    """The session as last committed, with the reply that is streaming in."""
    if not (thread := core.thread):
        return DisplayState()
    run, lease = thread.run, core.view.lease
    calls = [call for call, _ in run.calls()] if run else []
    draft = lease.draft if lease and run and lease.draft else None
    streaming = draft and run and draft.id == run.cursor.message_id

    def having(wanted: str) -> tuple[OpenCall, ...]:
        return tuple(OpenCall.of(call) for call in calls if call.status == wanted)

    return DisplayState(
        core.view.busy,
        Message(draft.id, "assistant", draft.text) if draft and streaming else None,
        having("running"),
        having("delegated"),
        having("pending"),
        thread.queued,
        thread.tasks,
        thread.usage,
        OMStatus.of(thread.observations, core.definition.om_config)
        if thread.observations
        else None,
    )
