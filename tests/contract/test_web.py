import contextlib
import html
import re
import tempfile
import uuid
from pathlib import Path

from channels.web import WebChannel
from fakes.web import Client
from gateway.chat.plugin import Plugin
from gateway.testing import ChannelContract, Driver, Shown


async def nothing_waits():
    return []


class Web(Driver):
    """Acts as the page does. A place is a thread's id."""

    user_id = "operator"
    has = frozenset({"retries", "forms"})

    @contextlib.asynccontextmanager
    async def platform(self):
        with tempfile.TemporaryDirectory() as folder:
            channel = WebChannel(folder=Path(folder), waiting=nothing_waits)
            self.plugin = Plugin("web", (), lambda env: channel)
            self.client = Client(channel.link(f"http://127.0.0.1:{self.port}"))
            self.toasts = []
            yield

    async def direct(self):
        return uuid.uuid4().hex

    async def say(self, place, text, *, mention=False, files=None):
        refs = [await self.client.upload(name, data) for name, data in (files or {}).items()]
        said = {"thread": place, "text": text, "id": uuid.uuid4().hex, "files": refs}
        if (await self.client.say(**said)).status == 503:
            assert (await self.client.say(**said)).status == 200

    async def click(self, place, label):
        messages = await self.client.messages(place)
        buttons = {b["label"]: b["data"] for message in messages for b in message["buttons"]}
        answer = await (await self.client.press(place, buttons[label])).json()
        self.form = (place, answer.get("form"))
        self.toasts += [answer["whisper"]] if "whisper" in answer else []

    async def submit(self, text):
        place, form = self.form
        await self.client.press(place, form["data"], text)

    async def shown(self, place):
        return [
            Shown(
                html.unescape(re.sub(r"<[^>]*>", "", message["html"])),
                [button["label"] for button in message["buttons"]],
                {file["name"]: await self._fetch(file["ref"]) for file in message["files"]},
            )
            for message in await self.client.messages(place)
            if not message["typed"]
        ]

    async def whispers(self, place):
        return self.toasts

    async def _fetch(self, ref):
        return (await self.client.request("GET", f"/web/files/{ref}")).body


class TestWeb(ChannelContract):
    driver = Web
