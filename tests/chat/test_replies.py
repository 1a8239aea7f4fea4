"""What the model and its tools say reaches the chat whole, or stays out of it."""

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
)
from fakes.telegram import FakeTelegram
from rig.script import call, paused, say, stream, together, words
from rig.telegram_sim import FORUM


async def test_a_telegram_chat_that_is_told_to_wait_gets_one_whole_answer_and_holds_up_no_other():
    async with running(FakeTelegram()) as stage:
        thread, other, chat = stage.thread(), stage.dm(), stage.chat
        chat.refuse("editMessageText", 429, "Too Many Requests", retry_after=3)
        await thread.ask(paused(stream(100, 50), after=10))
        await thread.until(lambda: "w00000" in thread.screen, "the start of the answer")
        stage.model.released.set()
        await stage.until(lambda: not chat.answers, "an edit to be refused")
        refused_at = chat.answered_at
        await other.turn()
        await stage.idle()
        calls = [c for c in chat.calls if str(c.params.get("chat_id")) == FORUM]
        assert not [c for c in calls if refused_at + 0.5 < c.at < refused_at + 2]
        assert [m.text.split() for m in thread.messages] == [words(100)]


async def test_five_thousand_rockets_all_arrive_on_telegram():
    async with running() as stage:
        dm = stage.dm()
        await ask(dm, say("🚀" * 5000, chunk=1000))
        assert "".join(message.text for message in dm.messages) == "🚀" * 5000
        assert not stage.violations()


@everywhere
async def test_mass_mentions_stay_text_in_replies_cards_and_edits(platform):
    loud = "@everyone @here <@&123456789012345678> <!channel> <!subteam^S1>"
    async with running(platform, env=BUILD) as stage:
        thread = stage.thread()
        await ask(
            thread,
            call("task_write", tasks=[{"content": loud}]),
            call("submit_plan", title=loud, plan=loud, commands=[loud]),
            call("ask_user", question=loud, options=[loud]),
            say(loud),
        )
        await click(thread, "Approve")
        await thread.press(thread.buttons[0])
        await stage.idle()
        assert "everyone" in thread.messages[-1].text
        assert not stage.violations()


async def test_five_megabytes_of_output_reach_the_model_as_an_excerpt_and_the_chat_not_at_all():
    async with running(env=BUILD) as stage:
        dm = stage.dm()
        word = await ask(dm, call("execute_command", command="yes | head -c 5000000"), say("done"))
        await click(dm, "Approve")
        output = (await stage.asked(word, 1)).body["messages"][-1]["content"]
        assert len(output) < 100_000
        assert "cut" in output.lower()
        assert len(dm.text) < 1000
        await dm.turn()


async def test_a_stop_between_a_call_and_its_result_leaves_a_history_that_models_accept():
    async with running(toml="[memory]\nlast_messages = 3", env=BUILD) as stage:
        dm = stage.dm()
        await ask(dm, together(command("up >> log; sleep 100; echo"), command()))
        for approve in dm.labelled("Approve"):
            await dm.press(approve)
        await stage.until(lambda: ran(stage), "the command to start")
        await give(dm, "stop")
        for _ in range(3):
            await prompt(dm)
        assert ran(stage) == ["up"]
        assert not stage.violations()


async def test_reasoning_is_never_shown_but_its_tags_stay_in_code():
    async with running() as stage:
        dm = stage.dm()
        for text in ("<think>hmm</think>Done", "<thought>hmm</thought>Done", "Done<think>hmm"):
            await ask(dm, say(text, chunk=3))
        assert dm.text.split() == ["Done"] * 3
        assert not any("hmm" in str(call.params) for call in stage.chat.calls)
        await ask(dm, say("```\n<think>kept</think>\n```", chunk=3))
        assert "<think>kept</think>" in dm.text
