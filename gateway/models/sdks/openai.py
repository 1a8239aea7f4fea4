"""OpenAI, and whatever speaks its Chat Completions: OpenRouter, Ollama, llama.cpp, vLLM."""

from functools import cached_property
from typing import Any

from openai import AsyncOpenAI, AsyncStream, DefaultAioHttpClient, NotGiven, Omit
from openai.resources.chat import AsyncChat, AsyncCompletions
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic_ai.models import Model
from pydantic_ai.models.openai import (
    OpenAIChatModel,
    OpenAIResponsesModel,
    OpenAIResponsesModelSettings,
)
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_core import to_json

from gateway.models.gateways import Connection, Endpoint

# Without this a stream that ends early, but cleanly, would pass for a whole answer.
_STRICT_END = OpenAIModelProfile(openai_chat_streaming_requires_finish_reason=True)


class _Completions(AsyncCompletions):
    """The SDK walks a request twice, to rename fields and to look for media, before it encodes it.

    That is a fifth of a call's CPU, and half on a long thread. These fields need neither. A test
    checks that the request stays the one that the SDK would send.
    """

    def __init__(self, client: AsyncOpenAI) -> None:
        super().__init__(client)
        self._post_request = client.post

    async def create(  # type: ignore[override]
        self, *, extra_body: Any, extra_headers: Any, timeout: Any, **fields: Any
    ) -> Any:
        given = {name: it for name, it in fields.items() if not isinstance(it, Omit | NotGiven)}
        return await self._post_request(
            "/chat/completions",
            content=to_json(given | (extra_body or {})),
            options={
                "headers": extra_headers or {},
                "timeout": timeout,
                "security": {"bearer_auth": True},
            },
            cast_to=ChatCompletion,
            stream=given.get("stream", False),
            stream_cls=AsyncStream[ChatCompletionChunk],
        )


class _Client(AsyncOpenAI):
    @cached_property
    def chat(self) -> AsyncChat:
        chat = AsyncChat(self)
        chat.completions = _Completions(self)  # type: ignore[misc]  # a cached_property
        return chat


def client_for(target: Endpoint) -> AsyncOpenAI:
    http = DefaultAioHttpClient()
    return _Client(base_url=target.url, api_key=target.key, max_retries=0, http_client=http)


def connect(target: Endpoint) -> Connection:
    client = client_for(target)
    return _model(target, client), client.close


def _model(target: Endpoint, client: AsyncOpenAI) -> Model[Any]:
    if target.provider == "openrouter":
        from pydantic_ai.models.openrouter import OpenRouterModel
        from pydantic_ai.providers.openrouter import OpenRouterProvider

        router = OpenRouterProvider(openai_client=client)
        return OpenRouterModel(
            target.name, provider=router, profile=_STRICT_END, settings={"cache": True}
        )
    if target.provider == "ollama":
        from pydantic_ai.models.ollama import OllamaModel
        from pydantic_ai.providers.ollama import OllamaProvider

        ollama = OllamaProvider(openai_client=client)
        return OllamaModel(target.name, provider=ollama, profile=_STRICT_END)
    provider = OpenAIProvider(openai_client=client)
    if target.is_official:
        # OpenAI's newer models take tools and reason at once only over Responses.
        # Unless told otherwise, it keeps every response for 30 days.
        settings = OpenAIResponsesModelSettings(cache=True, openai_store=False)
        return OpenAIResponsesModel(target.name, provider=provider, settings=settings)
    # Behind a proxy the name may mean anything, so the server decides what it takes.
    # Schemas go as they are: rewriting them serves strict mode, and is a quarter of a call's CPU.
    profile = OpenAIModelProfile(
        openai_chat_streaming_requires_finish_reason=True,
        openai_chat_function_tools_require_reasoning_off=False,
        json_schema_transformer=None,
    )
    return OpenAIChatModel(target.name, provider=provider, profile=profile)
