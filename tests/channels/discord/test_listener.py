import asyncio
import logging

import pytest

from channels.discord import listener
from fakes.discord import Server, opened, running
from fakes.host import until
from gateway.chat.port import Conversation, Misconfigured, Post, Unavailable
from gateway.testing import RecordingHost


async def test_a_missing_intent_names_the_switch_and_is_tried_once():
    async with Server(message_content=False) as server, opened(server) as channel:
        with pytest.raises(Misconfigured, match="Message Content Intent"):
            await channel.listen(RecordingHost())
        assert len(server.made("IDENTIFY")) == 1


async def test_a_token_reset_while_listening_ends_it(server):
    async with opened(server) as channel:
        host = RecordingHost()
        task = asyncio.create_task(channel.listen(host))
        await host.online.wait()
        server.gateway.drop(4004)
        with pytest.raises(Misconfigured, match="DISCORD_BOT_TOKEN"):
            await task


async def test_a_gateway_that_is_not_there_is_tried_later(server):
    env = server.env()
    server.env = lambda: env | {"DISCORD_GATEWAY_URL": f"ws://127.0.0.1:{server.port}/nothing"}
    async with opened(server) as channel:
        with pytest.raises(Unavailable):
            await channel.listen(RecordingHost())


@pytest.mark.parametrize("trouble", ["drop", "reconnect"])
async def test_a_broken_connection_resumes_with_what_it_missed(server, host, ana, trouble):
    getattr(server.gateway, trouble)()
    await server.say(ana, "meanwhile", server.dm(ana))
    assert (await host.next()).text == "meanwhile"
    assert (host.connections, len(host.disconnections), server.gateway.identifies) == (2, 1, 1)


async def test_no_message_passes_until_each_new_session_is_announced(server, ana, monkeypatch):
    monkeypatch.setattr(listener, "_IDENTIFY_SECONDS", 0)
    held = []

    class Slow(RecordingHost):
        async def connected(self):
            await server.say(ana, "early", server.dm(ana))
            await asyncio.sleep(0.05)
            held.append(len(self.received))
            await super().connected()

    async with running(server, Slow()) as (_, host):
        await host.next()
        server.gateway.invalidate()
        await host.next()
    assert (held, server.gateway.identifies) == ([0, 1], 2)


async def test_what_cannot_be_stored_is_repeated_in_order(server, host, ana):
    host.fail = 1
    for text in ("one", "two"):
        await server.say(ana, text, server.dm(ana))
    await until(lambda: host.refused)
    ben = server.user("ben")
    await server.say(ben, "other", server.dm(ben))
    texts = [(await host.next()).text for _ in range(3)]
    assert [text for text in texts if text != "other"] == ["one", "two"]


async def test_a_reply_in_a_thread_waits_for_the_message_that_opened_it(server, host, ana):
    host.fail, seen = 2, server.thread()
    for text in ("one", "two"):
        await server.say(ana, text, seen)
    assert [(await host.next()).text for _ in range(2)] == ["one", "two"]


async def test_debug_logs_hold_neither_text_nor_token(server, ana, caplog):
    caplog.set_level(logging.DEBUG)
    async with running(server) as (channel, host):
        await server.say(ana, "maple", server.dm(ana))
        await channel.send((await host.next()).conversation, Post("maple"), "k")
    assert "maple" not in caplog.text and server.token not in caplog.text


async def test_opening_again_keeps_the_channel_usable(server, channel, ana):
    await channel.open()
    seen = server.dm(ana)
    await channel.send(Conversation("discord", seen.channel, direct=True), Post("Still"), "k")
    assert server.text(seen) == "Still"
