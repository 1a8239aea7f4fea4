"""OpenAI and Azure, over Responses or Chat Completions, and servers that imitate them."""

import asyncio
import re
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache, partial
from typing import Any
from urllib.parse import urlsplit

from openai import AsyncOpenAI, DefaultAioHttpClient, Timeout
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models import Model, StreamedResponse
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.profiles import merge_profile
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers import Provider
from pydantic_ai.providers.openai import OpenAIProvider

from gateway.models import options
from gateway.models.gateways import Connection, Endpoint
from gateway.models.sdks.compatible import CompatibleModel, Completions

# Without this a stream that ends early, but cleanly, would pass for a whole answer.
STRICT_END = OpenAIModelProfile(openai_chat_streaming_requires_finish_reason=True)

_OPENAI_HOST = re.compile(r"(.+\.)?api\.openai\.com")
_AZURE_HOST = re.compile(r".+\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)")
_OPENAI_NAME = re.compile(r"(.*/|ft:)?(gpt-(?!oss)|chatgpt|codex|o\d)", re.IGNORECASE)
_WRONG_API = re.compile(
    r"/responses|responses api|operation.{0,40}(not work|unsupported|not.?supported)"
    r"|model (is )?not supported",
    re.IGNORECASE,
)


def client_for(target: Endpoint) -> AsyncOpenAI:
    """A client for the endpoint. At Azure it uses the v1 API, which needs no version."""
    url, headers = target.url, {}
    if _is_azure(target):
        root = re.sub(r"(?<!/)/(openai|api/projects)([/?].*)?$", "", url)
        url, headers = f"{root}/openai/v1", {"api-key": target.key}
    client = AsyncOpenAI(
        base_url=url,
        api_key=target.key or "none",  # the SDK insists on one, even where the server does not
        default_headers=headers,
        max_retries=0,
        timeout=Timeout(options.SILENCE_SECONDS, connect=options.CONNECT_SECONDS),
        http_client=DefaultAioHttpClient(),
    )
    client.chat.completions = Completions(client, target.name)  # type: ignore[misc]
    return client


def connect(target: Endpoint) -> Connection:
    """The model, over the API that its settings name or else the one that its server takes."""
    client = client_for(target)
    if target.provider == "openrouter":
        return _routed(target, client), client.close
    provider: Provider[AsyncOpenAI] = OpenAIProvider(openai_client=client)
    if _is_azure(target):
        from pydantic_ai.providers.azure import AzureProvider

        provider = AzureProvider(openai_client=client)  # type: ignore[call-overload]
    # OpenAI's newer models take tools and reason at once only over Responses.
    if api := target.options.api or ("responses" if _is_openai(target) else None):
        return {"responses": _responses, "chat": _chat}[api](target, provider), client.close
    first, second = (_responses, _chat) if _is_azure(target) else (_chat, _responses)
    return _EitherApi(first(target, provider), partial(second, target, provider)), client.close


def _is_openai(target: Endpoint) -> bool:
    return bool(_OPENAI_HOST.fullmatch(urlsplit(target.url).hostname or ""))


def _is_azure(target: Endpoint) -> bool:
    host = urlsplit(target.url).hostname or ""
    return target.provider == "azure" or bool(_AZURE_HOST.fullmatch(host))


def _responses(target: Endpoint, provider: Provider[AsyncOpenAI]) -> Model[Any]:
    # Unless told otherwise, OpenAI and Azure keep every response for 30 days.
    settings: Any = {**target.options.settings(), "cache": True, "openai_store": False}
    profile = target.options.profile()
    return OpenAIResponsesModel(target.name, provider=provider, settings=settings, profile=profile)


def _chat(target: Endpoint, provider: Provider[AsyncOpenAI]) -> Model[Any]:
    settings: Any = target.options.settings()
    # Other makers' servers refuse `store`, and many ignore `max_completion_tokens`.
    if reaches_openai := _is_openai(target) or bool(_OPENAI_NAME.match(target.name)):
        settings["openai_store"] = False
    # Behind a proxy the name may mean anything, so the server decides what it takes.
    # Schemas go as they are: rewriting them serves strict mode, and is a quarter of a call's CPU.
    lenient = OpenAIModelProfile(
        openai_chat_function_tools_require_reasoning_off=False,
        openai_chat_supports_max_completion_tokens=reaches_openai,
        json_schema_transformer=None,
    )
    profile = merge_profile(STRICT_END, lenient, target.options.profile())
    return CompatibleModel(target.name, provider=provider, settings=settings, profile=profile)


def _routed(target: Endpoint, client: AsyncOpenAI) -> Model[Any]:
    from pydantic_ai.models.openrouter import OpenRouterModel
    from pydantic_ai.providers.openrouter import OpenRouterProvider

    return OpenRouterModel(
        target.name,
        provider=OpenRouterProvider(openai_client=client),
        settings=target.options.settings() | {"cache": True},
        profile=merge_profile(STRICT_END, target.options.profile()),
    )


class _EitherApi(WrapperModel):
    """Speaks one of OpenAI's APIs until the server asks for the other, and then keeps to that."""

    def __init__(self, first: Model[Any], make_second: Callable[[], Model[Any]]) -> None:
        """The second is made only when it is needed, since that imports more of the SDK."""
        super().__init__(first)
        self._first, self._second = first, cache(make_second)

    @asynccontextmanager
    async def request_stream(self, *args: Any, **more: Any) -> AsyncGenerator[StreamedResponse]:
        model = self.wrapped
        async with AsyncExitStack() as stack:
            try:
                stream = await stack.enter_async_context(model.request_stream(*args, **more))
            except ModelHTTPError as error:
                if not _blames_the_api(error, model):
                    raise
                other = await self._other_than(model)
                try:
                    stream = await stack.enter_async_context(other.request_stream(*args, **more))
                except ModelHTTPError as second:  # with no other API, the first error says more
                    raise error if second.status_code in (404, 405) else second from None
                self.wrapped = other
            yield stream

    async def _other_than(self, model: Model[Any]) -> Model[Any]:
        return await asyncio.to_thread(self._second) if model is self._first else self._first


def _blames_the_api(error: ModelHTTPError, model: Model[Any]) -> bool:
    if isinstance(model, OpenAIResponsesModel) and error.status_code in (404, 405):
        return "'rs_" not in str(error.body)  # which means reasoning that is no longer known
    return error.status_code in (400, 404) and bool(_WRONG_API.search(str(error.body)))
