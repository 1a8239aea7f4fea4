"""A thread's transcript, in a form of our own that no model library's release can change."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import ConfigDict, with_config


@with_config(ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))
@dataclass(frozen=True, slots=True)
class File:
    name: str
    data: bytes = field(repr=False)
    media_type: str = "application/octet-stream"


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    args: dict[str, Any]
    malformed: str | None = None  # what the model sent, if that was no JSON object
    provider: dict[str, Any] | None = None  # opaque: what the provider wants back with the call


@dataclass(frozen=True, slots=True)
class ToolResult:
    tool_call_id: str
    tool_name: str
    result: str
    is_error: bool = False
    denied: bool = False
    files: tuple[File, ...] = ()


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

    @property
    def content(self) -> str:
        """The text, or for a `tool` message its results."""
        return self.text or "\n".join(result.result for result in self.tool_results)


@dataclass(frozen=True, slots=True)
class Usage:
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost_usd: float = 0  # leaves out models whose price is not known

    @property
    def total_tokens(self) -> int:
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
