"""A `Host` that keeps what a channel hands it, for testing a channel without the gateway."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any

from gateway.chat.port import Channel, Incoming, Message, Response
from gateway.tasks import Tasks


class RecordingHost:
    """Records each call of the port's `Host`, and fails or responds as a test tells it to."""

    def __init__(self) -> None:
        self.received: list[Incoming] = []  # everything stored, repeats included
        self.respond: Response | Callable[[Any], Response] = None  # to a click or a command
        self.fail = 0  # how many of the next `receive` calls raise
        self.refused: list[Incoming] = []  # what those calls were given
        self.connections = 0
        self.disconnections: list[str] = []  # the reasons
        self.moves: list[tuple[str, str]] = []
        self.online = asyncio.Event()
        self._unread: asyncio.Queue[Incoming] = asyncio.Queue()

    async def receive(self, incoming: Incoming) -> Response:
        """Keep `incoming` for `next`, or raise as a full disk would."""
        if self.fail:
            self.fail -= 1
            self.refused.append(incoming)
            raise OSError("the disk is full")
        self.received.append(incoming)
        self._unread.put_nowait(incoming)
        if isinstance(incoming, Message):
            return None
        return self.respond(incoming) if callable(self.respond) else self.respond

    async def connected(self) -> None:
        """Count the connection, and set `online`."""
        self.connections += 1
        self.online.set()

    def disconnected(self, reason: str) -> None:
        """Keep the reason, and clear `online`."""
        self.disconnections.append(reason)
        self.online.clear()

    async def moved(self, room: str, to: str) -> None:
        """Keep the room's old and new id."""
        self.moves.append((room, to))

    async def next(self, seconds: float = 15) -> Any:
        """The oldest thing received that no earlier call returned."""
        return await asyncio.wait_for(self._unread.get(), seconds)


@contextlib.asynccontextmanager
async def listening(
    channel: Channel, host: RecordingHost | None = None
) -> AsyncIterator[RecordingHost]:
    """Open `channel` and listen until the block ends. Yields the host, once connected."""
    host, tasks = host or RecordingHost(), Tasks()
    try:
        await channel.open()
        racing = [tasks.spawn(channel.listen(host)), tasks.spawn(host.online.wait())]
        done, _ = await asyncio.wait(racing, timeout=10, return_when=asyncio.FIRST_COMPLETED)
        assert done, "the channel did not connect"
        done.pop().result()
        yield host
    finally:
        await tasks.cancel()
        await channel.close()
