"""What was missed, or is held up on its way, is fetched from the history, once and in order."""

import asyncio
from dataclasses import replace

import pytest

from fakes.talk import ask, running
from gateway.chat.inbound import messages, ordering
from gateway.chat.port import RateLimited
from gateway.storage import StorageError
from rig.script import say, script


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


async def held_back(talk, host, *answers):
    """Slack has its acknowledgement of each, and the gateway has seen none. Gives the messages."""
    receive, messages = host.receive, []

    async def keep(message):
        messages.append(message)

    host.receive = keep
    for count, answer in enumerate(answers, 1):
        await talk.ask(say(answer))
        await talk.until(lambda n=count: len({one.id for one in messages}) == n, "the message")
    await talk.stage.heard()
    host.receive = receive
    return list({message.id: message for message in messages}.values())


async def refused(stage, host, messages):
    """Deliver them while the database is away."""

    async def away(*_):
        raise StorageError("the database is away")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stage.gateway.chat.access, "speaker", away)
        for message in messages:
            with pytest.raises(StorageError):
                await host.receive(message)


def history_reads(stage):
    return sum(call.method == "conversations.history" for call in stage.chat.calls)


def catch_host(hosts):
    def prepare(gateway):
        [link] = gateway.chat.channels.values()
        listen = link.channel.listen
        link.channel.listen = lambda host: hosts.append(host) or listen(host)

    return prepare


@pytest.mark.parametrize("platform", ["slack", "discord"])
async def test_a_new_message_waits_for_those_that_were_missed(platform, patient):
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
        hold_history(stage.gateway.chat.channels[platform], fetched, go_on)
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


@pytest.mark.slow
async def test_a_reply_that_overtakes_the_mention_is_answered_after_it(database, monkeypatch):
    monkeypatch.setattr(ordering, "_LATE", 600)  # however soon the mention follows
    async with running("slack", database=database) as stage:
        thread = stage.thread()
        mention = await unheard(thread, "first")
        await ask(thread, say("second"))
        await stage.chat.redeliver(mention)
        await thread.sees("second")
        assert thread.text.split() == ["first", "second"]


@pytest.fixture
def patient(monkeypatch):
    """A busy machine must not pass for a slow history."""
    monkeypatch.setattr(ordering, "_HISTORY_TIMEOUT", 30)


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
async def test_a_pile_of_copies_reads_the_history_once(postgres_url, patient):
    hosts = []
    async with running("slack", database=postgres_url, prepare=catch_host(hosts)) as stage:
        await ask(dm := stage.dm(), say("before"))
        messages = await held_back(dm, hosts[-1], "first", "second")
        reads = history_reads(stage)

        await asyncio.gather(*map(hosts[-1].receive, [messages[-1], *messages * 5]))

        await dm.sees("second")
        await stage.idle()
        assert dm.text.split() == ["before", "first", "second"]
        assert history_reads(stage) == reads + 1


async def test_a_gateway_without_peers_reads_no_history_for_a_message():
    async with running("slack") as stage:
        dm = stage.dm()
        for _ in range(3):
            await dm.turn()
        assert history_reads(stage) == 0


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["slack", "discord"])
async def test_a_history_that_hangs_holds_up_no_new_message(platform):
    hosts, fetched, go_on = [], asyncio.Event(), asyncio.Event()
    async with running(platform, prepare=catch_host(hosts)) as stage:
        dm = stage.dm()
        await ask(dm, say("before"))
        hold_history(stage.gateway.chat.channels[platform], fetched, go_on)
        await unheard(dm, "missed")
        await hosts[-1].connected()
        await fetched.wait()
        await dm.ask(say("new"))
        await dm.sees("new")
        go_on.set()
        await dm.sees("missed")
        await stage.idle()
        assert dm.text.split() == ["before", "new", "missed"]


@pytest.mark.slow
async def test_a_history_that_hangs_holds_up_no_other_conversation():
    hosts = []
    async with running("discord", prepare=catch_host(hosts)) as stage:
        stuck, older = stage.thread(), stage.thread()
        for thread in (older, stuck):  # the newest is read first
            await ask(thread, say("before"))
        link = stage.gateway.chat.channels["discord"]
        real = link.history.missed

        async def missed(where, after):
            if where.thread == stuck.conversation.thread:
                await asyncio.Event().wait()
            async for message in real(where, after):
                yield message

        link.history.missed = missed
        await unheard(older, "missed")
        await hosts[-1].connected()

        await older.sees("missed")


