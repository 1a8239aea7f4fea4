"""What was missed, or is held up on its way, is fetched from the history, once and in order."""

import asyncio

import pytest

from fakes.talk import ask, running
from gateway.chat import sequence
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
    """Said, but not delivered, so that only the history has it. Gives the event."""
    chat = talk.stage.chat
    deliver = chat._deliver

    async def dropped(payload, *, again=False):
        pass

    chat._deliver = dropped
    await talk.ask(say(answer))
    chat._deliver = deliver
    return talk.last


def history_reads(stage):
    return sum(call.method == "conversations.history" for call in stage.chat.calls)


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


@pytest.mark.parametrize("platform", ["slack", "discord"])
async def test_what_a_stranger_said_is_not_obeyed_once_they_are_let_in(platform):
    async with running(platform) as stage:
        thread = stage.thread()
        await ask(thread, say("before"))
        await ask(thread, say("intruded"), by=stage.mallory)
        await stage.restart(env={"GATEWAY_ALLOWED_USERS": "$alice,$mallory"})
        await thread.ask(say("welcome"), by=stage.mallory)
        await thread.sees("welcome")
        assert thread.text.split() == ["before", "welcome"]


async def test_a_reply_that_overtakes_the_mention_is_answered_after_it(database):
    async with running("slack", database=database) as stage:
        thread = stage.thread()
        mention = await unheard(thread, "first")
        await ask(thread, say("second"))
        await asyncio.sleep(2.1)  # Slack's retry comes later still
        await stage.chat.redeliver(mention)
        await thread.sees("second")
        assert thread.text.split() == ["first", "second"]


@pytest.fixture
def patient(monkeypatch):
    """A busy machine must not pass for a slow history."""
    monkeypatch.setattr(sequence, "_PATIENCE", 30)


@pytest.mark.parametrize("place", ["dm", "thread"])
async def test_a_message_does_not_overtake_those_that_a_peer_holds(postgres_url, patient, place):
    async with running("slack", database=postgres_url) as stage:
        talk = getattr(stage, place)()
        await ask(talk, say("before"))
        held = [await unheard(talk, "first"), await unheard(talk, "second")]
        await ask(talk, say("third"))
        for event in reversed(held):
            await stage.chat.redeliver(event)
        await talk.ask(say("after"))
        await talk.sees("after")
        assert talk.text.split() == ["before", "first", "second", "third", "after"]


@pytest.mark.parametrize("fault", ["429", "500"])
async def test_a_failing_history_is_left_alone_and_holds_up_no_message(
    postgres_url, patient, fault
):
    async with running("slack", database=postgres_url) as stage:
        await (dm := stage.dm()).turn()
        stage.chat.faults.inject(fault, 10, "conversations.history")
        for _ in range(3):
            await dm.turn()
        assert history_reads(stage) == 1


async def test_a_gateway_without_peers_reads_no_history_for_a_message():
    async with running("slack") as stage:
        dm = stage.dm()
        for _ in range(3):
            await dm.turn()
        assert history_reads(stage) == 0
