"""A reply arrives whole and in order, whatever the platform does to the calls that carry it."""

import asyncio
import threading
import time

import pytest

from fakes.talk import BUILD, ask, click, command, everywhere, give, ran, running
from gateway.chat.outbox.store import Notice
from gateway.chat.port import (
    Conversation,
    MessageGone,
    OutcomeUnknown,
    RateLimited,
    Rejected,
    Unavailable,
    Unreachable,
)
from rig.scenarios.steps import has_all
from rig.script import call, paused, say, stream, words

MARK = "This may be a repeat"


def spoil(stage, method, error, *, when=lambda to, part: True, times=None, after=False):
    """Make the channel's `method` raise, before or `after` it has had its effect."""
    channel = stage.gateway.chat.channels[stage.chat.name].channel
    real, moments = getattr(channel, method), []

    async def spoilt(to, *rest):
        part = rest[-1] if method == "edit" else rest[0]
        if len(moments) == times or not when(to, part):
            return await real(to, *rest)
        moments.append(time.time())
        if after:
            await real(to, *rest)
        raise error

    setattr(channel, method, spoilt)
    return moments


def without_edits(stage):
    stage.gateway.chat.channels[stage.chat.name].edits = None


@everywhere
async def test_answers_keep_their_order_through_server_errors(platform):
    async with running(platform) as stage:
        dm = stage.dm()
        stage.chat.faults.inject("500", 3)
        for answer in ("one", "two", "three"):
            await dm.ask(say(answer))
        await stage.idle()
        assert [message.text.split()[0] for message in dm.messages] == ["one", "two", "three"]


@everywhere
async def test_a_post_whose_answer_was_lost_is_found_or_else_marked(platform):
    async with running(platform) as stage:
        dm = stage.dm()
        spoil(stage, "send", OutcomeUnknown("timed out"), times=1, after=True)
        await ask(dm, say("hello"))
        texts = [message.text for message in dm.messages]
        if platform == "telegram":  # it has no way to check
            assert len(texts) == 2 and texts[0] == "hello" and MARK in texts[1]
        else:
            assert texts == ["hello"]


async def test_a_post_that_is_known_not_to_have_arrived_is_not_marked():
    async with running() as stage:
        dm = stage.dm()
        spoil(stage, "send", RateLimited(0.05), times=2)
        await ask(dm, say("hello"))
        assert dm.text == "hello"


async def test_the_word_to_wait_outlives_a_restart(database):
    async with running(database=database) as stage:
        dm = stage.dm()
        told = spoil(stage, "send", RateLimited(2), times=1)
        await dm.ask(say("hello"))
        await stage.until(lambda: told, "the refusal")
        await stage.restart()
        await dm.sees("hello")
        assert time.time() - told[0] >= 2


@pytest.mark.parametrize("can_edit", [True, False])
async def test_a_refused_part_goes_as_plain_text_and_the_parts_before_it_stay(can_edit):
    async with running() as stage:
        dm = stage.dm()
        if not can_edit:
            without_edits(stage)
        refused = spoil(
            stage,
            "send",
            Rejected("bad markup"),
            when=lambda _, post: "second" in post.text and not post.plain,
        )
        await ask(dm, say(f"**first** {'a ' * 1500}\n\n**second** {'b ' * 1500}", chunk=9000))
        assert len(refused) == 1
        assert [message.text.split()[0] for message in dm.messages] == ["first", "**second**"]


async def test_a_card_whose_buttons_are_refused_can_be_approved_by_typing():
    async with running(env=BUILD) as stage:
        dm = stage.dm()
        spoil(stage, "send", Rejected("bad buttons"), when=lambda _, post: post.buttons)
        await ask(dm, command())
        assert "/approve" in dm.text and not dm.buttons
        await asyncio.sleep(1)  # Telegram's clock counts whole seconds
        await give(dm, "approve")
        assert ran(stage) == ["ran"]


async def test_a_post_that_is_refused_in_every_form_holds_up_nothing():
    async with running() as stage:
        dm = stage.dm()
        spoil(stage, "send", Rejected("no"), when=lambda _, post: post.text == "bad")
        await dm.ask(say("bad"))
        await ask(dm, say("good"))
        assert dm.text == "good"
        assert stage.gateway.chat.channels["telegram"].errors["undeliverable"] == 1


@pytest.mark.parametrize("error", [Unreachable("deleted"), RateLimited(600), OutcomeUnknown("?")])
async def test_trouble_in_one_chat_delays_no_other(error):
    async with running() as stage:
        troubled, other = stage.dm(), stage.dm()
        room = troubled.conversation.channel
        tried = spoil(stage, "send", error, when=lambda to, _: to.room == room)
        await troubled.ask(say("never"))
        await stage.until(lambda: tried, "the first try")
        await other.turn()
        assert not troubled.messages


@everywhere
async def test_a_streamed_answer_that_grows_too_long_ends_as_its_start_and_a_file(platform):
    async with running(platform) as stage:
        thread = stage.thread()
        await thread.ask(paused(stream(2400, 1000), after=200))
        await thread.until(lambda: "w00000" in thread.screen, "the start of the answer")
        stage.model.released.set()
        await stage.idle()
        [file] = [data for message in thread.messages for data in message.files.values()]
        assert file.decode().split() == words(2400)
        assert thread.text.count("w00000") == 1 and "w01000" not in thread.text
        assert not stage.violations()


