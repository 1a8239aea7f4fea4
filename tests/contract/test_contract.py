"""The port's promises, kept by every channel with its real SDK."""

import asyncio
import time
import traceback

import pytest

from contract.drivers import discover
from gateway.chat import port
from gateway.chat.port import Button, Click, Command, Form, Message, Post, Upload, Whisper

DRIVERS = discover()
CARD = Post("Run it?", (Button("Approve", "card:1:yes", "primary"), Button("Deny", "card:1:no")))


@pytest.fixture(params=DRIVERS)
async def chat(request):
    async with DRIVERS[request.param]().running() as driver:
        yield driver


def needs(chat, *wanted):
    """Skip unless the driver has each named feature, and the channel each ability."""
    for want in wanted:
        if not (want in chat.has if isinstance(want, str) else isinstance(chat.channel, want)):
            pytest.skip(f"no {getattr(want, '__name__', want)}")


async def heard(chat, text):
    """The next message that holds `text`. Repeats of earlier ones are allowed by the port."""
    while True:
        incoming = await chat.host.next()
        if isinstance(incoming, Message) and text in incoming.text:
            return incoming


async def clicked(chat):
    while not isinstance(incoming := await chat.host.next(), Click):
        pass
    return incoming


async def begin(chat, kind="direct", text="hello"):
    """Open a conversation as a person would, and make its thread as the gateway would."""
    if kind == "thread":
        needs(chat, "groups")
    place = await getattr(chat, kind)()
    await chat.say(place, text, mention=kind == "thread")
    message = await heard(chat, text)
    if message.opens_thread and isinstance(chat.channel, port.Threads):
        await chat.channel.start_thread(message.conversation, text)
    return place, message.conversation


async def eventually(look, test):
    """What `look` gives once it passes `test`, or when five seconds are up."""
    deadline = time.monotonic() + 5
    while not test(seen := await look()) and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
    return seen


async def sees(chat, place, *texts):
    """The bot's messages there are exactly these."""

    def read(shown):
        return [message.text.strip() for message in shown]

    shown = await eventually(lambda: chat.shown(place), lambda shown: read(shown) == list(texts))
    assert read(shown) == list(texts)
    assert chat.violations() == []
    return shown


async def is_whispered(chat, place, text):
    assert await eventually(lambda: chat.whispers(place), bool) == [text]


async def test_a_direct_message_arrives_as_typed(chat):
    text = "is a < b && c > d in *this* 🚀?\nsecond line"
    await chat.say(await chat.direct(), text)
    message = await chat.host.next()

    assert message.text == text
    assert (message.author.id, message.author.is_bot) == (chat.user_id, False)
    assert (message.conversation.channel, message.conversation.direct) == (chat.plugin.name, True)
    assert message.sent_at == pytest.approx(time.time(), abs=60)
    assert chat.channel.name == chat.plugin.name


async def test_a_mention_is_reported_and_left_out_of_the_text(chat):
    needs(chat, "groups")
    await chat.say(await chat.thread(), "look at this", mention=True)
    message = await chat.host.next()

    assert (message.text, message.to_bot, message.to_others) == ("look at this", True, False)
    assert not message.conversation.direct


@pytest.mark.parametrize("kind", ["direct", "thread"])
async def test_a_reply_and_a_follow_up_stay_in_the_conversation(chat, kind):
    place, conversation = await begin(chat, kind)
    await chat.channel.send(conversation, Post("an answer"), "key1")
    await sees(chat, place, "an answer")
    await chat.say(place, "and then?")

    assert (await heard(chat, "and then?")).conversation == conversation
    assert {message.text for message in chat.host.received} == {"hello", "and then?"}


async def test_two_threads_are_two_conversations(chat):
    first, one = await begin(chat, "thread", "first")
    second, two = await begin(chat, "thread", "second")
    await chat.channel.send(two, Post("for the second"), "key2")
    await chat.channel.send(one, Post("for the first"), "key1")

    assert one.key != two.key and one.place == two.place
    await sees(chat, first, "for the first")
    await sees(chat, second, "for the second")


async def test_a_message_delivered_twice_keeps_its_id(chat):
    needs(chat, "repeats")
    place = await chat.direct()
    said = await chat.say(place, "once")
    first = await heard(chat, "once")
    await chat.redeliver(said)
    again = await heard(chat, "once")
    await chat.say(place, "another")

    assert (again.id, again.conversation) == (first.id, first.conversation)
    assert (await heard(chat, "another")).id != first.id


async def test_a_message_that_was_not_stored_comes_again(chat):
    needs(chat, "retries")
    chat.host.fail = 1
    await chat.say(await chat.direct(), "keep me")
    message = await chat.host.next(10)

    assert [message.id] == [refused.id for refused in chat.host.refused]


