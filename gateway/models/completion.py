"""What the run loop needs from a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from gateway.models.messages import Message, ToolCall, ToolSpec, Usage


@dataclass(frozen=True, slots=True)
class Reply:
    """What a model answered."""

    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    provider: dict[str, Any] | None = None  # to be stored as the message's `provider`
    usage: Usage | None = None
    finish: Literal["stop", "length"] = "stop"
    left_out: tuple[str, ...] = ()  # names of files that the model has just proved unable to see


class LanguageModel(Protocol):
    """A model of any provider."""

    id: str
    context_tokens: int

    async def complete(
        self,
        *,
        instructions: str,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec] = (),
        on_text: Callable[[str], None] | None = None,
        on_retract: Callable[[], None] | None = None,
    ) -> Reply:
        """One attempt: the caller retries. `on_text` gets each new piece of the reply's text.

        `on_retract` is called if the pieces so far prove to be reasoning, or are declined. The text
        starts anew.

        Raises:
            ContextTooLong: shorten `messages` and try again.
            Declined: the model would not answer.
            ModelError: any other failure. Text already given to `on_text` is void.
        """
