"""Background tasks that belong to one owner."""

import asyncio
from collections.abc import Coroutine, Iterator
from typing import Any, TypeVar

_T = TypeVar("_T")


class Tasks:
    """Holds each task until it ends, because the event loop keeps only a weak reference."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def __iter__(self) -> Iterator[asyncio.Task[Any]]:
        return iter(list(self._running))

    def __len__(self) -> int:
        return len(self._running)

    def spawn(self, work: Coroutine[Any, Any, _T]) -> asyncio.Task[_T]:
        """Start `work` in the background."""
        return self.add(asyncio.create_task(work))

    def add(self, task: asyncio.Task[_T]) -> asyncio.Task[_T]:
        """Hold a task that has been started elsewhere."""
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    async def wait(self) -> None:
        """Return once the tasks that are running now have ended, whether or not they failed."""
        await asyncio.gather(*self, return_exceptions=True)

    async def cancel(self) -> None:
        """Cancel the running tasks, and wait for them to end."""
        for task in self:
            task.cancel()
        await self.wait()
