"""What a session tells its listeners. All but the streaming ones follow a commit."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Literal, TypeAlias, get_args

from pydantic import TypeAdapter
from pydantic_core import to_json, to_jsonable_python

from gateway.controller.records import Task
from gateway.memory.observations import OMRecord
from gateway.memory.settings import OMConfig
from gateway.models.messages import Message, Usage

Reason = Literal["complete", "suspended", "aborted", "error"]
Outcome = Literal["approved", "declined", "rejected", "answered", "cancelled"]


@dataclass(frozen=True)
class Event:
    """Something that happened in a session. `type` tells the kinds apart."""

    type: ClassVar[str]
    thread_id: str | None

    def to_dict(self) -> dict[str, Any]:
        """The type and the fields, as values that JSON can hold. Bytes become base64."""
        fields = to_jsonable_python(self, bytes_mode="base64", inf_nan_mode="null", fallback=str)
        return {"type": self.type, **fields}

    def to_json(self) -> str:
        """`to_dict`, as text."""
        return to_json(self.to_dict(), inf_nan_mode="null").decode()


@dataclass(frozen=True)
class AgentStart(Event):
    """A run has begun, or resumed."""

    type: ClassVar[Literal["agent_start"]] = "agent_start"
    run_id: str


@dataclass(frozen=True)
class AgentEnd(Event):
    """A run has ended, or waits for a person."""

    type: ClassVar[Literal["agent_end"]] = "agent_end"
    run_id: str
    reason: Reason


@dataclass(frozen=True)
class MessageStart(Event):
    """A reply has begun."""

    type: ClassVar[Literal["message_start"]] = "message_start"
    message: Message


@dataclass(frozen=True)
class MessageUpdate(Event):
    """More of a reply has arrived. `message` holds all of it so far."""

    type: ClassVar[Literal["message_update"]] = "message_update"
    message: Message
    delta: str


@dataclass(frozen=True)
class MessageEnd(Event):
    """A reply has been stored."""

    type: ClassVar[Literal["message_end"]] = "message_end"
    message: Message


@dataclass(frozen=True)
class CallEvent(Event):
    """An event that describes a tool call."""

    tool_call_id: str
    tool_name: str
    args: Mapping[str, Any]
    parent_call_id: str | None = None  # the `subagent` call that it is made under


@dataclass(frozen=True)
class ToolStart(CallEvent):
    """A call has begun to run."""

    type: ClassVar[Literal["tool_start"]] = "tool_start"


@dataclass(frozen=True)
class ToolApprovalRequired(CallEvent):
    """A call waits for approval."""

    type: ClassVar[Literal["tool_approval_required"]] = "tool_approval_required"


@dataclass(frozen=True)
class ToolSuspended(CallEvent):
    """A question or a plan waits for its answer."""

    type: ClassVar[Literal["tool_suspended"]] = "tool_suspended"


@dataclass(frozen=True)
class ToolSettled(Event):
    """A call has stopped waiting."""

    type: ClassVar[Literal["tool_settled"]] = "tool_settled"
    tool_call_id: str
    outcome: Outcome
    by: str | None
    reason: str | None = None  # the answer, the feedback, or why it was declined or cancelled


@dataclass(frozen=True)
class ToolEnd(Event):
    """A call has its result."""

    type: ClassVar[Literal["tool_end"]] = "tool_end"
    tool_call_id: str
    result: str
    is_error: bool
    denied: bool
    outcome_unknown: bool = False


@dataclass(frozen=True)
class ModeChanged(Event):
    """The thread is in another mode."""

    type: ClassVar[Literal["mode_changed"]] = "mode_changed"
    mode_id: str
    previous_mode_id: str


@dataclass(frozen=True)
class ModelChanged(Event):
    """The thread's next step uses another model."""

    type: ClassVar[Literal["model_changed"]] = "model_changed"
    model_id: str


@dataclass(frozen=True)
class ThreadCreated(Event):
    """The session has made a thread."""

    type: ClassVar[Literal["thread_created"]] = "thread_created"


@dataclass(frozen=True)
class ThreadChanged(Event):
    """The session is bound to another thread, or to none."""

    type: ClassVar[Literal["thread_changed"]] = "thread_changed"
    previous_thread_id: str | None


@dataclass(frozen=True)
class ThreadDeleted(Event):
    """The session has deleted a thread."""

    type: ClassVar[Literal["thread_deleted"]] = "thread_deleted"


@dataclass(frozen=True)
class StateChanged(Event):
    """The session's state has new values."""

    type: ClassVar[Literal["state_changed"]] = "state_changed"
    state: Mapping[str, Any]
    changed_keys: list[str]


@dataclass(frozen=True)
class TaskUpdated(Event):
    """The agent has changed its to-do list."""

    type: ClassVar[Literal["task_updated"]] = "task_updated"
    tasks: tuple[Task, ...]


@dataclass(frozen=True)
class FollowUpQueued(Event):
    """A message waits behind the run. `count` is the queue's length."""

    type: ClassVar[Literal["follow_up_queued"]] = "follow_up_queued"
    count: int


@dataclass(frozen=True)
class UsageUpdate(Event):
    """A model call has consumed `usage`, and the thread `total`."""

    type: ClassVar[Literal["usage_update"]] = "usage_update"
    usage: Usage
    total: Usage


@dataclass(frozen=True)
class SubagentStart(Event):
    """A subagent has been given a task."""

    type: ClassVar[Literal["subagent_start"]] = "subagent_start"
    tool_call_id: str
    agent_type: str
    task: str


@dataclass(frozen=True)
class SubagentEnd(Event):
    """A subagent has reported or failed."""

    type: ClassVar[Literal["subagent_end"]] = "subagent_end"
    tool_call_id: str
    agent_type: str
    task: str
    result: str
    is_error: bool


@dataclass(frozen=True)
class OMStatus(Event):
    """How near observational memory is to its thresholds."""

    type: ClassVar[Literal["om_status"]] = "om_status"
    message_tokens: int
    observation_tokens: int
    observation_threshold: int
    reflection_threshold: int
    generation: int

    @classmethod
    def of(cls, record: OMRecord, config: OMConfig) -> "OMStatus":
        """The status that a thread's record and the controller's thresholds give."""
        return cls(
            record.thread_id,
            record.message_tokens,
            record.observation_tokens,
            config.observation_threshold,
            config.reflection_threshold,
            record.generation,
        )


@dataclass(frozen=True)
class ModelOutage(Event):
    """The model keeps failing, and the run waits. `retry_at` is None if it has given up."""

    type: ClassVar[Literal["model_outage"]] = "model_outage"
    error: str
    attempt: int
    retry_at: float | None


@dataclass(frozen=True)
class FilesLeftOut(Event):
    """The model could not be shown these files of the current request."""

    type: ClassVar[Literal["files_left_out"]] = "files_left_out"
    names: tuple[str, ...]


@dataclass(frozen=True)
class Error(Event):
    """A run has failed. `agent_end` follows."""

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
    | ModelOutage
    | FilesLeftOut
    | Error
)

BY_TYPE: dict[str, type[Event]] = {kind.type: kind for kind in get_args(AnyEvent)}


def parse_event(event_type: str, body: str) -> Event:
    """An event from the JSON in which another process sent it."""
    return _reader(event_type).validate_json(body)


@cache
def _reader(event_type: str) -> TypeAdapter[Event]:
    return TypeAdapter(BY_TYPE[event_type])
