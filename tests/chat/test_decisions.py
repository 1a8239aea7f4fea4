"""Deciding cards by buttons, commands and typed text."""

import secrets
import time
from types import SimpleNamespace

from fakes.talk import (
    BUILD,
    ask,
    click,
    codes,
    command,
    everywhere,
    give,
    plan,
    ran,
    running,
    seen_by,
    tell,
)
from rig.script import call, say, script, together

QUESTION = call("ask_user", question="Which colour?", options=["red", "green"])
WRITE = call("write_file", path="log", content="written")


async def test_an_approvers_words_deny_with_that_reason_and_never_approve():
    async with running(env=BUILD) as stage:
        dm = stage.dm()
        for text in ("no", "yes, but not there", "/tmp is full", "`/approve` is what I would send"):
            await ask(dm, command())
            await tell(dm, text)
            assert f"Their reason: {text.replace('`', '')}" in dm.messages[-1].text
        assert not ran(stage)


async def test_a_mistyped_command_or_a_bare_mention_leaves_the_card_waiting():
    async with running(env=BUILD) as stage:
        thread = stage.thread()
        await ask(thread, command())
        [code] = codes(thread)
        typos, wrong = ("/aprove", f"/aprove {code}"), f"{int(code, 16) ^ 1:05x}"
        for text in (*typos, f"/approve {wrong}", f"/deny {wrong}", "/approve it"):
            await tell(thread, text)
        await tell(thread, "", mention=True)
        assert codes(thread) == [code]
        assert thread.text.count("is no command") == 2


async def test_a_command_works_in_any_case_and_as_copied_from_the_card():
    async with running(env=BUILD) as stage:
        dm = stage.dm()
        for number, form in enumerate(("/Approve.", "`/approve {}`", " /APPROVE\n`{}` "), 1):
            await ask(dm, command())
            await tell(dm, form.format(codes(dm)[0].upper()))
            assert len(ran(stage)) == number


@everywhere
async def test_with_several_cards_a_command_needs_a_code(platform):
    async with running(platform, env=BUILD) as stage:
        thread = stage.thread()
        await ask(thread, together(command("one"), command("two")))
        first, second = codes(thread)
        await give(thread, "approve")
        await thread.until(lambda: f"{first} or {second}" in thread.screen, "the codes")
        await give(thread, "deny", f"{second} too risky")
        await give(thread, "approve", first)
        assert ran(stage) == ["one"]
        assert stage.model_saw("Their reason: too risky")
        assert not stage.violations()


async def test_a_code_that_two_cards_share_decides_neither(monkeypatch):
    alike = SimpleNamespace(token_hex=lambda size: f"abcde{secrets.token_hex(size)[5:]}")
    monkeypatch.setattr("gateway.chat.approvals.waiting.secrets", alike)
    async with running(env=BUILD) as stage:
        first, second = stage.thread(), stage.thread()
        await ask(first, command("one"))
        await ask(second, command("two"))
        await give(second, "approve", "abcde")
        assert not ran(stage)
        await click(second, "Approve")
        assert ran(stage) == ["two"]


async def test_a_code_also_works_from_the_room_that_the_thread_is_in():
    async with running("slack", env=BUILD) as stage:
        thread, room = stage.thread(), stage.thread()
        await ask(thread, command())
        for text in ("pending", "approve"):
            await stage.chat.slash(stage.carol, text, room.conversation)
            await stage.idle()
        assert codes(thread)[0] in room.text
        assert not ran(stage)
        await stage.chat.slash(stage.carol, f"approve {codes(thread)[0]}", room.conversation)
        await stage.idle()
        assert ran(stage) == ["ran"]


@everywhere
async def test_a_redelivered_approve_settles_no_later_card(platform):
    async with running(platform, env=BUILD) as stage:
        dm = stage.dm()
        too_early = await give(dm, "approve")
        await ask(dm, command("one"), command("two"))
        counted = await give(dm, "approve")
        for event in (too_early, counted):
            await stage.chat.redeliver(event)
            await stage.idle()
        assert ran(stage) == ["one"]
        assert dm.buttons


async def test_what_was_sent_before_the_card_was_shown_decides_nothing():
    async with running(env=BUILD) as stage:
        dm = stage.dm()
        await ask(dm, command())
        for text in ("/approve", "one more thing"):
            event = stage.chat._said(dm.user, text, dm.conversation, False, {})
            event.payloads[0]["message"]["date"] = int(time.time()) - 60
            await stage.chat._emit(event)
        await stage.idle()
        assert "before the card was shown" in dm.text
        assert "Queued" in dm.text
        assert dm.buttons
        assert not ran(stage)


