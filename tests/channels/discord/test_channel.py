import time
from dataclasses import replace

import pytest
from aiohttp import web

from channels.discord import channel as module
from fakes.discord import Server, opened
from gateway.chat.port import (
    Button,
    ChannelError,
    Conversation,
    Person,
    Post,
    RateLimited,
    Rejected,
    Unavailable,
    Unreachable,
    Upload,
)
from rig.discord_limits import throttled
from rig.discord_objects import GENERAL
from rig.records import Conversation as Seen
from rig.records import Refusal

SEND = "POST /channels/{channel}/messages"
EDIT = "PATCH /channels/{channel}/messages/{message}"
CARD = Post("Run it?", (Button("Approve", "a:1"),))


@pytest.mark.parametrize(
    ("title", "name"),
    [("Fix\n the  build", "Fix the build"), (" ", "Chat"), ("a" + "🚀" * 99, "a" + "🚀" * 49)],
)
async def test_a_thread_is_named_and_may_be_started_twice(server, channel, host, ana, title, name):
    server.write(ana, "hi")
    where = (await host.next()).conversation
    await channel.start_thread(where, title)
    async with opened(server) as other:
        await other.start_thread(where, "again")
        await other.send(where, Post("Here"), "k")
    assert server.name_of(where.thread) == name
    assert server.text(Seen(GENERAL, where.thread)) == "Here"


async def test_without_a_thread_the_conversation_goes_on_in_replies(server, channel, host, ana):
    server.refuse_threads()
    server.write(ana, "hi")
    where, room = (await host.next()).conversation, Seen(GENERAL)
    await channel.start_thread(where, "hi")
    card = await channel.send(where, CARD, "k1")
    await server.click(ana, "Approve", room)
    assert (await host.next()).conversation == where
    server.write(ana, "more", reply_to=server.messages(room)[0].id)
    reply = await host.next()
    assert (reply.conversation, reply.opens_thread, reply.to_bot) == (where, False, True)
    assert server.faulty() == []

    async with opened(server) as restarted:
        await restarted.edit(where, card, Post("Approved"))
        await restarted.send(where, Post("Done"), "k2")
    assert server.text(room) == "Approved\nDone"


async def test_a_deleted_thread_does_not_spill_into_its_channel(server, channel, thread):
    server.remove(thread[0])
    async with opened(server) as other:
        for sender in (channel, other):
            with pytest.raises(Unreachable):
                await sender.send(thread[1], Post("Done"), "k")
    assert server.messages(Seen(GENERAL)) == []


async def test_a_card_in_an_archived_thread_is_settled_unless_it_is_locked(server, channel, thread):
    seen, where = thread
    card = await channel.send(where, CARD, "k")
    server.archive(seen)
    await channel.edit(where, card, Post("Expired"))
    assert (server.text(seen), server.button(seen, "Approve")) == ("Expired", None)
    server.archive(seen, locked=True)
    with pytest.raises(Unreachable):
        await channel.edit(where, card, Post("Again"))


@pytest.mark.parametrize("plain", [False, True])
async def test_only_the_person_to_notify_is_pinged(server, channel, ana, thread, plain):
    text = f"@everyone @here <@&{server.bot_role}> <@{server.user('ben').id}>"
    post = Post(text, notify=Person(ana.id), plain=plain)
    sent = await channel.send(thread[1], post, "k")
    await channel.edit(thread[1], sent, replace(post, text=text + "!"))
    [shown] = server.messages(thread[0])
    assert [user["id"] for user in shown.raw["mentions"]] == [ana.id]
    assert server.faulty() == []


async def test_the_fullest_post_is_accepted(server, channel, thread):
    buttons = tuple(Button("b" * 75, f"{number:064}") for number in range(25))
    post = Post("x" * channel.limits.text, buttons, notify=Person("9" * 20))
    await channel.send(thread[1], post, "k" * 25)
    assert len(server.messages(thread[0])[0].buttons) == 25


async def test_a_key_posts_once_and_shows_its_latest_text(server, channel, thread):
    first = await channel.send(thread[1], Post("Half"), "k")
    assert await channel.send(thread[1], Post("Half and the rest"), "k") == first
    assert server.text(thread[0]) == "Half and the rest"


async def test_a_post_is_found_after_its_nonce_is_forgotten(channel, thread, monkeypatch):
    monkeypatch.setattr(module, "_NONCE_SECONDS", -60)  # also for a `since` in the future
    where, since = thread[1], time.time() - 0.01
    sent = await channel.send(where, CARD, "k")
    assert await channel.find(where, CARD, "k", since) == sent
    assert await channel.find(where, CARD, "later", time.time() + 1) is None
    other = replace(CARD, buttons=(Button("Approve", "a:2"),))
    assert await channel.find(where, other, "other", since) is None


