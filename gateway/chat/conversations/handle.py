"""One channel as the chat layer sees it: what it can do, and whether it is up."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from gateway.chat import port

T = TypeVar("T")


class ChannelHandle:
    """A channel, each of its optional abilities or None, and its health."""

    def __init__(self, channel: port.Channel) -> None:
        self.channel, self.name = channel, channel.name
        self.edits: port.Edits | None = _if_able(channel, port.Edits)
        self.finds: port.Finds | None = _if_able(channel, port.Finds)
        self.paced: port.Paced | None = _if_able(channel, port.Paced)
        self.drafts: port.Drafts | None = _if_able(channel, port.Drafts)
        self.typing: port.Typing | None = _if_able(channel, port.Typing)
        self.threads: port.Threads | None = _if_able(channel, port.Threads)
        self.uploads: port.Uploads | None = _if_able(channel, port.Uploads)
        self.downloads: port.Downloads | None = _if_able(channel, port.Downloads)
        self.history: port.History | None = _if_able(channel, port.History)
        self.backlog: port.Backlog | None = _if_able(channel, port.Backlog)
        self.links: port.Links | None = _if_able(channel, port.Links)
        self.names: port.Names | None = _if_able(channel, port.Names)
        self.directory: port.Directory | None = _if_able(channel, port.Directory)
        self.descriptions: port.Describes | None = _if_able(channel, port.Describes)
        self.members: port.Members | None = _if_able(channel, port.Members)
        self.whispers: port.Whispers | None = _if_able(channel, port.Whispers)
        self.routes: port.Routes | None = _if_able(channel, port.Routes)
        self.opened = asyncio.Event()
        self.problem: str | None = "starting"
        self.writes = 0
        self.errors: Counter[str] = Counter()

    @property
    def is_open(self) -> bool:
        """Whether the channel has logged in."""
        return self.opened.is_set()

    async def retrying(self, read: Callable[[], Awaitable[T]]) -> T:
        """Read from the platform once the channel is open, with a few tries more if that fails."""
        await self.opened.wait()
        for pause in (0.5, 2, 5):
            try:
                return await read()
            except port.Rejected:
                raise
            except port.ChannelError as error:
                asked = error.retry_after if isinstance(error, port.RateLimited) else 0
                await asyncio.sleep(min(max(pause, asked), 30))
        return await read()


def _if_able(channel: port.Channel, ability: Any) -> Any:
    return channel if isinstance(channel, ability) else None
