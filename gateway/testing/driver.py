"""What the contract suite needs from a platform: one person's side of its chat."""

import contextlib
import socket
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from aiohttp import web

from gateway.chat.plugin import Plugin
from gateway.chat.port import Channel, Routes

Feature = Literal[
    "groups",  # `thread`, and `say` with `mention`
    "colons",  # `with_colons`
    "faults",  # `spoil`
    "repeats",  # `redeliver`
    "retries",  # the platform delivers again what was not acknowledged
    "token",  # the platform checks the plugin's first secret
    "forms",  # `submit`; without it a `Form` is whispered
]
Fault = Literal["429", "500", "drop", "lose"]


@dataclass
class Shown:
    """One of the bot's messages, as the person sees it."""

    text: str
    buttons: list[str] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)


class Driver:
    """Acts as one person on a fake of the platform. Each test gets a new one.

    A place is whatever `direct` and `thread` return; only the driver looks inside. A test that
    needs a feature outside `has`, or an ability that the channel lacks, is skipped.
    """

    plugin: Plugin
    user_id: str  # the `Person.id` of the person
    has: frozenset[Feature] = frozenset()
    channel: Channel  # the one under test, while `running`

    def __init__(self) -> None:
        self._socket = socket.socket()
        self._socket.bind(("127.0.0.1", 0))
        self.port: int = self._socket.getsockname()[1]  # where the channel's routes are served

    def platform(self) -> contextlib.AbstractAsyncContextManager[object]:
        """Runs the fake platform for the length of a test."""
        return contextlib.nullcontext()

    def env(self) -> dict[str, str]:
        """The variables that point the plugin at the fake platform."""
        return {}

    def create(self) -> Channel:
        """A new channel that is not open yet."""
        return self.plugin.create(self.env())

    async def ready(self) -> None:
        """Called once the channel listens. Returns when the person can act."""

    async def direct(self) -> Any:
        """A place: the person's direct chat with the bot."""
        raise NotImplementedError

    async def thread(self) -> Any:
        """A place: a new thread, always in the same group."""
        raise NotImplementedError

    async def with_colons(self) -> Any:
        """A place whose ids hold colons, as on Matrix and Teams, and where the bot hears all."""
        raise NotImplementedError

    async def say(
        self, place: Any, text: str, *, mention: bool = False, files: dict[str, bytes] | None = None
    ) -> Any:
        """Write a message. Returns what `redeliver` takes."""
        raise NotImplementedError

    async def command(self, place: Any, name: str, text: str) -> None:
        """Give a command as a person would: from the platform's menu, or typed."""
        await self.say(place, f"/{name} {text}")

    async def click(self, place: Any, label: str) -> None:
        """Press the newest button with that label."""
        raise NotImplementedError

    async def submit(self, text: str) -> None:
        """Wait for a form, type `text` into it and send it."""
        raise NotImplementedError

    async def redeliver(self, said: Any) -> None:
        """Have the platform deliver a message a second time."""
        raise NotImplementedError

    def spoil(self, kind: Fault) -> None:
        """Fail the next write: with that status, or by hanging up before or after it counts."""
        raise NotImplementedError

    async def shown(self, place: Any) -> list[Shown]:
        """The bot's lasting messages, oldest first."""
        raise NotImplementedError

    async def whispers(self, place: Any) -> list[str]:
        """The texts that only this person was shown."""
        raise NotImplementedError

    def violations(self) -> list[str]:
        """What the platform refused, and whom the bot pinged unasked."""
        return []

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        """Start the platform, make `channel` and serve its routes. The suite opens it."""
        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(self._socket)
            await stack.enter_async_context(self.platform())
            self.channel = self.create()
            if isinstance(self.channel, Routes):
                app = web.Application(client_max_size=64 << 20)
                app.add_routes(self.channel.routes())
                runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05)
                await runner.setup()
                stack.push_async_callback(runner.cleanup)
                await web.SockSite(runner, self._socket).start()
            yield self
