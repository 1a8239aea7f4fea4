"""Finds the gateway for a model id, and lists what all of them offer."""

import asyncio
import builtins
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from gateway.context import maybe_await
from gateway.models.completion import LanguageModel
from gateway.models.errors import ModelError
from gateway.models.gateways import AuthStatus, ModelGateway, Providers

if TYPE_CHECKING:
    from pydantic_ai.models import Model

logger = logging.getLogger(__name__)

_LIST_SECONDS = 10
_MOST_MODELS = 32  # a custom gateway may make a new model for every call


@dataclass(frozen=True, slots=True)
class AvailableModel:
    """A model that a gateway offers, with how often it has been chosen."""

    id: str
    provider: str
    model_name: str
    has_api_key: bool
    api_key_env_var: str | None
    use_count: int = 0


def model_id_of(model: "str | Model[Any]") -> str:
    """The id as given, or `provider/model` for a pydantic-ai model."""
    return model if isinstance(model, str) else f"{model.system}/{model.model_name}"


class Catalogue:
    """The custom gateways, and the built-in one for every id that none of them serves."""

    def __init__(self, gateways: Sequence[ModelGateway] = ()) -> None:
        self._custom = [it for it in gateways if not isinstance(it, Providers)]
        self._providers = next((it for it in gateways if isinstance(it, Providers)), Providers())
        # Each value keeps its model alive, so the `id()` in its key is never another's.
        self._models: dict[tuple[str, int], LanguageModel] = {}
        self._listed: builtins.list[AvailableModel] = []
        self._listed_until = 0.0
        self._listing = asyncio.Lock()

    async def resolve(self, model: "str | Model[Any]") -> LanguageModel:
        """Raises `ModelError` for an unknown provider, a missing key or a failing gateway."""
        model_id = model_id_of(model)
        try:
            if isinstance(model, str):
                model = await maybe_await(self._gateway(model_id).resolve(model_id))
            key = (model_id, id(model))
            if key not in self._models:
                made = await asyncio.to_thread(_streaming, model_id, model)
                self._models.setdefault(key, made)
                if len(self._models) > _MOST_MODELS:
                    del self._models[next(iter(self._models))]
        except ModelError:
            raise
        except Exception as error:  # a gateway is someone else's code
            raise ModelError(f"The model {model_id} could not be set up: {error}") from error
        return self._models[key]

    async def auth_status(self, model_id: str) -> AuthStatus:
        """What the model's gateway says of its key. A gateway that fails counts as having none."""
        return await _auth_status(self._gateway(model_id), model_id)

    async def list(self, use_counts: Mapping[str, int]) -> builtins.list[AvailableModel]:
        """Most used first, then by id."""
        async with self._listing:
            if time.monotonic() >= self._listed_until:
                offers = await asyncio.gather(*map(_offer, [self._providers, *self._custom]))
                self._listed = [*{model.id: model for offer in offers for model in offer}.values()]
                self._listed_until = time.monotonic() + _LIST_SECONDS
        counted = (replace(it, use_count=use_counts.get(it.id, 0)) for it in self._listed)
        return sorted(counted, key=lambda model: (-model.use_count, model.id))

    def invalidate(self) -> None:
        """Have the next `list` ask the gateways again."""
        self._listed_until = 0

    async def aclose(self) -> None:
        """Close the built-in providers' connections."""
        self._models.clear()
        await self._providers.aclose()

    def _gateway(self, model_id: str) -> ModelGateway:
        owners = (it for it in self._custom if model_id.startswith(f"{it.id}/"))
        return next(owners, self._providers)


def _streaming(model_id: str, model: "Model[Any]") -> LanguageModel:
    from gateway.models.streaming import StreamingModel  # imports pydantic-ai

    return StreamingModel(model_id, model)


def _field(record: Any, name: str, default: Any = None) -> Any:
    if isinstance(record, Mapping):
        return record.get(name, default)
    return getattr(record, name, default)


async def _auth_status(gateway: ModelGateway, model_id: str) -> AuthStatus:
    try:
        status = await maybe_await(gateway.auth_status(model_id))
    except Exception:
        logger.exception("Gateway %s could not check the key for %s", gateway.id, model_id)
        return AuthStatus(False)
    if isinstance(status, tuple):
        return AuthStatus(*status[:2])
    return AuthStatus(bool(_field(status, "has_auth", status)), _field(status, "api_key_env_var"))


async def _offer(gateway: ModelGateway) -> list[AvailableModel]:
    try:
        return [
            await _describe(gateway, entry) for entry in await maybe_await(gateway.list_models())
        ]
    except Exception:
        logger.exception("Gateway %s could not list its models", gateway.id)
        return []


async def _describe(gateway: ModelGateway, entry: Any) -> AvailableModel:
    prefix = "" if isinstance(gateway, Providers) else f"{gateway.id}/"
    given = entry if isinstance(entry, str) else _field(entry, "id")
    path = (given or f"{_field(entry, 'provider')}/{_field(entry, 'model_name')}").removeprefix(
        prefix
    )
    provider, name = path.split("/", 1) if "/" in path else (gateway.id, path)
    status = await _auth_status(gateway, prefix + path)
    return AvailableModel(
        id=prefix + path,
        provider=_field(entry, "provider", provider),
        model_name=_field(entry, "model_name", name),
        has_api_key=_field(entry, "has_api_key", status.has_auth),
        api_key_env_var=_field(entry, "api_key_env_var", status.api_key_env_var),
    )
