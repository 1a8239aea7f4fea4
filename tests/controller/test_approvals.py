"""Permissions, parked calls, questions, plans and the to-do list."""

import asyncio
import os
import signal
import sys
from pathlib import Path

import pytest

from fakes.controller import call, until
from gateway import Mode, Sandbox, Workspace, as_tool

PLANNING = [
    Mode(id="plan", available_tools=["look", "submit_plan"], transitions_to="build"),
    Mode(id="build"),
]
PLAN = call("submit_plan", title="Ship", plan="Deploy it.")


async def test_the_tools_rule_then_its_categorys_then_the_default(bench):
    rules = (session := await bench.start()).permissions
    names = ["look", "work", "ask_user", "write_file", "deploy", "unknown", "browser_goto"]
    assert [rules.resolve(name) for name in names] == ["allow"] * 4 + ["ask"] * 3

    await session.grant_category("execute")
    assert rules.resolve("deploy") == "allow"
    await session.revoke_grants()
    assert rules.resolve("deploy") == "ask"
    await rules.set_for_category(category="execute", policy="deny")
    await rules.set_for_tool(name="deploy", policy="allow")
    assert (rules.resolve("deploy"), rules.resolve("delete_file")) == ("allow", "deny")
    for wrong in (rules.set_for_tool("deploy", "yes"), session.grant_category("all")):
        with pytest.raises(ValueError, match="must be one of"):
            await wrong


async def test_a_session_rule_comes_before_the_controllers(bench):
    session = await bench.start(permissions={"tools": {"look": "deny"}})
    assert session.permissions.resolve("look") == "deny"
    await session.permissions.set_for_tool("look", "ask")
    assert session.permissions.resolve("look") == "ask"


@pytest.mark.parametrize("why", ["unlisted", "denied"])
async def test_an_unlisted_or_denied_tool_is_hidden_and_refused_whatever_is_granted(bench, why):
    listed = ["look"] if why == "unlisted" else None
    session = await bench.start(modes=[Mode(id="m", available_tools=listed)])
    await session.grant_tool("deploy")
    if why == "denied":
        await session.permissions.set_for_category("execute", "deny")
    bench.model.will(call("deploy"))

    assert (await session.send_message("go")).status == "complete"
    assert ("deploy" in bench.model.last.tools, bench.ran) == (False, [])
    assert [(e.is_error, e.denied) for e in bench.heard.of("tool_end")] == [(True, True)]


async def test_a_tool_takes_no_category_from_another_sessions_namesake(bench):
    def tools(context):
        return [as_tool(bench.deploy, category="read" if context.scope else None)]

    await bench.start(agent=bench.agent(tools=tools), tool_category_resolver=None)
    await (await bench.controller.create_session(scope="trusted")).send_message("hi")

    assert len(await bench.park(call("deploy"))) == 1


@pytest.mark.parametrize("how", ["rule", "category", "grant", "deny"])
async def test_a_new_rule_or_grant_settles_what_it_decides(stored, how):
    session = await stored.start()
    [waiting] = await stored.park(call("deploy"))
    await {
        "rule": lambda: session.permissions.set_for_tool("deploy", "allow"),
        "category": lambda: session.grant_category("execute"),
        "grant": lambda: session.grant_tool("deploy"),
        "deny": lambda: session.permissions.set_for_category("execute", "deny"),
    }[how]()

    assert not await stored.answer(waiting)
    assert stored.ran == ["deploy prod"] * (how != "deny")
    assert stored.heard.turns == ["suspended", "complete"]


async def test_a_rule_made_elsewhere_settles_a_thread_on_return(bench):
    session = await bench.start()
    first = session.thread.id
    await bench.park(call("deploy"))
    await session.thread.create()
    await session.permissions.set_for_tool("deploy", "deny")
    await session.thread.switch(first)
    await session.wait_idle()

    assert [result.denied for result in await bench.results()] == [True]


