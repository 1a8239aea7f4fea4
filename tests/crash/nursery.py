"""Forks real gateways that can be told where to die. The product has no hooks: it is wrapped here.

Each line on standard input names a socket, on which the new gateway gets its orders and reports
every point that it passes. Forking spares each start the seconds that imports take.
"""

import asyncio
import contextlib
import ctypes
import functools
import gc
import json
import os
import resource
import signal
import socket
import ssl
import sys
import traceback
from collections import Counter
from pathlib import Path

from channels.discord.inbox import Inbox
from crash.planted import BUGS
from gateway.app import wiring
from gateway.app.config.file import load_config
from gateway.app.config.settings import load_settings
from gateway.app.serve.logs import configure_logs
from gateway.chat.inbound.supervisor import ChannelSupervisor
from gateway.controller.run import model_call
from gateway.models.catalogue import Catalogue
from gateway.storage.pg import heartbeat
from gateway.storage.pg.cluster import Peers
from gateway.storage.pg.database import Postgres
from gateway.storage.sqlite import Sqlite
from gateway.team import disk
from gateway.team.setup.checkout import PreparedCheckout
from gateway.tools.tool import Tool
from gateway.tools.workspace.workspace import Workspace

_WRITES = ("send", "edit", "delete", "upload", "draft", "whisper", "start_thread")
_PLUMBING = ("_begin", "transaction", "execute", "change", "moving", "__aenter__")
_BUSY = """
    SELECT 1 FROM threads WHERE busy_session IS NOT NULL UNION ALL
    SELECT 1 FROM posts WHERE due = 1"""
_FULL_SECONDS = 0.4
_PR_SET_PDEATHSIG = 1

life = None


class Life:
    def __init__(self, line):
        self.line, self.orders = line, json.loads(line.makefile().readline())
        self.passed, self.calls, self.hosts, self.fuse = Counter(), 0, set(), 0

    def tell(self, **news):
        self.line.sendall(json.dumps(news).encode() + b"\n")

    def reach(self, name):
        self.passed[name] += 1
        point, self.fuse = f"{name} #{self.passed[name]}", self.fuse - 1
        self.tell(point=point)
        if point == self.orders.get("full_at"):
            self._fill_the_disk()
        if point == self.orders.get("die_at") or self.fuse == 0:
            die()

    async def around(self, name, work):
        self.calls += 1
        try:
            self.reach(f"before {name}")
            result = await work()
            self.reach(f"after {name}")
            return result
        finally:
            self.calls -= 1

    def _fill_the_disk(self):
        """There is room for part of a page, so the next commit is torn."""
        log = Path(self.orders["env"]["GATEWAY_DATA_DIR"], "gateway.db-wal")
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (log.stat().st_size + 2000, usual[1]))
        self.calls += 1  # it is not at rest meanwhile

        def make_room():
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
            self.calls -= 1

        asyncio.get_running_loop().call_later(_FULL_SECONDS, make_room)

    async def run(self):
        settings = load_settings(self.orders["env"])
        configure_logs(settings)
        obeying = asyncio.create_task(self._obey())
        await wiring.run(settings, load_config(settings))
        obeying.cancel()

    async def _obey(self):
        reader, _writer = await asyncio.open_unix_connection(sock=self.line.dup())
        self.tell(pid=os.getpid())
        async for line in reader:
            order = json.loads(line)
            if "fuse" in order:
                self.fuse = order["fuse"]
            else:
                self.tell(idle=await self._is_idle() and await self._is_idle())
        die()

    async def _is_idle(self):
        await asyncio.sleep(0.02)
        hub = self.hub
        if (
            not self.hosts
            or any(host._sequencer._gaps or host._sequencer.unsearched_since for host in self.hosts)
            or hub.engine.worker.leases
        ):
            return False
        return not (self.calls or await hub.storage.database.fetch(_BUSY) or self.calls)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def wrap(owner, name):
    def install(wrapper):
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapped(*args, **options):
            return wrapper(original, *args, **options)

        setattr(owner, name, wrapped)

    return install


