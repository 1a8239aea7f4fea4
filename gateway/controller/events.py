"""What a session tells its listeners. All but the streaming ones are stored with their change."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from gateway.controller.records import Task
from gateway.models.messages import Message, Usage

Reason = Literal["complete", "suspended", "aborted", "error"]
Outcome = Literal["approved", "declined", "rejected", "answered", "cancelled"]


@dataclass(frozen=True)
class Event:
    type: ClassVar[str]
    thread_id: str | None


@dataclass(frozen=True)
class AgentStart(Event):
    type = "agent_start"
    run_id: str


@dataclass(frozen=True)
class AgentEnd(Event):
    type = "agent_end"
    run_id: str
    reason: Reason


@dataclass(frozen=True)
class MessageStart(Event):
    type = "message_start"
    message: Message


@dataclass(frozen=True)
class MessageUpdate(Event):
    type = "message_update"
    message: Message
    delta: str


@dataclass(frozen=True)
class MessageEnd(Event):
    type = "message_end"
    message: Message


@dataclass(frozen=True)
class CallEvent(Event):
    tool_call_id: str
    tool_name: str
    args: Mapping[str, Any]
    parent_call_id: str | None = None  # the `subagent` call that it is made under


class ToolStart(CallEvent):
    type = "tool_start"


class ToolApprovalRequired(CallEvent):
    type = "tool_approval_required"


class ToolSuspended(CallEvent):
    type = "tool_suspended"


@dataclass(frozen=True)
class ToolSettled(Event):
    type = "tool_settled"
    tool_call_id: str
    outcome: Outcome
    by: str | None
    reason: str | None = None  # the answer, the feedback, or why it was declined or cancelled


@dataclass(frozen=True)
class ToolEnd(Event):
    type = "tool_end"
    tool_call_id: str
    result: str
    is_error: bool
    denied: bool
    outcome_unknown: bool = False


@dataclass(frozen=True)
class ModeChanged(Event):
    type = "mode_changed"
    mode_id: str
    previous_mode_id: str


@dataclass(frozen=True)
class ModelChanged(Event):
    type = "model_changed"
    model_id: str


class ThreadCreated(Event):
    type = "thread_created"


@dataclass(frozen=True)
class ThreadChanged(Event):
    type = "thread_changed"
    previous_thread_id: str | None


class ThreadDeleted(Event):
    type = "thread_deleted"


@dataclass(frozen=True)
class StateChanged(Event):
    type = "state_changed"
    state: Mapping[str, Any]
    changed_keys: list[str]


@dataclass(frozen=True)
class TaskUpdated(Event):
    type = "task_updated"
    tasks: tuple[Task, ...]


@dataclass(frozen=True)
class FollowUpQueued(Event):
    type = "follow_up_queued"
    count: int


@dataclass(frozen=True)
class UsageUpdate(Event):
    type = "usage_update"
    usage: Usage
    total: Usage


@dataclass(frozen=True)
class SubagentStart(Event):
    type = "subagent_start"
    tool_call_id: str
    agent_type: str
    task: str


@dataclass(frozen=True)
class SubagentEnd(Event):
    type = "subagent_end"
    tool_call_id: str
    agent_type: str
    task: str
    result: str
    is_error: bool


@dataclass(frozen=True)
class OMStatus(Event):
    type = "om_status"
    message_tokens: int
    observation_tokens: int
    observation_threshold: int
    reflection_threshold: int
    generation: int


@dataclass(frozen=True)
class Error(Event):
    type = "error"
    error: str
    retryable: bool


BY_TYPE: dict[str, type[Event]] = {
    kind.type: kind
    for kind in (*Event.__subclasses__(), *CallEvent.__subclasses__())
    if kind is not CallEvent
}
