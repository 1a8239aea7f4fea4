"""Platforms share a process, and not each other's trouble."""

from fakes.gateway import running
from fakes.talk import ask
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
