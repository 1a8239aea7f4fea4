"""Where models come from: the protocol, and the built-in gateway to the usual providers."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from gateway.extras import missing
from gateway.masking import keep_secret
from gateway.models.errors import ModelError
from gateway.models.options import ModelOptions

if TYPE_CHECKING:
    from pydantic_ai.models import Model

Connection: TypeAlias = "tuple[Model[Any], Callable[[], Awaitable[None]]]"


@dataclass(frozen=True, slots=True)
class AuthStatus:
    """Whether a model has its credentials, and the variable that would hold its key."""

    has_auth: bool
    api_key_env_var: str | None = None


class ModelGateway(Protocol):
    """Serves the model ids that start with its `id` and a slash. Methods may be sync or async."""

    @property
    def id(self) -> str:
        """The first part of its models' ids."""

    def list_models(self) -> Iterable[Any] | Awaitable[Iterable[Any]]:
        """Ids, or mappings or records with an `id`. The gateway's prefix may be left out."""

    def auth_status(self, model_id: str) -> Any:
        """An `AuthStatus`, a mapping or record like it, or a bool."""

    def resolve(self, model_id: str) -> "Model[Any] | Awaitable[Model[Any]]":
        """The pydantic-ai model for a whole id, prefix included."""


@dataclass(frozen=True, slots=True)
class _Provider:
    sdk: str
    key_variables: tuple[str, ...]
    url_variable: str
    url: str = ""  # empty where it depends on the account
    models: tuple[str, ...] = ()  # offered in lists, the default first; any other name works too
    needs_key: bool = True
    other_variables: tuple[str, ...] = ()


_PROVIDERS = {
    "anthropic": _Provider(
        "anthropic",
        ("ANTHROPIC_API_KEY",),
        "ANTHROPIC_BASE_URL",
        "https://api.anthropic.com",
        ("claude-sonnet-5-5", "claude-opus-5-5", "claude-haiku-5-5"),
    ),
    "openai": _Provider(
        "openai",
        ("OPENAI_API_KEY",),
        "OPENAI_BASE_URL",
        "https://api.openai.com/v1",
        ("gpt-6.2-sol", "gpt-6.3-astra", "gpt-6-luna"),
    ),
    "google": _Provider(
        "google",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "GOOGLE_BASE_URL",
        "https://generativelanguage.googleapis.com",
        ("gemini-3.8-flash", "gemini-3.1-pro-preview", "gemini-3.5-flash-lite"),
    ),
    "openrouter": _Provider(
        "openai",
        ("OPENROUTER_API_KEY",),
        "OPENROUTER_BASE_URL",
        "https://openrouter.ai/api/v1",
        ("anthropic/claude-sonnet-5.5", "google/gemini-3.8-flash"),
    ),
    "ollama": _Provider(
        "ollama", ("OLLAMA_API_KEY",), "OLLAMA_BASE_URL", "http://localhost:11434/v1", (), False
    ),
    "azure": _Provider("openai", ("AZURE_OPENAI_API_KEY",), "AZURE_OPENAI_ENDPOINT"),
    "bedrock": _Provider(
        "bedrock",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        "BEDROCK_BASE_URL",
        needs_key=False,
        other_variables=(
            *("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE"),
            *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
        ),
    ),
    "vertex": _Provider(
        "vertex",
        (),
        "VERTEX_BASE_URL",
        needs_key=False,
        other_variables=(
            "GOOGLE_APPLICATION_CREDENTIALS",
            "GOOGLE_CLOUD_PROJECT",
            "GOOGLE_CLOUD_LOCATION",
        ),
    ),
}
_OLLAMA_PORT = ":11434"

# Only the providers that have a default model, so that a key is all they need.
KEY_VARIABLES = {name: it.key_variables[0] for name, it in _PROVIDERS.items() if it.models}
URL_VARIABLES = {name: it.url_variable for name, it in _PROVIDERS.items()}
VARIABLES_BY_PROVIDER = {
    name: (*it.key_variables, it.url_variable, *it.other_variables)
    for name, it in _PROVIDERS.items()
}
PROVIDER_VARIABLES = tuple(name for names in VARIABLES_BY_PROVIDER.values() for name in names)


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A model's name, and where and how to reach it."""

    provider: str
    name: str
    url: str
    key: str
    options: ModelOptions
    env: Mapping[str, str] = field(compare=False)  # for a cloud's own variables

    def __repr__(self) -> str:
        return f"Endpoint({self.provider}/{self.name})"


def credentials_of(model_id: str) -> str:
    """What to check when a provider refuses to know the caller."""
    provider = _PROVIDERS.get(model_id.partition("/")[0])
    if provider and provider.other_variables:
        return "the cloud credentials"
    return provider.key_variables[0] if provider else "the key"


