"""What a dynamic setting or a tool is told about where it runs."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeAlias, TypeVar, cast

T = TypeVar("T")


@dataclass(frozen=True)
class Context:
    """What a dynamic setting is told: the session, its state and the request's context."""

    resource_id: str
    scope: str | None
    state: Mapping[str, Any]
    request_context: Mapping[str, Any]


Dynamic: TypeAlias = T | Callable[[Context], T | Awaitable[T]]


def seconds(duration: timedelta | float) -> float:
    """A duration as programs may give it, as a number."""
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


async def maybe_await(value: T | Awaitable[T]) -> T:
    """The result of a callback that may be sync or async."""
    return cast(T, await value if inspect.isawaitable(value) else value)


async def resolve(value: object, context: Context) -> Any:
    """What a `Dynamic` setting is in this context."""
    return await maybe_await(value(context)) if callable(value) else value
