"""What is stored of a session and of a thread. Every change reads both anew."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from gateway.memory.observations import OMRecord
from gateway.models.messages import File, Interjection, Message, Quote, ToolCall, ToolResult, Usage
from gateway.tools.grants import Grant
from gateway.tools.tool import Display, Reach

T = TypeVar("T")

Policy = Literal["allow", "ask", "deny"]
Wait = Literal["approval", "plan", "question"]
TaskStatus = Literal["pending", "in_progress", "completed"]


class Record(BaseModel):
    """Stored as JSON. A later release may add a field with a default, and changes none."""

    model_config = ConfigDict(
        defer_build=True,
        serialize_by_alias=True,
        validate_by_name=True,
        ser_json_bytes="base64",
        val_json_bytes="base64",
        ser_json_inf_nan="constants",  # the default turns them into null
    )

    def to_json(self) -> str:
        """The record as it is stored."""
        return self.model_dump_json(exclude_none=True)


class Noted(Record):
    """A record in which the layers above keep values of their own, each through a `Note`."""

    notes: dict[str, Any] = Field(default_factory=dict)


class Note(Generic[T]):
    """A typed value that is stored under one key with a call, a run or a thread."""

    def __init__(self, key: str, kind: type[T]) -> None:
        self._key, self._kind = key, kind

    @cached_property
    def _format(self) -> TypeAdapter[T]:
        return TypeAdapter(self._kind)

    def get(self, record: Noted) -> T | None:
        """A copy of the value, so a change to it counts only once it is `set`."""
        stored = record.notes.get(self._key)
        return None if stored is None else self._format.validate_python(stored)

    def set(self, record: Noted, value: T | None) -> None:
        """Store the value, or with None remove it."""
        if value is None:
            record.notes.pop(self._key, None)
        else:
            record.notes[self._key] = self._format.dump_python(value, mode="json")


@dataclass(frozen=True, slots=True)
class Task:
    """An item of the agent's to-do list."""

    id: str
    content: str
    status: TaskStatus = "pending"


def checklist(tasks: Sequence[Task]) -> str:
    """A to-do list as the model reads it."""
    done = sum(task.status == "completed" for task in tasks)
    lines = (f"{task.id}. [{task.status}] {task.content}" for task in tasks)
    return "\n".join([f"{done} of {len(tasks)} tasks are completed.", *lines])


class Rules(Record):
    """Policies by tool name and by category."""

    tools: dict[str, Policy] = Field(default_factory=dict)
    categories: dict[str, Policy] = Field(default_factory=dict)


class Input(Record):
    """A message that waits for its run, and the terms on which that run goes."""

    id: str
    content: str
    files: tuple[File, ...] = ()
    author: str | None = None
    author_id: str | None = None
    background: tuple[Quote, ...] = ()
    uploads: tuple[str, ...] = ()
    request_context: dict[str, Any] = Field(default_factory=dict)
    context_key: str | None = None  # in the overrides kept in memory, if it has any
    session: str | None = None  # the key of the session that it was sent to
    workspace: str | None = None  # where its own workspace is, if it overrides the controller's
    origin: dict[str, Any] | None = None  # where it came from, for whoever sent it
    not_before: float = 0  # more of it may still arrive
    incomplete: bool = False  # it has files to save or a `call`, or extensions must `prepare` it
    trusted: bool = True  # if not, the run begins in the default mode and uses no grants
    plan_mode_is_temporary: bool = False  # the mode that an approved plan gives ends with the run
    offers_retry: bool = False  # somebody can retry, so an outage that outlasts the wait parks it
    joins: str | None = None  # the run that is to hear it, if that takes another step
    interjection: Interjection = "continue"  # what it then means for that run
    call: ToolCall | None = None  # the run makes this call instead of asking the model

    def as_message(self, interjection: Interjection | None = None) -> Message:
        """The input as the transcript keeps it."""
        return Message(
            self.id,
            "user",
            self.content,
            self.author,
            self.files,
            author_id=self.author_id,
            background=self.background,
            uploads=self.uploads,
            interjection=interjection,
        )


class Terms(Record):
    """What a call's tool declares, kept with the call so that deciding it needs no tool."""

    read_only: bool = False
    always_asks: bool = False
    unasked: bool = False
    ruled_by: str | None = None
    covered_as: str | None = None
    reach: Reach = Reach()


class Call(Noted):
    """A tool call of the latest reply, from its request to its result."""

    request: ToolCall
    status: Literal["pending", "ready", "running", "delegated", "done"] = "ready"
    waits_for: Wait = "approval"
    approved: bool = False  # by an answer to this very call
    category: str | None = None
    root: str | None = None  # the workspace that it was asked for in
    grant: Grant | None = None  # what Always allow would give, if that is on offer
    terms: Terms | None = None  # None until the call has been checked
    display: Display = Display()
    pinned: dict[str, Any] | None = None  # from the tool's preview, once there is one
    outdated: str | None = None  # why the tool wants a new card, until that is answered
    result: ToolResult | None = None
    child: "AgentCursor | None" = None
    covers: tuple[str, ...] = ()  # of a plan: the contained work that its card says it allows