async def test_anybody_elses_words_queue_with_a_sign_and_get_their_turn():
    async with running(env=BUILD) as stage:
        thread = stage.thread()
        await ask(thread, command(), say("first"))
        await ask(thread, say("second"), by=stage.bob)
        assert "Queued" in thread.text
        await click(thread, "Approve")
        assert thread.text.index("first") < thread.text.index("second")


async def test_a_question_is_for_the_one_who_asked_and_for_approvers():
    async with running() as stage:
        thread = stage.thread()
        await ask(thread, QUESTION, by=stage.bob)
        await give(thread, "approve")
        await click(thread, "red", by=stage.mallory)
        await click(thread, "green", by=stage.bob)
        await ask(thread, QUESTION, by=stage.bob)
        await tell(thread, "mauve", by=stage.carol)
        assert "Result: green" in thread.text
        assert "Result: mauve" in thread.text
        await ask(thread, QUESTION)
        await click(thread, "red", by=stage.bob)
        assert thread.buttons


@everywhere
async def test_changes_to_a_plan_are_asked_for_in_a_form_or_a_reply(platform):
    async with running(platform) as stage:
        thread, alice = stage.thread(), stage.alice
        await ask(thread, plan("Keep.\nUse tabs."), plan("Keep.\nUse spaces."), WRITE)
        await click(thread, "Request changes")
        if platform == "telegram":
            await thread.until(lambda: "what should change" in seen_by(thread, alice), "a hint")
            await thread.say("no tabs")
        else:
            await stage.until(lambda: alice.id in stage.chat.modals, "the form")
            await stage.chat.answer(alice, "no tabs")
        await stage.idle()
        assert stage.model_saw("no tabs")
        assert "Changes requested" in thread.text
        assert "-Use tabs.\n+Use spaces." in thread.text
        await click(thread, "Approve")
        assert ran(stage) == ["written"]
        assert not stage.violations()


async def test_a_rejected_plan_ends_the_work_in_plan_mode():
    async with running() as stage:
        dm = stage.dm()
        await ask(dm, plan(), WRITE)
        await click(dm, "Reject")
        assert len(stage.model.requests) == 1
        await ask(dm, WRITE)
        assert not ran(stage)


async def test_a_picture_sent_as_feedback_reaches_the_model_before_it_plans_again():
    async with running() as stage:
        dm = stage.dm()
        await ask(dm, plan("First."), plan("Blind."))
        await ask(dm, plan("Seen."), text="like this", files={"sketch.png": b"\x89PNG"})
        assert "Blind" not in dm.text
        assert "Seen" in dm.buttons[0].message.text
        assert "data:image/png" in stage.model.requests[-1].text


async def test_a_split_paste_answers_a_question_whole_and_a_lone_file_denies_nothing(monkeypatch):
    monkeypatch.setattr("gateway.chat.inbound.messages._PARTS_WAIT", 120)  # the last part ends it
    async with running(env=BUILD) as stage:
        dm = stage.dm()
        await ask(dm, QUESTION, command("blind"))
        paste = "y" * 5000 + script(command())
        await dm.say(paste[:4096])
        await tell(dm, paste[4096:])
        assert paste in stage.model.requests[-1].text
        await tell(dm, "", files={"notes.txt": b"notes"})
        await click(dm, "Approve")
        assert ran(stage) == ["ran"]
        assert stage.model_saw(".uploads/notes.txt")


async def test_a_button_that_is_not_ours_or_not_from_here_does_nothing():
    async with running(env=BUILD) as stage:
        dm, elsewhere = stage.dm(), stage.dm()
        await ask(dm, command())
        await ask(elsewhere, command())
        ours, button = dm.buttons[0].raw["callback_data"], elsewhere.buttons[0]
        for data in (ours, "card:", "card:\0:approve", "approve:", "mode:x:y", "other", ":"):
            button.raw = {"callback_data": data}
            await elsewhere.press(button)
        await elsewhere.until(lambda: elsewhere.screen.count("no longer") == 7, "seven refusals")
        assert not ran(stage)


async def test_a_card_that_a_grant_settled_returns_if_that_is_revoked_before_it_runs():
    async with running(env=BUILD) as stage:
        await ask(dm := stage.dm(), together(command("same"), command("same"), command("last")))
        await dm.press(dm.labelled("Always allow")[0])
        await stage.idle()
        await give(dm, "revoke")
        await click(dm, "Approve")
        assert ran(stage) == ["same"]

        await click(dm, "Approve")
        assert ran(stage) == ["same", "same", "last"] and not dm.buttons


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
