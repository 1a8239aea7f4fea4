"""What the layers above can tell the model, and what a tool can hold for a run."""

import pytest

from fakes.controller import Attached, call, subagent, until
from gateway import Memory, ToolContext, as_tool


def situated():
    (here := Attached()).lines = ["The branch is main."]
    return here


async def test_the_situation_is_told_once_for_each_change_and_moves_nothing_before_it(stored):
    here = situated()
    session = await stored.start(channels=here)
    await session.send_message("one")
    session = await stored.restart()
    await session.send_message("two")
    before = stored.model.last
    here.lines = ["The branch is fix."]
    await session.send_message("three")
    one, two, three = stored.model.last.prompts
    assert ("branch is main" in one, two, "branch is fix" in three) == (True, "two", True)
    assert (before.prompts, before.instructions) == ([one, two], stored.model.last.instructions)
    assert await stored.said() == ["one", "two", "three"]


async def test_the_situation_is_told_again_when_it_leaves_the_window(bench):
    session = await bench.start(channels=situated(), memory=Memory(last_messages=1))
    await session.send_message("one")
    await session.send_message("two")
    [prompt] = bench.model.last.prompts
    assert "branch is main" in prompt and prompt.endswith("two")


async def test_a_subagent_is_told_too(bench):
    scout = subagent(default_model_id="test/p/scout")
    session = await bench.start(channels=situated(), subagents=[scout])
    bench.model.will(call("subagent", agent_type="scout", task="look"))
    await session.send_message("go")
    assert "branch is main" in bench.models["scout"].last.prompts[0]


@pytest.fixture
def servers():
    return []


@pytest.fixture
def serve(servers):
    async def stop():
        servers.pop()

    async def serve(context: ToolContext) -> str:
        servers.append("up")
        await context.run.hold(stop, if_lost="The server is gone.")
        return "serving"

    return as_tool(serve, category="edit")


@pytest.mark.parametrize("ending", ["complete", "error", "aborted"])
async def test_what_a_tool_holds_outlasts_a_card_and_ends_with_the_run(
    bench, serve, servers, ending
):
    session = await bench.start(tools=[serve])
    last = ValueError("broken") if ending == "error" else "done"
    [waiting] = await bench.park(call("serve"), call("deploy"), last)
    assert servers == ["up"]
    await (session.abort() if ending == "aborted" else bench.answer(waiting))
    await until(lambda: not servers)
    assert "gone" not in str(bench.model.last.results)


async def test_after_a_restart_the_model_is_told_what_was_lost(stored, serve, servers):
    await stored.start(tools=[serve])
    [waiting] = await stored.park(call("serve"), call("deploy"))
    await stored.restart()
    assert not servers
    await stored.answer(waiting)
    assert "The server is gone." in stored.model.last.results[-1]
