"""Google's Gemini API, which caches prompts without being asked."""

from google.genai.types import HttpRetryOptions
from httpx2 import AsyncClient, Timeout
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.providers.google import GoogleProvider

from gateway.models.gateways import Connection, Endpoint


def connect(target: Endpoint) -> Connection:
    http = AsyncClient(timeout=Timeout(600, connect=5))
    provider = GoogleProvider(
        api_key=target.key,
        base_url=target.url,
        http_client=http,
        retry_options=HttpRetryOptions(attempts=1),
    )
    return GoogleModel(target.name, provider=provider), http.aclose
