"""Anthropic's Messages API."""

from anthropic import AsyncAnthropic
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from gateway.models.gateways import Connection, Endpoint


def connect(target: Endpoint) -> Connection:
    client = AsyncAnthropic(base_url=target.url, api_key=target.key, max_retries=0)
    provider = AnthropicProvider(anthropic_client=client)
    return AnthropicModel(target.name, provider=provider, settings={"cache": True}), client.close
