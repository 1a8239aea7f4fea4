"""Anthropic's Messages API."""

from anthropic import AsyncAnthropic
from pydantic_ai.models.anthropic import AnthropicModel, AnthropicModelSettings
from pydantic_ai.providers.anthropic import AnthropicProvider

from gateway.models.gateways import Connection, Endpoint


def connect(target: Endpoint) -> Connection:
    client = AsyncAnthropic(base_url=target.url, api_key=target.key, max_retries=0)
    provider = AnthropicProvider(anthropic_client=client)
    settings = AnthropicModelSettings(cache=True)
    if (provider.model_profile(target.name) or {}).get("anthropic_binds_thinking_blocks"):
        # These models refuse reasoning made under other instructions or tools, and every change
        # of mode changes both. Asking them to drop it saves a refused request on each later call.
        settings["anthropic_thinking"] = {
            "type": "adaptive",
            "block_binding": {"prefix_mismatch_behavior": "drop_block"},
        }
    return AnthropicModel(target.name, provider=provider, settings=settings), client.close
