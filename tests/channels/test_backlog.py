"""A message that would begin a conversation is found in the history when no event brought it."""

import asyncio
import contextlib

import pytest

from fakes.discord import Server
from fakes.gateway import running
from fakes.slack import FullerSlack
from fakes.talk import ask
from gateway.chat.inbound import backlog, ordering
from rig.script import say
from rig.talk import Talk

TRANSPORTS = ["discord", "slack", "slack-http"]


@contextlib.contextmanager
def no_events(stage):
    """What people write meanwhile is only in the history, as after Slack's last retry."""

    async def dropped(payload, *, again=False):
        pass

    stage.chat._deliver = dropped
    yield
    del stage.chat._deliver


@contextlib.asynccontextmanager
async def down(stage, **changes):
    await stage.stop()
    with no_events(stage):
        yield
    await stage.restart(**changes)


async def searched(stage):
    """Restart, and return once a whole search has ended and its findings are answered."""

    async def heard_until():
        return (await stage.rows("SELECT heard_until FROM listening"))[0]["heard_until"]

    before = await heard_until()
    await stage.restart()
    while await heard_until() == before:
        await asyncio.sleep(0.02)
    await stage.idle()


def few_people(platform, **options):
    return running(platform, env={"GATEWAY_ALLOWED_USERS": "$alice,$carol"}, **options)


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("channels.discord.backlog._PAUSE", 0)


def direct(stage, user):
    return Talk(stage, user, stage.chat.dm(user))


@pytest.mark.parametrize("platform", TRANSPORTS)
async def test_what_was_written_while_down_is_answered_once_and_in_order(platform):
    async with running(platform) as stage:
        old = Talk(stage, stage.alice, stage.chat.topic())
        async with down(stage):
            thread, dm, chatter = stage.thread(), stage.dm(), stage.thread()
            await old.ask(say("before the call"), mention=False)
            for talk in (thread, dm, old):
                await talk.ask(say("first"), mention=talk is not dm)
                await talk.ask(say("second"), mention=False)
            await chatter.ask(say("unasked"), mention=False)
        for talk in (thread, dm, old):
            await talk.sees("second")
        await searched(stage)
        assert [talk.text.split() for talk in (thread, dm, old)] == [["first", "second"]] * 3
        assert not chatter.text and not stage.violations()


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["discord", "slack"])
async def test_what_was_written_before_the_first_start_is_never_answered(platform):
    async with running(platform, start=False) as stage:
        with no_events(stage):
            await stage.thread().ask(say("old"))
            await stage.dm().ask(say("old"))
        await stage.start()
        await searched(stage)
        assert not stage.model.requests


@pytest.mark.parametrize("platform", ["discord", "slack"])
async def test_a_break_in_the_connection_loses_no_mention(platform):
    async with running(platform) as stage:
        await asyncio.sleep(0.002)  # Discord's ids round down, perhaps to before the first start
        with no_events(stage):
            await (thread := stage.thread()).ask(say("found"))
        if platform == "discord":
            stage.chat.gateway.drop()
        else:
            await stage.chat.delivery.sockets[0].close()
        await thread.sees("found")


@pytest.mark.slow
async def test_over_http_a_break_that_nobody_noticed_loses_nothing(monkeypatch):
    for name in ("_POLL_EVERY", "_POLL_PAUSE_PER_READ"):
        monkeypatch.setattr(backlog, name, 0.1)
    async with running("slack-http") as stage:
        await ask(known := stage.thread(), say("before"))
        with no_events(stage):
            await known.ask(say("missed"), mention=False)
            await (new := stage.thread()).ask(say("found"))
        await known.ask(say("live"), mention=True)
        await new.sees("found")
        await known.sees("missed")
        await searched(stage)
        assert sorted(known.text.split()) == ["before", "live", "missed"]


@pytest.mark.parametrize("platform", ["discord", "slack"])
async def test_a_stranger_s_mention_is_not_obeyed_once_they_are_let_in(platform):
    async with running(platform) as stage:
        await ask(stage.thread(), say("intruded"), by=stage.mallory)
        await ask(direct(stage, stage.mallory), say("intruded"))
        await stage.restart(env={"GATEWAY_ALLOWED_USERS": "$mallory"})
        await searched(stage)
        assert not stage.model.requests


async def test_a_live_message_does_not_overtake_the_first_of_its_conversation(monkeypatch):
    monkeypatch.setattr(ordering, "_HISTORY_TIMEOUT", 30)  # a busy machine is no slow history
    slack = FullerSlack()
    async with running(slack) as stage:
        async with down(stage):
            await (dm := stage.dm()).ask(say("first"))
            slack.faults.inject("500", 99, "users.conversations")
        await dm.ask(say("second"))
        await dm.sees("second")
        assert dm.text.split() == ["first", "second"]


async def test_a_search_that_a_stop_cut_short_is_made_again():
    async with running("slack") as stage:
        async with down(stage):
            await (thread := stage.thread()).ask(say("found"))
            stage.chat.faults.inject("500", 99, "conversations.history")
        await stage.until(lambda: stage.chat.faults.fired, "the search to fail")
        await stage.stop()
        stage.chat.faults.clear()
        await stage.start()
        await thread.sees("found")


async def test_an_app_that_may_not_list_its_rooms_searches_those_it_knows():
    slack = FullerSlack()
    slack.refuse("users.conversations", "missing_scope")
    async with few_people(slack) as stage:
        await stage.thread().turn()
        async with down(stage):
            talks = [stage.thread(), direct(stage, stage.carol)]
            for talk in talks:
                await talk.ask(say("found"))
        for talk in talks:
            await talk.sees("found")


async def test_a_mention_in_a_thread_that_was_archived_since_is_found():
    async with few_people(Server()) as stage:
        async with down(stage):
            topic = Talk(stage, stage.alice, stage.chat.topic())
            await topic.ask(say("found"), mention=True)
            stage.chat.archive(topic.conversation)
        await topic.sees("found")


async def test_quiet_discord_channels_are_not_read():
    async with few_people(Server()) as stage:
        for _ in range(5):
            stage.chat.group()
        await searched(stage)
        assert not stage.chat.made("GET /channels/{channel}/messages")


@pytest.mark.parametrize("platform", ["discord", "slack"])
async def test_a_reply_in_a_thread_that_was_idle_for_months_is_found(platform):
    async with few_people(platform) as stage:
        await ask(thread := stage.thread(), say("before"))
        await stage.rows("UPDATE conversations SET active_at = 0 RETURNING 1")
        async with down(stage):
            await thread.ask(say("found"), mention=False)
        await thread.sees("found")


async def test_the_search_works_on_each_database(database):
    async with few_people("slack", database=database) as stage:
        await stage.thread().turn()
        async with down(stage):
            await (thread := stage.thread()).ask(say("found"))
        await thread.sees("found")


async def test_a_paired_person_s_first_direct_message_on_discord_is_found():
    async with few_people("discord") as stage:
        person = stage.id(stage.mallory)
        await stage.rows("INSERT INTO members VALUES (?, 'm', 0, 0) RETURNING 1", person)
        async with down(stage):
            await (dm := direct(stage, stage.mallory)).ask(say("found"))
        await dm.sees("found")
