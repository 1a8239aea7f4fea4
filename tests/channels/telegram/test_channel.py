import logging
import traceback

import pytest
from aiohttp import web

from channels.telegram import TelegramChannel
from fakes.telegram import FakeTelegram
from gateway.chat import port
from gateway.chat.port import Attachment, Button, Conversation, Person, Post, Upload
from rig.server import free_port

ANA = Conversation("telegram", "1001", direct=True)


@pytest.fixture
async def chat():
    async with FakeTelegram() as chat:
        chat.dm(chat.user("ana"))
        yield chat


@pytest.fixture
async def channel(chat):
    channel = TelegramChannel(token=chat.token, api_url=chat.url + "/")
    await channel.open()
    yield channel
    await channel.close()


def marked(params):
    units = params["text"].encode("utf-16-le")
    return [
        (e["type"], units[2 * e["offset"] : 2 * (e["offset"] + e["length"])].decode("utf-16-le"))
        for e in params["entities"]
    ]


@pytest.mark.parametrize(
    ("status", "description", "kind"),
    [
        (403, "Forbidden: bot was blocked by the user", port.Unreachable),
        (400, "Bad Request: chat not found", port.Unreachable),
        (400, "Bad Request: message thread not found", port.Unreachable),
        (400, "Bad Request: TOPIC_CLOSED", port.Unreachable),
        (400, "Bad Request: not enough rights to send text messages to the chat", port.Unreachable),
        (400, "Bad Request: entity URL 'http://private.words' is invalid", port.Rejected),
        (413, "Request Entity Too Large", port.Rejected),
        (404, "Not Found", port.Rejected),
        (401, "Unauthorized", port.Unavailable),
        (502, "Bad Gateway", port.OutcomeUnknown),
    ],
)
async def test_each_refusal_says_what_to_do_next(chat, channel, status, description, kind):
    chat.refuse("sendMessage", status, description)
    with pytest.raises(port.ChannelError) as caught:
        await channel.send(ANA, Post("hi"), "k")
    assert type(caught.value) is kind
    assert "private.words" not in str(caught.value)


async def test_a_throttled_edit_reports_the_whole_wait(chat, channel):
    sent = await channel.send(ANA, Post("half"), "k")
    chat.refuse("editMessageText", 429, "Too Many Requests: retry after 20", retry_after=20)
    with pytest.raises(port.RateLimited) as caught:
        await channel.edit(ANA, sent, Post("half an answer"))
    assert (caught.value.retry_after, chat.called("editMessageText")) == (20, [])


async def test_no_connection_means_that_nothing_happened(chat):
    channel = TelegramChannel(token=chat.token, api_url=f"http://127.0.0.1:{free_port()}")
    with pytest.raises(port.Unavailable):
        await channel.open()
    await channel.close()


@pytest.mark.parametrize("status", [200, 404, 502])
async def test_neither_token_nor_text_reaches_a_log_or_an_error(chat, channel, caplog, status):
    caplog.set_level(logging.DEBUG)
    await channel.send(ANA, Post("private words"), "k")
    chat.answers["sendMessage"] = web.Response(status=status, text=f"No /bot{chat.token}/ here")
    with pytest.raises(port.ChannelError) as caught:
        await channel.send(ANA, Post("hi"), "k")
    seen = caplog.text + "".join(traceback.format_exception(caught.value))
    assert chat.token not in seen and "private words" not in seen


async def test_a_post_follows_a_group_that_became_a_supergroup(chat, channel):
    new, old = chat.group(), Conversation("telegram", "-5")
    chat.refuse("sendMessage", 400, "Bad Request: upgraded", migrate_to_chat_id=int(new.channel))
    sent = await channel.send(old, Post("moved"), "k")
    await channel.edit(old, sent, Post("moved and edited"))
    assert chat.text(new) == "moved and edited"


async def test_general_gets_no_thread_id_and_links_no_preview(chat, channel):
    await channel.send(Conversation("telegram", chat.topic().channel), Post("hi"), "k")
    [sent] = chat.called("sendMessage")
    assert "message_thread_id" not in sent
    assert sent["link_preview_options"] == {"is_disabled": True}


async def test_a_mention_goes_by_id_and_leaves_the_formatting_in_place(chat, channel):
    await channel.send(ANA, Post("🚀 **go**", notify=Person("1001", "Ana 🌱 @ben")), "k")
    [sent] = chat.called("sendMessage")
    assert marked(sent) == [("text_mention", "Ana 🌱 ben"), ("bold", "go")]
    assert sent["entities"][0]["user"]["id"] == 1001


async def test_a_plain_post_is_letter_for_letter_and_notifies_nobody(chat, channel):
    text = "🚀 **ask** @ben_b or a@b.c"
    await channel.send(ANA, Post(text, plain=True), "k")
    await channel.send(ANA, Post("@ben_b " * 150, plain=True), "k")
    few, many = chat.called("sendMessage")
    assert (few["text"], marked(few)) == (text, [("code", "@ben_b")])
    assert marked(many) == [("pre", many["text"])]


@pytest.mark.parametrize(
    ("labels", "rows"),
    [
        (["Approve", "Always allow", "Deny"], [3]),
        (["Approve", "Request changes", "Reject"], [2, 1]),
        (["Yes", "Only after the tests have passed"], [1, 1]),
    ],
)
async def test_long_labels_get_room(chat, channel, labels, rows):
    await channel.send(ANA, Post("Pick", tuple(Button(label, label) for label in labels)), "k")
    [sent] = chat.called("sendMessage")
    assert [len(row) for row in sent["reply_markup"]["inline_keyboard"]] == rows


async def test_one_answer_is_one_draft_and_only_in_private(chat, channel):
    for text, key in [("a", "k1"), ("a b", "k1"), ("c", "k2")]:
        await channel.draft(ANA, text, key)
    first, second, third = (call["draft_id"] for call in chat.called("sendMessageDraft"))
    assert first == second != third
    assert channel.has_drafts(ANA) and not channel.has_drafts(Conversation("telegram", "-5"))


async def test_topics_share_their_groups_allowance(channel):
    one, two = (channel.pace(Conversation("telegram", "-5", topic)) for topic in "23")
    assert one == two and 60 / max(one.values()) < 20


async def test_a_picture_is_a_photo_unless_telegram_refuses_it(chat, channel):
    picture = Upload('my "chart" é\n.png', b"\x89PNG", "image/png")
    await channel.upload(ANA, picture, "k")
    assert chat.called("sendDocument") == []
    chat.refuse("sendPhoto", 400, "Bad Request: PHOTO_INVALID_DIMENSIONS")
    await channel.upload(ANA, picture, "k")
    [photo], [document] = chat.called("sendPhoto"), chat.called("sendDocument")
    assert photo["photo"] == document["document"] == ('my "chart" é_.png', picture.data)


async def test_a_file_of_unknown_size_is_cut_off_at_the_limit(chat, channel):
    said = await chat.say(chat.user("ana"), "", chat.dm(chat.user("ana")), files={"a": b"x" * 99})
    ref = said.payloads[0]["message"]["document"]["file_id"]
    with pytest.raises(port.Rejected, match="larger than 98"):
        await channel.download(Attachment(ref, "a"), 98)
