"""A run outlasts a failing model, and stops a model that is stuck."""

import asyncio

import pytest
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from fakes.controller import Attached, call, subagent, until
from gateway import ToolError, as_tool
from gateway.controller.run import model_call
from gateway.controller.transitions import runs

DOWN = ModelHTTPError(503, "main")


@pytest.fixture(autouse=True)
def no_quick_retries(monkeypatch):
    monkeypatch.setattr(model_call, "_PAUSES", ())


@pytest.fixture
def short_backoff(monkeypatch):
    monkeypatch.setattr(runs, "_LONGEST_BACKOFF", 0.01)


async def test_a_program_waits_only_if_it_asks_to(bench, short_backoff):
    session = await bench.start()
    bench.model.will(DOWN)
    assert (await session.send_message("go")).status == "error"
    session = await bench.restart(wait_for_model=60)
    bench.model.will(call("look"), DOWN, DOWN, "back")
    result = await session.send_message("go")
    assert (result.status, result.text, bench.ran) == ("complete", "back", ["look it"])
    assert [event.attempt for event in bench.heard.of("model_outage")] == [1, 2]
    assert bench.heard.turns == ["suspended", "suspended", "complete"]


async def test_a_refused_key_fails_at_once_and_a_long_outage_in_the_end(bench, short_backoff):
    session = await bench.start(wait_for_model=0.05)
    bench.model.will(ModelHTTPError(401, "main"))
    assert (await session.send_message("go")).status == "error"
    assert not bench.heard.of("model_outage")
    bench.model.will(*[DOWN] * 100)
    assert (await session.send_message("go")).status == "error"
    assert bench.heard.of("error")[-1].retryable


async def test_the_fallback_comes_first_and_its_refusal_does_not_end_the_wait(bench, short_backoff):
    session = await bench.start(agent=bench.agent(fallback_model="test/p/b"), wait_for_model=60)
    bench.model.will(DOWN, DOWN)
    bench.models["b"].will(ModelHTTPError(401, "b"), "from the fallback")
    assert (await session.send_message("go")).text == "from the fallback"


async def test_a_subagents_outage_is_waited_out_too(bench, short_backoff):
    scout = subagent(default_model_id="test/p/scout")
    session = await bench.start(subagents=[scout], wait_for_model=60)
    bench.model.will(call("subagent", agent_type="scout", task="look"))
    bench.models["scout"].will(DOWN, "found it")
    await session.send_message("go")
    assert bench.model.last.results == ["found it"]


async def test_the_wait_holds_no_slot_outlives_a_restart_and_ends_with_a_message(stored):
    chat = Attached()
    await stored.start(channels=chat, wait_for_model=600, max_concurrent_runs=1)
    stored.model.will(ModelHTTPError(503, "main", headers={"retry-after": "500"}))
    await stored.session.follow_up("first")
    await until(lambda: stored.heard.of("model_outage"))
    other = await stored.controller.create_session("somebody else")
    assert (await other.send_message("hi")).status == "complete"
    session = await stored.restart()
    await chat.interject(session, "are you there?")
    await session.wait_idle()
    assert stored.model.last.prompts[0] == "first"
    assert "are you there?" in stored.model.last.prompts[1]


async def stall(bench, chat):
    session = await bench.start(channels=chat, wait_for_model=0.02)
    bench.model.will(call("work"), *[DOWN] * 100)
    await chat.send(session, "first", offers_retry=True)
    await session.follow_up("queued")
    bench.hold.released.set()  # a request that came after the stall would take the run's place
    await session.wait_idle()
    assert bench.heard.of("model_outage")[-1].retry_at is None
    bench.model.steps.clear()
    return session


async def test_a_stalled_run_keeps_its_queue_for_a_retry(stored, short_backoff):
    await stall(stored, chat := Attached())
    session = await stored.restart()
    async with chat.change(session) as change:
        assert runs.retry(change) and not runs.retry(change)
    await session.wait_idle()
    assert (await stored.said(), stored.heard.turns) == (["first", "queued"], ["complete"] * 2)


async def test_a_later_request_takes_the_place_of_a_stalled_run(bench, short_backoff):
    session = await stall(bench, chat := Attached())
    await session.follow_up("later")
    await session.wait_idle()
    assert await bench.said() == ["first", "queued", "later"]
    async with chat.change(session) as change:
        assert not runs.retry(change)


def broken() -> str:
    raise ToolError("It is broken.")


async def test_a_call_that_keeps_failing_is_pointed_out_and_then_stops_the_run(bench):
    session = await bench.start(tools=[as_tool(broken, category="edit")])
    bench.model.will(*[call("broken"), call("look")] * 50)
    result = await session.send_message("go")
    assert "the same call failed 6 times" in result.error
    warned = ["Do not repeat" in text for text in bench.model.last.results[::2]]
    assert warned == [False, False, True, True, True]


async def test_a_call_may_keep_failing_while_something_changes(bench):
    bench.hold.released.set()
    session = await bench.start(tools=[as_tool(broken, category="edit")])
    bench.model.will(*[call("broken"), call("work")] * 8)
    assert (await session.send_message("go")).status == "complete"
    assert "Do not repeat" not in str(bench.model.last.results)


@pytest.mark.parametrize(("cuts", "status"), [(2, "complete"), (3, "error")])
async def test_a_call_that_is_cut_short_can_be_made_again_in_parts(bench, cuts, status):
    def answer(messages, info):
        if sum(isinstance(message, ModelResponse) for message in messages) >= cuts:
            return ModelResponse([TextPart("done")])
        return ModelResponse([ToolCallPart("look", '{"at": "a very lo')], finish_reason="length")

    session = await bench.start(agent=bench.agent(model=FunctionModel(answer)))
    assert (await session.send_message("go")).status == status
    assert ["smaller calls" in result.result for result in await bench.results()] == [True, True]
    assert not bench.ran


@pytest.mark.parametrize(("grace", "finishes"), [(30, True), (0, False)])
async def test_closing_gives_a_running_tool_its_grace(stored, grace, finishes):
    session = await stored.start(shutdown_grace=grace)
    stored.model.will(call("work"))
    await session.follow_up("go")
    await stored.hold.reached.wait()
    closing = asyncio.create_task(stored.controller.aclose())
    await asyncio.wait([closing], timeout=0.2 if finishes else None)
    stored.hold.released.set()
    await closing
    await (await stored.restart()).resume()
    assert (stored.model.last.results == ["worked"]) == finishes


async def test_a_reply_that_is_stopped_is_counted(bench):
    session = await bench.start(channels=(chat := Attached()))
    sending = await bench.stream()
    await session.abort()
    await sending
    [usage] = chat.usages
    assert usage.prompt_tokens > 0 and usage.completion_tokens > 0


async def test_extensions_hear_of_a_wait_for_a_slot(bench):
    await bench.start(channels=(chat := Attached()), max_concurrent_runs=1)
    sending = await bench.stream()
    await (await bench.controller.create_session("next")).follow_up("hi")
    await until(lambda: chat.waiting)
    bench.hold.released.set()
    await sending
    assert chat.waiting == ["next"]
