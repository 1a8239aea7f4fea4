"""Faults that people met with other bots: approvals, long text, files, set-up and odd models."""

import logging

import pytest

from fakes.talk import (
    BUILD,
    ask,
    click,
    codes,
    command,
    everywhere,
    give,
    prompt,
    ran,
    running,
    seen_by,
    tell,
)
from fakes.telegram import FakeTelegram
from gateway.app.config.settings import SettingsError, load_settings
from rig.script import call, say, script, together
from rig.talk import Talk


@everywhere
async def test_a_card_outlives_a_restart_and_runs_its_command_once(platform):
    async with running(platform, env=BUILD) as stage:
        thread = stage.thread()
        await ask(thread, command())
        approve = await thread.button("Approve")
        await stage.restart()
        pressed = await thread.press(approve)
        await stage.idle()
        await stage.chat.redeliver(pressed)
        await thread.press(approve, by=stage.carol)
        await thread.until(lambda: "no longer" in seen_by(thread, stage.carol), "a private word")
        await stage.idle()
        assert ran(stage) == ["ran"]
        assert not thread.buttons
        assert "by alice" in thread.text


async def test_a_card_for_a_workspace_that_is_gone_says_so_and_loses_its_buttons(tmp_path):
    async with running(env=BUILD) as stage:
        dm = stage.dm()
        await ask(dm, command())
        await stage.restart(env={"GATEWAY_WORKSPACE": str(tmp_path)})
        await click(dm, "Approve")
        assert "another workspace" in dm.messages[0].text
        assert "Approved" not in dm.text
        assert not (dm.buttons or ran(stage) or (tmp_path / "log").exists())


@everywhere
async def test_one_who_may_not_approve_is_told_and_the_card_still_works(platform):
    async with running(platform, env=BUILD) as stage:
        thread, bob = stage.thread(), stage.bob
        await ask(thread, command(), command())
        for label in ("Approve", "Always allow", "Deny"):
            await click(thread, label, by=bob)
        assert "only an approver" not in seen_by(thread, stage.alice)
        await give(thread, "approve", by=bob)
        await thread.until(lambda: seen_by(thread, bob).count("only an approver") == 4, "4 words")
        assert not ran(stage)
        await click(thread, "Approve")
        assert ran(stage) == ["ran"]
        assert len(codes(thread)) == 1, "nothing was granted, so the second call asks"


async def test_of_three_cards_only_the_one_that_is_pressed_is_settled():
    async with running(env=BUILD) as stage:
        thread = stage.thread()
        await ask(thread, together(*map(command, ("one", "two", "three"))))
        first, _, third = codes(thread)
        await thread.press(thread.labelled("Approve")[1])
        await stage.idle()
        assert codes(thread) == [first, third]
        await tell(thread, "not those")
        assert not (ran(stage) or thread.buttons), "a refusal stops the calls behind it"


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


async def test_always_allow_covers_no_more_than_the_card_said():
    async with running(env=BUILD) as stage:
        dm = stage.dm()
        commands = ("ls -l", "ls -l", "rm -r build", "ls; rm -r build")
        await ask(dm, *(call("execute_command", command=line) for line in commands))
        assert "Always allow covers" in dm.text
        await click(dm, "Always allow")
        assert "rm -r build" in dm.buttons[0].message.text
        await click(dm, "Deny")
        assert "ls; rm -r build" in dm.buttons[0].message.text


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


@pytest.mark.parametrize("where", ["direct", "group"])
async def test_a_paste_that_telegram_splits_is_one_turn(where):
    async with running() as stage:
        group = Talk(stage, stage.alice, stage.chat.group())
        talk = stage.dm() if where == "direct" else group
        paste = "x" * 5900 + script(say("got it"))
        await talk.say(paste[:4080])
        await tell(talk, paste[4080:])
        [request] = stage.model.requests
        assert paste in request.text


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


@pytest.mark.parametrize("where", ["direct", "group"])
async def test_an_album_is_one_turn_with_its_caption_and_every_photo(where):
    async with running(FakeTelegram()) as stage:
        chat = stage.chat
        talk = stage.dm() if where == "direct" else Talk(stage, stage.alice, chat.group())
        for caption in (script(say("three")), "", ""):
            calls_bot = bool(caption) and where == "group"
            event = chat._said(talk.user, caption, talk.conversation, calls_bot, {"p": b"\xff\xd8"})
            raw = event.payloads[0]["message"]
            raw |= {"photo": [raw.pop("document") | {"file_name": "p.jpg"}], "media_group_id": "9"}
            await chat._emit(event)
        await stage.idle()
        [request] = stage.model.requests
        assert request.text.count("data:image/jpeg") == 3
        assert talk.text == "three"


async def test_a_list_of_users_as_people_type_it_lets_them_in_and_a_stranger_is_logged(caplog):
    caplog.set_level(logging.INFO, "gateway")
    async with running(env={"GATEWAY_ALLOWED_USERS": "$alice, $bob,"}) as stage:
        thread = stage.thread()
        for by in (stage.alice, stage.bob, stage.mallory):
            await ask(thread, say(by.name), by=by)
        assert thread.text == "alice\nbob"
        assert stage.id(stage.mallory) in caplog.text


@pytest.mark.parametrize("entry", ["telegram:@ana", "7"])
def test_a_name_or_a_bare_id_stops_the_start_and_shows_the_right_form(entry):
    with pytest.raises(SettingsError, match=rf"GATEWAY_ALLOWED_USERS.*{entry}.*telegram:\d"):
        load_settings({"GATEWAY_ALLOWED_USERS": entry})


@pytest.mark.parametrize("mode", ["auto", "off"])
async def test_a_command_sees_only_the_variables_that_were_passed(mode, monkeypatch):
    toml = f'[sandbox]\nmode = "{mode}"\npass_env = ["COLOUR"]'
    monkeypatch.setenv("COLOUR", "teal")
    monkeypatch.setenv("TELEGRAM_BOT_TOKEN", FakeTelegram.token)
    async with running(toml=toml, env=BUILD | {"COLOUR": "teal"}) as stage:
        dm = stage.dm()
        await ask(dm, call("execute_command", command="env"))
        await click(dm, "Approve")
        assert "COLOUR=teal" in dm.text
        assert not any(name in dm.text for name in ("TOKEN", "API_KEY", "GATEWAY_"))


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
