"""OpenAI, and whatever speaks its Chat Completions: OpenRouter, Ollama, llama.cpp, vLLM."""

from functools import cached_property
from typing import Any

from openai import AsyncOpenAI, DefaultAioHttpClient
from openai.resources.chat import AsyncChat, AsyncCompletions
from pydantic_ai.models import Model
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openai import OpenAIProvider

from gateway.models.gateways import Connection, Endpoint

# Without this a stream that ends early, but cleanly, would pass for a whole answer.
_STRICT_END = OpenAIModelProfile(openai_chat_streaming_requires_finish_reason=True)


class _Completions(AsyncCompletions):
    async def create(self, *, messages: Any, tools: Any, extra_body: Any, **rest: Any) -> Any:  # type: ignore[override]
        # The SDK walks every typed argument to rename fields. These need none renamed, and the
        # walk is half the cost of a call on a long thread; `extra_body` is sent as it is.
        body = {"messages": messages, **({"tools": tools} if tools else {}), **(extra_body or {})}
        return await super().create(messages=[], extra_body=body, **rest)


class _Chat(AsyncChat):
    @cached_property
    def completions(self) -> AsyncCompletions:
        return _Completions(self._client)


class _Client(AsyncOpenAI):
    @cached_property
    def chat(self) -> AsyncChat:
        return _Chat(self)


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
        return OpenAIResponsesModel(target.name, provider=provider, settings={"cache": True})
    # Behind a proxy the name may mean anything, so the server decides what it takes.
    # Schemas go as they are: rewriting them serves strict mode, and is a quarter of a call's CPU.
    profile = OpenAIModelProfile(
        openai_chat_streaming_requires_finish_reason=True,
        openai_chat_function_tools_require_reasoning_off=False,
        json_schema_transformer=None,
    )
    return OpenAIChatModel(target.name, provider=provider, profile=profile)
