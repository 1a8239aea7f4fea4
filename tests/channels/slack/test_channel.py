import time

import pytest

from fakes.host import until
from fakes.slack import place
from gateway.chat.port import (
    Button,
    MessageGone,
    OutcomeUnknown,
    Person,
    Post,
    RateLimited,
    Rejected,
    Unavailable,
    Unreachable,
    Whisper,
)


@pytest.mark.parametrize("plain", [False, True])
async def test_only_the_named_person_is_notified(slack, ana, channel, plain):
    topic, loud = slack.topic(), "<!channel> @here <!subteam^S1>"
    post = Post(loud, (Button("a &lt; b", "x"),), Person(ana.id), plain)
    await channel.edit(place(topic), await channel.send(place(topic), post, "k"), post)
    (shown,) = slack.messages(topic)
    assert shown.text.startswith("@ana\n") and "<!channel>" in shown.text
    assert shown.buttons[0].label == "a &lt; b"
    assert not slack.violations


@pytest.mark.parametrize("plain", [False, True])
async def test_a_command_longer_than_a_section_fits_a_card_and_its_update(slack, channel, plain):
    topic, command = slack.topic(), "é" * 3500
    text = f"Run this?\n```\n{command}\n```"
    card = Post(text, (Button("Approve", "a", "primary"),), plain=plain)
    message = await channel.send(place(topic), card, "k")
    assert slack.text(topic).count("é") == 3500
    await channel.edit(place(topic), message, Post(f"{text}\nApproved", plain=plain))
    assert slack.text(topic).count("é") == 3500
    assert not slack.button(topic, "Approve") and not slack.violations


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("is_archived", Unreachable),
        ("restricted_action_thread_locked", Unreachable),
        ("edit_window_closed", MessageGone),
        ("invalid_blocks", Rejected),
        ("internal_error", OutcomeUnknown),
        ("token_revoked", Unavailable),
        ("ratelimited", RateLimited),
    ],
)
async def test_a_refusal_says_what_to_do_next(slack, channel, code, kind):
    slack.refuse("chat.postMessage", code)
    with pytest.raises(kind) as raised:
        await channel.send(place(slack.topic()), Post("maple"), "k")
    assert isinstance(raised.value, Unreachable) == (kind is Unreachable)
    assert "maple" not in str(raised.value)


async def test_our_post_is_found_past_the_first_page_and_after_an_edit(slack, channel):
    topic, since = slack.topic(), time.time()
    for _ in range(250):
        slack.workspace.store(topic.channel, topic.thread, {"user": "U1", "text": "chatter"})
    sent = await channel.send(place(topic), Post("one"), "key1")
    await channel.edit(place(topic), sent, Post("two"))
    assert await channel.find(place(topic), Post("one"), "key1", since) == sent
    assert await channel.find(place(topic), Post("one"), "key2", since) is None


@pytest.mark.parametrize("direct", [True, False])
async def test_missed_messages_come_once_and_in_order_across_pages(slack, ana, channel, direct):
    slack.api.unlisted = True  # pages of 15
    chat = slack.dm(ana) if direct else slack.topic()
    ids = [
        slack.workspace.store(chat.channel, chat.thread, {"user": ana.id, "text": str(n)})["ts"]
        for n in range(40)
    ]
    await channel.send(place(chat), Post("ours"), "k")
    slack.workspace.store(chat.channel, chat.thread, {"text": "by nobody"})
    missed = [message async for message in channel.missed(place(chat), ids[2])]
    assert [message.id for message in missed] == ids[3:]
    assert {message.conversation for message in missed} == {place(chat)}


@pytest.mark.slow
async def test_a_rationed_history_is_read_on_from_the_page_that_was_refused(slack, ana, channel):
    slack.api.unlisted = True
    chat = slack.topic()
    ids = [
        slack.workspace.store(chat.channel, chat.thread, {"user": ana.id, "text": str(n)})["ts"]
        for n in range(20)
    ]
    ours = await channel.send(place(chat), Post("ours"), "k")
    tier, read = slack.api.methods["conversations.replies"]

    def use_up_the_ration(params):
        slack.faults.inject("429", method="conversations.replies")
        return read(params)

    slack.api.methods["conversations.replies"] = (tier, use_up_the_ration)
    assert [message.id async for message in channel.missed(place(chat), ids[0])] == ids[1:]
    cursors = [asked.get("cursor") for asked in slack.called("conversations.replies")]
    assert cursors == [None, "15", "15"]
    with pytest.raises(RateLimited):  # with no page to lose, the caller decides
        await anext(channel.missed(place(chat), ids[0]))
    assert await channel.find(place(chat), Post("ours"), "k", since=0) == ours


async def test_background_is_the_alert_and_the_latest_replies(slack, ana, channel):
    slack.api.unlisted = True
    chat = slack.thread()
    alert = {"user": "U9", "bot_id": "B9", "text": "", "attachments": [{"title": "Disk full"}]}
    chat.thread = slack.workspace.store(chat.channel, "", alert)["ts"]
    ids = [
        slack.workspace.store(chat.channel, chat.thread, {"user": ana.id, "text": str(n)})["ts"]
        for n in range(40)
    ]
    opening, *replies = await channel.earlier(place(chat), ids[38], 2)
    assert (opening.text, opening.opens_thread, opening.author.is_bot) == ("Disk full", True, True)
    assert [reply.text for reply in replies] == ["36", "37"]


async def test_status_and_title_show_on_a_thread_only(slack, ana, channel):
    topic = slack.topic()
    for chat in (topic, slack.dm(ana)):
        await channel.start_thread(place(chat), "Fix\nthe build")
        await channel.typing(place(chat), True)
    assert slack.workspace.titles == {(topic.channel, topic.thread): "Fix the build"}
    assert list(slack.workspace.statuses.values()) == ["processing"]
    await channel.typing(place(topic), False)
    assert list(slack.workspace.statuses.values()) == ["active"] and not slack.violations


async def test_a_thread_with_no_session_gets_one_with_its_title(slack, channel):
    slack.refuse("agents.sessions.rename", "session_not_found")
    await channel.start_thread(place(slack.topic()), "Fix")
    assert [call["title"] for call in slack.called("agents.sessions.setStatus")] == ["Fix"]


async def test_a_feature_that_the_workspace_lacks_is_tried_once(slack, channel):
    slack.refuse("agents.sessions.rename", "feature_disabled")
    for _ in range(2):
        await channel.start_thread(place(slack.topic()), "Fix")
    assert len(slack.called("agents.sessions.rename")) == 1


async def test_all_rooms_share_one_allowance_for_edits(slack, ana, channel):
    pace = channel.pace(place(slack.topic()))
    assert pace == channel.pace(place(slack.dm(ana)))
    assert 60 / max(pace.values()) < 50


async def test_the_stop_button_of_the_status_is_the_stop_command(slack, ana, host):
    topic, host.respond = slack.topic(), Whisper("Nothing is running.")
    press = {"type": "agent_session_stopped", "event_ts": slack.workspace.now(), "user": ana.id}
    slack.announce(press | {"channel": topic.channel, "thread_ts": topic.thread})
    command = await host.next()
    assert (command.name, command.conversation, command.author.id) == ("stop", place(topic), ana.id)
    [whisper] = await until(lambda: slack.called("chat.postEphemeral"))
    assert whisper["user"] == ana.id


async def test_a_thread_is_described_by_its_channel_and_its_permalink(slack, channel):
    topic = slack.topic()
    described = await channel.describe(place(topic))
    assert described.name == "#general" and topic.thread.replace(".", "") in described.url
