"""The web chat alone or under `gateway run`, and a client that makes its page's requests."""

import asyncio
import contextlib
import shlex
import sys
import uuid
from pathlib import Path

import aiohttp
from aiohttp import web
from yarl import URL

from rig.bot import Bot
from rig.server import free_port


@contextlib.asynccontextmanager
async def served(channel, port=None):
    """Serve the channel's routes. Yields its link."""
    app = web.Application()
    app.add_routes(channel.routes())
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05)
    await runner.setup()
    try:
        port = port or free_port()
        await web.TCPSite(runner, "127.0.0.1", port).start()
        yield channel.link(f"http://127.0.0.1:{port}")
    finally:
        await runner.cleanup()


async def visit(page, stage):
    """Open the web chat of an in-process gateway in a browser's page."""
    await page.goto(stage.gateway.chat.channels["web"].channel.link(stage.bot.url))
    await page.locator("#connection.online").wait_for(state="attached")


async def send(page, text):
    await page.get_by_role("textbox", name="Message").fill(text)
    await page.keyboard.press("Enter")


class Gateway(Bot):
    """`gateway run` with no simulator to connect to: it is up when `/readyz` says so."""

    def __init__(self, home, env):
        command = shlex.join([str(Path(sys.executable).with_name("gateway")), "run"])
        super().__init__(command, home, env, asyncio.Event(), 60)

    async def start(self):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(super().start())
            while await self.status("/readyz") != 200:
                await asyncio.sleep(0.1)
            self._connected.set()

    async def __aenter__(self):
        try:
            await self.start()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_):
        await self.close()
        print(self.tail(40))


class Client:
    def __init__(self, link):
        self.base, self.secret = str(URL(link).origin()), URL(link).fragment.removeprefix("key=")

    async def request(self, method, path, headers=(), **options):
        """The response, with its `body` read."""
        headers = {"Authorization": f"Bearer {self.secret}", **dict(headers)}
        async with aiohttp.request(method, self.base + path, headers=headers, **options) as answer:
            answer.body = await answer.read()
            return answer

    async def call(self, method, path, **options):
        answer = await self.request(method, path, **options)
        assert answer.status == 200, answer.body
        return await answer.json()

    async def upload(self, name, data, media_type="application/octet-stream"):
        options = {"params": {"name": name}, "headers": {"Content-Type": media_type}}
        return (await self.call("POST", "/web/files", data=data, **options))["ref"]

    async def say(self, thread, text, *, id=None, files=()):
        body = {"id": id or uuid.uuid4().hex, "thread": thread, "text": text, "files": list(files)}
        return await self.request("POST", "/web/messages", json=body)

    async def press(self, thread, data, text=None):
        body = {"id": uuid.uuid4().hex, "thread": thread, "data": data, "text": text}
        return await self.request("POST", "/web/clicks", json=body)

    async def changes(self, thread, **after):
        return await self.call("GET", "/web/changes", params={"thread": thread, **after})

    async def messages(self, thread):
        messages = (await self.changes(thread))["messages"]
        return [message for message in messages if message["state"] != "deleted"]
