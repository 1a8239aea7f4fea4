"""A message that is sent into a run reaches the model before anything more is done."""

import pytest

from fakes.controller import Attached, Hold, call, subagent
from gateway import Mode


@pytest.fixture
def chat():
    return Attached()


async def working(bench, chat, *steps, **settings):
    session = await bench.start(channels=chat, **settings)
    bench.model.will(*steps)
    await session.follow_up("go")
    await bench.hold.reached.wait()
    return session


async def finish(bench):
    bench.hold.released.set()
    await bench.session.wait_idle()


async def test_it_comes_with_the_next_results_and_stops_what_has_not_started(stored, chat):
    session = await working(stored, chat, call("work") + call("look") + call("deploy"))
    await session.follow_up("somebody else")
    assert await chat.interject(session, "wait, no")
    await finish(stored)
    heard = stored.model.requests[1]
    assert heard.prompts[-1].endswith("wait, no") and heard.results[0] == "worked"
    assert all("A new message arrived first" in result for result in heard.results[1:])
    assert (stored.ran, await stored.said()) == (["work"], ["go", "wait, no", "somebody else"])
    assert stored.heard.turns == ["complete"] * 2


async def test_the_calls_of_a_reply_that_was_on_its_way_do_not_run(bench, chat):
    bench.hold = Hold(then=call("look"))
    await chat.interject(await working(bench, chat, bench.hold), "wait, no")
    await finish(bench)
    assert bench.ran == [] and "wait, no" in bench.model.last.prompts[-1]


async def test_with_no_further_step_it_gets_a_run_of_its_own(bench, chat):
    await chat.interject(await working(bench, chat, bench.hold, call("look")), "and this")
    await finish(bench)
    assert (bench.model.last.prompts, bench.ran) == (["go", "and this"], ["look it"])


async def test_it_is_never_part_of_the_first_call(bench, chat):
    session = await bench.start(channels=chat)
    async with chat.change(session) as change:
        for text in ("one", "two"):
            chat.interject_in(change, text)
    await session.wait_idle()
    assert [request.prompts for request in bench.model.requests] == [["one"], ["one", "two"]]


async def test_it_outlives_a_restart(stored, chat):
    session = await working(stored, chat, call("work"), shutdown_grace=0)
    await chat.interject(session, "wait, no")
    await (await stored.restart()).resume()
    assert stored.model.last.prompts[-1].endswith("wait, no")
    assert await stored.said() == ["go", "wait, no"]


async def test_a_subagent_stops_for_it(bench, chat):
    scout = subagent(tools=[bench.work, bench.look], default_model_id="test/p/scout")
    bench.models["scout"].will(call("work"), call("look"))
    step = call("subagent", agent_type="scout", task="go")
    await chat.interject(await working(bench, chat, step, subagents=[scout]), "wait, no")
    await finish(bench)
    assert bench.ran == ["work"] and "wait, no" in bench.model.last.prompts[-1]


async def test_somebody_who_could_not_approve_brings_back_the_planning(bench, chat):
    modes = [Mode(id="plan", read_only=True, transitions_to="build"), Mode(id="build")]
    session = await bench.start(channels=chat, modes=modes)
    [plan] = await bench.park(call("submit_plan", title="Work", plan="Work."), call("work"))
    await session.respond_to_tool_suspension(plan, {"action": "approved"})
    await bench.hold.reached.wait()
    await chat.interject(session, "do more", replan_in=modes[0])
    bench.model.will(call("work"))
    await finish(bench)
    assert bench.ran == ["work"] and "need a new plan" in bench.model.last.prompts[-1]
