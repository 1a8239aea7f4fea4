"""The queue for a connection or a lock, in which what a platform is waiting for goes first."""

import asyncio
from contextlib import nullcontext


class Line:
    """Has `places` holders at most. Urgent callers pass all waiting ones but the first few."""

    def __init__(self, places: int = 1) -> None:
        self._places = asyncio.Semaphore(places)
        self._front = asyncio.Semaphore(places)  # admits the unhurried to the queue for a place

    @property
    def is_full(self) -> bool:
        """Whether `enter` would have to wait."""
        return self._places.locked()

    async def enter(self, *, urgent: bool = False) -> None:
        """Wait for a place."""
        async with nullcontext() if urgent else self._front:
            await self._places.acquire()

    def leave(self) -> None:
        """Give the place to the next caller."""
        self._places.release()
