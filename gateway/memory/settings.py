"""How much of a thread its model is shown."""

from dataclasses import dataclass

ROLES = ("observer", "reflector")  # the models of observational memory


@dataclass(frozen=True)
class Memory:
    """Limits what the model is shown. Stored messages stay."""

    last_messages: int | None = None
    observational: bool = False


@dataclass(frozen=True)
class OMConfig:
    """Observational memory. Models default to the session's; thresholds are in tokens."""

    observer_model_id: str | None = None
    reflector_model_id: str | None = None
    observation_threshold: int = 30_000
    reflection_threshold: int = 40_000