async def test_a_backlog_that_is_slow_to_store_is_not_overtaken(monkeypatch):
    hosts, fetched = [], asyncio.Event()
    async with running("slack", prepare=catch_host(hosts)) as stage:
        dm, link = stage.dm(), stage.gateway.chat.channels["slack"]
        [first] = await held_back(dm, hosts[-1], "before")
        await hosts[-1].receive(first)
        *backlog, new = await held_back(dm, hosts[-1], "one", "two", "new")
        identify = link.directory.identify

        async def missed(where, after):
            if not fetched.is_set():  # the background has yet to get anywhere
                fetched.set()
                raise RateLimited(600)
            for message in backlog:
                yield message

        async def slowly(*arguments):
            await asyncio.sleep(0.1)
            return await identify(*arguments)

        monkeypatch.setattr(ordering, "_HISTORY_TIMEOUT", 0.05)
        link.history.missed, link.directory.identify = missed, slowly
        await hosts[-1].connected()
        await fetched.wait()
        await hosts[-1].receive(new)
        await dm.sees("new")
        assert dm.text.split() == ["before", "one", "two", "new"]


async def broken(request):
    raise RuntimeError("a fault in a command")


@pytest.mark.slow
@pytest.mark.parametrize("found_by", ["catching up", "looking back"])
async def test_a_missed_message_that_cannot_be_handled_blocks_no_other(request, patient, found_by):
    hosts = []
    database = request.getfixturevalue("postgres_url") if found_by == "looking back" else None
    async with running("slack", database=database, prepare=catch_host(hosts)) as stage:
        dm = stage.dm()
        await ask(dm, say("before"))
        stage.gateway.chat.commands["status"] = broken
        stage.chat.workspace.store(
            dm.conversation.channel, "", {"user": dm.user.id, "text": "/status"}
        )
        await unheard(dm, "missed")
        if found_by == "catching up":
            await hosts[-1].connected()
        await dm.ask(say("new"))
        await dm.sees("new")
        assert dm.text.split() == ["before", "missed", "new"]


async def test_a_history_that_cannot_be_read_blocks_no_new_message():
    hosts = []
    async with running("slack", prepare=catch_host(hosts)) as stage:
        await (dm := stage.dm()).turn()

        async def missed(where, after):
            raise KeyError("messages")
            yield

        stage.gateway.chat.channels["slack"].history.missed = missed
        await hosts[-1].connected()
        await dm.turn()


@pytest.mark.slow
async def test_what_slack_gave_up_on_while_the_database_was_away_is_answered(database):
    hosts = []
    async with running("slack", database=database, prepare=catch_host(hosts)) as stage:
        thread = stage.thread()
        await refused(stage, hosts[-1], await held_back(thread, hosts[-1], "first", "second"))
        await thread.sees("second")
        assert thread.text.split() == ["first", "second"]


@pytest.mark.slow
async def test_messages_that_were_not_stored_keep_the_order_of_sending(database, patient):
    hosts = []
    async with running("slack", database=database, prepare=catch_host(hosts)) as stage:
        dm = stage.dm()
        await ask(dm, say("before"))
        first, second, third = await held_back(dm, hosts[-1], "first", "second", "third")
        await refused(stage, hosts[-1], [second, first])
        await hosts[-1].receive(third)
        await dm.sees("third")
        assert dm.text.split() == ["before", "first", "second", "third"]


async def test_a_backlog_is_no_flood_if_it_was_written_slowly():
    async with running("slack", toml="[limits]\nmessages_per_minute = 2") as stage:
        await ask(dm := stage.dm(), say("before"))
        await stage.stop()
        for number in range(5):
            ts = f"{float(dm.last.id) + 45 * (number + 1):.6f}"
            said = {"user": dm.user.id, "text": script(say(f"m{number}")), "ts": ts}
            stage.chat.workspace.history[dm.conversation.channel][ts] = said
        await stage.start()
        await dm.sees("m4")
        assert dm.text.split() == ["before", "m0", "m1", "m2", "m3", "m4"]


async def test_what_a_hook_refused_is_not_obeyed_once_the_hook_relents():
    async with running("slack") as stage:
        await ask(dm := stage.dm(), say("before"))
        sessions = stage.gateway.chat.sessions
        sessions._hooks = replace(sessions._hooks, resolve_session=lambda *_: None)
        await ask(dm, say("refused"))
        await stage.restart()
        await dm.ask(say("after"))
        await dm.sees("after")
        assert dm.text.split() == ["before", "after"]


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["telegram", "discord"])
async def test_a_message_that_always_fails_is_given_up_and_the_next_answered(platform, monkeypatch):
    accept = messages.Messages.accept

    async def faulty(self, request, message, binding):
        if message.text == "poison":
            raise RuntimeError
        await accept(self, request, message, binding)

    monkeypatch.setattr(messages.Messages, "accept", faulty)
    async with running(platform) as stage:
        await (dm := stage.dm()).say("poison")
        await dm.ask(say("next"))
        await dm.sees("next")
        assert dm.text.count("nothing happened") == 1
