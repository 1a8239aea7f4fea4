"""What can be set for one model, and the limits on every reply."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from pydantic_ai.profiles import ModelProfile
    from pydantic_ai.settings import ModelSettings

Api = Literal["responses", "chat"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

# The HTTP clients enforce this, because only they see the pings that a thinking model sends.
SILENCE_SECONDS = 300.0
CONNECT_SECONDS = 5.0


@dataclass(frozen=True, slots=True)
class ModelOptions:
    """One model's settings. Whatever is `None` is left to the provider."""

    reasoning_effort: Effort | None = None
    max_output_tokens: int | None = None
    context_window: int | None = None  # in tokens
    api: Api | None = None  # which of OpenAI's two to speak

    def settings(self) -> "ModelSettings":
        """The part that pydantic-ai sends with each request."""
        settings: ModelSettings = {}
        if self.reasoning_effort:
            settings["thinking"] = self.reasoning_effort != "none" and self.reasoning_effort
        if self.max_output_tokens:
            settings["max_tokens"] = self.max_output_tokens
        return settings

    def profile(self) -> "ModelProfile":
        """The part that overrides what pydantic-ai knows about the model."""
        profile: ModelProfile = {}
        if self.context_window:
            profile["context_window"] = self.context_window
        if self.reasoning_effort:  # or it is dropped for a name that pydantic-ai does not know
            profile["supports_thinking"] = True
        return profile
