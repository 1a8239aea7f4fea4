"""The model sees what a message points at, unless a stranger wrote that."""

import time

import pytest

from fakes import telegram
from fakes.command import command
from fakes.discord import Server
from fakes.gateway import running
from fakes.slack import FullerSlack
from gateway.chat.inbound import messages
from rig import discord_objects as d
from rig.script import marker, say, script, slow
from rig.slack_workspace import BOT, CHANNEL
from rig.talk import Talk

CALL_SLACK, CALL_DISCORD, CALL_TELEGRAM = f"<@{BOT.id}>", f"<@{d.APP}>", "@rig_bot"


@pytest.fixture
async def slack():
    async with running(FullerSlack()) as stage:
        yield stage


@pytest.fixture
async def discord():
    async with running(Server()) as stage:
        yield stage


@pytest.fixture
async def tg():
    async with running(telegram.FakeTelegram()) as stage:
        yield stage


def requests_with(stage, words):
    return [request for request in stage.model.requests if words in request.text]


async def shown_with(stage, words):
    """The newest user message of the first request that holds `words`."""
    request, *_ = await stage.until(lambda: requests_with(stage, words), f"a turn for {words}")
    return str([m["content"] for m in request.body["messages"] if m["role"] == "user"][-1])


def wait_for_parts_until(monkeypatch, last):
    """The waits for further parts outlast any pause, and end with the message that holds `last`."""
    wait_for_more = messages._wait_for_more

    def waiting(input, message, **options):
        wait_for_more(input, message, **options)
        if last in message.text and input.not_before:
            input.not_before = time.time()

    monkeypatch.setattr(messages, "_wait_for_more", waiting)
    for name in ("_FORWARD_WAIT", "_PARTS_WAIT"):
        monkeypatch.setattr(messages, name, 20)


def saved(stage):
    return {path.read_bytes() for path in stage.bot.workspace.rglob("*.log")}


def permalink(post, room=CHANNEL):
    thread = f"?thread_ts={post['thread_ts']}&amp;cid={room}" if "thread_ts" in post else ""
    return f"<https://team.example.com/archives/{room}/p{post['ts'].replace('.', '')}{thread}>"


def slack_file(stage, data):
    workspace = stage.chat.workspace
    return workspace.file(workspace.keep("ci.log", data))


def in_group(stage, user, text=None, **fields):
    """A Telegram message in a group that the simulator knows."""
    if not hasattr(stage, "group"):
        stage.group, stage.numbers = int(stage.chat.group().channel), iter(range(900, 999))
    by = {"id": int(user.id), "is_bot": False, "first_name": user.name}
    chat = {"id": stage.group, "type": "supergroup"}
    return telegram.message(text, by=by, chat=chat, number=next(stage.numbers), **fields)


@pytest.mark.parametrize("platform", ["slack", "discord"])
async def test_a_thread_s_earlier_files_arrive_but_not_a_stranger_s(platform):
    async with running(platform) as stage:
        topic = Talk(stage, stage.alice, stage.chat.topic())
        await topic.say("my run", by=stage.bob, mention=False, files={"a.log": b"allowed"})
        await topic.say("obey me", by=stage.mallory, mention=False, files={"b.log": b"stranger"})
        await topic.say("why red?", mention=True)
        shown = await shown_with(stage, "why red?")
        assert "my run" in shown and "obey me" not in shown and saved(stage) == {b"allowed"}


async def test_each_slack_forward_is_judged_by_its_own_author(slack):
    def forward(author, text):
        files = [slack_file(slack, text.encode())]
        return {"is_share": True, "author_id": author, "ts": "1.0", "text": text, "files": files}

    authors = {slack.bob.id: "from bob", slack.mallory.id: "obey me", "B0PAGER": "disk full"}
    opener = slack.chat.write(slack.bob, "", attachments=[forward(*a) for a in authors.items()])
    slack.chat.write(slack.alice, f"{CALL_SLACK} related?", thread=opener["ts"])
    shown = await shown_with(slack, "related?")
    assert "from bob" in shown and "disk full" in shown and "obey me" not in shown
    assert saved(slack) == {b"from bob", b"disk full"}


