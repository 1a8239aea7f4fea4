"""The agent hears people while it works, and they always learn what became of their message."""

import pytest

from fakes.storage import until
from fakes.talk import BUILD, ask, click, codes, command, everywhere, plan, ran, running, tell
from gateway.chat.conversations import pairing
from rig.script import call, held, say, script, together
from rig.talk import Talk

WRITE = call("write_file", path="log", content="written")
OTHER = call("write_file", path="other", content="written")
LONG_COMMAND = "touch began; until [ -e go ]; do sleep 0.02; done"
NOT_SELF = "approvals.self_approval = false"


async def at_work(stage, *more, asker=None):
    """A thread whose approved command waits for the file `go`, with a write behind it."""
    thread = stage.thread()
    work = together(call("execute_command", command=LONG_COMMAND), WRITE, *more)
    await ask(thread, plan(commands=[LONG_COMMAND]), work, say("finished"), by=asker)
    await thread.click("Approve", by=stage.carol)
    await stage.until(lambda: stage.file("began") is not None, "the command")
    return thread


async def go_on(stage):
    (stage.bot.workspace / "go").touch()
    await stage.idle()


@everywhere
async def test_an_approvers_correction_stops_what_has_not_started_and_the_work_goes_on(platform):
    async with running(platform) as stage:
        thread = await at_work(stage)
        await thread.ask(OTHER, say("corrected"), text="wait, no")
        await thread.sees("Noted")
        await go_on(stage)

        assert not ran(stage) and stage.file("other") == "written"
        assert "corrected" in thread.text and "finished" not in thread.text


@pytest.mark.parametrize(("toml", "sender"), [("", "bob"), (NOT_SELF, "carol")])
async def test_a_correction_by_one_who_could_not_approve_it_alone_needs_a_new_plan(toml, sender):
    async with running(toml=toml) as stage:
        thread = await at_work(stage, asker=stage.bob)
        await thread.ask(OTHER, plan("Anew."), OTHER, say("done"), by=getattr(stage, sender))
        await thread.sees("need a new plan")
        await go_on(stage)
        assert not (ran(stage) or stage.file("other"))

        await click(thread, "Approve", by=stage.carol)
        assert bool(stage.file("other")) == (sender == "bob")


@pytest.mark.parametrize("asker", ["alice", "bob"])
async def test_a_correction_also_stops_what_stands_before_a_waiting_card(asker):
    async with running() as stage:
        asker = getattr(stage, asker)
        thread = await at_work(stage, command("unlisted"), asker=asker)
        await thread.button("Deny")
        # The card is in the chat a moment before the gateway has that on record.
        shown = "SELECT 1 FROM posts WHERE key = ? AND shown_at IS NOT NULL"
        key = thread.buttons[0].raw["callback_data"].rpartition(":")[0]
        await until(lambda: stage.rows(shown, key))
        await thread.say("wait, no", by=asker)
        await thread.settled()
        await go_on(stage)
        assert not ran(stage) and "wait, no" in stage.model.requests[-1].text


@pytest.mark.parametrize("waits", [plan(), command("unlisted")], ids=["plan", "command"])
async def test_an_asker_who_may_not_decide_the_card_can_correct_the_request(waits):
    async with running() as stage:
        thread, bob = stage.thread(), stage.bob
        await ask(thread, plan(), waits, WRITE, by=bob)
        await click(thread, "Approve")
        [stale] = thread.labelled("Approve")
        await ask(thread, OTHER, plan("Anew."), OTHER, say("done"), text="wait, no", by=bob)
        assert "need a new plan" in thread.text and "Anew." in thread.buttons[0].message.text

        await thread.press(stale)
        await stage.idle()
        assert not (ran(stage) or stage.file("other"))
        await click(thread, "Approve")
        assert stage.file("other") == "written" and not ran(stage)


async def test_such_an_askers_agreement_or_lone_file_leaves_the_card_waiting():
    async with running() as stage:
        thread, bob = stage.thread(), stage.bob
        await ask(thread, plan(), WRITE, by=bob)
        before = codes(thread)
        await tell(thread, "Looks good!", by=bob)
        await tell(thread, "", files={"notes.txt": b"notes"}, by=bob)
        assert codes(thread) == before and thread.text.count("Queued") == 2
        await click(thread, "Approve")
        assert ran(stage) == ["written"]


@pytest.mark.parametrize("files", [None, {"notes.txt": b"notes"}], ids=["text", "file"])
async def test_a_reply_to_a_subagents_card_stops_the_subagent_and_reaches_the_agent(files):
    worker = '[subagents.worker]\ndescription = "works"\ninstructions = "Work."\n'
    async with running(toml=worker, env=BUILD) as stage:
        task = script(command(), WRITE, say("reported"))
        await ask(dm := stage.dm(), call("subagent", agent_type="worker", task=task), WRITE)
        word = await ask(dm, say("corrected"), text="leave the log alone", files=files)
        [heard] = stage.model.requests_for(word)
        assert "subagent" in heard.tools and "leave the log alone" in heard.text
        assert not (ran(stage) or dm.buttons) and dm.text.endswith("corrected")


