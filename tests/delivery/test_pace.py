"""Many answers stream at once under the platforms' real rate limits."""

import asyncio

import pytest

from fakes.gateway import PLATFORMS, running
from rig.scenarios.steps import has_all
from rig.script import stream, words

pytestmark = [pytest.mark.slow, pytest.mark.deadlines]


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
        assert not stage.violations()