async def test_edits_that_use_up_their_limit_hold_back_no_card(server, channel, thread):
    seen, where = thread
    server.faults.real_limits = True
    sent = await channel.send(where, Post("0"), "k1")
    for number in range(5):
        await channel.edit(where, sent, Post(f"step {number}"))
    with pytest.raises(RateLimited) as limit:
        await channel.edit(where, sent, Post("one too many"))
    await channel.send(where, CARD, "k2")
    assert 0 < limit.value.retry_after <= 5.01
    assert server.button(seen, "Approve") and server.violations == []


async def test_the_global_limit_stops_calls_to_every_channel(server, channel, thread):
    server._throttled = lambda _: throttled(20, "global")
    server.faults.inject("429")
    for where in (thread[1], replace(thread[1], thread="")):
        with pytest.raises(RateLimited) as limit:
            await channel.send(where, Post("Hi"), "k")
        assert 10 < limit.value.retry_after <= 20
    assert len(server.made(SEND)) == 1


async def test_a_files_name_cannot_break_the_request(server, channel, thread):
    await channel.upload(thread[1], Upload('a"\r\nb.txt', b"data", "text/plain"), "k")
    assert server.messages(thread[0])[0].files == {"a_b.txt": b"data"}


@pytest.fixture
async def file(server, host, ana):
    await server.say(ana, "see", server.dm(ana), files={"a.txt": b"one", "b.txt": b"two"})
    return (await host.next()).attachments[1]


async def test_an_expired_link_is_renewed(server, channel, file):
    server.expire_urls()
    assert await channel.download(file, 10) == b"two"


async def test_a_file_that_understates_its_size_is_refused(channel, file):
    with pytest.raises(Rejected, match="larger"):
        await channel.download(replace(file, size=0), 2)


async def test_no_file_is_fetched_from_another_host(server, channel, file):
    async with Server() as stranger:
        with pytest.raises(Rejected, match="own hosts"):
            await channel.download(replace(file, ref=f"{stranger.url}/api/v10/gateway"), 100)
        assert stranger.calls == []


async def test_a_bot_that_may_not_attach_files_can_still_post(server, channel, thread, monkeypatch):
    def refuse(*_):
        raise Refusal("Missing Permissions", 403, "benign", 50013)

    monkeypatch.setattr(server._guild, "keep", refuse)
    with pytest.raises(Rejected) as refusal:
        await channel.upload(thread[1], Upload("message.md", b"A long plan", "text/plain"), "k1")
    assert not isinstance(refusal.value, Unreachable)  # which would give up the card as well
    await channel.send(thread[1], CARD, "k2")


async def test_a_post_is_known_although_discord_has_cleaned_its_text(
    server, channel, thread, monkeypatch
):
    def cleaned(message, params, allowed, post=server._guild.post):
        content = params["content"].replace("\u202e", "").replace("\t", "    ")
        return post(message, params | {"content": content}, allowed)

    monkeypatch.setattr(server._guild, "post", cleaned)
    monkeypatch.setattr(module, "_NONCE_SECONDS", 0)
    post, since = Post("```\na\tb\u202e\n```"), time.time() - 1
    sent = await channel.send(thread[1], post, "k")
    assert server.made(EDIT) == []
    assert await channel.find(thread[1], post, "k", since) == sent


async def test_a_post_that_arrived_is_not_reported_as_failed(server, channel, thread):
    first = await channel.send(thread[1], Post("Half"), "k")
    server.faults.inject("429", method="PATCH /channels")
    assert await channel.send(thread[1], Post("Half and the rest"), "k") == first


@pytest.mark.parametrize(
    ("status", "kind"), [(403, Unavailable), (404, Unavailable), (413, Rejected)]
)
async def test_a_proxys_error_page_gives_up_no_post(server, channel, thread, status, kind):
    server._refused = lambda _: web.Response(status=status, text="<h1>No</h1>")
    server.forbid(thread[0])
    with pytest.raises(kind):
        await channel.send(thread[1], CARD, "k")


async def test_a_look_up_gives_the_roles_of_this_moment_without_a_connection(server, ana):
    asker, where = Person(ana.id, "Ana", ("role:7",)), Conversation("discord", GENERAL, "1")
    async with opened(server) as channel:
        server.set_roles(ana, "8")
        assert await channel.look_up(asker, where, []) == Person(ana.id, "ana", ("role:8",))
        direct = Conversation("discord", server.dm(ana).channel, direct=True)
        assert await channel.look_up(asker, direct, []) == Person(ana.id, "Ana")
        server.faults.inject("500", 1, "members")
        with pytest.raises(ChannelError):
            await channel.look_up(asker, where, [])
        server.expel(ana)
        assert await channel.look_up(asker, where, []) == Person(ana.id, "Ana", outsider=True)
