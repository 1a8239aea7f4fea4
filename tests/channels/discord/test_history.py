from dataclasses import replace

from fakes.discord import opened, running
from gateway.chat.port import Conversation, Post
from rig.discord_objects import GENERAL


async def test_catching_up_pages_and_gives_what_listening_gave(
    server, channel, host, ana, thread, everyone_has_role_7
):
    where = thread[1]
    await channel.send(where, Post("Ours"), "k")
    for number in range(205):
        server.write(ana, str(number), where.thread)
    live = [await host.next() for _ in range(205)]
    async with opened(server) as other:
        assert [message async for message in other.missed(where, where.thread)] == live
    assert live[0].author.groups == ("role:7",)
    assert len(server.made("GET /guilds/{guild}/members/{user}")) == 1


async def test_a_role_mention_made_while_down_counts(server, ana):
    seen = server.topic()
    server.write(ana, f"<@&{server.bot_role}> hi", seen.thread)
    async with running(server) as (channel, _):
        where = Conversation("discord", GENERAL, seen.thread)
        [message] = [message async for message in channel.missed(where, seen.thread)]
    assert (message.to_bot, message.text) == (True, "hi")


async def test_a_direct_chat_is_caught_up_through_a_rate_limit(server, channel, host, ana):
    for text in ("one", "two"):
        await server.say(ana, text, server.dm(ana))
    one, two = await host.next(), await host.next()
    server.faults.inject("429", method="GET /channels")
    assert [message async for message in channel.missed(one.conversation, one.id)] == [two]


async def test_a_thread_that_was_never_made_has_missed_nothing(server, channel, host, ana):
    server.write(ana, "hi")
    message = await host.next()
    assert [m async for m in channel.missed(message.conversation, message.id)] == []
    assert await channel.earlier(message.conversation, message.id, 5) == []


async def test_background_is_the_opening_and_the_latest_replies(server, channel, host, ana):
    seen = server.topic()
    for number in range(120):
        server.write(ana, str(number), seen.thread)
    opening, *replies, last = [await host.next() for _ in range(121)]
    found = await channel.earlier(last.conversation, last.id, 110)
    assert found == [replace(opening, opens_thread=True), *replies[-110:]]


async def test_the_author_of_a_quoted_message_has_their_roles(
    server, channel, host, ana, thread, everyone_has_role_7
):
    where, ben = thread[1], server.user("ben")
    first = server.write(ben, "the build is red", where.thread)
    server.write(ana, f"<@{server.bot_id}> why?", where.thread, reply_to=first["id"])
    server.write(ben, "since Monday", where.thread, reply_to=first["id"])
    _, *replies = [await host.next() for _ in range(3)]
    assert [reply.quoted.author.groups for reply in replies] == [("role:7",)] * 2
    assert [message async for message in channel.missed(where, first["id"])] == replies