@pytest.mark.parametrize("kind", ["direct", "thread"])
async def test_a_command_arrives_with_its_text(chat, kind):
    place, conversation = await begin(chat, kind)
    await chat.command(place, "mode", "build")
    while (incoming := await chat.host.next()).text == "hello":
        pass

    typed = f"/{incoming.name} {incoming.text}" if isinstance(incoming, Command) else incoming.text
    assert (typed, incoming.conversation) == ("/mode build", conversation)
    assert incoming.author.id == chat.user_id


@pytest.mark.parametrize("kind", ["direct", "thread"])
async def test_a_click_names_the_button_the_person_and_the_conversation(chat, kind):
    place, conversation = await begin(chat, kind)
    await chat.channel.send(conversation, CARD, "key1")
    [card] = await sees(chat, place, "Run it?")
    await chat.click(place, "Deny")
    first = await clicked(chat)
    await chat.click(place, "Approve")
    second = await clicked(chat)

    assert card.buttons == ["Approve", "Deny"]
    assert (first.data, first.text, first.author.id) == ("card:1:no", None, chat.user_id)
    assert first.conversation == conversation
    assert second.data == "card:1:yes" and second.id != first.id


async def test_the_answer_to_a_click_is_private(chat):
    place, conversation = await begin(chat, "thread" if "groups" in chat.has else "direct")
    chat.host.respond = Whisper("Only an approver can decide.")
    await chat.channel.send(conversation, CARD, "key1")
    await chat.click(place, "Approve")

    await is_whispered(chat, place, "Only an approver can decide.")
    [card] = await sees(chat, place, "Run it?")
    assert card.buttons == ["Approve", "Deny"]


async def test_a_form_comes_back_as_a_click_or_is_whispered(chat):
    place, conversation = await begin(chat)
    form = Form("Request changes", "What should change?", "card:1:form", "Type your changes.")
    chat.host.respond = lambda click: form if click.text is None else None
    await chat.channel.send(conversation, CARD, "key1")
    await chat.click(place, "Deny")
    await clicked(chat)
    if "forms" not in chat.has:
        await is_whispered(chat, place, "Type your changes.")
        return
    await chat.submit("fewer <steps> & more tests")
    click = await clicked(chat)

    assert (click.data, click.text) == ("card:1:form", "fewer <steps> & more tests")
    assert (click.conversation, click.author.id) == (conversation, chat.user_id)


async def test_the_largest_set_of_buttons_is_accepted(chat):
    place, conversation = await begin(chat)
    buttons = tuple(Button(f"{n:02}".ljust(75, "x"), f"{n:02}".ljust(64, "d")) for n in range(25))
    await chat.channel.send(conversation, Post("Pick one", buttons), "k" * 25)
    [card] = await sees(chat, place, "Pick one")
    await chat.click(place, buttons[-1].label)

    assert card.buttons == [button.label for button in buttons]
    assert (await clicked(chat)).data == buttons[-1].data


@pytest.mark.parametrize("kind", ["direct", "thread"])
async def test_a_post_can_be_edited_twice_alike_and_deleted(chat, kind):
    needs(chat, port.Edits)
    place, conversation = await begin(chat, kind)
    message = await chat.channel.send(conversation, CARD, "key1")
    for _ in range(2):
        await chat.channel.edit(conversation, message, Post("Approved"))
    [card] = await sees(chat, place, "Approved")
    assert card.buttons == []

    await chat.channel.delete(conversation, message)
    await sees(chat, place)
    with pytest.raises(port.MessageGone):
        await chat.channel.edit(conversation, message, Post("Too late"))


@pytest.mark.parametrize("letter", ["x", "🚀"])
async def test_a_post_at_the_limit_arrives_whole_with_a_mention(chat, letter):
    place, conversation = await begin(chat)
    low, high = 1, chat.channel.limits.text
    while low < high:
        middle = (low + high + 1) // 2
        fits = chat.channel.measure(letter * middle) <= chat.channel.limits.text
        low, high = (middle, high) if fits else (low, middle - 1)
    person = port.Person(chat.user_id, "N" * 129)
    await chat.channel.send(conversation, Post(letter * low, notify=person), "key1")

    [shown] = await eventually(lambda: chat.shown(place), bool)
    assert shown.text.count(letter) == low
    assert chat.violations() == []


