"""Each message is answered once, through repeats, restarts and broken connections."""

import asyncio

import aiohttp

from channels.slack import listener
from fakes.discord import Server
from fakes.slack import FullerSlack
from fakes.talk import (
    BUILD,
    ask,
    command,
    everywhere,
    running,
)
from rig.records import Event
from rig.script import say, script, slow


async def readiness(stage):
    async with aiohttp.request("GET", f"{stage.bot.url}/readyz") as response:
        return response.status, await response.text()


@everywhere
async def test_a_message_that_comes_again_after_a_restart_is_not_answered_again(platform):
    async with running(platform) as stage:
        dm = stage.dm()
        await ask(dm, say("hello"))
        await stage.restart()
        await stage.chat.redeliver(dm.last)
        await ask(dm, say("next"))
        assert dm.text == "hello\nnext"
        assert len(stage.model.requests) == 2


async def test_a_slack_mention_that_comes_as_two_events_is_one_turn():
    async with running("slack", env=BUILD) as stage:
        thread = stage.thread()
        both = stage.chat._said(stage.alice, script(command()), thread.conversation, True, {})
        assert len(both.payloads) == 2
        for payload in both.payloads:
            await stage.chat.redeliver(Event([payload]))
            await stage.idle()
        assert len(stage.model.requests) == len(thread.messages) == 1


async def test_a_slack_preview_or_edit_starts_no_turn():
    async with running("slack") as stage:
        dm, chat = stage.dm(), stage.chat
        await ask(dm, say("See https://example.com"))
        room, ours = dm.conversation.channel, dict(dm.messages[0].raw)
        preview = ours | {"attachments": [{"from_url": "https://example.com", "title": "Example"}]}
        notice = chat.workspace.notice(room, "message_changed", message=preview)
        await chat.redeliver(Event(chat._callbacks(notice)))
        await chat.edit(dm.last, script(say("edited")), dm.conversation)
        await ask(dm, say("next"))
        assert len(stage.model.requests) == len(dm.messages) == 2


async def test_what_discord_got_while_the_gateway_was_down_is_answered_once():
    async with running("discord") as stage:
        talks = stage.dm(), stage.thread()
        for talk in talks:
            await ask(talk, say("before"))
        await stage.stop()
        for talk in talks:
            await talk.ask(say("meanwhile"))
        await stage.start()
        for talk in talks:
            await talk.sees("meanwhile")
        await stage.idle()
        await stage.restart()
        for talk in talks:
            await ask(talk, say("after"))
            assert talk.text == "before\nmeanwhile\nafter"


async def test_a_silent_slack_socket_fails_readiness_and_is_replaced(monkeypatch, caplog):
    slack, when_logged, usual = FullerSlack(), [], listener.HEARTBEAT
    async with running(slack, start=False) as stage:

        def note(record):
            if "went silent" in record.getMessage():
                # This is what /readyz answers with.
                when_logged.append(stage.gateway.chat.channels["slack"].problem)
                listener.HEARTBEAT = usual  # before the next socket opens, which may be slow
            return True

        monkeypatch.setattr(caplog.handler, "filter", note)
        monkeypatch.setattr(listener, "HEARTBEAT", 0.3)
        slack.mute_next_socket()
        starting = asyncio.create_task(stage.start())
        await stage.until(lambda: "went silent" in caplog.text, "the silence to be logged")
        monkeypatch.undo()
        await starting
        await stage.dm().turn()
        assert when_logged == ["the socket went silent"]
        assert len(slack.delivery.sockets) == 1
        assert (await readiness(stage))[0] == 200


@everywhere
async def test_five_mentions_are_answered_in_their_own_threads_without_waiting(platform):
    async with running(platform) as stage:
        slowest, *others = [stage.thread() for _ in range(5)]
        await stage.asked(await slowest.ask(slow(say("late"), 120)))
        for number, thread in enumerate(others):
            await thread.ask(say(f"answer {number}"))
        for number, thread in enumerate(others):
            await thread.sees("answer")
            assert thread.text == f"answer {number}"
        assert not slowest.text


async def test_a_discord_intent_that_is_off_is_named_once_and_slack_goes_on(caplog):
    discord = Server(message_content=False)
    async with running("slack", also=[discord], start=False) as stage:
        await stage.start(without=["discord"])
        await stage.until(lambda: "discord is off" in caplog.text, "Discord to be given up")
        await stage.dm().turn()
        status, text = await readiness(stage)
        assert status == 503
        assert text.startswith("discord: ")
        assert "message content" in text.lower()
        assert caplog.text.count("discord is off") == 1
        assert not discord.gateway.links
