"""A platform, a model and a gateway process that is started again whenever it dies."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from gateway.storage import Storage
from rig.model import Model
from rig.server import free_port
from rig.stage import Stage, _simulator

_PATIENT = "?connect_timeout=40"  # many gateways start at once on few cores
_LEFT = (
    "SELECT id, body FROM threads WHERE busy_session IS NOT NULL",
    "SELECT conversation, key, shown FROM posts WHERE due = 1",
)
_JOBS = "SELECT queue_name, status, lock, worker_id FROM procrastinate_jobs"


class Nursery:
    def __init__(self):
        tests = Path(__file__).parents[1]
        self._process = subprocess.Popen(
            [sys.executable, "-m", "crash.nursery"], cwd=tests, stdin=subprocess.PIPE, text=True
        )
        self.warmed = {}  # the points of a clean journey, by platform and kind of database

    def start(self, path, forked):
        print(json.dumps([str(path), forked]), file=self._process.stdin, flush=True)

    def close(self):
        self._process.kill()
        self._process.communicate()


class World(Stage):
    """`postgres` is a server, or None for SQLite. `orders` are for `nursery.Life`."""

    def __init__(self, nursery, platform, postgres=None, *, mode="plan", forked=True, **orders):
        port = free_port()
        super().__init__("", _simulator(platform, port), patience=40)
        self.model, self.bot, self.port = Model(), self, port
        self.nursery, self.postgres, self.orders, self._forked = nursery, postgres, orders, forked
        self._env = {"GATEWAY_PORT": str(port), "GATEWAY_DEFAULT_MODE": mode}
        self.points, self.deaths = [], []  # all that were passed, and the last of each life
        self.first_text = {}  # of each of the bot's messages
        self.pid = self._writer = None
        self.unanswered = 0  # of Slack's deliveries
        self._failed, self._idle = False, asyncio.Queue()

    async def __aenter__(self):
        async with contextlib.AsyncExitStack() as stack:
            folder = tempfile.TemporaryDirectory(prefix="crash-", ignore_cleanup_errors=True)
            self.home = home = Path(stack.enter_context(folder))
            self.workspace, self.address = home / "workspace", str(home / "data" / "gateway.db")
            self.workspace.mkdir()
            (home / "gateway.toml").touch()
            (home / "log").touch()
            if self.postgres:
                self.address = await asyncio.to_thread(self.postgres.new_database)
                drop = self.postgres.drop_database
                stack.push_async_callback(asyncio.to_thread, drop, self.address)
                self.address += _PATIENT
                self._env["GATEWAY_DATABASE_URL"] = self.address
            await stack.enter_async_context(self.model)
            await stack.enter_async_context(self.chat)
            self._watch_the_chat()
            self._env |= self.model.env() | self.chat.env() | self._access()
            self._env |= {
                "GATEWAY_DATA_DIR": str(home / "data"),
                "GATEWAY_WORKSPACE": str(self.workspace),
                "GATEWAY_CONFIG": str(home / "gateway.toml"),
            }
            lines = asyncio.Queue()
            server = await asyncio.start_unix_server(
                lambda *line: lines.put_nowait(line), home / "line"
            )
            stack.callback(server.close)
            self._ending = False
            self._supervisor = asyncio.create_task(self._supervise(lines))
            stack.push_async_callback(self._end)
            self._stack = stack.pop_all()
        return self

    def tail(self):
        log = (self.home / "log").read_text(errors="replace").splitlines()[-25:]
        return "\n".join([f"died at: {self.deaths}", *log])

    def check_alive(self):
        if self._supervisor.done():
            self._supervisor.result()
            raise RuntimeError("the gateway ended by itself")

    def kill(self):
        if self.pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
            self.pid = None

    def restart_in_order(self):
        if self.pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGTERM)
            self.pid = None

    def light_fuse(self, points):
        """Die at that many points from now; never, if it is 0."""
        self._order(fuse=points)

    async def settle(self):
        """Until a living gateway has taken everything in and has nothing left to do."""
        try:
            async with asyncio.timeout(self.patience):
                while True:
                    await self.until(lambda: self.pid and self.all_acknowledged(), "the gateway")
                    self._idle = asyncio.Queue()
                    self._order(idle="?")
                    if await self._idle.get() and self.pid and self.all_acknowledged():
                        return
                    await asyncio.sleep(0.05)
        except TimeoutError:
            left = await self.rows(*_LEFT, *([_JOBS] if self.postgres else []))
            facts = (self.pid, self.all_acknowledged(), [[*map(dict, rows)] for rows in left])
            raise TimeoutError(
                f"never came to rest (pid, all acknowledged, rows): {facts}"
            ) from None

    def all_acknowledged(self):
        updates = getattr(self.chat, "updates", None)
        waiting = updates and (updates.pending or updates._repeats)
        return self.chat.connected.is_set() and not (waiting or self.unanswered)

    async def rows(self, *queries):
        storage = await Storage(self.address).open(exclusive=False, create=False)
        try:
            return [await storage._database.fetch(sql) for sql in queries]
        finally:
            await storage.aclose()

    def _order(self, **order):
        if self.pid:
            self._writer.write(json.dumps(order).encode() + b"\n")

    async def _supervise(self, lines):
        while not (self._ending or self._failed):
            self.nursery.start(self.home / "line", self._forked)
            reader, self._writer = await lines.get()
            self._writer.write(json.dumps(self.orders | {"env": self._env}).encode() + b"\n")
            pid = await self._follow(reader)
            self.pid = None
            self._writer.close()
            self._idle.put_nowait(False)
            while self._forked and pid and os.path.exists(f"/proc/{pid}"):
                await asyncio.sleep(0.005)
            if self._ending:
                return
            self.deaths.append(self.points[-1] if self.points else "the start")
            self.orders.pop("die_at", None)
            await asyncio.sleep(0.02)  # the simulators read its last bytes
            self.chat.connected.clear()
            if self.postgres:  # as happens by itself after ten seconds without a heartbeat
                await asyncio.to_thread(self._lapse)

    async def _follow(self, reader):
        pid = None
        with contextlib.suppress(ConnectionError):
            async for line in reader:
                match json.loads(line):
                    case {"point": point}:
                        self.points.append(point)
                    case {"pid": pid}:
                        self.pid = pid
                        if self._ending:
                            self.kill()
                    case {"idle": idle}:
                        self._idle.put_nowait(idle)
                    case {"failed": _}:
                        self._failed = True
        return pid

    def _lapse(self):
        if self.postgres.sql("SELECT to_regclass('procrastinate_workers')", self.address)[0][0]:
            self.postgres.sql("DELETE FROM procrastinate_workers", self.address)

    async def _end(self):
        self._ending = True
        self.kill() if self._forked else self.restart_in_order()
        await asyncio.wait_for(self._supervisor, self.patience)

    def _watch_the_chat(self):
        chat, show = self.chat, self.chat.show

        def shown(message):
            self.first_text.setdefault(message, message.text)
            show(message)

        def counted(deliver):
            async def delivering(*args, **options):
                self.unanswered += 1
                try:
                    return await deliver(*args, **options)
                finally:
                    self.unanswered -= 1

            return delivering

        chat.show = shown
        if delivery := getattr(chat, "delivery", None):
            delivery.event, delivery.interaction = map(
                counted, (delivery.event, delivery.interaction)
            )
            delivery.delays = (0, 0, *[1] * 60)  # Slack's minutes, in seconds
