"""The services that several controllers can share."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from gateway.models.gateways import ModelGateway
from gateway.storage import Storage

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider


class PubSub(Protocol):
    """Either method may be sync or async."""

    def publish(self, topic: str, event: Any, /) -> object:
        """Send an event to the topic's listeners. The controller's topics are thread ids."""

    def subscribe(self, topic: str, listener: Callable[[Any], object], /) -> object:
        """Have the listener called with each event of the topic."""


class ThreadLock(Protocol):
    """Either method may be sync or async. `acquire` raises to refuse."""

    def acquire(self, thread_id: str, /) -> object:
        """Called before a session binds the thread."""

    def release(self, thread_id: str, /) -> object:
        """Called after a session has left the thread."""


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """Storage, pub/sub, model gateways and tracing, for one controller or several."""

    storage: Storage = field(default_factory=Storage)
    pubsub: PubSub | None = None
    gateways: Sequence[ModelGateway] = ()
    observability: "TracerProvider | None" = None


def span(runtime: Runtime, name: str, attributes: dict[str, str]) -> AbstractContextManager[Any]:
    """A tracing span, or a context that does nothing if tracing is off."""
    if runtime.observability is None:
        return nullcontext()
    tracer = runtime.observability.get_tracer("threadgate")
    return tracer.start_as_current_span(name, attributes=attributes)
