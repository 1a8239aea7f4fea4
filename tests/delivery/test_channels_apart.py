"""Platforms share a process, and not each other's trouble."""

import time

from fakes.gateway import running
from fakes.talk import ask
from gateway.chat.port import RateLimited
from rig.script import say


async def test_a_bad_token_leaves_the_other_platforms_running():
    wrong = {"DISCORD_BOT_TOKEN": "wrong"}
    async with running("slack", also=["discord", "telegram"], env=wrong, start=False) as stage:
        await stage.start(without=["discord"])
        for platform in ("slack", "telegram"):
            dm = stage.on(platform).dm()
            await ask(dm, say("hello"))
            assert dm.text == "hello"
        problems = await stage.gateway.problems()
        assert list(problems) == ["discord"] and "DISCORD_BOT_TOKEN" in problems["discord"]


async def test_a_login_that_is_rate_limited_waits_as_long_as_it_is_told():
    tries = []

    def limited_once(gateway):
        channel = gateway.chat.channels["slack"].channel
        log_in = channel.open

        async def open():
            tries.append(time.monotonic())
            if len(tries) == 1:
                raise RateLimited(2)
            await log_in()

        channel.open = open

    async with running("slack", prepare=limited_once):
        assert tries[1] - tries[0] >= 2
