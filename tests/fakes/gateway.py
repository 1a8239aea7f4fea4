"""The real gateway, run in the test's own process against simulated platforms and a scripted model.

    async with running("slack", toml='[approvals]\\napprovers = ["$carol"]') as stage:
        thread = stage.thread()
        await thread.ask(call("write_file", path="a", content="b"), say("done"))
        await stage.idle()

In `toml` and in the values of `env`, `$alice`, `$bob`, `$carol` and `$mallory` stand for those
people's ids. Either may also be a function of the stage, called before the start.
"""

import asyncio
import contextlib
import copy
import tempfile
import time
from pathlib import Path
from string import Template
from unittest import mock

from gateway.app.config.file import load_config
from gateway.app.config.settings import load_settings
from gateway.app.serve.server import serving
from gateway.app.wiring import Gateway

# The gateway would import these on a thread, and so slow whichever test came first.
from gateway.models import streaming  # noqa: F401
from gateway.models.sdks import openai  # noqa: F401
from rig.model import Model
from rig.server import free_port
from rig.stage import Stage, _simulator

PLATFORMS = ("telegram", "slack", "discord")
_PEOPLE = ("alice", "bob", "carol", "mallory")
# An event that is not handed over in 1.5 s is one that the adapter ignores. The time is counted in
# ticks of the event loop, so that a pause of the whole machine does not use it up.
_DROPPED_TICKS, _TICK_SECONDS = 30, 0.05
_BUSY = """
    SELECT 1 FROM threads WHERE busy_session IS NOT NULL UNION ALL
    SELECT 1 FROM posts WHERE due = 1 UNION ALL
    SELECT 1 FROM timers WHERE due_at <= ?"""


@contextlib.asynccontextmanager
async def running(platform="telegram", *, toml="", env=None, database=None, also=(), **more):
    """`database` is an address for `Storage`. `also` names more platforms: see `stage.on`.

    `prepare(gateway)` is called before each start. With `start=False` the test calls `start()`.
    """
    async with contextlib.AsyncExitStack() as stack:
        # A busy machine must not pass for a slow Slack.
        stack.enter_context(mock.patch("channels.slack.directory._PATIENCE", 30))
        home = tempfile.TemporaryDirectory(prefix="gateway-", ignore_cleanup_errors=True)
        stage = InProcess(
            platform, also, Path(stack.enter_context(home)), more.pop("prepare", None)
        )
        for server in (stage.model, *stage.chats):
            await stack.enter_async_context(server)
        stage.bot.configure(toml, env or {}, database)
        stack.push_async_callback(stage.stop)
        if more.pop("start", True):
            await stage.start()
        assert not more, f"unknown options: {more}"
        yield stage


class InProcess(Stage):
    """Like the rig's `Stage`: alice and carol may approve, bob may talk, mallory is a stranger."""

    def __init__(self, platform, also, home, prepare):
        self.model, self.patience, self.recovery = Model(), 30, 60
        self.bot = _Bot(self, home, prepare)
        self._views = {}
        for name in (platform, *also):
            view = copy.copy(self) if self._views else self
            view._cast(_simulator(name, self.bot.port) if isinstance(name, str) else name)
            self._views[view.chat.name] = view

    def _cast(self, chat):
        self.chat, self._reported = chat, (0, 0)
        self.alice, self.bob, self.carol, self.mallory = map(chat.user, _PEOPLE)
        self._spares = [chat.user(f"member{number}") for number in range(1, 21)]
        self.bot.watch(chat)

    @property
    def chats(self):
        return [view.chat for view in self._views.values()]

    @property
    def gateway(self):
        return self.bot.gateway

    def on(self, platform):
        """The same gateway, with another platform's chat and people."""
        return self._views[platform]

    def id(self, user):
        """As the settings name a person."""
        return f"{self.chat.name}:{user.id}"

    async def rows(self, sql, *values):
        return await self.gateway.storage.database.fetch(sql, *values)

    async def start(self, *, without=()):
        """Returns once every channel listens, but for those named in `without`."""
        await self.bot.start(without)

    async def stop(self):
        await self.bot.stop()

    async def restart(self, *, toml=None, env=None):
        """An orderly stop, then a new gateway on the same data, perhaps with other settings."""
        await self.stop()
        self.bot.change(toml, env or {})
        await self.start()

    async def idle(self):
        """Wait until all that people did has been taken in, and no run, post or timer is due."""
        calm, deadline = 0, time.monotonic() + self.patience
        while calm < 2:
            if time.monotonic() > deadline:
                raise TimeoutError("the gateway did not become idle")
            await asyncio.sleep(0.01)
            calm = calm + 1 if await self.bot.is_idle() else 0

    async def heard(self):
        """Wait only until all that people did has been taken in. A run may still be going."""
        await self.until(self.bot.has_heard, "the gateway to take everything in")


