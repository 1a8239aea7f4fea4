"""Anthropic's Messages API."""

from anthropic import AsyncAnthropic, AsyncAnthropicVertex, Timeout
from pydantic_ai.models.anthropic import AnthropicModel, AnthropicModelSettings
from pydantic_ai.providers.anthropic import AnthropicProvider

from gateway.models import options
from gateway.models.gateways import Connection, Endpoint


def connect(target: Endpoint) -> Connection:
    """Claude at Anthropic, or behind a proxy."""
    return over(AsyncAnthropic(base_url=target.url, api_key=target.key), target)


def over(client: AsyncAnthropic | AsyncAnthropicVertex, target: Endpoint) -> Connection:
    """Claude, wherever `client` reaches it."""
    client.max_retries = 0
    client.timeout = Timeout(options.SILENCE_SECONDS, connect=options.CONNECT_SECONDS)
    provider = AnthropicProvider(anthropic_client=client)
    settings = AnthropicModelSettings(cache=True)
    settings.update(target.options.settings())  # type: ignore[typeddict-item]
    binds = (provider.model_profile(target.name) or {}).get("anthropic_binds_thinking_blocks")
    if binds and target.options.reasoning_effort != "none":
        # These models refuse reasoning made under other instructions or tools, and every change
        # of mode changes both. Asking them to drop it saves a refused request on each later call.
        settings["anthropic_thinking"] = {
            "type": "adaptive",
            "block_binding": {"prefix_mismatch_behavior": "drop_block"},
        }
    profile = target.options.profile()
    model = AnthropicModel(target.name, provider=provider, settings=settings, profile=profile)
    return model, client.close
