"""One channel as the chat layer sees it: what it can do, and whether it is up."""

import asyncio
from collections import Counter
from typing import Any

from gateway.chat import port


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
        self.directory: port.Directory | None = _if_able(channel, port.Directory)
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


def _if_able(channel: port.Channel, ability: Any) -> Any:
    return channel if isinstance(channel, ability) else None
