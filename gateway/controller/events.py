"""What a session tells its listeners. All but the streaming ones follow a commit."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Literal, TypeAlias, get_args

from pydantic import TypeAdapter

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
    type: ClassVar[Literal["agent_start"]] = "agent_start"
    run_id: str


@dataclass(frozen=True)
class AgentEnd(Event):
    type: ClassVar[Literal["agent_end"]] = "agent_end"
    run_id: str
    reason: Reason


@dataclass(frozen=True)
class MessageStart(Event):
    type: ClassVar[Literal["message_start"]] = "message_start"
    message: Message


@dataclass(frozen=True)
class MessageUpdate(Event):
    type: ClassVar[Literal["message_update"]] = "message_update"
    message: Message
    delta: str


@dataclass(frozen=True)
class MessageEnd(Event):
    type: ClassVar[Literal["message_end"]] = "message_end"
    message: Message


@dataclass(frozen=True)
class CallEvent(Event):
    tool_call_id: str
    tool_name: str
    args: Mapping[str, Any]
    parent_call_id: str | None = None  # the `subagent` call that it is made under


@dataclass(frozen=True)
class ToolStart(CallEvent):
    type: ClassVar[Literal["tool_start"]] = "tool_start"


@dataclass(frozen=True)
class ToolApprovalRequired(CallEvent):
    type: ClassVar[Literal["tool_approval_required"]] = "tool_approval_required"


@dataclass(frozen=True)
class ToolSuspended(CallEvent):
    type: ClassVar[Literal["tool_suspended"]] = "tool_suspended"


@dataclass(frozen=True)
class ToolSettled(Event):
    type: ClassVar[Literal["tool_settled"]] = "tool_settled"
    tool_call_id: str
    outcome: Outcome
    by: str | None
    reason: str | None = None  # the answer, the feedback, or why it was declined or cancelled


@dataclass(frozen=True)
class ToolEnd(Event):
    type: ClassVar[Literal["tool_end"]] = "tool_end"
    tool_call_id: str
    result: str
    is_error: bool
    denied: bool
    outcome_unknown: bool = False


@dataclass(frozen=True)
class ModeChanged(Event):
    type: ClassVar[Literal["mode_changed"]] = "mode_changed"
    mode_id: str
    previous_mode_id: str


@dataclass(frozen=True)
class ModelChanged(Event):
    type: ClassVar[Literal["model_changed"]] = "model_changed"
    model_id: str


@dataclass(frozen=True)
class ThreadCreated(Event):
    type: ClassVar[Literal["thread_created"]] = "thread_created"


@dataclass(frozen=True)
class ThreadChanged(Event):
    type: ClassVar[Literal["thread_changed"]] = "thread_changed"
    previous_thread_id: str | None


@dataclass(frozen=True)
class ThreadDeleted(Event):
    type: ClassVar[Literal["thread_deleted"]] = "thread_deleted"


@dataclass(frozen=True)
class StateChanged(Event):
    type: ClassVar[Literal["state_changed"]] = "state_changed"
    state: Mapping[str, Any]
    changed_keys: list[str]


@dataclass(frozen=True)
class TaskUpdated(Event):
    type: ClassVar[Literal["task_updated"]] = "task_updated"
    tasks: tuple[Task, ...]


@dataclass(frozen=True)
class FollowUpQueued(Event):
    type: ClassVar[Literal["follow_up_queued"]] = "follow_up_queued"
    count: int


@dataclass(frozen=True)
class UsageUpdate(Event):
    type: ClassVar[Literal["usage_update"]] = "usage_update"
    usage: Usage
    total: Usage


@dataclass(frozen=True)
class SubagentStart(Event):
    type: ClassVar[Literal["subagent_start"]] = "subagent_start"
    tool_call_id: str
    agent_type: str
    task: str


@dataclass(frozen=True)
class SubagentEnd(Event):
    type: ClassVar[Literal["subagent_end"]] = "subagent_end"
    tool_call_id: str
    agent_type: str
    task: str
    result: str
    is_error: bool


@dataclass(frozen=True)
class OMStatus(Event):
    type: ClassVar[Literal["om_status"]] = "om_status"
    message_tokens: int
    observation_tokens: int
    observation_threshold: int
    reflection_threshold: int
    generation: int


@dataclass(frozen=True)
class Error(Event):
    type: ClassVar[Literal["error"]] = "error"
    error: str
    retryable: bool


# What listeners get: a type checker tells the members apart by `type`.
AnyEvent: TypeAlias = (
    AgentStart
    | AgentEnd
    | MessageStart
    | MessageUpdate
    | MessageEnd
    | ToolStart
    | ToolApprovalRequired
    | ToolSuspended
    | ToolSettled
    | ToolEnd
    | ModeChanged
    | ModelChanged
    | ThreadCreated
    | ThreadChanged
    | ThreadDeleted
    | StateChanged
    | TaskUpdated
    | FollowUpQueued
    | UsageUpdate
    | SubagentStart
    | SubagentEnd
    | OMStatus
    | Error
)

BY_TYPE: dict[str, type[Event]] = {kind.type: kind for kind in get_args(AnyEvent)}


def parse_event(event_type: str, body: str) -> Event:
    """An event from the JSON in which another process sent it."""
    return _reader(event_type).validate_json(body)


@cache
def _reader(event_type: str) -> TypeAdapter[Event]:
    return TypeAdapter(BY_TYPE[event_type])