class AgentCursor(Record):
    """How far the agent, or a subagent, has come in its transcript."""

    thread_id: str
    message_id: str  # of the next reply, so that a retry takes the place of what broke off
    length: int = 0  # messages in the transcript
    forked: bool = False
    steps: int = 0
    mode_id: str = ""  # in which `calls` were made
    # Those of the latest reply, until all have results. Each is stored in a row of its own.
    calls: list[Call] = Field(default_factory=list, exclude=True)
    failures: dict[str, int] = Field(default_factory=dict)  # by digest, since anything changed
    cut_short: int = 0  # replies in a row that hit the length limit inside a call
    last_step: bool = False  # once `calls` have results, end without asking the model again


class Outage(Record):
    """A run's wait for a model that keeps failing."""

    since: float
    attempts: int = 0
    retry_at: float | None = None  # None once the run has given up, and waits for a person


class Run(Noted):
    """The work that one input causes, however many cards it waits for."""

    input: Input
    cursor: AgentCursor = Field(validation_alias="track", serialization_alias="track")
    status: Literal["due", "running", "parked"] = "due"
    claim: str = ""  # only the lease that holds it may commit
    crashes: int = 0  # since the last progress
    unheard: int = 0  # queued inputs that join this run
    outage: Outage | None = None
    told: bool = False  # the input is in the transcript
    mode_id: str | None = None  # overrides the thread's until a mode is chosen
    planned_in: str | None = None  # the mode that its first approved plan led out of
    commands: list[str] = Field(default_factory=list)  # allowed by the approved plan
    covers: tuple[str, ...] = ()  # the contained work that the approved plan allows
    # By a token of each thing that a tool holds in memory: what to tell the model if that is lost.
    held: dict[str, str] = Field(default_factory=dict)

    @property
    def id(self) -> str:
        """The id of the message that began the run."""
        return self.input.id

    @property
    def crashes_so_far(self) -> int:
        """Of a run that no worker holds: if it is still marked running, one more has cut it off."""
        return self.crashes + (self.status == "running")

    @property
    def is_stalled(self) -> bool:
        """Whether it has given up on its model, and waits for somebody to retry."""
        return self.status == "parked" and self.outage is not None and self.outage.retry_at is None

    @property
    def not_before(self) -> float:
        """When a worker may take it: once its input is whole and its backoff is over."""
        return max(self.input.not_before, (self.outage and self.outage.retry_at) or 0)

    def calls(self) -> Iterator[tuple[Call, Call | None]]:
        """Every open call, with the `subagent` call that it is made under, if any."""
        for call in self.cursor.calls:
            yield call, None
            yield from ((inner, call) for inner in (call.child.calls if call.child else ()))

    def find(self, call_id: str) -> Call | None:
        """The open call with this id."""
        return next((call for call, _ in self.calls() if call.request.id == call_id), None)

    def parent_id(self, call: Call) -> str | None:
        """The id of the `subagent` call that `call` is made under."""
        return next((p.request.id for one, p in self.calls() if one is call and p), None)

    @property
    def pending(self) -> list[Call]:
        """The calls that wait for a person."""
        return [call for call, _ in self.calls() if call.status == "pending"]

    def withdraw_approval(self, planning_mode_id: str) -> None:
        """Take back what people have approved, and the mode that a plan gave for this run."""
        self.commands, self.covers = [], ()
        if self.mode_id:
            self.mode_id = planning_mode_id
        for call, _ in self.calls():
            call.approved = False


class ThreadRecord(Noted):
    """All of a thread but its messages and its queue."""

    id: str
    resource_id: str
    title: str | None = None
    tags: Any = None
    parent_id: str | None = None  # set on a subagent's thread
    forked: bool = False
    created_at: float = Field(default_factory=time.time)
    length: int = 0
    revision: int = 0  # raised whenever stored messages are rewritten
    mode_id: str | None = None
    models: dict[str, str] = Field(default_factory=dict)  # by mode
    subagent_models: dict[str, str] = Field(default_factory=dict)  # by type; "" for any
    memory_models: dict[str, str] = Field(default_factory=dict)  # by role
    grants: list[Grant] = Field(default_factory=list)
    doubts: list[str] = Field(default_factory=list)  # digests of calls with an unknown outcome
    tasks: tuple[Task, ...] = ()
    last_task_id: int = 0
    usage: Usage = Usage()
    observations: OMRecord | None = None
    queued: int = 0
    run: Run | None = None

    @property
    def has_work(self) -> bool:
        """Whether there is something to do that waits for nobody."""
        return self.run.status != "parked" if self.run else self.queued > 0


class SessionRecord(Record):
    """A session's identity, state and rules."""

    id: str
    owner_id: str
    tags: Any = None
    state: dict[str, Any] = Field(default_factory=dict)
    rules: Rules = Field(default_factory=Rules)
    last_event: int = 0
