"""A busy gateway: many answers at once under the platforms' rate limits, and a queue to commit."""

import asyncio

import pytest

from fakes.gateway import PLATFORMS, running
from rig.scenarios.steps import has_all
from rig.script import say, stream, words


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize("platform", PLATFORMS)
async def test_fifty_answers_at_once_all_arrive_whole(platform):
    async with running(platform) as stage:
        talks = [stage.dm() for _ in range(20)] + [stage.thread() for _ in range(30)]
        stage.chat.faults.real_limits = True
        await asyncio.gather(*(talk.ask(stream(120, 20)) for talk in talks))
        for talk in talks:
            await talk.until(lambda talk=talk: has_all(talk, 120, "w"), "the whole answer", 300)
        await stage.idle()
        assert all(talk.text.split() == words(120) for talk in talks)
        # How soon fifty are acknowledged is the disk's speed. A late one is repeated, as above.
        assert not [one for one in stage.violations() if not one.startswith("late ")]


@pytest.mark.parametrize("platform", PLATFORMS)
async def test_a_message_is_stored_ahead_of_commits_that_no_platform_waits_for(platform):
    async with running(platform) as stage:
        dm, database = stage.dm(), stage.gateway.storage.database
        await dm.turn()
        await stage.idle()

        async def receipts():
            async with database.transaction() as tx:
                return len(await tx.fetch("SELECT 1 FROM receipts"))

        before = await receipts()
        async with database.transaction():
            backlog = asyncio.gather(*(receipts() for _ in range(40)))
            await dm.ask(say("heard"))
            await stage.until(stage.bot.is_hearing, "the message to arrive")
        assert (await backlog)[20:] == [before + 1] * 20
        await dm.sees("heard")