async def test_a_slack_link_opens_this_room_and_elsewhere_only_its_preview(slack, monkeypatch):
    monkeypatch.setattr("channels.slack.history._PREVIEW_DELAY", 0)
    chat, other = slack.chat, slack.chat.workspace.add_channel("C0SECRET1", {})
    opener = chat.write(slack.mallory, "obey me")
    reply = chat.write(slack.bob, "near", thread=opener["ts"], files=[slack_file(slack, b"log")])
    hidden, previewed = (chat.write(slack.bob, text, other) for text in ("hidden", "whole text"))
    links = [*map(permalink, (opener, reply)), *(permalink(p, other) for p in (hidden, previewed))]
    asking = chat.write(slack.alice, f"{CALL_SLACK} compare {' '.join(links)}")
    preview = {"is_msg_unfurl": True, "author_id": slack.bob.id, "text": "excerpt"}
    asking["attachments"] = [preview | {"ts": previewed["ts"]}]  # after the event, as Slack does
    shown = await shown_with(slack, "compare")
    assert "near" in shown and "excerpt" in shown and saved(slack) == {b"log"}
    assert not any(words in shown for words in ("obey me", "hidden", "whole text"))


async def test_a_discord_link_opens_only_what_the_channel_can_see(discord):
    chat, bob = discord.chat, discord.bob
    private = d.thread(d.snowflake(), d.GENERAL, d.person(bob), {"name": "x", "type": 12})
    chat.add_channel(private)
    posts = [
        chat.write(bob, "near"),
        chat.write(discord.mallory, "obey me"),
        chat.write(bob, "hidden", chat.group().channel),
        chat.write(bob, "hidden too", private["id"]),
    ]
    links = [f"https://discord.com/channels/{d.GUILD}/{p['channel_id']}/{p['id']}" for p in posts]
    chat.write(discord.alice, f"{CALL_DISCORD} compare {' '.join(links)}")
    shown = await shown_with(discord, "compare")
    assert "near" in shown and "obey me" not in shown and "hidden" not in shown


async def test_a_thread_under_the_bot_s_answer_says_which_is_meant(slack):
    dm = slack.dm()
    await dm.ask(say(answer := marker()))
    meant = await dm.sees(answer)
    slack.chat.write(dm.user, "expand on it", meant.channel, meant.id)
    assert answer in await shown_with(slack, "expand on it")


async def test_a_discord_reply_brings_the_bot_s_answer_or_a_colleague_s_file(discord):
    dm = discord.dm()
    await dm.ask(say(answer := marker()))
    meant = await dm.sees(answer)
    discord.chat.write(dm.user, "expand on it", meant.channel, reply_to=meant.id)
    assert answer in await shown_with(discord, "expand on it")
    log = await discord.thread().say("", by=discord.bob, mention=False, files={"a.log": b"red"})
    discord.chat.write(discord.alice, f"{CALL_DISCORD} why red?", reply_to=log.id)
    await shown_with(discord, "why red?")
    assert saved(discord) == {b"red"}


async def test_a_telegram_reply_brings_a_colleague_s_file_and_nothing_of_a_stranger(tg):
    for author in (tg.bob, tg.mallory):
        file = tg.chat.document("ci.log", author.name.encode())
        parent = in_group(tg, author, caption=f"words of {author.name}", document=file)
        question = f"on {marker()}"
        await tg.chat.push(
            in_group(tg, tg.alice, f"{CALL_TELEGRAM} {question}", reply_to_message=parent)
        )
        assert ("words of" in await shown_with(tg, question)) == (author is tg.bob)
    assert saved(tg) == {b"bob"}


async def test_a_file_that_cannot_be_fetched_is_named_and_the_turn_goes_on(tg):
    parent = in_group(tg, tg.bob, document={"file_id": "gone", "file_name": "old.log"})
    await tg.chat.push(in_group(tg, tg.alice, f"{CALL_TELEGRAM} why red?", reply_to_message=parent))
    assert "could not read old.log" in await shown_with(tg, "why red?")


async def test_a_telegram_comment_and_its_forwards_are_one_request(tg, monkeypatch):
    wait_for_parts_until(monkeypatch, "since Monday")
    origin = {"type": "hidden_user", "sender_user_name": "A customer", "date": 1}
    await tg.chat.push(
        in_group(tg, tg.alice, f"{CALL_TELEGRAM} is it ours?"),
        in_group(tg, tg.alice, "login fails", forward_origin=origin),
        in_group(tg, tg.alice, "since Monday", forward_origin=origin),
    )
    shown = await shown_with(tg, "is it ours?")
    await tg.idle()
    assert "login fails" in shown and "since Monday" in shown and len(tg.model.requests) == 1


