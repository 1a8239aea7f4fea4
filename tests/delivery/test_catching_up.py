"""What was said while the connection was down is fetched, once and in order."""

import asyncio

import pytest

from fakes.talk import ask, running
from rig.script import say


def hold_history(link, fetched, go_on):
    """The first fetch takes its messages, and hands them over only after `go_on`."""
    real = link.history.missed

    async def missed(where, after):
        messages = [message async for message in real(where, after)]
        fetched.set()
        await go_on.wait()
        for message in messages:
            yield message

    link.history.missed = missed


async def unheard(talk, answer):
    """Said while no events flow, so that only the history has it."""
    chat = talk.stage.chat
    deliver = chat._deliver

    async def dropped(payload, *, again=False):
        pass

    chat._deliver = dropped
    await talk.ask(say(answer))
    chat._deliver = deliver


def catch_host(hosts):
    def prepare(gateway):
        [link] = gateway.hub.links.values()
        listen = link.channel.listen
        link.channel.listen = lambda host: hosts.append(host) or listen(host)

    return prepare


@pytest.mark.parametrize("platform", ["slack", "discord"])
async def test_a_new_message_waits_for_those_that_were_missed(platform):
    async with running(platform) as stage:
        dm = stage.dm()
        await ask(dm, say("before"))
        await unheard(dm, "missed")
        await stage.restart()
        await dm.ask(say("new"))
        await dm.sees("new")
        await stage.idle()
        assert dm.text.split() == ["before", "missed", "new"]


@pytest.mark.parametrize("platform", ["slack", "discord"])
async def test_a_second_gap_during_the_catching_up_is_filled_too(platform):
    hosts, fetched, go_on = [], asyncio.Event(), asyncio.Event()
    async with running(platform, prepare=catch_host(hosts)) as stage:
        dm = stage.dm()
        await ask(dm, say("before"))
        hold_history(stage.hub.links[platform], fetched, go_on)
        await unheard(dm, "first")
        await hosts[-1].connected()
        await fetched.wait()
        await unheard(dm, "second")
        await hosts[-1].connected()
        go_on.set()
        await dm.sees("second", 10)
        assert dm.text.split() == ["before", "first", "second"]