def _key(env: Mapping[str, str], provider: _Provider) -> str:
    return next(filter(None, (env.get(name, "").strip() for name in provider.key_variables)), "")


def default_model(env: Mapping[str, str]) -> str | None:
    """A good model of the first provider whose key is set."""
    usable = (name for name in KEY_VARIABLES if _key(env, _PROVIDERS[name]))
    return next((f"{name}/{_PROVIDERS[name].models[0]}" for name in usable), None)


def endpoint(
    env: Mapping[str, str], model_id: str, options: Mapping[str, ModelOptions] | None = None
) -> Endpoint:
    """Raises `ModelError` for an unknown provider, or a missing key, address or extra."""
    prefix, _, name = model_id.strip().partition("/")
    prefix = prefix.lower()
    provider = _PROVIDERS.get(prefix)
    if provider is None or not name:
        raise ModelError(
            f"{model_id!r} is not a model id. Write provider/model, where the provider is one of "
            f"{', '.join(_PROVIDERS)}."
        )
    key = _key(env, provider)
    keep_secret(key)
    url = env.get(provider.url_variable, "").strip().rstrip("/") or provider.url
    if prefix == "azure" and not url:
        raise ModelError(f"{model_id} needs its resource's address. Set {provider.url_variable}.")
    if url and not url.lower().startswith(("http://", "https://")):
        raise ModelError(f"{provider.url_variable} must start with http:// or https://.")
    is_compatible = prefix == "openai" and url != provider.url
    if provider.needs_key and not (key or is_compatible):
        raise ModelError(f"{model_id} needs a key. Set {provider.key_variables[0]}.")
    if prefix == "bedrock":
        keep_secret(env.get("AWS_SECRET_ACCESS_KEY"))
        keep_secret(env.get("AWS_SESSION_TOKEN"))
        if not find_spec("boto3"):
            raise ModelError(f"{model_id} cannot be used: {missing('bedrock')}")
    own = (options or {}).get(f"{prefix}/{name}", ModelOptions())
    return Endpoint(prefix, name, url, key, own, env)


class Providers:
    """The built-in gateway. Its ids are `provider/model`, with no further prefix."""

    id = "providers"

    def __init__(
        self,
        env: Mapping[str, str] | None = None,
        options: Mapping[str, ModelOptions] | None = None,
    ) -> None:
        """`env` replaces the process's variables. `options` go by model id."""
        self._options = options
        self._env = os.environ if env is None else env
        self._connections: dict[Endpoint, Connection] = {}
        self._connecting = asyncio.Lock()
        for provider in _PROVIDERS.values():
            keep_secret(_key(self._env, provider))

    def list_models(self) -> list[str]:
        """A few current models of each provider."""
        return [f"{name}/{model}" for name, it in _PROVIDERS.items() for model in it.models]

    def auth_status(self, model_id: str) -> AuthStatus:
        """Whether the model's settings are complete. Nothing is contacted."""
        variable = KEY_VARIABLES.get(model_id.partition("/")[0].strip().lower())
        try:
            endpoint(self._env, model_id)
        except ModelError:
            return AuthStatus(False, variable)
        return AuthStatus(True, variable)

    async def resolve(self, model_id: str) -> "Model[Any]":
        """The model, which is connected once."""
        target = endpoint(self._env, model_id, self._options)
        if target not in self._connections:
            async with self._connecting:
                if target not in self._connections:
                    # Importing an SDK takes a second or more, which other chats must not wait for.
                    self._connections[target] = await asyncio.to_thread(_connect, target)
        return self._connections[target][0]

    async def aclose(self) -> None:
        """Close the connections. A later `resolve` opens new ones."""
        while self._connections:
            _, (_, close) = self._connections.popitem()
            await close()


def _connect(target: Endpoint) -> Connection:
    name = "ollama" if _is_ollama_set_up_as_openai(target) else _PROVIDERS[target.provider].sdk
    connection: Connection = import_module(f"gateway.models.sdks.{name}").connect(target)
    return connection


def _is_ollama_set_up_as_openai(target: Endpoint) -> bool:
    """Whether `OPENAI_BASE_URL` names Ollama's port, and no `api` has been chosen.

    Ollama is often set up that way. Over Chat Completions it would silently drop all but 4,096
    tokens of a prompt, so it gets its own API, where the window can be set.
    """
    is_at_its_port = target.url.removesuffix("/v1").endswith(_OLLAMA_PORT)
    return target.provider == "openai" and is_at_its_port and not target.options.api
