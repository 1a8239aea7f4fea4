"""Prices, from the table that comes with genai-prices. Nothing is fetched."""

from functools import lru_cache
from typing import TYPE_CHECKING

from gateway.models.messages import Usage

if TYPE_CHECKING:
    from genai_prices.types import AbstractUsage, ModelInfo, Provider


@lru_cache(maxsize=256)
def _entry(model_id: str) -> "tuple[Provider, ModelInfo] | None":
    from genai_prices.data_snapshot import get_snapshot

    provider, _, name = model_id.partition("/")
    if not name or provider == "ollama":
        return None
    try:
        return get_snapshot().find_provider_model(name, None, provider, None)
    except LookupError:
        return _entry(name)  # what follows a custom gateway's prefix


def has_price(model_id: str) -> bool:
    """Whether the table knows the model."""
    return _entry(model_id) is not None


def estimated_usage(model_id: str, prompt_tokens: int, completion_tokens: int) -> Usage:
    """The usage of a call for which the provider reported none."""
    from genai_prices import Usage as Counts

    counts = Counts(input_tokens=prompt_tokens, output_tokens=completion_tokens)
    return Usage(prompt_tokens, completion_tokens, cost_usd(model_id, counts))


def cost_usd(model_id: str, usage: "AbstractUsage") -> float:
    """The cost of one call, or 0 if it is not known."""
    if (entry := _entry(model_id)) is None:
        return 0
    provider, model = entry
    try:
        return float(model.calc_price(usage, provider).total_price)
    except ValueError:  # counts that contradict each other must not cost the answer
        return 0
