"""Slack, Discord and Telegram keep the contract on each transport, against their simulators."""

import asyncio
from importlib import import_module

from fakes.host import until
from gateway.testing import ChannelContract, Driver, Shown
from rig import Discord, Slack, Telegram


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


class TestDiscord(ChannelContract):
    class driver(Simulated):
        has = Simulated.has - {"retries"}  # Discord takes no acknowledgement of a message

        def simulator(self):
            return Discord()


class TestSlackSocketMode(ChannelContract):
    class driver(Simulated):
        def simulator(self):
            return Slack()


class TestSlackHttp(ChannelContract):
    class driver(Simulated):
        def simulator(self):
            return Slack(http_target=f"http://127.0.0.1:{self.port}/slack/events")


class TestTelegramPolling(ChannelContract):
    class driver(Simulated):
        has = Simulated.has - {"forms"}

        def simulator(self):
            return Telegram()


class TestTelegramWebhook(ChannelContract):
    class driver(TestTelegramPolling.driver):
        def env(self):
            return super().env() | {
                "TELEGRAM_WEBHOOK_URL": f"http://127.0.0.1:{self.port}/telegram/webhook",
                "TELEGRAM_WEBHOOK_SECRET": "a-webhook-secret",
            }
