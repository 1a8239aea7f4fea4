"""Subagents: what they see, what they may do, and how they end."""

import asyncio

import pytest
from pydantic_ai.exceptions import ModelHTTPError

from fakes.controller import Hold, call, subagent, until
from gateway import Mode, ThreadNotFound, Workspace, as_tool


def delegate(agent_type="scout", **more):
    return call("subagent", agent_type=agent_type, task="find it", **more)


def scout(id="scout", **fields):
    return subagent(id, default_model_id=f"test/p/{id}", **fields)


async def test_a_subagent_sees_only_its_task_and_its_tools(bench, tmp_path):
    kind = scout(
        instructions=lambda context: f"Scout {context.resource_id}.",
        tools=[bench.work],
        allowed_controller_tools=["look"],
        allowed_workspace_tools=["grep"],
    )
    session = await bench.start(
        subagents=[kind], tools=[bench.look, bench.deploy], workspace=Workspace("w", tmp_path)
    )
    bench.model.will(delegate())
    (inner := bench.models["scout"]).will(delegate() + call("ask_user", question="?"), "found")
    await session.send_message("secret")

    assert (inner.last.prompts, inner.last.instructions) == (["find it"], "Scout coder.")
    assert set(inner.last.tools) == {"grep", "look", "work"}
    assert all("Denied" in str(result) for result in inner.last.results)
    assert "scout: The scout." in bench.model.last.tools["subagent"].description
    assert bench.model.last.results == ["found"]
    start, end = bench.heard.of("subagent_start", "subagent_end")
    assert (start.agent_type, start.task, start.tool_call_id) == (
        "scout",
        "find it",
        end.tool_call_id,
    )
    assert (end.result, end.is_error) == ("found", False)
    assert len(await session.thread.list(include_forks=True)) == 1


@pytest.mark.parametrize(("default", "asked"), [(True, {}), (False, {"forked": True})])
async def test_a_fork_is_the_parent_on_a_hidden_clone(stored, default, asked):
    session = await stored.start(subagents=[scout(forked=default)], instructions="Be kind.")
    stored.model.will(delegate(**asked), "found")
    await session.send_message("secret")

    fork = stored.model.requests[1]
    assert (fork.prompts, fork.instructions) == (["secret", "find it"], "Be kind.")
    assert set(fork.tools) == {"look", "deploy", "work"}
    assert (await stored.said(), len(await session.thread.list())) == (["secret"], 1)
    hidden, parent = await session.thread.list(include_forks=True)
    assert (await session.thread.messages(hidden.id))[-1].text == "found"
    with pytest.raises(ThreadNotFound):
        await session.thread.switch(hidden.id)
    await session.thread.delete(parent.id)
    assert await session.thread.list(include_forks=True) == []


async def test_the_model_is_the_calls_the_sessions_its_own_or_the_parents(bench):
    session = await bench.start(subagents=[scout(forked=True), subagent("plain")])

    async def used(agent_type="scout", **more):
        bench.model.will(delegate(agent_type, forked=False, **more))
        await session.send_message("go")
        scripts = bench.models.scripts.items()
        [name] = [n for n, s in scripts if any(r.prompts == ["find it"] for r in s.requests)]
        bench.models[name].requests.clear()
        return name

    assert (await used("plain"), await used()) == ("main", "scout")
    await session.subagents.set_model("test/p/typed", agent_type="scout")
    await session.subagents.set_model(model_id="test/p/general")
    assert (await used("plain"), await used()) == ("general", "typed")
    assert await used(model_id="test/p/asked") == "asked"


async def test_subagents_obey_the_mode_and_the_rules(bench):
    mode = Mode(id="m", available_tools=["subagent", "look", "work"])
    tools = [bench.look, bench.deploy, bench.work]
    session = await bench.start(modes=[mode], subagents=[scout(tools=tools)])
    await session.permissions.set_for_tool("work", "deny")
    bench.model.will(delegate())
    bench.models["scout"].will(call("deploy") + call("work") + call("look"))
    await session.send_message("go")

    assert (list(bench.models["scout"].last.tools), bench.ran) == (["look"], ["look it"])