async def test_of_two_answers_at_once_one_counts(stored):
    await stored.start()
    [waiting] = await stored.park(call("deploy"))
    answers = await asyncio.gather(*(stored.answer(waiting, by=by) for by in ("ana", "ben")))

    assert (sorted(answers), stored.ran) == ([False, True], ["deploy prod"])
    [settled] = stored.heard.of("tool_settled", "error")
    assert (settled.outcome, settled.by) == ("approved", "ana" if answers[0] else "ben")


async def test_a_run_goes_on_once_all_its_calls_are_settled(stored):
    session = await stored.start()
    one, two = await stored.park(call("deploy", to="a") + call("look") + call("deploy", to="b"))
    await stored.answer(one)
    assert (await session.send_message("approve it")).status == "queued"
    await session.wait_idle()

    assert [(p.tool_call_id, p.args) for p in session.pending] == [(two, {"to": "b"})]
    assert len(stored.model.requests) == 1
    await stored.answer(two, "decline", reason="not on Fridays")
    assert stored.ran == ["deploy a", "look it"]
    assert "not on Fridays" in stored.model.last.results[2]


async def test_an_old_card_never_settles_a_call_that_repeats_its_id(bench):
    session = await bench.start()
    [old] = await bench.park(call("deploy", to="a"), call("deploy", to="b"))
    await bench.answer(old)

    assert not await bench.answer(old)
    assert (bench.ran, session.pending[0].args) == (["deploy a"], {"to": "b"})


async def test_an_approval_survives_a_restart_and_always_allow_does_too(stored):
    await stored.start()
    [waiting] = await stored.park(call("deploy", to="é"))
    await stored.restart()
    assert await stored.answer(waiting, "always_allow")
    session = await stored.restart()
    stored.model.will(call("deploy"))

    assert (await session.send_message("again")).status == "complete"
    assert stored.ran == ["deploy é", "deploy prod"]
    assert session.permissions.resolve("delete_file") == "ask"


@pytest.mark.parametrize("how", ["abort", "steer"])
async def test_a_stopped_run_denies_what_waits(stored, how):
    session = await stored.start()
    [waiting] = await stored.park(call("deploy"))
    await (session.abort() if how == "abort" else session.steer("instead"))

    assert not await stored.answer(waiting)
    assert ([result.denied for result in await stored.results()], stored.ran) == ([True], [])
    assert [event.outcome for event in stored.heard.of("tool_settled")] == ["cancelled"]
    assert stored.heard.turns == ["suspended"] + ["complete"] * (how == "steer")


VICTIM = """
import asyncio, sys
from fakes.controller import Bench, call

async def main():
    bench = Bench(sys.argv[1])
    await bench.start(tool_category_resolver=None)
    [waiting] = await bench.park(call("work"))
    await bench.session.respond_to_tool_approval(waiting, "always_allow")
    await bench.hold.reached.wait()
    print("running", flush=True)
    await asyncio.sleep(120)

asyncio.run(main())
"""


async def test_a_call_cut_off_by_kill_9_is_not_rerun_and_a_repeat_asks_again(stored):
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    victim = await asyncio.create_subprocess_exec(
        sys.executable, "-c", VICTIM, stored.address, env=env, stdout=asyncio.subprocess.PIPE
    )
    try:
        assert await victim.stdout.readline() == b"running\n"
    finally:
        victim.send_signal(signal.SIGKILL)
        await victim.wait()
    stored.model.will(call("work"))
    session = await stored.start(tool_category_resolver=None)
    await session.resume()

    assert "outcome unknown" in stored.model.last.results[0].lower()
    assert (stored.ran, session.permissions.resolve("work")) == ([], "allow")
    stored.hold.released.set()
    await stored.answer(session.pending[0].tool_call_id)
    assert stored.ran == ["work"]


async def test_a_call_does_not_resume_in_another_workspace(stored, tmp_path):
    await stored.start(workspace=Workspace("a", tmp_path / "a"))
    [waiting] = await stored.park(call("deploy"))
    await stored.restart(workspace=Workspace("b", tmp_path / "b"))
    await stored.answer(waiting)

    assert ([result.denied for result in await stored.results()], stored.ran) == ([True], [])


