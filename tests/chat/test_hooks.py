"""The chat layer as a library: a program's own controller, and the three channel hooks."""

import asyncio
import contextlib
import gc
import re

import pytest

from channels import telegram
from gateway import Agent, AgentController, AskAgain, ChannelsConfig, Mode, ToolContext, Workspace
from gateway.models.gateways import Providers
from gateway.storage import Storage
from rig import Model, Telegram
from rig.script import call, result, say, script


@contextlib.asynccontextmanager
async def embedded(folder, chat, tools=(), **hooks):
    async with Model() as model, Storage(folder / "chat.db") as storage:
        hooks = {"allowed_users": ["telegram:*"], "approvers": ["telegram:*"]} | hooks
        channel = telegram.plugin.create(chat.env())
        async with AgentController(
            "shop",
            agent=Agent("clerk", instructions="Help.", model=model.env()["GATEWAY_MODEL"]),
            modes=[Mode("chat")],
            tools=tools,
            storage=storage,
            gateways=[Providers(model.env())],
            channels=ChannelsConfig([channel], **hooks),
        ) as controller:
            yield controller, model


async def turn(chat, user, where, answer):
    await chat.say(user, script(say(answer)), where)
    await chat.wait_text(where, answer, 30)


async def test_a_program_lets_in_whoever_was_sent_a_code(tmp_path):
    async with (
        Telegram() as chat,
        embedded(tmp_path, chat, allowed_users=(), pairing=True) as (controller, model),
    ):
        ana, channels = chat.user("ana"), controller.get_channels()
        await chat.say(ana, "let me in", chat.dm(ana))
        offer = await chat.wait_text(chat.dm(ana), "gateway pair", 30)
        [code] = re.findall(r"gateway pair (\w+)", offer.text)
        assert await channels.pair("WRONG") is None and not model.requests

        assert await channels.pair(code) == f"telegram:{ana.id}"
        assert await channels.pair(code) is None
        await turn(chat, ana, chat.dm(ana), "welcome")


async def test_the_owner_is_chosen_once_for_each_new_conversation(tmp_path):
    defaults, started = [], []

    async def owner(thread, message, default):
        defaults.append(default)
        return f"customer-{message.author.name}"

    hooks = {"resolve_resource_id": owner, "on_session_start": lambda _, t: started.append(t)}
    async with Telegram() as chat:
        ana, ben, topic = chat.user("ana"), chat.user("ben"), chat.topic()
        for user in (ana, ben):
            async with embedded(tmp_path, chat, **hooks):
                await turn(chat, user, topic, f"hello {user.name}")
                await turn(chat, user, topic, f"again {user.name}")
    assert defaults == [f"telegram:{topic.channel}"]
    assert [thread.resource_id for thread in started] == ["customer-ana"] * 2
    assert started[0].thread_id == started[1].thread_id is not None


async def test_a_session_hook_sees_each_persons_messages_and_clicks_and_may_refuse(tmp_path):
    seen, refunds = [], []

    def refund(amount: int) -> str:
        """Pay money back."""
        refunds.append(amount)
        return "paid"

    async def session(controller, thread, context):
        seen.append(context["user_name"])
        if context["user_name"] == "ben":
            raise PermissionError
        return await controller.create_session(resource_id="shop", scope=thread.id)

    async with (
        Telegram() as chat,
        embedded(tmp_path, chat, [refund], resolve_session=session) as (_, model),
    ):
        ana, ben, topic = chat.user("ana"), chat.user("ben"), chat.topic()
        await chat.say(ben, "let me in", chat.dm(ben))
        await chat.say(ana, script(call("refund", amount=5), say("refunded")), topic)
        approve = await chat.wait_button(topic, "Approve", 30)
        await chat.press(ben, approve)
        await chat.press(ana, approve)
        card = await chat.wait_text(topic, "Approved", 30)
        await chat.wait_text(topic, "refunded", 30)
        assert sorted(seen) == ["ana", "ana", "ben", "ben"]
        assert "by ana" in card.text
        assert refunds == [5]
        assert not chat.text(chat.dm(ben), ben)
        assert not any("let me in" in request.text for request in model.requests)


async def test_a_tool_that_asks_again_has_its_reason_shown_once(tmp_path):
    def refund() -> str:
        """Pay money back."""
        raise AskAgain("The price has changed")

    async with Telegram() as chat, embedded(tmp_path, chat, [refund]):
        ana, topic = chat.user("ana"), chat.topic()
        await chat.say(ana, script(call("refund")), topic)
        await chat.press(ana, await chat.wait_button(topic, "Approve", 30))
        card = await chat.wait_text(topic, "The price has changed", 30)
        assert card.text.count("The price has changed") == 1


