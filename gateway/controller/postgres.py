"""A controller's `pubsub` and `thread_lock` for processes that share a PostgreSQL database."""

import asyncio
import json
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from pydantic_core import to_jsonable_python

from gateway.controller.core.event_bus import EventBus
from gateway.controller.events import BY_TYPE, Event, parse_event
from gateway.storage import Storage, StorageError

if TYPE_CHECKING:
    from gateway.storage.pg.cluster import Peers

_TOPIC = "pubsub"


class PostgresPubSub:
    """Events reach the listeners of every process in order. One that is away misses them."""

    def __init__(self, storage: Storage) -> None:
        """The storage may be the controller's own. It must be open while this is used."""
        self._storage = _on_postgres(storage)
        self._feeds: dict[str, EventBus] = {}
        self._unsent: list[str] = []
        self._sending: asyncio.Task[None] | None = None

    def publish(self, topic: str, event: Any, /) -> "asyncio.Future[None]":
        """`event` is a session's, or anything JSON. Await the result to know that it has left."""
        _peers(self._storage)
        kind = event.type if isinstance(event, Event) else None
        self._unsent.append(json.dumps([topic, kind, to_jsonable_python(event, fallback=str)]))
        if feed := self._feeds.get(topic):
            feed.publish(event)
        if not self._sending or self._sending.done():
            self._sending = asyncio.create_task(self._send())
        return asyncio.shield(self._sending)

    def subscribe(self, topic: str, listener: Callable[[Any], object], /) -> Callable[[], None]:
        """Returns the function that unsubscribes."""
        _peers(self._storage).on_signal(_TOPIC, self._hear)
        feed = self._feeds.setdefault(topic, EventBus())
        remove = feed.subscribe(listener)

        def unsubscribe() -> None:
            remove()
            if not feed and self._feeds.get(topic) is feed:
                del self._feeds[topic]

        return unsubscribe

    async def _send(self) -> None:
        """What is published during one commit shares the next."""
        while self._unsent:
            events, self._unsent = self._unsent, []
            async with self._storage.database.transaction() as tx:
                self._storage.cluster.signal(tx, _TOPIC, f"[{','.join(events)}]")

    def _hear(self, events: str | None) -> None:
        for topic, kind, body in json.loads(events or "[]"):
            if feed := self._feeds.get(topic):
                known = kind in BY_TYPE
                feed.publish(parse_event(kind, json.dumps(body)) if known else body)


class PostgresThreadLock:
    """One process at a time may have a thread open. A dead or frozen one's locks lapse."""

    def __init__(self, storage: Storage) -> None:
        """The storage may be the controller's own. It must be open while this is used."""
        self._storage = _on_postgres(storage)
        self._sessions: Counter[str] = Counter()  # of this process, on each thread
        self._turn = asyncio.Lock()

    async def acquire(self, thread_id: str, /) -> None:
        """Raises StorageError if another process has it."""
        async with self._turn:
            peers = _peers(self._storage)
            if not (self._sessions[thread_id] or await peers.claim(f"thread:{thread_id}")):
                raise StorageError(f"thread {thread_id} is open in another process")
            self._sessions[thread_id] += 1

    async def release(self, thread_id: str, /) -> None:
        """Let other processes have the thread, once no session of this one holds it."""
        async with self._turn:
            if self._sessions[thread_id] > 1:
                self._sessions[thread_id] -= 1
            elif self._sessions.pop(thread_id, 0) and self._storage.is_open:
                await _peers(self._storage).release(f"thread:{thread_id}")


def _on_postgres(storage: Storage) -> Storage:
    if not (isinstance(storage, Storage) and storage.is_postgres):
        raise ValueError('this needs a Storage("postgresql://...")')
    return storage


def _peers(storage: Storage) -> "Peers":
    if not storage.is_open:
        raise StorageError("the storage is not open; use it in `async with`, or init a controller")
    return cast("Peers", storage.cluster)
