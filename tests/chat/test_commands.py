"""The commands and the two pickers."""

import pytest

from fakes.talk import (
    BUILD,
    ask,
    click,
    command,
    everywhere,
    give,
    prompt,
    ran,
    running,
    seen_by,
    tell,
)
from gateway.chat.port import COMMANDS
from rig.script import call, say, slow

WRITE = call("write_file", path="log", content="written")


@everywhere
async def test_new_settles_cards_names_what_it_drops_and_forgets_everything(platform):
    async with running(platform, env=BUILD) as stage:
        thread = stage.thread()
        await thread.say("the opening alert", by=stage.carol, mention=False)
        await ask(thread, command(), command("other"), text="maple", mention=True)
        await click(thread, "Always allow")
        approve = await thread.button("Approve")
        await tell(thread, "and the docs", by=stage.bob)
        await give(thread, "new")
        await thread.press(approve)
        assert not thread.buttons
        assert "Cancelled" in thread.text
        assert "and the docs" in thread.messages[-1].text
        shown = await prompt(thread)
        assert not any(old in shown for old in ("maple", "opening alert", "and the docs"))
        await ask(thread, command())
        assert ran(stage) == ["ran"]
        assert not stage.violations()


async def test_stop_ends_the_work_at_once_and_keeps_the_history():
    async with running() as stage:
        dm = stage.dm()
        await give(dm, "stop")
        assert "Nothing is running" in dm.text
        await stage.asked(await dm.ask(slow(say("late"), 120), text="maple"))
        await dm.say("queued words")
        await give(dm, "stop")
        assert "queued words" in dm.messages[-1].text
        shown = await prompt(dm)
        assert "maple" in shown
        assert "queued words" not in shown


async def test_status_and_pending_show_what_waits_and_revoke_drops_the_grants():
    async with running(env=BUILD) as stage:
        thread, other = stage.thread(), stage.dm()
        await ask(thread, command("granted"), command("waits"))
        await click(thread, "Always allow")
        await ask(thread, command("granted"), by=stage.bob)
        await give(thread, "status")
        status = thread.messages[-1].text
        for part in (
            "build",
            stage.gateway.model,
            "Tokens",
            "Cost",
            "1 queued",
            "granted",
            "waits",
        ):
            assert part in status
        for talk in (thread, other):
            await give(talk, "pending")
        assert "echo waits" in thread.messages[-1].text
        assert "Nothing is waiting" in other.text
        await give(thread, "stop")
        await give(thread, "revoke")
        await ask(thread, command("granted"))
        assert ran(stage) == ["granted"]


@everywhere
async def test_the_mode_picker_gives_more_tools_only_to_an_approver(platform):
    async with running(platform) as stage:
        thread, bob = stage.thread(), stage.bob
        await ask(thread, say("hello"))
        await give(thread, "mode")
        await stage.restart()
        await click(thread, "Build", by=bob)
        await thread.until(lambda: "Only an approver" in seen_by(thread, bob), "a private word")
        await click(thread, "Build")
        assert not thread.buttons
        await ask(thread, WRITE)
        assert ran(stage) == ["written"]
        await give(thread, "mode", "PLAN", by=bob)
        word = await ask(thread, say("planning"))
        assert "write_file" not in (await stage.asked(word)).tools
        await give(thread, "mode", "turbo")
        await thread.until(lambda: "plan, build" in thread.screen, "the modes")
        assert not stage.violations()


async def test_an_approver_switches_the_model_by_name_or_by_the_picker():
    async with running() as stage:
        thread, usual = stage.thread(), stage.gateway.model

        async def model():
            return (await stage.asked(await ask(thread, say("hi")))).body["model"]

        await give(thread, "model", "openai/other", by=stage.bob)
        for unusable in ("nonsense", "anthropic/claude"):
            await give(thread, "model", unusable)
        assert "ANTHROPIC_API_KEY" in thread.text
        assert f"openai/{await model()}" == usual
        await give(thread, "model", "openai/other")
        assert await model() == "other"
        await give(thread, "model")
        await click(thread, usual)
        assert f"openai/{await model()}" == usual


async def test_help_lists_the_commands_and_an_unknown_one_reaches_no_model():
    async with running() as stage:
        dm = stage.dm()
        await tell(dm, "/start")
        assert all(
            f"/{name}" in dm.text for name in COMMANDS if name in stage.gateway.chat.commands
        )
        await tell(dm, "/frobnicate")
        assert "/help" in dm.messages[-1].text
        assert not stage.model.requests
        assert "/etc/hosts" in await prompt(dm, text="/etc/hosts looks odd")


async def test_a_command_for_a_thread_is_refused_in_the_room_also_after_help_there():
    async with running("slack") as stage:
        room = stage.thread()
        for text in ("help", "stop"):
            await stage.chat.slash(stage.alice, text, room.conversation)
            await stage.idle()
        await room.until(lambda: "in the thread that it is for" in room.screen, "a hint")
        assert "Nothing is running" not in room.screen


@pytest.mark.parametrize("name", ["status", "help", "pending", "stop", "revoke"])
async def test_words_that_a_command_does_not_read_are_not_dropped_in_silence(name):
    async with running() as stage:
        await tell(dm := stage.dm(), f"/{name}")
        assert "put a word before it" not in dm.screen

        await tell(dm, f"/{name} page is down, please look")
        assert f"I did not read the words after /{name}" in dm.screen


async def test_a_sentence_that_starts_with_slash_new_does_not_end_the_conversation():
    async with running() as stage:
        await ask(dm := stage.dm(), say("noted"), text="maple")
        await tell(dm, "/new crashes on load, please fix")

        assert "put a word before it" in dm.screen and "maple" in await prompt(dm)
