import pytest

from channels.telegram.inbound import Move, Reader
from fakes.telegram import ANA, BEN, BOT, PRIVATE, message
from gateway.chat.port import Attachment, Conversation, Person

FORUM = {"id": -100, "type": "supergroup", "is_forum": True}
LOGS = {"text": "Logs", "url": "https://example.com"}


def rich(block):
    return {"rich_message": {"blocks": [block]}}


def read(*args, **fields):
    return Reader(BOT).read({"update_id": 1, "message": message(*args, **fields)})


def entity(kind, offset, length, **more):
    return {"type": kind, "offset": offset, "length": length, **more}


@pytest.mark.parametrize(
    ("typed", "text", "to_bot", "to_others"),
    [
        ("just talk", "just talk", False, False),
        ("@Rig_Bot, fix it", "fix it", True, False),
        ("please @rig_bot fix it", "please fix it", True, False),
        ("@rig_bot", "", True, False),
        ("@rig_bot_two fix it", "@rig_bot_two fix it", False, True),
        ("mail me@rig_bot.example", "mail me@rig_bot.example", False, False),
        ("see medium.com/@rig_bot", "see medium.com/@rig_bot", False, False),
        ("@ben can you check?", "@ben can you check?", False, True),
        ("@ben and @rig_bot look", "@ben and look", True, True),
        ("/stop", "/stop", True, False),
        ("/mode@RIG_bot build", "/mode build", True, False),
        ("@rig_bot /stop", "/stop", True, False),
        ("/stop@other_bot", "/stop@other_bot", False, True),
        ("/roll 2d6", "/roll 2d6", False, False),
        ("/tmp is full", "/tmp is full", False, False),
        ("/roll@rig_bot 2d6", "/roll 2d6", True, False),
        ("/Aprove", "/Aprove", True, False),
        ("/etc/hosts is wrong", "/etc/hosts is wrong", False, False),
        ("/start payload", "/help", True, False),
    ],
)
def test_who_a_group_message_is_for(typed, text, to_bot, to_others):
    got = read(typed)
    assert (got.text, got.to_bot, got.to_others) == (text, to_bot, to_others)


def test_nothing_in_a_private_chat_is_for_others():
    assert not read("@ben is who?", chat=PRIVATE).to_others


def test_code_and_links_read_as_typed_and_code_calls_nobody():
    entities = [
        entity("bold", 0, 2),
        entity("code", 3, 8),
        entity("text_link", 12, 4, url="https://example.com/a"),
        entity("pre", 17, 3, language="py"),
    ]
    got = read("🚀 @rig_bot docs x=1", entities=entities)
    assert got.text == "🚀 `@rig_bot` [docs](https://example.com/a) ```py\nx=1\n```"
    assert not got.to_bot


def test_a_person_without_a_username_can_be_addressed():
    got = read("Ben thoughts?", entities=[entity("text_mention", 0, 3, user=BEN)])
    assert (got.text, got.to_others) == ("@Ben thoughts?", True)


def test_a_reply_to_the_bot_in_general_stays_in_general():
    got = read("yes", chat=FORUM, message_thread_id=57, reply_to_message=message("Sure?", by=BOT))
    assert got.conversation == read("hi", chat=FORUM).conversation
    assert (got.conversation.thread, got.to_bot, got.quoted.own) == ("", True, True)


def test_pointing_someone_at_the_bots_post_is_not_for_the_bot():
    got = read("@ben look", reply_to_message=message("A plan", by=BOT))
    assert (got.to_bot, got.to_others) == (False, True)


@pytest.mark.parametrize("chat", [FORUM, PRIVATE])
@pytest.mark.parametrize("opener", [BEN, BOT])
def test_the_opening_of_a_topic_is_not_replied_to(chat, opener):
    opening = message(by=opener, number=5, forum_topic_created={"name": "Bugs"})
    got = read(
        "hi", chat=chat, is_topic_message=True, message_thread_id=5, reply_to_message=opening
    )
    assert got.conversation == Conversation("telegram", str(chat["id"]), "5", chat is PRIVATE)
    assert (got.to_bot, got.to_others, got.quoted) == (False, False, None)


def test_a_reply_to_a_person_quotes_them():
    parent = message("the build is red again", by=BEN, number=9)
    got = read("@rig_bot why?", reply_to_message=parent)
    assert (got.quoted.text, got.quoted.author.name) == ("the build is red again", "Ben")
    assert got.to_bot and got.to_others
    assert read("why?", reply_to_message=parent, quote={"text": "red"}).quoted.text == "red"
    assert not read("also", reply_to_message=message("mine", by=ANA)).to_others


def test_an_anonymous_sender_has_no_id():
    stand_in = {"id": 1087968824, "is_bot": True, "first_name": "Group"}
    sender = {"id": -100, "title": "Team"}
    assert read("hi", by=stand_in, sender_chat=sender).author == Person("", "Team")
    assert read("news", by=stand_in, sender_chat=sender, is_automatic_forward=True).author.is_bot


def test_other_bots_are_marked_and_our_own_is_not_reported():
    assert read("hi", by=BEN | {"is_bot": True}).author == Person("8", "Ben", is_bot=True)
    assert read("hi", by=BOT) is None