async def test_messages_wait_for_the_start_hook_and_its_failure_is_only_logged(tmp_path, caplog):
    arrived, both_here, asked_meanwhile = [], asyncio.Event(), []

    async def shared(controller, thread, context):
        session = await controller.create_session(resource_id="everyone", scope="all")
        arrived.append(thread)
        if len(arrived) == 2:
            both_here.set()
        return session

    async def start(session, thread):
        await both_here.wait()
        await asyncio.sleep(0.7)
        asked_meanwhile.append(len(await session.thread.messages()))
        raise RuntimeError("no settings")

    async with Telegram() as chat:
        users = chat.user("ana"), chat.user("ben")
        for user in users:
            await chat.say(user, script(say(f"for {user.name}")), chat.dm(user))
        async with embedded(tmp_path, chat, resolve_session=shared, on_session_start=start):
            for user in users:
                await chat.wait_text(chat.dm(user), f"for {user.name}", 30)
    assert asked_meanwhile == [0]
    assert "on_session_start failed" in caplog.text


@pytest.mark.parametrize("restart", [False, True])
async def test_a_run_gets_what_the_session_hook_passed_for_its_asker_alone(tmp_path, restart):
    def whose(context: ToolContext) -> str:
        """Say whose key and folder these are."""
        given = context.request_context
        return f"{given['key']()} {context.workspace.root.name} {'clicked' in given}"

    async def session(controller, thread, context):
        name = context["user_name"]
        passed = {"key": lambda: f"key-{name}"} | ({"clicked": 1} if name == "ben" else {})
        own = Workspace(name, tmp_path / name)
        return await controller.create_session("shop", request_context=passed, workspace=own)

    async with Telegram() as chat, contextlib.AsyncExitStack() as stack:
        ana, ben, topic = chat.user("ana"), chat.user("ben"), chat.topic()

        async def start():
            await stack.aclose()
            await stack.enter_async_context(
                embedded(tmp_path, chat, [whose], resolve_session=session)
            )

        await start()
        await chat.say(ana, script(call("whose"), result("got ")), topic)
        approve = await chat.wait_button(topic, "Approve", 30)
        if restart:
            await start()
        await chat.press(ben, approve)
        assert (await chat.wait_text(topic, "got ", 30)).text == "got key-ana ana False"


async def test_a_session_hook_that_names_no_scope_keeps_topics_apart(tmp_path):
    async def session(controller, thread, context):
        return await controller.create_session(resource_id=thread.resource_id)

    async with Telegram() as chat, embedded(tmp_path, chat, resolve_session=session) as (_, model):
        ana = chat.user("ana")
        await turn(chat, ana, chat.topic(), "the heron")
        await turn(chat, ana, chat.topic(), "the wren")
        assert "heron" not in model.requests[-1].text


async def test_a_bug_in_a_hook_is_logged_with_its_traceback(tmp_path, caplog):
    async def session(controller, thread, context):
        if context["user_name"] == "ben":
            context["misspelt"]
        return await controller.create_session()

    gc.collect()  # asyncio logs an error for each task or connection that other tests left open
    caplog.clear()
    async with Telegram() as chat, embedded(tmp_path, chat, resolve_session=session):
        await chat.say(chat.user("ben"), "hello", chat.topic())
        await turn(chat, chat.user("ana"), chat.topic(), "answered")
    [record] = (record for record in caplog.records if record.levelname == "ERROR")
    assert "resolve_session" in record.message and record.exc_info[0] is KeyError


async def test_a_slow_start_hook_holds_up_only_its_own_chat(tmp_path):
    began, go_on, sessions = asyncio.Event(), asyncio.Event(), []

    async def start(session, thread):
        sessions.append(session)
        if len(sessions) == 1:
            began.set()
            await go_on.wait()

    async with Telegram() as chat, embedded(tmp_path, chat, on_session_start=start) as (_, model):
        ana, ben = chat.user("ana"), chat.user("ben")
        await chat.say(ana, script(say("at last")), chat.dm(ana))
        await began.wait()
        await turn(chat, ben, chat.dm(ben), "meanwhile")
        assert len(model.requests) == 1
        go_on.set()
        await chat.wait_text(chat.dm(ana), "at last", 30)
        first, _ = await sessions[0].thread.messages()
        assert (first.author, first.author_id) == ("ana", f"telegram:{ana.id}")


@pytest.mark.parametrize("hook", ["resolve_session", "resolve_resource_id"])
async def test_a_slow_resolving_hook_holds_up_only_its_own_chat(tmp_path, monkeypatch, hook):
    monkeypatch.setattr("channels.telegram.listener._LOOK_PAST_SECONDS", 0.02)
    began, go_on = asyncio.Event(), asyncio.Event()

    async def resolve(first, second, third):
        if not began.is_set():
            began.set()
            await go_on.wait()
        return await first.create_session(second.resource_id) if "session" in hook else third

    async with Telegram() as chat, embedded(tmp_path, chat, **{hook: resolve}):
        ana, ben = chat.user("ana"), chat.user("ben")
        for answer in ("first", "second"):
            await chat.say(ana, script(say(answer)), chat.dm(ana))
        await began.wait()
        await turn(chat, ben, chat.dm(ben), "meanwhile")
        assert len(chat.updates.pending) == 3  # nothing is confirmed past the unstored message
        go_on.set()
        await chat.wait_text(chat.dm(ana), "second", 30)
        shown = [message.text for message in chat.messages(chat.dm(ana))]
        assert [text for text in shown if text in ("first", "second")] == ["first", "second"]
