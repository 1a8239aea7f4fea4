"""Google's Gemini API, which caches prompts without being asked."""

from collections.abc import Callable
from functools import partial

from google.genai.types import HttpRetryOptions
from httpx2 import AsyncClient, Timeout
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.providers.google import BaseGoogleProvider, GoogleProvider

from gateway.models import options
from gateway.models.gateways import Connection, Endpoint

# Gemini sends no pings while it thinks, and the SDK also makes this the server's deadline.
_SILENCE_SECONDS = 600


def connect(target: Endpoint) -> Connection:
    """Gemini, with an API key."""
    return over(partial(GoogleProvider, api_key=target.key), target)


def over(make_provider: Callable[..., BaseGoogleProvider], target: Endpoint) -> Connection:
    """Gemini, through either of pydantic-ai's providers for it."""
    http = AsyncClient(timeout=Timeout(_SILENCE_SECONDS, connect=options.CONNECT_SECONDS))
    provider = make_provider(
        base_url=target.url or None, http_client=http, retry_options=HttpRetryOptions(attempts=1)
    )
    settings, profile = target.options.settings(), target.options.profile()
    model = GoogleModel(target.name, provider=provider, settings=settings, profile=profile)
    return model, http.aclose