@pytest.mark.parametrize(
    ("origin", "author"),
    [({"sender_user": BEN}, str(BEN["id"])), ({"sender_user_name": "Ben"}, "")],
)
def test_a_quote_from_another_chat_keeps_its_words_and_their_author(origin, author):
    elsewhere = {"origin": origin | {"date": 1}}
    got = read("@rig_bot explain", external_reply=elsewhere, quote={"text": "it broke"})
    assert (got.text, got.quoted.text, got.quoted.author.id) == ("explain", "it broke", author)


def test_a_forwarded_command_is_no_command():
    got = read("/approve", forward_origin={"type": "hidden_user", "sender_user_name": "Eve"})
    assert (got.text, got.to_bot) == ("[forwarded from Eve]\n/approve", False)


def test_the_photos_of_an_album_share_a_mark_and_come_at_full_size():
    sizes = [{"file_id": "small", "file_size": 1}, {"file_id": "large", "file_size": 9}]
    first = read(photo=sizes, media_group_id="a1", caption="@rig_bot compare")
    second = read(photo=sizes, media_group_id="a1", number=11)
    assert (first.text, first.to_bot, second.text) == ("compare", True, "")
    assert first.album == second.album == "a1"
    assert second.attachments == (Attachment("large", "photo.jpg", "image/jpeg", 9),)


def test_a_voice_note_is_told_from_a_song():
    [note] = read(voice={"file_id": "v"}).attachments
    [song] = read(
        audio={"file_id": "s", "file_name": "a.flac", "mime_type": "audio/flac"}
    ).attachments
    assert note == Attachment("v", "voice.ogg", "audio/ogg", voice=True)
    assert song == Attachment("s", "a.flac", "audio/flac")


def test_only_a_nearly_full_message_may_continue():
    assert read("x" * 4096).may_continue and read("🚀" * 2000).may_continue
    assert not read("x" * 1904).may_continue


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"sticker": {"emoji": "👍"}}, "[sticker: 👍]"),
        ({"sticker": {"file_id": "s"}}, "[sticker]"),
        ({"poll": {"question": "Lunch?"}}, "[poll: Lunch?]"),
        ({"location": {"latitude": 1.5, "longitude": 2}}, "[location: 1.5 2]"),
        ({"rich_message": {"blocks": [{"text": ["a ", {"text": "b"}]}, {"text": "c"}]}}, "a b\nc"),
        ({"poll": {"question": "Ship?", "options": [{"text": "No"}]}}, "[poll: Ship?]\n- No"),
        (
            {"checklist": {"title": "Release", "tasks": [{"text": "Tag"}]}},
            "[checklist: Release]\n- Tag",
        ),
        (
            {"text": "Down", "reply_markup": {"inline_keyboard": [[LOGS, {"text": "Mute"}]]}},
            "Down\n[button: Logs (https://example.com)]\n[button: Mute]",
        ),
        (rich({"text": {"type": "url"} | LOGS}), "[Logs](https://example.com)"),
        (rich({"cells": [[{"text": "a"}, {"text": "b"}]], "caption": "Sums"}), "a | b\nSums"),
        (
            rich({"summary": "More", "blocks": [{"buttons": [{"text": "Go"}]}]}),
            "More\n[button: Go]",
        ),
        (rich({"items": [{"label": "1.", "blocks": [{"text": "Tag"}]}]}), "1. Tag"),
    ],
)
def test_a_message_without_text_is_put_into_words(fields, text):
    assert read(**fields).text == text


def test_service_messages_and_edits_that_call_nobody_are_skipped():
    assert read(new_chat_members=[BEN]) is None
    assert read(pinned_message=message("old")) is None
    assert Reader(BOT).read({"update_id": 1, "edited_message": message("new")}) is None


def test_both_halves_of_a_migration_tell_the_same_move_and_ids_do_not_clash():
    old = {"id": -5, "type": "group"}
    assert read(chat=old, migrate_to_chat_id=-100) == Move("-5", "-100")
    assert read(migrate_from_chat_id=-5) == Move("-5", "-100")
    assert read("a", chat=old, number=3).id != read("b", number=3).id


def test_a_press_on_a_message_too_old_to_show_still_counts():
    old = {"chat": PRIVATE, "message_id": 3, "date": 0}
    query = {"id": "q", "from": ANA, "message": old, "data": "card:1"}
    click = Reader(BOT).read({"update_id": 1, "callback_query": query})
    assert (click.data, click.author) == ("card:1", Person("7", "Ana Lima"))


def test_a_new_bots_messages_are_not_taken_for_repeats_of_the_old_ones():
    """A private chat has the person's id whatever the bot, and each bot counts from 1."""
    raw = message("hi", chat=PRIVATE, number=1, date=1_800_000_000)
    old, again = (Reader(BOT).read({"update_id": 1, "message": raw}) for _ in range(2))
    later = {"update_id": 1, "message": raw | {"date": 1_800_000_600}}
    assert old.id == again.id != Reader(BOT | {"id": 99}).read(later).id


def test_the_files_of_a_rich_message_and_of_a_reply_to_another_chat_are_given():
    photo = {"photo": [{"file_id": "p"}]}
    [nested] = read(**rich({"blocks": [photo]})).attachments
    elsewhere = {"origin": {"sender_user": BEN, "date": 1}} | photo
    assert read("why?", external_reply=elsewhere).quoted.attachments == (nested,)
