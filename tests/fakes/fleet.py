"""Several real `gateway run` processes on one PostgreSQL database and one simulated platform."""

import asyncio
import contextlib
import os
import signal
import sys
import time

import psycopg

from rig import Stage
from rig.bot import Bot
from rig.server import free_port

COMMAND = f"{sys.executable} -c 'from gateway.app.cli import main; main()' run"


class Member(Bot):
    """One that stands by never connects to the platform, so a start waits for /readyz."""

    async def start(self):
        self._connected = _AlwaysSet()
        await super().start()
        while await self.status("/readyz") != 200:
            self._check_starting("become ready")
            await asyncio.sleep(0.05)

    def freeze(self):
        os.kill(self.pid, signal.SIGSTOP)

    def thaw(self):
        os.kill(self.pid, signal.SIGCONT)


class _AlwaysSet(asyncio.Event):
    def is_set(self):
        return True


class Fleet(Stage):
    """A `Stage` with no process at first: `join` adds them. They share their folders."""

    def __init__(self, url, platform="telegram", *, env=None, toml=""):
        env = {"GATEWAY_DATABASE_URL": url, **(env or {})}
        super().__init__(COMMAND, platform, env=env, patience=60, start=False)
        self.url, self.members, self._toml = url, [], toml

    async def join(self):
        home = self.bot.home / f"member{len(self.members)}"
        env = self.bot.env | {"GATEWAY_PORT": str(free_port())}
        self.members.append(member := Member(COMMAND, home, env, _AlwaysSet(), self.recovery))
        (home / "gateway.toml").write_text(self._toml)
        self._stack.push_async_callback(member.close)
        await member.start()
        return member

    def rows(self, sql):
        with psycopg.connect(self.url, autocommit=True) as connection:
            return connection.execute(sql).fetchall()

    async def idle(self):
        await self.until(lambda: not self.rows("SELECT 1 FROM procrastinate_jobs"), "no jobs")

    async def answers(self, member, path, status):
        deadline = time.monotonic() + self.patience
        while await member.status(path) != status:
            assert time.monotonic() < deadline, f"{path} never answered {status}"
            await asyncio.sleep(0.05)

    def _add_log(self, _, error, __):
        for member in self.members if isinstance(error, Exception) else ():
            with contextlib.suppress(OSError):
                error.add_note(f"{member.home.name}:\n{member.tail(25)}")
