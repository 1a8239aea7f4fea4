"""A thread's transcript, in a form of our own that no model library's release can change."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import ConfigDict, with_config

Interjection = Literal["continue", "replan"]


@with_config(ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))
@dataclass(frozen=True, slots=True)
class File:
    """A file that came with a message or from a tool."""

    name: str
    data: bytes = field(repr=False)
    media_type: str = "application/octet-stream"
    path: str | None = field(default=None, compare=False)  # of its copy in the workspace
    pages: int | None = field(default=None, compare=False)  # of a PDF, where they were counted


@dataclass(frozen=True, slots=True)
class ToolCall:
    """The model's request to run a tool."""

    id: str
    name: str
    args: dict[str, Any]
    malformed: str | None = None  # what the model sent, if that was no JSON object
    provider: dict[str, Any] | None = None  # opaque: what the provider wants back with the call


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What the model is told of one call."""

    tool_call_id: str
    tool_name: str
    result: str
    is_error: bool = False
    denied: bool = False
    files: tuple[File, ...] = ()
    by: str | None = None  # the person whose answer, feedback or reason the result quotes
    pinned: bool = False  # people decided it, so it stays in the prompt for the whole run


@dataclass(frozen=True, slots=True)
class Quote:
    """Something that was said near a message, and is given to the model as background."""

    name: str
    text: str
    author_id: str | None = None
    upload: str | None = None  # the one of the message's `uploads` that this author sent


@dataclass(frozen=True, slots=True)
class Message:
    """A `tool` message holds the results of every call in the `assistant` message before it."""

    id: str
    role: Literal["user", "assistant", "tool"]
    text: str = ""
    author: str | None = None
    files: tuple[File, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    tool_results: tuple[ToolResult, ...] = ()
    provider: dict[str, Any] | None = None  # opaque: reasoning and signatures to send back
    created_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    author_id: str | None = None  # `author` is only a name, and names are not unique
    background: tuple[Quote, ...] = ()
    uploads: tuple[str, ...] = ()  # the workspace paths of files that were sent with it
    # Set if it was sent while a run was under way: whether that run then needed a new plan.
    interjection: Interjection | None = None
    situation: tuple[str, ...] = ()  # where the agent is working, if it had yet to be told

    @property
    def starts_turn(self) -> bool:
        """Whether it is the request that began a run."""
        return self.role == "user" and not self.interjection

    @property
    def content(self) -> str:
        """The text, or for a `tool` message its results."""
        return self.text or "\n".join(result.result for result in self.tool_results)


@dataclass(frozen=True, slots=True)
class Usage:
    """What model calls have consumed."""

    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost_usd: float = 0  # leaves out models whose price is not known

    @property
    def total_tokens(self) -> int:
        """Prompt and completion tokens together."""
        return self.prompt_tokens + self.completion_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.prompt_tokens + other.prompt_tokens,
            self.completion_tokens + other.completion_tokens,
            self.cost_usd + other.cost_usd,
        )


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as the model sees it."""

    name: str
    description: str
    parameters: dict[str, Any]  # a JSON schema