def _caller():
    frame = sys._getframe(1)
    while True:
        code = frame.f_code
        if frame.f_globals["__name__"].startswith("gateway") and code.co_name not in _PLUMBING:
            return f"{Path(code.co_filename).stem}.{code.co_name}"
        frame = frame.f_back


async def _begin(begin, database):
    name, tx = f"commit {_caller()}", await begin(database)
    commit = tx._commit
    tx._commit = lambda statements: life.around(name, lambda: commit(statements))
    return tx


def _counted(name):
    return lambda call, *args, **options: life.around(name, lambda: call(*args, **options))


def instrument():
    wrap(Sqlite, "_begin")(_begin)
    wrap(Postgres, "_begin")(_begin)
    wrap(Tool, "run")(_counted("tool"))
    wrap(ChannelSupervisor, "receive")(_counted("receive"))  # the acknowledgement follows it
    for owner, name in ((Workspace, "run"), (disk, "copy"), (PreparedCheckout, "never_commit")):
        wrap(owner, name)(_counted(f"set-up {name}"))
    heartbeat.BEAT_SECONDS = heartbeat.GRACE_SECONDS = 0.2
    ssl.SSLContext.load_verify_locations = lambda *_, **__: None  # slow, and all is plain HTTP

    @wrap(os, "rename")
    def rename(call, *args, **options):
        """Each step of set-up takes effect by a rename."""
        if not any("team/setup" in frame.filename for frame in traceback.extract_stack(limit=4)):
            return call(*args, **options)
        life.reach("before set-up rename")
        call(*args, **options)
        life.reach("after set-up rename")

    @wrap(model_call, "complete")
    def complete(call, lease, model, instructions, messages, *rest, **options):
        if (poison := life.orders.get("poison")) and poison in messages[-1].text:
            life.tell(point="poison")
            die()
        asked = (lease, model, instructions, messages, *rest)
        return life.around("model", lambda: call(*asked, **options))

    @wrap(Catalogue, "resolve")
    async def resolve(call, catalogue, model):
        await asyncio.sleep(life.orders.get("model_loads_in", 0))
        return await call(catalogue, model)

    @wrap(Peers, "register")
    def work(call, cluster, kind, handler):
        """The queue commits that a job is taken just before it, and that it is done just after."""
        return call(cluster, kind, functools.partial(_counted(f"job {kind}"), handler))

    @wrap(Inbox, "_store")
    async def store(call, inbox, incoming):
        """Discord's event is held in memory between two tries."""
        life.calls += 1
        try:
            return await call(inbox, incoming)
        finally:
            life.calls -= 1

    @wrap(ChannelSupervisor, "connected")
    async def connected(call, host):
        await call(host)
        life.hosts.add(host)

    @wrap(wiring.Gateway, "__init__")
    def made(call, gateway, *args):
        call(gateway, *args)
        life.hub = gateway.chat
        for link in gateway.chat.channels.values():
            for name in filter(functools.partial(hasattr, link.channel), _WRITES):
                wrap(link.channel, name)(_counted(name))
            wrap(link.channel, "pace")(lambda pace, to: dict.fromkeys(pace(to), 0.01))


def live(path):
    global life
    with socket.socket(socket.AF_UNIX) as line, open(Path(path).with_name("log"), "a") as log:
        line.connect(path)
        life = Life(line)
        if bug := life.orders.get("bug"):
            BUGS[bug]()
        with contextlib.redirect_stderr(log):
            try:
                asyncio.run(life.run())
            except Exception:
                traceback.print_exc()
                life.tell(failed=True)
        line.shutdown(socket.SHUT_RDWR)


def main():
    instrument()
    for line in sys.stdin:
        path, forked = json.loads(line)
        if not forked:  # whatever it loads on first use is then loaded for all later ones
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            live(path)
            gc.collect()
            gc.freeze()
            continue
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        if os.fork() == 0:
            try:
                ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                live(path)
            finally:
                os._exit(0)


if __name__ == "__main__":
    main()
