"""A `Host` that keeps what a channel hands it, for testing a channel without the gateway."""

import asyncio
import contextlib


class RecordingHost:
    def __init__(self):
        self.received = []  # everything stored, repeats included
        self.respond = None  # the `Response` to a click or command, or a function of it
        self.fail = 0  # how many of the next `receive` calls raise; True is one
        self.refused = []  # what those calls were given
        self.connections = 0
        self.disconnections = []  # the reasons
        self.moves = []  # (room, to)
        self.online = asyncio.Event()
        self._unread = asyncio.Queue()

    async def receive(self, incoming):
        if self.fail:
            self.fail -= 1
            self.refused.append(incoming)
            raise OSError("the disk is full")
        self.received.append(incoming)
        self._unread.put_nowait(incoming)
        if hasattr(incoming, "attachments"):  # a `Message` never gets a response
            return None
        return self.respond(incoming) if callable(self.respond) else self.respond

    async def connected(self):
        self.connections += 1
        self.online.set()

    def disconnected(self, reason):
        self.disconnections.append(reason)
        self.online.clear()

    async def moved(self, room, to):
        self.moves.append((room, to))

    async def next(self, seconds=5):
        """The oldest thing received that no earlier call returned."""
        return await asyncio.wait_for(self._unread.get(), seconds)


@contextlib.asynccontextmanager
async def listening(channel, host=None):
    """Open `channel` and listen until the block ends. Yields the host, once connected."""
    host = host or RecordingHost()
    tasks = []
    try:
        await channel.open()
        tasks = [asyncio.create_task(channel.listen(host)), asyncio.create_task(host.online.wait())]
        done, _ = await asyncio.wait(tasks, timeout=10, return_when=asyncio.FIRST_COMPLETED)
        assert done, "the channel did not connect"
        done.pop().result()
        yield host
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await channel.close()


async def until(probe, seconds=5):
    """Return `probe()` once it is truthy."""
    async with asyncio.timeout(seconds):
        while not (found := probe()):
            await asyncio.sleep(0.01)
    return found
