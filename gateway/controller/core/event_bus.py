"""Hands a session's events to its listeners, in order, so that none can hold up a run."""

import asyncio
import inspect
import logging
import weakref
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, Self, cast

from gateway.controller.events import AnyEvent, Event

Listener = Callable[[Any], object]

log = logging.getLogger(__name__)


class _Subscriber:
    """A sync listener is called at once; an async one's calls are awaited one after another."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._backlog: deque[Awaitable[object]] = deque()
        self.task: asyncio.Task[None] | None = None

    def tell(self, event: Event) -> None:
        try:
            result = self._listener(event)
        except Exception:
            log.exception("a listener failed on %s", event.type)
            return
        if inspect.isawaitable(result):
            self._backlog.append(result)
            if not self.task:
                self.task = asyncio.create_task(self._catch_up())

    async def _catch_up(self) -> None:
        try:
            while self._backlog:
                try:
                    await self._backlog.popleft()
                except Exception:
                    log.exception("a listener failed")
        finally:
            self.task = None
            while self._backlog:
                if inspect.iscoroutine(unheard := self._backlog.pop()):
                    unheard.close()


class EventBus:
    """Listeners and streams. It is true while anybody would hear an event."""

    def __init__(self) -> None:
        self._subscribers: list[_Subscriber] = []
        self._streams: weakref.WeakSet[EventStream] = weakref.WeakSet()

    def __bool__(self) -> bool:
        return bool(self._subscribers or self._streams)

    @property
    def has_listeners(self) -> bool:
        """Whether any callback is subscribed. Streams do not count."""
        return bool(self._subscribers)

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Add a listener. Returns the function that removes it."""
        subscriber = _Subscriber(listener)
        self._subscribers.append(subscriber)

        def unsubscribe() -> None:
            self._subscribers = [other for other in self._subscribers if other is not subscriber]

        return unsubscribe

    def stream(self, owner: object) -> "EventStream":
        """A stream of the events from now on, which keeps `owner` alive."""
        self._streams.add(stream := EventStream(owner))
        return stream

    def publish(self, event: Event) -> None:
        """Call each listener, and feed each stream."""
        for subscriber in tuple(self._subscribers):
            subscriber.tell(event)
        for stream in self._streams:
            stream.put(event)

    async def aclose(self, timeout: float) -> None:
        """Ends the streams, and gives async listeners a moment to hear the last events."""
        for stream in list(self._streams):
            await stream.aclose()
        tasks = {s.task for s in self._subscribers if s.task} - {asyncio.current_task()}
        self._subscribers = []
        if tasks:
            _, late = await asyncio.wait(tasks, timeout=timeout)
            for task in late:
                task.cancel()


class EventStream:
    """Buffers events from the moment that it is made, for as long as somebody holds it."""

    def __init__(self, owner: object) -> None:
        self._owner = owner  # keeps the session alive
        self._events: asyncio.Queue[Event | None] = asyncio.Queue()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> AnyEvent:
        if event := await self._events.get():
            return cast(AnyEvent, event)
        self._events.put_nowait(None)
        raise StopAsyncIteration

    async def aclose(self) -> None:
        """End the stream after the events that it has buffered."""
        self._owner = None
        self._events.put_nowait(None)

    def put(self, event: Event) -> None:
        """Buffer an event, unless the stream has ended."""
        if self._owner is not None:
            self._events.put_nowait(event)
