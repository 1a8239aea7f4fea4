"""What is stored of a session and of a thread. Each is one row, read anew by every change."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from gateway.memory.observations import OMRecord
from gateway.models.messages import File, ToolCall, ToolResult, Usage
from gateway.tools.grants import Grant
from gateway.tools.tool import Display, Reach

Policy = Literal["allow", "ask", "deny"]
Wait = Literal["approval", "plan", "question"]
TaskStatus = Literal["pending", "in_progress", "completed"]


class Record(BaseModel):
    model_config = ConfigDict(
        defer_build=True,
        serialize_by_alias=True,
        validate_by_name=True,
        ser_json_bytes="base64",
        val_json_bytes="base64",
        ser_json_inf_nan="constants",  # the default turns them into null
    )


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    content: str
    status: TaskStatus = "pending"


class Rules(Record):
    tools: dict[str, Policy] = Field(default_factory=dict)
    categories: dict[str, Policy] = Field(default_factory=dict)


class Input(Record):
    """A message that waits for its run, and the terms on which that run goes."""

    id: str
    content: str
    files: tuple[File, ...] = ()
    author: str | None = None
    request_context: dict[str, Any] = Field(default_factory=dict)
    context_key: str | None = None  # in `Engine.contexts`, if JSON cannot hold all of it
    session: str | None = None  # the key of the session that it was sent to
    origin: dict[str, Any] | None = None  # where it came from, for whoever sent it
    not_before: float = 0  # more of it may still arrive
    incomplete: bool = False  # it has files to save or a `call`, or extensions must `prepare` it
    trusted: bool = True  # if not, the run begins in the default mode and uses no grants
    resets_mode: bool = False  # the thread returns to the default mode when the run ends
    call: ToolCall | None = None  # the run makes this call instead of asking the model


class Terms(Record):
    """What a call's tool declares, kept with the call so that deciding it needs no tool."""

    always_asks: bool = False
    unasked: bool = False
    ruled_by: str | None = None
    reach: Reach = Reach()


class Call(Record):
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
    notes: dict[str, Any] = Field(default_factory=dict)  # extensions' own, by their name


class AgentCursor(Record):
    """One agent's way through one transcript: the run's own, or a subagent's."""

    thread_id: str
    message_id: str  # of the next reply, so that a retry takes the place of what broke off
    length: int = 0  # messages in the transcript
    forked: bool = False
    steps: int = 0
    mode_id: str = ""  # in which `calls` were made
    calls: list[Call] = Field(default_factory=list)  # of the latest reply, until all have results
    last_step: bool = False  # once `calls` have results, end without asking the model again


class Run(Record):
    input: Input
    cursor: AgentCursor = Field(validation_alias="track", serialization_alias="track")
    status: Literal["due", "running", "parked"] = "due"
    claim: str = ""  # only the turn that holds it may commit
    crashes: int = 0  # since the last progress
    told: bool = False  # the input is in the transcript
    mode_id: str | None = None  # overrides the thread's until a mode is chosen
    commands: list[str] = Field(default_factory=list)  # allowed by the approved plan
    notes: dict[str, Any] = Field(default_factory=dict)

    @property
    def id(self) -> str:
        return self.input.id

    def calls(self) -> Iterator[tuple[Call, Call | None]]:
        """Every open call, with the `subagent` call that it is made under, if any."""
        for call in self.cursor.calls:
            yield call, None
            yield from ((inner, call) for inner in (call.child.calls if call.child else ()))

    def find(self, call_id: str) -> Call | None:
        return next((call for call, _ in self.calls() if call.request.id == call_id), None)

    def parent_id(self, call: Call) -> str | None:
        return next((p.request.id for one, p in self.calls() if one is call and p), None)

    @property
    def pending(self) -> list[Call]:
        return [call for call, _ in self.calls() if call.status == "pending"]


class ThreadRecord(Record):
    id: str
    resource_id: str
    title: str | None = None
    tags: Any = None
    parent_id: str | None = None  # set on a subagent's thread
    forked: bool = False
    created_at: float = Field(default_factory=time.time)
    length: int = 0
    mode_id: str | None = None
    models: dict[str, str] = Field(default_factory=dict)  # by mode
    subagent_models: dict[str, str] = Field(default_factory=dict)  # by type; "" for any
    memory_models: dict[str, str] = Field(default_factory=dict)  # by role
    grants: list[Grant] = Field(default_factory=list)
    doubts: list[str] = Field(default_factory=list)  # digests of calls with an unknown outcome
    tasks: tuple[Task, ...] = ()
    usage: Usage = Usage()
    observations: OMRecord | None = None
    queued: int = 0
    run: Run | None = None
    notes: dict[str, Any] = Field(default_factory=dict)

    @property
    def has_work(self) -> bool:
        """Whether there is something to do that waits for nobody."""
        return self.run.status != "parked" if self.run else self.queued > 0


class SessionRecord(Record):
    id: str
    owner_id: str
    tags: Any = None
    state: dict[str, Any] = Field(default_factory=dict)
    rules: Rules = Field(default_factory=Rules)
    last_event: int = 0
