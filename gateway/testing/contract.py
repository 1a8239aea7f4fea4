"""The port's promises, as tests that every channel must pass."""

import time
import traceback
from collections.abc import AsyncIterator
from typing import ClassVar

import pytest
import pytest_asyncio
from pydantic_ai.messages import ModelMessage, ToolReturnPart
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, DeltaToolCalls, FunctionModel

from gateway import Agent, AgentController, ChannelsConfig, Mode
from gateway.chat import port
from gateway.chat.port import Button, Command, Form, Post, Upload, Whisper
from gateway.testing.driver import Driver, Fault, Shown
from gateway.testing.host import listening
from gateway.testing.steps import Chat, Kind, eventually, needs, opened

CARD = Post("Run it?", (Button("Approve", "card:1:yes", "primary"), Button("Deny", "card:1:no")))
_DONE = "All done"
_EACH_KIND = pytest.mark.parametrize("kind", ["direct", "thread", "colons"])


async def _deploy_then_report(
    messages: list[ModelMessage], _: AgentInfo
) -> AsyncIterator[str | DeltaToolCalls]:
    """A model that calls `deploy`, and answers once it has a result."""
    if any(isinstance(part, ToolReturnPart) for message in messages for part in message.parts):
        yield _DONE
    else:
        yield {0: DeltaToolCall("deploy", "{}", tool_call_id="call1")}