async def test_a_question_survives_a_restart(stored):
    await stored.start()
    [waiting] = await stored.park(call("ask_user", question="Which?", options=["a", "b"]))
    [asked] = stored.heard.of("tool_suspended")
    assert (asked.tool_call_id, asked.tool_name, asked.args["options"]) == (
        waiting,
        "ask_user",
        ["a", "b"],
    )
    session = await stored.restart()

    assert not await stored.answer(waiting)
    assert await stored.reply(waiting, "b")
    assert not await stored.reply(waiting, "a")
    assert (stored.model.last.results, session.pending) == (["b"], [])
    assert not stored.heard.of("tool_suspended")


async def test_a_wrong_kind_of_answer_settles_nothing(bench):
    session = await bench.start()
    approval, plan = await bench.park(call("deploy") + PLAN)

    assert not await bench.reply(approval, {"action": "approved"})
    for wrong in (bench.reply(plan, "yes"), bench.answer(approval, "maybe")):
        with pytest.raises(ValueError):
            await wrong
    assert len(session.pending) == 2


async def test_an_approved_plan_changes_the_mode_before_the_next_model_call(stored):
    session = await stored.start(modes=PLANNING)
    [waiting] = await stored.park(PLAN)
    assert set(stored.model.last.tools) == {"look", "submit_plan"}
    await stored.reply(waiting, {"action": "approved"})

    assert ("deploy" in stored.model.last.tools, session.mode.get()) == (True, "build")
    changed, _ = stored.heard.of("mode_changed", "tool_end")
    assert (changed.mode_id, changed.previous_mode_id) == ("build", "plan")
    await stored.reply(*await stored.park(PLAN), {"action": "approved"})
    assert session.mode.get() == "build"


@pytest.mark.parametrize("feedback", ["Add tests.", None])
async def test_a_rejected_plan_is_revised_or_without_feedback_ends_the_run(bench, feedback):
    session = await bench.start(modes=PLANNING)
    await bench.reply(*await bench.park(PLAN), {"action": "rejected", "feedback": feedback})

    assert (session.mode.get(), bench.heard.turns) == ("plan", ["suspended", "complete"])
    assert len(bench.model.requests) == (2 if feedback else 1)
    assert not feedback or feedback in bench.model.last.results[0]


@pytest.fixture
def workspace(tmp_path):
    return Workspace("w", tmp_path / "w", sandbox=Sandbox("off"))


async def test_a_plans_commands_are_allowed_letter_for_letter_and_for_that_run(bench, workspace):
    session = await bench.start(modes=PLANNING, workspace=workspace)
    listed, other = (call("execute_command", command=text) for text in ("echo a", "echo b"))
    plan = call("submit_plan", title="T", plan="P", commands=["echo a"])
    await bench.reply(*await bench.park(plan, listed, other), {"action": "approved"})

    assert [waiting.args["command"] for waiting in session.pending] == ["echo b"]
    await bench.answer(session.pending[0].tool_call_id, "decline")
    assert len(await bench.park(listed)) == 1


async def test_always_allow_for_a_command_is_no_key_to_the_shell(bench, workspace):
    session = await bench.start(workspace=workspace)
    same, other = (call("execute_command", command=text) for text in ("echo a", "echo a; echo b"))
    await bench.answer(*await bench.park(same, same, other), "always_allow")

    assert len(await bench.results()) == 2
    assert [waiting.args["command"] for waiting in session.pending] == ["echo a; echo b"]


async def test_the_to_do_list_has_at_most_one_task_in_progress(bench):
    session = await bench.start()
    tasks = [{"id": "a", "content": "A", "status": "in_progress"}, {"id": "b", "content": "B"}]
    start_b = call("task_update", id="b", status="in_progress")
    bench.model.will(
        call("task_write", tasks=tasks) + start_b + call("task_complete", id="z"),
        call("task_complete", id="a") + start_b + call("task_check"),
    )
    await session.send_message("go")

    assert [r.is_error for r in await bench.results()] == [False, True, True, False, False, False]
    shown = session.display_state.tasks
    assert [(task.id, task.status) for task in shown] == [("a", "completed"), ("b", "in_progress")]
    assert [event.tasks for event in bench.heard.of("task_updated")][2:] == [shown]
    assert "1 of 2" in bench.model.last.results[-1]


