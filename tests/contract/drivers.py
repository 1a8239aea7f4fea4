"""What the contract suite needs from a transport: one person's side of its chat.

A file `driver_NAME.py` beside this one joins the suite by defining `DRIVERS`, a dict from a
transport's name to a subclass of `Driver`.
"""

import contextlib
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from aiohttp import web

from fakes.host import listening
from gateway.chat.port import Routes
from rig.server import free_port


@dataclass
class Shown:
    """One of the bot's messages, as the person sees it."""

    text: str
    buttons: list[str]
    files: dict[str, bytes]


class Driver:
    """A place is whatever `direct` and `thread` return; only the driver looks inside."""

    plugin = None
    user_id = ""  # the `Person.id` of the person
    # The cases that need something else are skipped:
    #   groups   `thread`, and `say` with `mention`
    #   faults   `spoil`
    #   repeats  `redeliver`
    #   retries  the platform delivers again what was not acknowledged
    #   token    the plugin's first secret is checked by the platform
    #   forms    `submit`; without it a `Form` is whispered
    has = frozenset()

    def __init__(self):
        self.port = free_port()  # where the channel's routes are served

    def platform(self):
        """An async context manager around the test, for a simulator or a client."""
        return contextlib.nullcontext()

    def env(self):
        return {}

    def create(self):
        return self.plugin.create(self.env())

    async def ready(self):
        """Called once the channel listens. Returns when the person can act."""

    async def direct(self):
        raise NotImplementedError

    async def thread(self):
        raise NotImplementedError

    async def say(self, place, text, *, mention=False, files=None):
        """Returns what `redeliver` takes."""
        raise NotImplementedError

    async def command(self, place, name, text):
        await self.say(place, f"/{name} {text}")

    async def click(self, place, label):
        raise NotImplementedError

    async def submit(self, text):
        """Wait for a form, type `text` into it and send it."""
        raise NotImplementedError

    async def redeliver(self, said):
        raise NotImplementedError

    def spoil(self, kind):
        """Spoil the next write: "429", "500", "drop" (before it counts) or "lose" (after)."""
        raise NotImplementedError

    async def shown(self, place):
        """A `Shown` for each of the bot's lasting messages, oldest first."""
        raise NotImplementedError

    async def whispers(self, place):
        """The texts that only this person was shown."""
        raise NotImplementedError

    def violations(self):
        """What the platform refused, and whom the bot pinged unasked."""
        return []

    @contextlib.asynccontextmanager
    async def running(self):
        """Sets `channel` and `host`, with the channel listening and its routes served."""
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(self.platform())
            self.channel = self.create()
            if isinstance(self.channel, Routes):
                app = web.Application(client_max_size=64 << 20)
                app.add_routes(self.channel.routes())
                runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05)
                await runner.setup()
                stack.push_async_callback(runner.cleanup)
                await web.TCPSite(runner, "127.0.0.1", self.port).start()
            self.host = await stack.enter_async_context(listening(self.channel))
            await self.ready()
            yield self


def discover():
    found = {}
    for file in sorted(Path(__file__).parent.glob("driver_*.py")):
        found |= import_module(f"contract.{file.stem}").DRIVERS
    return found
