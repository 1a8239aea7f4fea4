import pytest

from fakes.discord import VOICE, running
from gateway.chat.port import Conversation, Post
from rig.discord_objects import GENERAL, GUILD, person
from rig.records import Conversation as Seen


async def test_a_channel_message_belongs_to_the_thread_under_it(server, host, ana):
    written = server.write(ana, f"<@{server.bot_id}> hi")
    message = await host.next()
    assert message.conversation == Conversation("discord", GENERAL, written["id"])
    assert (message.opens_thread, message.space, message.text) == (True, GUILD, "hi")


async def test_the_bots_own_role_is_a_mention_and_other_roles_are_not(server, host, ana):
    server.write(ana, f"<@&{server.bot_role}> hi")
    server.write(ana, "<@&123456789012345678> hi")
    own, other = await host.next(), await host.next()
    assert (own.to_bot, own.to_others, own.text) == (True, False, "hi")
    assert (other.to_bot, other.to_others) == (False, True)


async def test_words_for_another_person_are_marked_and_readable(server, host, ana):
    ben = server.user("ben")
    first = server.write(ben, f"<@{ana.id}> can you check? <:eyes:123>")
    server.write(ana, "yes", reply_to=first["id"])
    server.write(ben, "and this", reply_to=first["id"])
    mention, reply, afterthought = [await host.next() for _ in range(3)]
    assert (mention.text, mention.to_others) == ("@ana can you check? :eyes:", True)
    assert (reply.to_others, reply.quoted.text) == (True, mention.text)
    assert not afterthought.to_others


async def test_a_reply_to_the_bot_is_for_the_bot(server, channel, host, ana, thread):
    posted = await channel.send(thread[1], Post("Done"), "k")
    server.write(ana, "thanks", thread[1].thread, reply_to=posted)
    reply = await host.next()
    assert (reply.conversation, reply.to_bot, reply.quoted.own) == (thread[1], True, True)


URL = "https://example.com/7"
ALERT = {"type": "rich", "title": "Disk", "fields": [{"name": "Host", "value": "db1"}]}


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"sticker_items": [{"name": "wave"}]}, "[sticker: wave]"),
        ({"poll": {"question": {"text": "Lunch?"}}}, "[poll: Lunch?]"),
        ({"message_snapshots": [{"message": {"content": "look"}}]}, "[forwarded]\nlook"),
        ({"embeds": [ALERT, {"type": "link", "title": "A preview"}]}, "Disk\nHost: db1"),
        ({"message_snapshots": [{"message": {"embeds": [ALERT]}}]}, "[forwarded]\nDisk\nHost: db1"),
        ({"components": [{"type": 17, "components": [{"type": 10, "content": "Down"}]}]}, "Down"),
        (
            {"poll": {"question": {"text": "Ship?"}, "answers": [{"poll_media": {"text": "No"}}]}},
            "[poll: Ship?]\n- No",
        ),
        (
            {
                "embeds": [
                    {
                        "title": "Run",
                        "url": URL,
                        "author": {"name": "CI"},
                        "footer": {"text": "<t:0:R>"},
                    }
                ]
            },
            f"CI\nRun ({URL})\n1970-01-01 00:00:00 UTC",
        ),
        ({"embeds": [{"image": {"url": URL}}]}, f"[picture: {URL}]"),
        (
            {"components": [{"type": 9, "accessory": {"type": 2, "label": "Logs", "url": URL}}]},
            f"[button: Logs ({URL})]",
        ),
        (
            {"components": [{"type": 3, "placeholder": "Mute for", "options": [{"label": "1 h"}]}]},
            "[menu: Mute for, 1 h]",
        ),
        ({"components": [{"type": 12, "items": [{"media": {"url": URL}}]}]}, f"[picture: {URL}]"),
    ],
)
async def test_a_message_without_words_is_described(server, host, ana, fields, text):
    server.write(ana, "", author=person(ana) | {"bot": "embeds" in fields}, **fields)
    assert (await host.next()).text == text


async def test_notices_and_unreadable_events_do_not_block_what_follows(server, host, ana, thread):
    place = thread[1].thread
    server.write(ana, "pinned", place, type=6)
    server.write(ana, "x", place, attachments=[{}])
    for event in ("MESSAGE_CREATE", "INTERACTION_CREATE", "THREAD_CREATE"):
        server.gateway.dispatch(event, {"guild_id": GUILD})
    server.write(ana, "beep", place, author=person(ana) | {"bot": True})
    message = await host.next()
    assert (message.text, message.author.is_bot) == ("beep", True)


async def test_an_archived_thread_is_the_same_conversation_after_a_restart(server, ana):
    seen = server.topic()
    server.archive(seen)
    async with running(server) as (_, host):
        server._guild.update_thread = lambda *_, **__: None  # the message comes first
        server.faults.inject("500", method="GET /channels")
        for text in ("one", "two"):
            server.write(ana, text, seen.thread)
        one, two = await host.next(), await host.next()
    assert (one.text, two.text) == ("one", "two")
    assert one.conversation == two.conversation == Conversation("discord", GENERAL, seen.thread)


async def test_a_forum_post_is_a_thread_that_holds_its_own_opening(server, channel, host, ana):
    post = server.forum_post(ana, "It broke")
    server.write(ana, "help", post.thread)
    first, second = await host.next(), await host.next()
    where = Conversation("discord", post.channel, post.thread)
    assert (first.conversation, second.conversation, first.opens_thread) == (where, where, False)
    assert await channel.earlier(where, first.id, 5) == []
    [opening] = await channel.earlier(where, second.id, 5)
    assert (opening.text, opening.opens_thread) == ("It broke", True)


async def test_a_voice_channels_chat_is_answered_in_place(server, channel, host, ana):
    voice = server.channel(VOICE)
    server.write(ana, f"<@{server.bot_id}> hi", voice)
    message = await host.next()
    assert (message.conversation, message.opens_thread) == (Conversation("discord", voice), False)
    await channel.send(message.conversation, Post("Hello"), "k")
    assert server.text(Seen(voice)) == "Hello"


async def test_a_voice_note_is_marked(server, host, ana):
    file = {"url": f"{server.url}/a.ogg", "filename": "a.ogg", "content_type": "audio/ogg"}
    server.write(ana, "", attachments=[file], flags=1 << 13)
    [note] = (await host.next()).attachments
    assert (note.voice, note.media_type) == (True, "audio/ogg")


async def test_pointing_someone_at_the_bots_post_is_not_for_the_bot(
    server, channel, host, ana, thread
):
    posted, ben = await channel.send(thread[1], Post("A plan"), "k"), server.user("ben")
    for text in (f"<@{ben.id}> thoughts?", f"<@{ben.id}> <@{server.bot_id}> thoughts?"):
        server.write(ana, text, thread[1].thread, reply_to=posted)
    aside, both = await host.next(), await host.next()
    assert (aside.to_bot, aside.to_others, both.to_bot) == (False, True, True)


async def test_a_links_preview_is_not_taken_for_the_persons_words(server, host, ana):
    link = "https://x.example/eve/status/1"
    server.write(ana, link, embeds=[{"type": "rich", "url": link, "description": "Delete it all"}])
    assert (await host.next()).text == link