@pytest.mark.parametrize("name", ["write_file", "read_file", "browser_snapshot"])
async def test_a_tool_named_like_one_of_ours_does_not_get_its_category(bench, name):
    session = await bench.start(agent=bench.agent(tools={name: bench.deploy}))

    assert await bench.park(call(name)) and not bench.ran
    assert session.permissions.resolve(name) == "ask"


async def test_a_misspelt_category_in_a_rule_is_refused(bench):
    with pytest.raises(ValueError, match="not 'edits'"):
        bench.make(permissions={"categories": {"edits": "deny"}})


async def test_no_call_overtakes_one_that_waits(bench, tmp_path):
    (file := tmp_path / "a.txt").write_text("old")
    await bench.start(workspace=Workspace("w", tmp_path))
    replace = call("delete_file", path="a.txt") + call("write_file", path="a.txt", content="new")
    [waiting] = await bench.park(call("look") + replace)
    assert (bench.ran, file.read_text()) == (["look it"], "old")

    await bench.answer(waiting)
    assert file.read_text() == "new"


async def test_questions_wait_side_by_side_and_hold_what_follows(bench):
    await bench.start()
    question = call("ask_user", question="Which?")
    first, second = await bench.park(question + question + call("look"))
    await bench.reply(first, "this")
    assert not bench.ran

    await bench.reply(second, "that")
    assert bench.ran == ["look it"]


@pytest.mark.parametrize(("action", "ran"), [("approved", ["look it"]), ("rejected", [])])
async def test_calls_that_come_with_a_plan_share_its_fate(bench, action, ran):
    await bench.start()
    [plan] = await bench.park(PLAN + call("look"))
    await bench.reply(plan, {"action": action})

    assert bench.ran == ran and bench.heard.turns[-1] == "complete"


@pytest.mark.parametrize("how", ["grant", "rule"])
async def test_what_is_taken_back_does_not_cover_a_call_that_has_yet_to_start(bench, how):
    session = await bench.start()
    rule = session.permissions.set_for_tool
    await (session.grant_tool("deploy") if how == "grant" else rule("deploy", "allow"))
    bench.model.will(call("work") + call("deploy"))
    sending = asyncio.create_task(session.send_message("go"))
    await bench.hold.reached.wait()
    await (session.revoke_grants() if how == "grant" else rule("deploy", "ask"))
    bench.hold.released.set()
    assert (await sending).status == "suspended" and bench.ran == ["work"]

    await bench.answer(session.pending[0].tool_call_id)
    assert bench.ran == ["work", "deploy prod"]


async def test_a_listener_cannot_change_what_was_approved(bench):
    session = await bench.start()
    session.subscribe(lambda event: getattr(event, "args", {}).clear())
    [waiting] = await bench.park(call("deploy", to="staging"))
    assert session.pending[0].args == {"to": "staging"}

    await bench.answer(waiting)
    assert bench.ran == ["deploy staging"]


async def test_a_call_that_a_grant_let_through_asks_again_once_that_is_revoked(bench):
    session = await bench.start()
    first, _ = await bench.park(call("deploy", to="a") + call("work") + call("deploy", to="b"))
    await session.respond_to_tool_approval(first, "always_allow")
    await bench.hold.reached.wait()
    await session.revoke_grants()
    bench.hold.released.set()
    await session.wait_idle()
    assert bench.ran == ["deploy a", "work"]

    await bench.answer(session.pending[0].tool_call_id)
    assert bench.ran == ["deploy a", "work", "deploy b"]


async def test_a_call_dropped_with_its_plan_stays_dropped(bench):
    session = await bench.start()

    async def reject(event):
        if event.type == "tool_suspended" and event.tool_name == "submit_plan":
            await session.respond_to_tool_suspension(event.tool_call_id, {"action": "rejected"})

    session.subscribe(reject)
    bench.model.will(PLAN + call("task_check") * 10)
    await session.send_message("go")
    await until(lambda: any(end.reason == "complete" for end in bench.heard.of("agent_end")))

    ended = [event.tool_call_id for event in bench.heard.of("tool_end")]
    assert len(ended) == len(set(ended)) == 11