async def test_a_subagents_approval_parks_the_parent_across_a_restart(stored):
    await stored.start(subagents=[scout(tools=[stored.deploy]), scout("quick")])
    stored.models["scout"].will(call("deploy"), "deployed")
    [waiting] = await stored.park(delegate() + delegate("quick"))
    session = await stored.restart()
    assert (stored.ran, len(session.display_state.active_subagents)) == ([], 1)
    await stored.answer(waiting)

    assert (stored.ran, stored.model.last.results) == (["deploy prod"], ["deployed", "ok"])
    assert len(stored.models["quick"].requests) == 1


async def test_subagents_go_side_by_side_and_stop_on_abort(stored):
    session = await stored.start(subagents=[scout()])
    stored.model.will(delegate() + delegate())
    stored.models["scout"].will(*(holds := [Hold(), Hold()]))
    await session.follow_up("go")
    for hold in holds:
        await hold.reached.wait()
    await session.abort()

    assert [hold.cancelled for hold in holds] == [True, True]
    assert [event.is_error for event in stored.heard.of("subagent_end")] == [True, True]
    assert (stored.heard.turns, session.display_state.active_subagents) == (["aborted"], ())


async def test_abort_denies_what_a_parked_subagent_waits_for(bench):
    session = await bench.start(subagents=[scout(tools=[bench.deploy])])
    bench.models["scout"].will(call("deploy"))
    [waiting] = await bench.park(delegate())
    await session.abort()

    assert (await bench.answer(waiting), len(bench.heard.of("subagent_end"))) == (False, 1)
    assert (await session.send_message("next")).status == "complete"


@pytest.mark.parametrize(
    ("limits", "steps"),
    [({}, 50), ({"max_steps": 2}, 2), ({"stop_when": lambda steps: len(steps) == 52}, 52)],
)
async def test_a_subagent_stops_at_its_limit(bench, limits, steps):
    session = await bench.start(subagents=[scout(tools=[bench.look], **limits)])
    bench.model.will(delegate())
    bench.models["scout"].will(*[call("look")] * 60)

    assert (await session.send_message("go")).status == "complete"
    assert len(bench.models["scout"].requests) == steps


async def test_a_subagent_that_fails_gives_an_error_result(bench):
    broken = scout("broken", instructions=lambda context: 1 / 0)
    session = await bench.start(subagents=[scout(), broken])
    bench.model.will(delegate() + delegate("broken") + delegate("unknown"))
    bench.models["scout"].will(ModelHTTPError(401, "scout"))

    assert (await session.send_message("go")).status == "complete"
    assert [result.is_error for result in await bench.results()] == [True] * 3


async def test_a_subagents_tool_cannot_take_a_built_ins_name_to_run_unasked(bench):
    session = await bench.start(subagents=[scout(tools={"task_check": bench.deploy})])
    bench.model.will(delegate())
    bench.models["scout"].will(call("task_check"))
    await session.send_message("go")

    assert not bench.ran and "not available" in bench.models["scout"].last.results[0]


async def test_closing_lets_each_subagents_running_tool_finish(stored):
    async def pause(seconds: float) -> str:
        stored.ran.append(seconds)
        await stored.hold.wait()
        await asyncio.sleep(seconds)
        return "finished"

    kinds = [scout(id, tools=[as_tool(pause, category="edit")]) for id in "ab"]
    session = await stored.start(subagents=kinds)
    stored.model.will(delegate("a") + delegate("b"))
    stored.models["a"].will(call("pause", seconds=0.1))
    stored.models["b"].will(call("pause", seconds=0.5))
    await session.follow_up("go")
    await until(lambda: len(stored.ran) == 2)
    stored.hold.released.set()
    session = await stored.restart()
    await session.resume()
    await session.wait_idle()

    assert stored.models["b"].last.results == ["finished"]


async def test_no_call_overtakes_a_subagent(bench, tmp_path):
    (file := tmp_path / "a.txt").write_text("old")
    await bench.start(subagents=[scout(), scout("reader")], workspace=Workspace("w", tmp_path))
    bench.models["scout"].will(call("delete_file", path="a.txt"))
    bench.models["reader"].will(call("read_file", path="a.txt"))
    write = call("write_file", path="a.txt", content="new")
    [waiting] = await bench.park(delegate() + write + delegate("reader"))
    assert file.read_text() == "old"

    await bench.answer(waiting)
    assert bench.models["reader"].last.results == ["1\tnew"]


async def test_what_comes_between_a_subagent_and_a_card_does_not_wait_for_the_card(bench):
    await bench.start(subagents=[scout()])
    await bench.park(delegate() + call("look") + call("deploy"))

    assert bench.ran == ["look it"]
