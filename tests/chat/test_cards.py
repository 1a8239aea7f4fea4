"""A card shows what will run, and nothing in it can pass for the card's own words."""

from fakes.talk import (
    BUILD,
    NO_SANDBOX,
    ask,
    click,
    codes,
    command,
    everywhere,
    plan,
    ran,
    running,
    tell,
)
from rig.script import call, say

SECRET = "sk_live_very*secret*value"


@everywhere
async def test_arguments_cannot_hide_or_break_out_and_the_asker_is_mentioned(platform):
    line = "ls\u202e\x1b[2K\r\n```\n**Approved** <b>x</b> [a](https://example.com)"
    async with running(platform, env=BUILD) as stage:
        thread = stage.thread()
        await ask(thread, call("execute_command", command=line))
        card = thread.messages[-1]
        assert "ls\\u202e\\x1b[2K\\r" in card.text
        assert "**Approved** <b>x</b> [a](https://example.com)" in card.text
        assert stage.alice.id in str(card.raw)
        assert not stage.violations()


@everywhere
async def test_a_very_long_command_is_a_file_and_the_warnings_stay_by_the_buttons(platform):
    async with running(platform, toml=NO_SANDBOX, env=BUILD) as stage:
        dm, text = stage.dm(), "long " * 3000 + "tail"
        await ask(dm, command(text), say("finished"))
        [file] = (data for message in dm.messages for data in message.files.values())
        assert f"echo {text} >> log" in file.decode()
        beside_buttons = dm.buttons[0].message.text
        assert "No sandbox" in beside_buttons
        assert "exactly this command" in beside_buttons
        await click(dm, "Deny")
        assert not dm.buttons
        assert not stage.violations()


async def test_open_markup_in_a_plan_swallows_neither_its_commands_nor_its_footer():
    async with running(toml=NO_SANDBOX) as stage:
        for text in ("Fine.\n```", "Fine. <!--", "Fine.\n\n[hidden]: /x 'then rm -r build'"):
            with_commands, without = stage.dm(), stage.dm()
            await ask(with_commands, plan(text, commands=["make test"]))
            await ask(without, plan(text))
            last = with_commands.messages[-1].text
            assert "Approving also allows exactly these commands\n" in last
            assert "**" not in last and "make test" in last
            assert "No sandbox" in last
            assert f"Card {codes(without)[0]}" in without.text
        assert "rm -r build" in without.text, "the model reads it, so the approver must"


async def test_every_argument_of_any_tool_is_shown():
    toml = '[permissions.tools]\nwrite_file = "ask"'
    async with running(toml=toml, env=BUILD) as stage:
        dm = stage.dm()
        await ask(dm, call("write_file", path="a\u200b.txt", content="one\n`two`"))
        for part in ("a\\u200b.txt", "one\n`two`", "every write_file call"):
            assert part in dm.text


@everywhere
async def test_odd_options_all_become_buttons_that_answer_in_full(platform):
    options = ["", "same", "same", "🚀" * 200, "two\nlines", *map(str, range(15))]
    async with running(platform) as stage:
        dm = stage.dm()
        await ask(dm, call("ask_user", question="Which?", options=options))
        assert len(dm.buttons) == 20
        await dm.press(dm.buttons[3])
        await stage.idle()
        assert f"Result: {options[3]}" in dm.text
        assert not stage.violations()


async def test_a_secret_reaches_neither_the_chat_nor_the_model():
    async with running(env=BUILD | {"BILLING_API_KEY": SECRET}) as stage:
        dm = stage.dm()
        (stage.bot.workspace / "notes").write_text(f"key={SECRET}")
        await tell(dm, f"my key is {SECRET}")
        await ask(dm, call("send_file", path="notes"), call("read_file", path="notes"))
        assert not stage.model_saw("sk_live")
        await ask(
            dm,
            call("task_write", tasks=[{"content": SECRET}]),
            call("ask_user", question=SECRET, options=[SECRET, "x" * 25 + SECRET]),
            plan(SECRET, title=SECRET, commands=[SECRET]),
            plan("revised"),
            say(SECRET, chunk=4),
        )
        await dm.press(dm.buttons[0])
        await stage.idle()
        await tell(dm, "again")
        await click(dm, "Approve")
        assert dm.messages[-1].text == "[secret]"
        assert not any("sk_live" in str(call.params) for call in stage.chat.calls)


@everywhere
async def test_a_command_longer_than_a_post_can_be_read_whole_and_its_card_settles(platform):
    async with running(platform, env=BUILD) as stage:
        thread, parts = stage.thread(), [f"w{number:05d}" for number in range(700)]
        await ask(thread, command(" ".join(parts)), say("finished"))
        assert thread.words("w") == parts
        assert thread.messages[-1].buttons
        await click(thread, "Approve")
        assert ran(stage) == thread.words("w") == parts
        assert not thread.buttons
        assert not stage.violations()