@pytest.mark.asyncio
class ChannelContract:
    """Subclass it under a name that starts with `Test`, and set `driver`."""

    driver: ClassVar[type[Driver]]

    @pytest_asyncio.fixture
    async def platform(self) -> AsyncIterator[Driver]:
        """A new driver, with its fake platform running and its channel not yet open."""
        async with self.driver().running() as driver:
            yield driver

    @pytest_asyncio.fixture
    async def chat(self, platform: Driver) -> AsyncIterator[Chat]:
        """The driver's channel, listening to a host that records."""
        async with listening(platform.channel) as host:
            await platform.ready()
            yield Chat(platform, host)

    async def test_a_direct_message_arrives_as_typed(self, chat: Chat) -> None:
        text = "is a < b && c > d in *this* 🚀?\nsecond line"
        await chat.driver.say(await chat.driver.direct(), text)
        message = await chat.host.next()

        assert message.text == text
        assert (message.author.id, message.author.is_bot) == (chat.driver.user_id, False)
        assert (message.conversation.channel, message.conversation.direct) == (
            chat.driver.plugin.name,
            True,
        )
        assert message.sent_at == pytest.approx(time.time(), abs=60)
        assert chat.channel.name == chat.driver.plugin.name

    async def test_a_mention_is_reported_and_left_out_of_the_text(self, chat: Chat) -> None:
        needs(chat.driver, "groups")
        await chat.driver.say(await chat.driver.thread(), "look at this", mention=True)
        message = await chat.host.next()

        assert (message.text, message.to_bot, message.to_others) == ("look at this", True, False)
        assert not message.conversation.direct

    @_EACH_KIND
    async def test_a_reply_and_a_follow_up_stay_in_the_conversation(
        self, chat: Chat, kind: Kind
    ) -> None:
        place, conversation = await chat.begin(kind)
        await chat.channel.send(conversation, Post("an answer"), "key1")
        await chat.sees(place, "an answer")
        await chat.driver.say(place, "and then?")

        assert (await chat.heard("and then?")).conversation == conversation
        assert {message.text for message in chat.host.received} == {"hello", "and then?"}

    async def test_two_threads_are_two_conversations(self, chat: Chat) -> None:
        first, one = await chat.begin("thread", "first")
        second, two = await chat.begin("thread", "second")
        await chat.channel.send(two, Post("for the second"), "key2")
        await chat.channel.send(one, Post("for the first"), "key1")

        assert one.key != two.key and one.place == two.place
        await chat.sees(first, "for the first")
        await chat.sees(second, "for the second")

    async def test_a_message_delivered_twice_keeps_its_id(self, chat: Chat) -> None:
        needs(chat.driver, "repeats")
        place = await chat.driver.direct()
        said = await chat.driver.say(place, "once")
        first = await chat.heard("once")
        await chat.driver.redeliver(said)
        again = await chat.heard("once")
        await chat.driver.say(place, "another")

        assert (again.id, again.conversation) == (first.id, first.conversation)
        assert (await chat.heard("another")).id != first.id

    async def test_a_message_that_was_not_stored_comes_again(self, chat: Chat) -> None:
        needs(chat.driver, "retries")
        chat.host.fail = 1
        await chat.driver.say(await chat.driver.direct(), "keep me")
        message = await chat.host.next()

        assert [message.id] == [refused.id for refused in chat.host.refused]

    @_EACH_KIND
    async def test_a_command_arrives_with_its_text(self, chat: Chat, kind: Kind) -> None:
        place, conversation = await chat.begin(kind)
        await chat.driver.command(place, "mode", "build")
        while (incoming := await chat.host.next()).text == "hello":
            pass

        typed = (
            f"/{incoming.name} {incoming.text}" if isinstance(incoming, Command) else incoming.text
        )
        assert (typed, incoming.conversation) == ("/mode build", conversation)
        assert incoming.author.id == chat.driver.user_id

    @_EACH_KIND
    async def test_a_click_names_the_button_the_person_and_the_conversation(
        self, chat: Chat, kind: Kind
    ) -> None:
        place, conversation = await chat.begin(kind)
        await chat.channel.send(conversation, CARD, "key1")
        [card] = await chat.sees(place, "Run it?")
        await chat.driver.click(place, "Deny")
        first = await chat.clicked()
        await chat.driver.click(place, "Approve")
        second = await chat.clicked()

        assert card.buttons == ["Approve", "Deny"]
        assert (first.data, first.text, first.author.id) == ("card:1:no", None, chat.driver.user_id)
        assert first.conversation == conversation
        assert second.data == "card:1:yes" and second.id != first.id

    async def test_the_answer_to_a_click_is_private(self, chat: Chat) -> None:
        place, conversation = await chat.begin(
            "thread" if "groups" in chat.driver.has else "direct"
        )
        chat.host.respond = Whisper("Only an approver can decide.")
        await chat.channel.send(conversation, CARD, "key1")
        await chat.driver.click(place, "Approve")

        await chat.is_whispered(place, "Only an approver can decide.")
        [card] = await chat.sees(place, "Run it?")
        assert card.buttons == ["Approve", "Deny"]

    async def test_a_form_comes_back_as_a_click_or_is_whispered(self, chat: Chat) -> None:
        place, conversation = await chat.begin()
        form = Form("Request changes", "What should change?", "card:1:form", "Type your changes.")
        chat.host.respond = lambda click: form if click.text is None else None
        await chat.channel.send(conversation, CARD, "key1")
        await chat.driver.click(place, "Deny")
        await chat.clicked()
        if "forms" not in chat.driver.has:
            await chat.is_whispered(place, "Type your changes.")
            return
        await chat.driver.submit("fewer <steps> & more tests")
        click = await chat.clicked()

        assert (click.data, click.text) == ("card:1:form", "fewer <steps> & more tests")
        assert (click.conversation, click.author.id) == (conversation, chat.driver.user_id)

    async def test_the_largest_set_of_buttons_is_accepted(self, chat: Chat) -> None:
        place, conversation = await chat.begin()
        buttons = tuple(
            Button(f"{n:02}".ljust(75, "x"), f"{n:02}".ljust(64, "d")) for n in range(25)
        )
        await chat.channel.send(conversation, Post("Pick one", buttons), "k" * 25)
        [card] = await chat.sees(place, "Pick one")
        await chat.driver.click(place, buttons[-1].label)

        assert card.buttons == [button.label for button in buttons]
        assert (await chat.clicked()).data == buttons[-1].data

    @_EACH_KIND
    async def test_a_post_can_be_edited_twice_alike_and_deleted(
        self, chat: Chat, kind: Kind
    ) -> None:
        edits = chat.ability(port.Edits)
        place, conversation = await chat.begin(kind)
        message = await chat.channel.send(conversation, CARD, "key1")
        for _ in range(2):
            await edits.edit(conversation, message, Post("Approved"))
        [card] = await chat.sees(place, "Approved")
        assert card.buttons == []

        await edits.delete(conversation, message)
        await chat.sees(place)
        with pytest.raises(port.MessageGone):
            await edits.edit(conversation, message, Post("Too late"))

    @pytest.mark.parametrize("letter", ["x", "🚀"])
    async def test_a_post_at_the_limit_arrives_whole_with_a_mention(
        self, chat: Chat, letter: str
    ) -> None:
        place, conversation = await chat.begin()
        low, high = 1, chat.channel.limits.text
        while low < high:
            middle = (low + high + 1) // 2
            fits = chat.channel.measure(letter * middle) <= chat.channel.limits.text
            low, high = (middle, high) if fits else (low, middle - 1)
        person = port.Person(chat.driver.user_id, "N" * 129)
        await chat.channel.send(conversation, Post(letter * low, notify=person), "key1")

        shown = await chat.sees_one(place)
        assert shown.text.count(letter) == low

    @pytest.mark.parametrize("plain", [False, True])
    async def test_text_pings_nobody(self, chat: Chat, plain: bool) -> None:
        place, conversation = await chat.begin("thread")
        post = Post("@everyone @here <!channel> <!here> <@&1> done", plain=plain)
        message = await chat.channel.send(conversation, post, "key1")
        if isinstance(chat.channel, port.Edits):
            await chat.channel.edit(conversation, message, Post(post.text + "!", plain=plain))

        shown = await chat.sees_one(place)
        assert "everyone" in shown.text and "channel" in shown.text

    async def test_a_rate_limit_is_reported_not_waited_out(self, chat: Chat) -> None:
        needs(chat.driver, "faults")
        place, conversation = await chat.begin()
        chat.driver.spoil("429")
        with pytest.raises(port.RateLimited) as caught:
            await chat.channel.send(conversation, Post("later"), "key1")

        assert caught.value.retry_after == pytest.approx(1, abs=0.5)
        await chat.sees(place)

    @pytest.mark.parametrize("fault", ["500", "drop", "lose"])
    async def test_a_broken_send_is_one_attempt_of_unknown_outcome(
        self, chat: Chat, fault: Fault
    ) -> None:
        needs(chat.driver, "faults")
        place, conversation = await chat.begin()
        chat.driver.spoil(fault)
        with pytest.raises(port.OutcomeUnknown) as caught:
            await chat.channel.send(conversation, Post("maybe"), "key1")

        await chat.sees(place, *(["maybe"] if fault == "lose" else []))
        token = chat.driver.env()[chat.driver.plugin.secrets[0].name]
        assert token not in "".join(traceback.format_exception(caught.value))

    @pytest.mark.parametrize("fault", ["drop", "lose"])
    async def test_finding_before_sending_again_posts_once(self, chat: Chat, fault: Fault) -> None:
        needs(chat.driver, "faults")
        finds = chat.ability(port.Finds)
        place, conversation = await chat.begin()
        post, since = Post("exactly once"), time.time() - 1
        chat.driver.spoil(fault)
        with pytest.raises(port.OutcomeUnknown):
            await chat.channel.send(conversation, post, "key1")
        if await finds.find(conversation, post, "key1", since) is None:
            await chat.channel.send(conversation, post, "key1")

        await chat.sees(place, "exactly once")

    async def test_a_file_is_fetched_by_reference_and_within_a_limit(self, chat: Chat) -> None:
        downloads = chat.ability(port.Downloads)
        data = bytes(range(256)) * 40
        await chat.driver.say(await chat.driver.direct(), "see this", files={"data.bin": data})
        [attachment] = (await chat.heard("see this")).attachments

        assert (attachment.name, attachment.size) == ("data.bin", len(data))
        assert await downloads.download(attachment, len(data)) == data
        with pytest.raises(port.Rejected):
            await downloads.download(attachment, len(data) - 1)
        secrets = filter(
            None, (chat.driver.env().get(secret.name) for secret in chat.driver.plugin.secrets)
        )
        assert not any(secret in attachment.ref for secret in secrets)

    @_EACH_KIND
    async def test_an_upload_arrives_byte_for_byte(self, chat: Chat, kind: Kind) -> None:
        uploads = chat.ability(port.Uploads)
        place, conversation = await chat.begin(kind)
        file = Upload("report.txt", "ünï\r\ncode\0".encode(), "text/plain")
        await uploads.upload(conversation, file, "key1")

        assert (await chat.sees_one(place)).files == {"report.txt": file.data}

    @_EACH_KIND
    async def test_signs_of_life_leave_nothing_behind(self, chat: Chat, kind: Kind) -> None:
        signs = chat.ability(port.Typing)
        place, conversation = await chat.begin(kind)
        await signs.typing(conversation, True)
        if isinstance(chat.channel, port.Drafts) and chat.channel.has_drafts(conversation):
            await chat.channel.draft(conversation, "half an", "key1")
        await chat.channel.send(conversation, Post("half an answer"), "key1")
        await signs.typing(conversation, False)

        await chat.sees(place, "half an answer")

    async def test_a_channel_that_does_not_listen_can_send(self, chat: Chat) -> None:
        needs(chat.driver, "token")
        place, conversation = await chat.begin()
        other = chat.driver.create()
        try:
            await other.open()
            await other.send(conversation, Post("from another process"), "key1")
        finally:
            await other.close()

        await chat.sees(place, "from another process")

    async def test_a_wrong_token_names_its_setting_and_is_never_shown(self, chat: Chat) -> None:
        needs(chat.driver, "token")
        setting = chat.driver.plugin.secrets[0].name
        wrong = chat.driver.env()[setting][:-4] + "nope"
        env = chat.driver.env() | {setting: wrong}
        channel = chat.driver.plugin.create(env)
        try:
            with pytest.raises(port.Misconfigured, match=setting) as caught:
                await channel.open()
        finally:
            await channel.close()
        check = chat.driver.plugin.check
        findings = await check(env) if check else []

        assert not check or ("failure", setting) in [
            (finding.level, finding.setting) for finding in findings
        ]
        assert wrong not in "".join(traceback.format_exception(caught.value)) + repr(findings)

    @_EACH_KIND
    async def test_a_gateway_runs_a_tool_once_its_card_is_approved(
        self, platform: Driver, kind: Kind
    ) -> None:
        ran = []

        def deploy() -> str:
            """Deploy the service."""
            ran.append(True)
            return "deployed"

        async def shown() -> list[Shown]:
            return await platform.shown(place)

        person = f"{platform.channel.name}:{platform.user_id}"
        controller = AgentController(
            id="contract",
            agent=Agent(
                id="contract",
                model=FunctionModel(stream_function=_deploy_then_report),
                tools=[deploy],
            ),
            modes=[Mode(id="work")],
            channels=ChannelsConfig([platform.channel], allowed_users=[person]),
        )
        async with controller:
            assert (channels := controller.get_channels())
            assert await eventually(channels.problems, lambda problems: not problems) == {}
            await platform.ready()
            place = await opened(platform, kind, "deploy it")
            await eventually(shown, lambda posts: any("Approve" in post.buttons for post in posts))
            assert not ran
            await platform.click(place, "Approve")
            posts = await eventually(shown, lambda posts: any(_DONE in post.text for post in posts))

        assert any(_DONE in post.text for post in posts) and ran == [True]