@pytest.mark.parametrize(("answer", "runs"), [("left", True), ("neither, stop", False)])
async def test_a_typed_answer_stops_the_calls_that_came_with_its_question(answer, runs):
    async with running() as stage:
        question = call("ask_user", question="Which?", options=["left", "right"])
        await ask(thread := stage.thread(), plan(), together(question, WRITE), OTHER)
        await click(thread, "Approve")
        await tell(thread, answer)
        assert bool(ran(stage)) == runs and stage.file("other") == "written"


async def test_anyone_elses_message_queues_with_a_sign_and_changes_nothing():
    async with running() as stage:
        thread = await at_work(stage)
        await thread.ask(OTHER, say("for bob"), by=stage.bob)
        await thread.sees("Queued")
        await go_on(stage)

        assert ran(stage) == ["written"] and not stage.file("other")
        assert thread.text.index("finished") < thread.text.index("for bob")


async def test_a_message_that_finds_no_further_step_gets_its_own_turn_and_its_sign_goes():
    async with running() as stage:
        await stage.asked(await (dm := stage.dm()).ask(held(say("first"))))
        await dm.ask(say("second"))
        await dm.sees("Noted")
        stage.model.released.set()
        await stage.idle()
        assert dm.text.split() == ["first", "second"]


@pytest.mark.parametrize(("answer", "goes_on"), [("left", True), ("delete it all", False)])
async def test_a_typed_answer_by_one_who_may_not_approve_ends_the_approval(answer, goes_on):
    async with running() as stage:
        question = call("ask_user", question="Which?", options=["left", "right"])
        await ask(thread := stage.thread(), plan(), question, WRITE, by=stage.bob)
        await click(thread, "Approve")
        await tell(thread, answer, by=stage.bob)
        assert bool(ran(stage)) == goes_on


@pytest.mark.parametrize(
    ("toml", "asker", "called"),
    [("", "alice", "alice"), ("", "bob", "alice"), (NOT_SELF, "alice", "carol")],
)
async def test_a_card_calls_somebody_who_can_decide_it(toml, asker, called):
    async with running("slack", toml=toml, env={"GATEWAY_APPROVERS": "$alice,$carol"}) as stage:
        await ask(thread := stage.thread(), plan(), by=getattr(stage, asker))
        card = str(thread.buttons[0].message.raw)
        people = (stage.alice, stage.bob, stage.carol)
        assert [one.name for one in people if f"<@{one.id}>" in card] == [called]


@pytest.mark.parametrize("nothing", ["", "NO_REPLY"])
async def test_the_agent_may_stay_silent_unless_it_was_addressed(nothing):
    async with running() as stage:
        await ask(thread := stage.thread(), say("hello"))
        await ask(thread, say(nothing), mention=False)
        assert thread.text == "hello"
        await ask(thread, say(nothing), mention=True)
        assert len(thread.messages) == 2 and "NO_REPLY" not in thread.text


async def test_a_request_that_waits_for_a_slot_says_so_once():
    async with running(toml="limits.concurrent_runs = 1") as stage:
        first, second = stage.dm(), stage.dm()
        await stage.asked(await first.ask(held(say("first"))))
        await second.ask(say("second"))
        await second.sees("as soon as")
        stage.model.released.set()
        await stage.idle()
        assert first.text == "first"
        assert ["as soon as" in message.text for message in second.messages] == [True, False]


async def test_a_stranger_for_whom_no_code_is_left_is_told_so_once(monkeypatch):
    monkeypatch.setattr(pairing, "MAX_OPEN", 0)
    monkeypatch.setattr(pairing, "LIFETIME_SECONDS", 10**12)  # or a new hour might begin meanwhile
    async with running() as stage:
        dm = Talk(stage, stage.mallory, stage.chat.dm(stage.mallory))
        for _ in range(2):
            await tell(dm, "hello")
        assert dm.text.count(stage.id(stage.mallory)) == 1


async def test_a_correction_is_still_heard_after_a_restart():
    async with running(env=BUILD) as stage:
        word = await (dm := stage.dm()).ask(call("list_files"), held(WRITE), say("finished"))
        await stage.asked(word, 1)
        await dm.ask(OTHER, say("corrected"))
        await dm.sees("Noted")
        await stage.restart()
        stage.model.released.set()
        await dm.sees("corrected")
        assert not ran(stage) and stage.file("other") == "written"
