"""The driver for any platform that the rig simulates."""

import asyncio
from importlib import import_module

from contract.drivers import Driver, Shown
from fakes.host import until


class Simulated(Driver):
    has = frozenset({"groups", "faults", "repeats", "retries", "token", "forms"})

    def __init__(self):
        super().__init__()
        self.chat = self.simulator()
        self.plugin = import_module(f"channels.{self.chat.name}").plugin
        self.user = self.chat.user("ana")
        self.user_id = self.user.id

    def simulator(self):
        raise NotImplementedError

    def platform(self):
        return self.chat

    def env(self):
        return self.chat.env()

    async def ready(self):
        await asyncio.wait_for(self.chat.connected.wait(), 5)

    async def direct(self):
        return self.chat.dm(self.user)

    async def thread(self):
        return self.chat.thread()

    async def say(self, place, text, *, mention=False, files=None):
        return await self.chat.say(self.user, text, place, mention=mention, files=files)

    async def command(self, place, name, text):
        await self.chat.command(self.user, name, text, place)

    async def click(self, place, label):
        await self.chat.click(self.user, label, place)

    async def submit(self, text):
        await until(lambda: self.user.id in self.chat.modals)
        await self.chat.answer(self.user, text)

    async def redeliver(self, said):
        await self.chat.redeliver(said)

    def spoil(self, kind):
        self.chat.faults.inject(kind)

    async def shown(self, place):
        return [
            Shown(message.text, [button.label for button in message.buttons], message.files)
            for message in self.chat.messages(place)
            if not message.unfinished
        ]

    async def whispers(self, place):
        return [m.text for m in self.chat.messages(place, self.user) if m.only_for]

    def violations(self):
        return [str(v) for v in self.chat.violations if v.kind != "benign"]