@pytest.mark.parametrize("plain", [False, True])
async def test_text_pings_nobody(chat, plain):
    place, conversation = await begin(chat, "thread")
    post = Post("@everyone @here <!channel> <!here> <@&1> done", plain=plain)
    message = await chat.channel.send(conversation, post, "key1")
    if isinstance(chat.channel, port.Edits):
        await chat.channel.edit(conversation, message, Post(post.text + "!", plain=plain))

    [shown] = await eventually(lambda: chat.shown(place), bool)
    assert "everyone" in shown.text and "channel" in shown.text
    assert chat.violations() == []


async def test_a_rate_limit_is_reported_not_waited_out(chat):
    needs(chat, "faults")
    place, conversation = await begin(chat)
    chat.spoil("429")
    with pytest.raises(port.RateLimited) as caught:
        await chat.channel.send(conversation, Post("later"), "key1")

    assert caught.value.retry_after == pytest.approx(1, abs=0.5)
    await sees(chat, place)


@pytest.mark.parametrize("fault", ["500", "drop", "lose"])
async def test_a_broken_send_is_one_attempt_of_unknown_outcome(chat, fault):
    needs(chat, "faults")
    place, conversation = await begin(chat)
    chat.spoil(fault)
    with pytest.raises(port.OutcomeUnknown) as caught:
        await chat.channel.send(conversation, Post("maybe"), "key1")

    await sees(chat, place, *(["maybe"] if fault == "lose" else []))
    token = chat.env()[chat.plugin.secrets[0].name]
    assert token not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("fault", ["drop", "lose"])
async def test_finding_before_sending_again_posts_once(chat, fault):
    needs(chat, "faults", port.Finds)
    place, conversation = await begin(chat)
    post, since = Post("exactly once"), time.time() - 1
    chat.spoil(fault)
    with pytest.raises(port.OutcomeUnknown):
        await chat.channel.send(conversation, post, "key1")
    if await chat.channel.find(conversation, post, "key1", since) is None:
        await chat.channel.send(conversation, post, "key1")

    await sees(chat, place, "exactly once")


async def test_a_file_is_fetched_by_reference_and_within_a_limit(chat):
    needs(chat, port.Downloads)
    data = bytes(range(256)) * 40
    await chat.say(await chat.direct(), "see this", files={"data.bin": data})
    [attachment] = (await heard(chat, "see this")).attachments

    assert (attachment.name, attachment.size) == ("data.bin", len(data))
    assert await chat.channel.download(attachment, len(data)) == data
    with pytest.raises(port.Rejected):
        await chat.channel.download(attachment, len(data) - 1)
    secrets = filter(None, (chat.env().get(secret.name) for secret in chat.plugin.secrets))
    assert not any(secret in attachment.ref for secret in secrets)


@pytest.mark.parametrize("kind", ["direct", "thread"])
async def test_an_upload_arrives_byte_for_byte(chat, kind):
    needs(chat, port.Uploads)
    place, conversation = await begin(chat, kind)
    file = Upload("report.txt", "ünï\r\ncode\0".encode(), "text/plain")
    await chat.channel.upload(conversation, file, "key1")

    shown = await eventually(lambda: chat.shown(place), bool)
    assert [message.files for message in shown] == [{"report.txt": file.data}]
    assert chat.violations() == []


@pytest.mark.parametrize("kind", ["direct", "thread"])
async def test_signs_of_life_leave_nothing_behind(chat, kind):
    needs(chat, port.Typing)
    place, conversation = await begin(chat, kind)
    await chat.channel.typing(conversation, True)
    if isinstance(chat.channel, port.Drafts) and chat.channel.has_drafts(conversation):
        await chat.channel.draft(conversation, "half an", "key1")
    await chat.channel.send(conversation, Post("half an answer"), "key1")
    await chat.channel.typing(conversation, False)

    await sees(chat, place, "half an answer")


async def test_a_channel_that_does_not_listen_can_send(chat):
    needs(chat, "token")
    place, conversation = await begin(chat)
    other = chat.create()
    try:
        await other.open()
        await other.send(conversation, Post("from another process"), "key1")
    finally:
        await other.close()

    await sees(chat, place, "from another process")


async def test_a_wrong_token_names_its_setting_and_is_never_shown(chat):
    needs(chat, "token")
    setting = chat.plugin.secrets[0].name
    wrong = chat.env()[setting][:-4] + "nope"
    env = chat.env() | {setting: wrong}
    channel = chat.plugin.create(env)
    try:
        with pytest.raises(port.Misconfigured, match=setting) as caught:
            await channel.open()
    finally:
        await channel.close()
    findings = await chat.plugin.check(env)

    assert ("failure", setting) in [(finding.level, finding.setting) for finding in findings]
    assert wrong not in "".join(traceback.format_exception(caught.value)) + repr(findings)