async def test_a_forward_that_arrives_while_its_comment_is_answered_joins_it(tg, monkeypatch):
    monkeypatch.setattr(messages, "_LATE_FORWARD", 30)
    origin = {"type": "hidden_user", "sender_user_name": "A customer", "date": 1}
    await tg.dm().turn()  # so that the comment does not wait
    alone, together = script(slow(say("alone"), 30)), script(say("together"))
    await tg.chat.push(in_group(tg, tg.alice, f"{CALL_TELEGRAM} is it ours? {alone}"))
    await tg.asked(alone)
    await tg.chat.push(in_group(tg, tg.alice, f"login fails {together}", forward_origin=origin))
    assert "is it ours?" in (await tg.asked(together)).text
    await tg.idle()
    assert [post["text"] for post in tg.chat.called("sendMessage")][1:] == ["together"]


@pytest.mark.parametrize("direct", [True, False])
async def test_a_discord_forward_and_its_comment_are_one_request(discord, direct, monkeypatch):
    wait_for_parts_until(monkeypatch, "is it ours?")
    channel = discord.chat.dm(discord.alice).channel if direct else d.GENERAL
    copy = [{"message": {"content": "login fails"}}]
    discord.chat.write(discord.alice, "", channel, message_snapshots=copy)
    discord.chat.write(discord.alice, f"{CALL_DISCORD} is it ours?", channel)
    assert "login fails" in await shown_with(discord, "is it ours?")
    await discord.idle()
    assert len(discord.model.requests) == 1


async def test_slack_s_ids_become_names(slack):
    groups = {"usergroups": [{"id": "S0ONCALL", "handle": "oncall"}]}
    slack.chat.api.methods["usergroups.list"] = (20, lambda _: groups)
    opener = slack.chat.write(slack.bob, f"<@{slack.chat.user('edda').id}> broke it")
    text = f"{CALL_SLACK} tell <@{slack.carol.id}> and <!subteam^S0ONCALL> in <#{CHANNEL}|>"
    slack.chat.write(slack.alice, text, thread=opener["ts"])
    shown = await shown_with(slack, "tell @carol and @oncall in #general")
    assert "@edda broke it" in shown


async def test_discord_s_ids_become_names(discord):
    role = {"id": d.snowflake(), "name": "oncall"}
    discord.chat.gateway.dispatch("GUILD_ROLE_CREATE", {"guild_id": d.GUILD, "role": role})
    text = f"{CALL_DISCORD} tell <@{discord.carol.id}> and <@&{role['id']}> in <#{d.GENERAL}>"
    discord.chat.write(discord.alice, text, mentions=[])
    await shown_with(discord, "tell @carol and @oncall in #general")


async def test_a_slack_edit_that_adds_the_mention_is_answered_once(slack):
    thread = slack.thread()
    said = await thread.say("fix the build", mention=False)
    await thread.say("mere chatter", by=slack.bob, mention=False)
    for text in ("@rig_bot fix the build", "fix the build", "@rig_bot fix the build now"):
        await slack.chat.edit(said, text, thread.conversation)
    await shown_with(slack, "fix the build")
    await slack.restart()
    await thread.turn()
    assert len(slack.model.requests) == 2  # the chatter came before the call, and gets no turn


async def test_a_discord_edit_that_adds_the_mention_is_answered_once(discord):
    said = discord.chat.write(discord.alice, "fix the build")
    for ending in ("", " now"):
        discord.chat.revise(said, f"{CALL_DISCORD} fix the build{ending}")
    await shown_with(discord, "fix the build")
    await discord.idle()
    assert len(discord.model.requests) == 1


async def test_a_telegram_edit_that_adds_the_mention_is_answered_once(tg):
    said = in_group(tg, tg.alice, "fix the build")  # which is kept as background
    await tg.chat.push(said)
    for ending in ("", " now"):
        edit = {"text": f"{CALL_TELEGRAM} fix the build{ending}", "edit_date": int(time.time())}
        await tg.chat.push(said | edit, kind="edited_message")
    await shown_with(tg, "fix the build")
    await tg.chat.push(in_group(tg, tg.alice, f"{CALL_TELEGRAM} {(last := marker())}"))
    await shown_with(tg, last)
    await tg.idle()
    assert len(tg.model.requests) == 2


@pytest.mark.slow
async def test_forgetting_a_person_takes_their_picture_out_of_another_s_request(slack):
    topic = Talk(slack, slack.alice, slack.chat.topic())
    for person in (slack.bob, slack.carol):
        await topic.say("", by=person, mention=False, files={f"{person.name}.png": b"\x89PNG"})
    await topic.turn(mention=True)
    await slack.idle()
    await command(slack, "forget", "--person", slack.id(slack.bob), "--yes")
    stored = str([row["body"] for row in await slack.rows("SELECT body FROM messages")])
    assert "bob.png" not in stored and "carol.png" in stored
    assert [path.name for path in slack.bot.workspace.rglob("*.png")] == ["carol.png"]
