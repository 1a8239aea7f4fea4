"""Handlers that a controller calls over and over."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta

from gateway.context import maybe_await, seconds

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class IntervalHandler:
    """A callback that is called again `interval` after each call has returned."""

    id: str
    interval: timedelta | float
    handler: Callable[[], object]
    _: KW_ONLY
    immediate: bool = True
    shutdown: Callable[[], object] | None = None

    def __post_init__(self) -> None:
        if self.seconds <= 0:
            raise ValueError(f"the interval of {self.id!r} must be longer than zero")

    @property
    def seconds(self) -> float:
        """The interval as a number."""
        return seconds(self.interval)


class Intervals:
    """The running handlers of one controller."""

    def __init__(self) -> None:
        self._running: dict[str, tuple[IntervalHandler, asyncio.Task[None]]] = {}
        self._stopping: set[asyncio.Task[None]] = set()

    def start(self, handler: IntervalHandler) -> None:
        """Start a handler, once any with the same id has shut down."""
        old, stopping = self._running.get(handler.id), self._stop(handler.id)
        replaced = [old[1], stopping] if old and stopping else []
        self._running[handler.id] = (handler, asyncio.create_task(self._tick(handler, replaced)))

    async def stop(self, id: str) -> None:
        """Stop a handler and wait for its `shutdown`."""
        if stopping := self._stop(id):
            await asyncio.wait([stopping])

    async def stop_all(self) -> None:
        """Stop every handler and wait for their `shutdown`s."""
        for id in list(self._running):
            self._stop(id)
        if self._stopping:
            await asyncio.wait(self._stopping)

    def _stop(self, id: str) -> asyncio.Task[None] | None:
        if id not in self._running:
            return None
        handler, ticking = self._running.pop(id)
        # A handler that stops itself, or closes the controller, is left to finish that.
        cancelled = ticking is not asyncio.current_task() and ticking.cancel()
        task = asyncio.create_task(_shut_down(handler, ticking if cancelled else None))
        self._stopping.add(task)
        task.add_done_callback(self._stopping.discard)
        return task

    async def _tick(self, handler: IntervalHandler, replaced: list[asyncio.Task[None]]) -> None:
        if replaced:
            await asyncio.wait(replaced)
        if not handler.immediate:
            await asyncio.sleep(handler.seconds)
        while True:
            await _call(handler.id, handler.handler)
            if self._running.get(handler.id) != (handler, asyncio.current_task()):
                return
            await asyncio.sleep(handler.seconds)


async def _shut_down(handler: IntervalHandler, ticking: asyncio.Task[None] | None) -> None:
    if ticking:
        await asyncio.wait([ticking])
    if handler.shutdown:
        await _call(handler.id, handler.shutdown)


async def _call(id: str, callback: Callable[[], object]) -> None:
    try:
        await maybe_await(callback())
    except Exception:
        log.exception("interval handler %s failed", id)