@pytest.mark.parametrize("error", [Rejected("no files here"), OutcomeUnknown("timed out")])
async def test_a_long_answer_arrives_although_its_file_fails_at_first(error):
    async with running() as stage:
        dm = stage.dm()
        spoil(stage, "upload", error, times=1)
        await ask(dm, stream(2400))
        assert has_all(dm, 2400, "w")


async def test_a_direct_chat_on_telegram_streams_as_a_draft_and_ends_as_one_post():
    async with running() as stage:
        dm = stage.dm()
        await dm.ask(paused(stream(150), after=100))
        await dm.until(lambda: "w00000" in dm.screen, "the draft")
        stage.model.released.set()
        await stage.idle()
        methods = [call.method for call in stage.chat.calls]
        assert "sendMessageDraft" in methods and methods.count("sendMessage") == 1
        assert dm.screen.split() == words(150)


async def test_a_channel_that_cannot_edit_gets_each_thing_once():
    async with running(env=BUILD) as stage:
        thread = stage.thread()
        without_edits(stage)
        await ask(thread, command(), stream(100, 100))
        await thread.click("Approve")
        await stage.idle()
        card, settled, answer = (message.text for message in thread.messages)
        assert "echo ran" in card and "alice" in settled and "echo ran" not in settled
        assert answer.split() == words(100)


async def test_an_answer_whose_last_progress_edit_found_it_gone_is_posted_again():
    async with running("slack") as stage:
        dm = stage.dm()
        to = Conversation("slack", dm.conversation.channel, direct=True)

        async def put(text, **how):
            async with stage.gateway.storage.database.transaction() as tx:
                stage.gateway.chat.outbox.put(
                    tx, "answer:1", Notice(to=to, sections=(text,), **how)
                )
            await stage.idle()

        await put("half", progress="answer", final=False)
        spoil(stage, "edit", MessageGone("deleted"))
        await put("half and whole", progress="answer", final=False)
        await put("half and whole")
        assert dm.messages[-1].text == "half and whole"


@pytest.mark.parametrize("first_press", [0, 1], ids=["first copy", "later copy"])
async def test_both_copies_of_a_card_that_was_sent_twice_are_settled_once_pressed(first_press):
    async with running(env=BUILD, toml="approvals.quorum = 2") as stage:
        dm = stage.thread()
        lost = OutcomeUnknown("timed out")
        spoil(stage, "send", lost, when=lambda _, post: post.buttons, times=1, after=True)
        await ask(dm, command())
        copies = dm.labelled("Approve")
        await dm.press(copies[first_press])
        await stage.idle()
        await dm.press(copies[1], by=stage.carol)
        await stage.idle()
        if first_press:
            await stage.restart()
            await dm.press(copies[0], by=stage.bob)
            await stage.idle()

        assert ran(stage) == ["ran"] and not dm.buttons
        assert dm.text.count("Approved by alice, carol") == 2


async def test_a_late_press_leaves_a_settled_card_as_it_is():
    async with running(env=BUILD) as stage:
        await ask(dm := stage.dm(), command())
        approve = dm.buttons[0]
        await click(dm, "Approve")
        before = dm.text
        await dm.press(approve)
        await stage.idle()
        assert dm.text == before


async def test_later_posts_pass_one_that_keeps_failing_and_it_is_not_lost(monkeypatch):
    monkeypatch.setattr("gateway.chat.outbox.worker._LONGEST_PAUSE", 0.02)
    async with running() as stage:
        dm, is_broken = stage.dm(), True
        spoil(
            stage, "send", OutcomeUnknown("500"), when=lambda _, p: is_broken and "stuck" in p.text
        )
        await dm.ask(say("stuck"))
        await dm.turn()
        is_broken = False
        await dm.sees("stuck")


async def test_posts_keep_their_order_through_a_long_outage(monkeypatch):
    monkeypatch.setattr("gateway.chat.outbox.worker._LONGEST_PAUSE", 0.02)
    async with running() as stage:
        dm, down = stage.dm(), [True]

        def is_down(_, post):
            """It comes back between two rounds, as nearly every outage does."""
            down[0] &= not (len(tries) > 30 and post.text == "one")
            return down[0]

        tries = spoil(stage, "send", Unavailable("no route"), when=is_down)
        for answer in ("one", "two", "three"):
            await dm.ask(say(answer))
        await stage.idle()
        assert dm.text.split() == ["one", "two", "three"]


async def test_a_table_that_would_fill_a_hundred_posts_comes_as_a_file():
    table = f"|{'Label ' * 9}|{'Other ' * 9}|\n|-|-|\n" + "|x|\n" * 2600
    async with running("discord") as stage:
        await ask(dm := stage.dm(), call("submit_plan", title="Tabulate", plan=table))
        [file] = [data for message in dm.messages for data in message.files.values()]
        assert table.strip() in file.decode() and dm.buttons and len(dm.messages) < 20


async def test_a_long_answer_is_laid_out_once_and_not_on_the_event_loop():
    async with running("discord") as stage:
        channel, threads = stage.gateway.chat.channels["discord"].channel, []
        measure = channel.measure

        def noting(text):
            threads.extend([threading.current_thread()] * text.startswith("w00000"))
            return measure(text)

        channel.measure, stage.gateway.chat.channels["discord"].edits = noting, None
        await ask(dm := stage.dm(), stream(1500))
        assert len(dm.messages) > len(threads) > 0 and threading.main_thread() not in threads