class _Bot:
    """What the rig's `Bot` is to a process."""

    def __init__(self, stage, home, prepare):
        self.home, self.data, self.workspace = home, home / "data", home / "workspace"
        self.data.mkdir()
        self.workspace.mkdir()
        self.port, self.gateway = free_port(), None
        self.url = f"http://127.0.0.1:{self.port}"
        self._stage, self._prepare, self._stack = stage, prepare, contextlib.AsyncExitStack()
        self._unheard, self._hearing, self._countdown = 0, 0, None

    def configure(self, toml, env, database):
        self.env = self._stage.model.env() | {
            "GATEWAY_PORT": str(self.port),
            "GATEWAY_DATA_DIR": str(self.data),
            "GATEWAY_WORKSPACE": str(self.workspace),
            "GATEWAY_CONFIG": str(self.home / "gateway.toml"),
        }
        views = self._stage._views.values()
        for view in views:
            self.env |= view.chat.env()
        for name in ("GATEWAY_ALLOWED_USERS", "GATEWAY_APPROVERS"):
            self.env[name] = ",".join(view._access()[name] for view in views)
        if "://" in str(database):
            self.env["GATEWAY_DATABASE_URL"] = database
        elif database:
            (self.data / "gateway.db").symlink_to(database)
        self.change(toml, env)

    def change(self, toml, env):
        """Applies from the next start. An empty value unsets a variable."""
        stage = self._stage
        ids = {name: stage.id(getattr(stage, name)) for name in _PEOPLE}
        if toml is not None:
            text = Template(toml(stage) if callable(toml) else toml).safe_substitute(ids)
            (self.home / "gateway.toml").write_text(text)
        for name, value in (env(stage) if callable(env) else env).items():
            self.env[name] = Template(value).safe_substitute(ids)

    async def start(self, without=()):
        settings = load_settings({name: value for name, value in self.env.items() if value})
        config = load_config(settings)
        self.gateway = gateway = Gateway(settings, config)
        for link in gateway.chat.channels.values():
            self._listen_in(link.channel)
        if self._prepare:
            self._prepare(gateway)
        for chat in self._stage.chats:
            chat.connected.clear()
        server = serving(
            settings,
            routes=gateway.chat.routes(),
            problems=gateway.problems,
            metrics=gateway.metrics.render,
            body_limit=config.limits.webhook_bytes,
        )
        self._stack.push_async_callback(gateway.toolbox.aclose)
        for part in (gateway.storage, server, gateway.controller):
            await self._stack.enter_async_context(part)
        gateway.announce()
        links = gateway.chat.channels
        chats = [chat for chat in self._stage.chats if chat.name not in without]
        await self._stage.until(
            lambda: all(chat.connected.is_set() and not links[chat.name].problem for chat in chats),
            "the channels to listen",
        )

    async def stop(self):
        for chat in self._stage.chats:  # a webhook rightly gets a 503 from now on
            chat.connected.clear()
        await self._stack.aclose()

    async def restart(self):
        await self._stage.restart()

    def check_alive(self):
        """There is no process that could have died."""

    def watch(self, chat):
        emit, redeliver = chat._emit, chat.redeliver

        def counted(send):
            async def sending(event):
                self._unheard += 1
                self._count_down(_DROPPED_TICKS)
                return await send(event)

            return sending

        chat._emit, chat.redeliver = counted(emit), counted(redeliver)

    def _count_down(self, ticks):
        if self._countdown:
            self._countdown.cancel()
        if ticks:
            loop = asyncio.get_running_loop()
            self._countdown = loop.call_later(_TICK_SECONDS, self._count_down, ticks - 1)
        else:
            self._unheard = 0

    def _listen_in(self, channel):
        listen = channel.listen

        async def listening(host):
            async def receive(incoming):
                self._unheard, self._hearing = max(0, self._unheard - 1), self._hearing + 1
                try:
                    return await type(host).receive(host, incoming)
                finally:
                    self._hearing -= 1

            host.receive = receive
            await listen(host)

        channel.listen = listening

    def is_hearing(self):
        return self._hearing > 0

    def has_heard(self):
        return not (self._unheard or self._hearing)

    async def is_idle(self):
        chat = self.gateway.chat
        if (
            not self.has_heard()
            or chat.engine.worker.leases
            or getattr(chat.engine.store.cluster, "_tasks", None)
        ):
            return False
        return not await chat.storage.database.fetch(_BUSY, time.time())
