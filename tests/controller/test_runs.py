"""Sending, queueing, steering, aborting and closing, at every moment; and what listeners hear."""

import asyncio
import dataclasses
import gc
import threading
import weakref

import pytest
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import BinaryContent, ModelResponse, TextPart
from pydantic_ai.models import Model
from pydantic_ai.usage import RequestUsage

from fakes.controller import Heard, Hold, call, until
from gateway import File, ToolContext


class Fixed(Model):
    """Unlike a FunctionModel, it reports only the usage that it is given."""

    model_name, system = "fixed", "test"

    def __init__(self, *responses):
        super().__init__()
        self.responses = list(responses)

    async def request(self, *_):
        return ModelResponse([TextPart("part")], **self.responses.pop(0))


async def test_a_run_tells_its_story_in_order(stored):
    session = await stored.start()
    stored.model.will(call("look", at="x"), "one\ntwo")
    events = session.events()
    result = await session.send_message(content="hi", author="Ana")
    heard, messages = stored.heard, await session.thread.messages()

    assert (result.status, result.text) == ("complete", "one\ntwo")
    assert " ".join(heard.types) == (
        "agent_start message_start message_end usage_update tool_start tool_end message_start "
        "message_update message_update message_end usage_update agent_end"
    )
    updates = [(event.delta, event.message.text) for event in heard.of("message_update")]
    assert updates == [("one\n", "one\n"), ("two", "one\ntwo")]
    start, end = heard.of("tool_start", "tool_end")
    assert (start.tool_name, start.args, start.tool_call_id) == (
        "look",
        {"at": "x"},
        end.tool_call_id,
    )
    assert (end.result, end.is_error, end.denied) == ("saw x", False, False)
    assert [m.role for m in messages] == ["user", "assistant", "tool", "assistant"]
    assert messages[0].author == "Ana"
    assert [await anext(events) for _ in heard] == heard
    for event in heard:
        assert event.thread_id == session.thread.id
        with pytest.raises(dataclasses.FrozenInstanceError):
            event.type = "other"


async def test_slow_and_failing_listeners_harm_nobody(bench):
    session = await bench.start()

    async def failing(event):
        raise RuntimeError

    for listener in (lambda event: 1 / 0, failing, lambda event: bench.hold.wait()):
        session.subscribe(listener)
    late, gone = Heard(session), Heard(session)
    gone.stop()
    gone.stop()

    assert (await session.send_message("hi")).status == "complete"
    assert (late.turns, gone) == (["complete"], [])


async def test_a_listener_may_answer_and_send(bench):
    session = await bench.start()

    async def listener(event):
        if event.type == "tool_approval_required":
            await session.respond_to_tool_approval(event.tool_call_id, "approve")
            await session.send_message("and then")

    session.subscribe(listener)
    bench.model.will(call("deploy"))
    await session.send_message("go")
    await until(lambda: len(bench.heard.of("agent_end")) == 3)

    assert (bench.heard.turns, bench.ran) == (
        ["suspended", "complete", "complete"],
        ["deploy prod"],
    )


async def test_the_queue_is_first_in_first_out_with_a_run_each(stored):
    session = await stored.start()
    await stored.stream()
    assert (await session.send_message("second")).status == "queued"
    await session.follow_up("third")
    shown = session.display_state

    assert (shown.is_running, shown.queue_length, shown.current_message.text) == (
        True,
        2,
        "so far ",
    )
    with pytest.raises(dataclasses.FrozenInstanceError):
        shown.is_running = False
    stored.hold.released.set()
    await session.wait_idle()
    assert [request.prompts[-1] for request in stored.model.requests] == [
        "first",
        "second",
        "third",
    ]
    assert [event.count for event in stored.heard.of("follow_up_queued")] == [1, 2]
    assert (stored.heard.turns, session.is_running) == (["complete"] * 3, False)


async def test_a_repeated_message_id_is_ignored_even_after_a_restart(stored):
    session = await stored.start()
    await asyncio.gather(*(session.send_message("hi", message_id="m1") for _ in range(3)))
    session = await stored.restart()

    assert (await session.steer("hi", message_id="m1")).status == "ignored"
    assert await stored.said() == ["hi"]


async def test_files_come_in_many_forms(bench, tmp_path):
    session = await bench.start()
    (path := tmp_path / "a.txt").write_text("x")
    mapping = {"filename": "a.txt", "data": "x", "mime_type": "text/plain"}
    named = [File("a.txt", b"x", "text/plain"), path, ("a.txt", b"x"), mapping]
    await session.send_message("see", files=[*named, b"x", BinaryContent(b"x", media_type="a/b")])
    with pytest.raises(TypeError, match="not str"):
        await session.send_message("see", files=[str(path)])

    [asked, _] = await session.thread.messages()
    assert asked.files == (*[named[0]] * 4, File("file", b"x"), File("file", b"x", "a/b"))


async def test_abort_while_streaming_then_send_at_once(stored):
    session = await stored.start()
    sending = await stored.stream()
    await session.follow_up("dropped")

    assert [message.content for message in await session.abort()] == ["dropped"]
    assert (await session.send_message("again")).status == "complete"
    assert (await sending).status == "aborted"
    assert await session.abort() == []
    assert (stored.heard.turns, session.is_running) == (["aborted", "complete"], False)
    assert stored.hold.cancelled
    assert stored.model.last.replies == ["so far "]


async def test_steer_runs_ahead_of_the_kept_queue(stored):
    session = await stored.start()
    await stored.stream()
    await session.follow_up("queued")

    assert (await session.steer("instead")).status == "complete"
    await session.wait_idle()
    assert await stored.said() == ["first", "instead", "queued"]
    assert stored.heard.turns == ["aborted", "complete", "complete"]


async def test_abort_stops_a_running_tool_and_denies_the_next(bench):
    session = await bench.start()
    bench.model.will(call("work") + call("look"))
    await session.follow_up("go")
    await bench.hold.reached.wait()
    assert [one.tool_name for one in session.display_state.active_tools] == ["work"]
    await session.abort()

    assert (bench.hold.cancelled, bench.ran) == (True, ["work"])
    assert [(r.is_error, r.denied) for r in await bench.results()] == [(True, False), (True, True)]


MOMENTS = [
    None,
    "agent_start",
    "message_end",
    "tool_start",
    "tool_end",
    "message_update",
    "agent_end",
]


async def at(bench, moment, act):
    """Start a run with a tool call in it, and act at its first event of that type."""
    session, due = bench.session, asyncio.Event()
    stop = session.subscribe(lambda event: event.type == moment and due.set())
    bench.model.will(call("look"))
    sending = asyncio.create_task(session.follow_up("go"))
    await (due.wait() if moment else sending)
    stop()
    await act()
    await sending


async def check_the_transcript(session):
    messages = await session.thread.messages()
    calls = [one.id for message in messages for one in message.tool_calls]
    assert calls == [one.tool_call_id for message in messages for one in message.tool_results]
    assert len({message.id for message in messages}) == len(messages)


@pytest.mark.parametrize("how", ["abort", "steer", "leave"])
async def test_a_run_can_be_stopped_at_every_moment(stored, how):
    session = await stored.start()
    acts = {
        "abort": session.abort,
        "steer": lambda: session.steer("no"),
        "leave": session.thread.clone,
    }
    for moment in MOMENTS:
        await at(stored, moment, acts[how])
        stored.model.steps.clear()

        assert (await session.send_message("next")).text == "ok", moment
        assert set(stored.heard.turns) <= {"aborted", "complete"}
        await check_the_transcript(session)


async def test_closing_at_any_moment_loses_and_repeats_nothing(stored):
    await stored.start()
    for count, moment in enumerate(MOMENTS, 1):
        await at(stored, moment, stored.controller.aclose)
        assert set(stored.heard.turns) <= {"suspended", "complete"}, moment
        session = await stored.restart()
        await session.resume()

        assert await stored.said() == ["go"] * count
        assert (await session.thread.messages())[-1].text == "ok"
        assert [r.result for r in await stored.results()] == ["saw it"] * len(stored.ran)
        await check_the_transcript(session)


async def test_a_session_outlives_a_close_and_the_next_init(stored):
    session = await stored.start()
    sending = await stored.stream()
    await stored.controller.aclose()

    assert (await sending).status == "suspended"
    with pytest.raises(RuntimeError, match="not started"):
        await session.send_message("refused")
    await stored.controller.init()
    await session.resume()
    assert (await session.send_message("again")).status == "complete"
    assert await stored.controller.create_session() is session
    assert [m.text for m in await session.thread.messages()] == ["first", "ok", "again", "ok"]


@pytest.mark.parametrize("wake", ["resume", "send"])
async def test_queued_messages_run_once_and_in_order_after_a_restart(stored, wake):
    session = await stored.start()
    await stored.stream()
    await session.follow_up("second")
    await session.follow_up("third")
    session = await stored.restart()
    await (session.resume() if wake == "resume" else session.send_message("fourth"))
    await session.wait_idle()

    wanted = ["first", "second", "third"] + ["fourth"] * (wake == "send")
    assert [request.prompts[-1] for request in stored.model.requests[1:]] == wanted
    replies = [m.id for m in await session.thread.messages() if m.role == "assistant"]
    for type in ("message_start", "message_update", "message_end"):
        # On PostgreSQL the work goes on from `init`, so the listener may have come late.
        heard = [event.message.id for event in stored.heard.of(type)]
        assert heard == (
            replies[len(replies) - len(heard) :] if "://" in stored.address else replies
        )


@pytest.mark.parametrize("how", ["abort", "steer"])
async def test_a_tool_may_stop_its_own_run(bench, how):
    async def look(context: ToolContext) -> None:
        await (context.session.abort() if how == "abort" else context.session.steer("instead"))

    session = await bench.start(agent=bench.agent(tools=[look]))
    bench.model.will(call("look"))

    assert (await session.send_message("go")).status == "aborted"
    await session.wait_idle()
    assert bench.heard.turns == ["aborted"] + ["complete"] * (how == "steer")


async def test_a_caller_that_is_cancelled_does_not_stop_the_run(bench):
    session = await bench.start()
    (await bench.stream()).cancel()
    bench.hold.released.set()
    await session.wait_idle()

    assert bench.heard.turns == ["complete"]


@pytest.mark.parametrize("error", [KeyError("lost"), SystemExit(), asyncio.CancelledError()])
async def test_a_tool_that_raises_gives_an_error_result_and_the_run_goes_on(bench, error):
    async def look() -> None:
        raise error

    session = await bench.start(agent=bench.agent(tools=[look]))
    bench.model.will(call("look") + call("look", unknown=1))
    await session.send_message("go")

    assert [(r.is_error, r.denied) for r in await bench.results()] == [(True, False)] * 2
    assert (bench.heard.turns, len(bench.model.last.results)) == (["complete"], 2)


async def test_a_sync_tool_runs_off_the_loop_and_its_signature_is_its_schema(bench):
    def look(depth: int, at: str = "x") -> bool:
        """Look closely."""
        return threading.current_thread() is threading.main_thread()

    session = await bench.start(agent=bench.agent(tools=[look]))
    bench.model.will(call("look", depth=1))
    await session.send_message("go")

    shown = bench.model.last.tools["look"]
    assert (shown.description, shown.parameters_json_schema["required"]) == (
        "Look closely.",
        ["depth"],
    )
    assert bench.model.last.results == ["false"]


@pytest.mark.parametrize("ending", ["stop", "abort", "drop", "delete"])
async def test_a_request_context_reaches_tools_whole_and_is_let_go(bench, ending):
    class Client: ...

    def deploy(context: ToolContext) -> str:
        return type(context.request_context["client"]).__name__

    session = await bench.start(agent=bench.agent(tools=[deploy]))
    reference = weakref.ref(client := Client())
    if ending == "drop":
        await bench.park(call("deploy"))
    bench.model.will(call("deploy"))
    await session.send_message("go", request_context={"client": client, "key": b"\xff"})
    del client
    if ending == "stop":
        await bench.answer(session.pending[0].tool_call_id)
        assert bench.model.last.results == ["Client"]
    else:
        await (session.thread.delete() if ending == "delete" else session.abort())
    await asyncio.sleep(0.01)
    gc.collect()

    assert reference() is None


@pytest.mark.parametrize("finish", ["length", "content_filter"])
async def test_a_reply_that_is_cut_short_is_an_error(bench, finish):
    session = await bench.start(agent=bench.agent(model=Fixed({"finish_reason": finish})))

    assert (await session.send_message("hi")).status == "error"
    assert bench.heard.types[-2:] == ["error", "agent_end"]
    assert (bench.heard[-2].retryable, bench.heard.turns) == (False, ["error"])


async def test_usage_sums_what_is_reported(bench):
    usages = [RequestUsage(input_tokens=5, output_tokens=2), RequestUsage()] * 2
    session = await bench.start(agent=bench.agent(model=Fixed(*({"usage": u} for u in usages))))
    for _ in usages:
        await session.send_message("hi")

    updates, used = bench.heard.of("usage_update"), session.token_usage
    assert [(e.usage.total_tokens, e.total.total_tokens) for e in updates] == [(7, 7), (7, 14)]
    assert (used.prompt_tokens, used.completion_tokens) == (10, 4)


async def test_a_failed_run_does_not_hold_up_the_queue(bench):
    session = await bench.start()
    bench.hold.then = ModelHTTPError(401, "main")
    sending = await bench.stream()
    await session.follow_up("next")
    bench.hold.released.set()
    await session.wait_idle()

    assert ((await sending).status, bench.heard.turns) == ("error", ["error", "complete"])


async def test_a_failing_dynamic_setting_ends_the_run_visibly(bench):
    session = await bench.start(instructions=lambda context: context.state["missing"])

    assert (await session.send_message("hi")).status == "error"
    assert "missing" in bench.heard.of("error")[0].error


async def test_a_busy_model_is_asked_again_and_a_failing_one_gives_way_to_the_fallback(bench):
    session = await bench.start(agent=bench.agent(fallback_model="test/p/spare"))
    bench.model.will(ModelHTTPError(503, "main"), "again", ModelHTTPError(401, "main"))
    bench.models["spare"].will("spare")

    assert [(await session.send_message("hi")).text for _ in range(3)] == ["again", "spare", "ok"]
    assert not bench.heard.of("error")


async def test_a_history_that_is_too_long_is_shortened(bench):
    session = await bench.start()
    for _ in range(4):
        await session.send_message("word " * 200)
    too_long = {"code": "context_length_exceeded", "message": "maximum context length exceeded"}
    bench.model.will(ModelHTTPError(400, "main", too_long))

    assert (await session.send_message("last")).status == "complete"
    assert len(bench.model.last.prompts) < 5
    assert bench.model.last.prompts[-1] == "last"


async def test_a_run_stops_at_max_steps(bench):
    session = await bench.start(max_steps=2)
    bench.model.will(*[call("look")] * 3)

    assert (await session.send_message("go")).status == "error"
    assert len(bench.ran) == 2
    await check_the_transcript(session)


async def test_runs_past_max_concurrent_runs_wait_and_a_parked_one_takes_no_place(bench):
    await bench.start(max_concurrent_runs=1)
    await bench.park(call("deploy"))
    one, two, three = [await bench.controller.create_session(name) for name in "abc"]
    bench.model.will(hold := Hold())
    await one.follow_up("one")
    await hold.reached.wait()
    await two.follow_up("two")
    await three.follow_up("three")
    await three.abort()

    assert (bench.model.last.prompts, two.is_running, three.is_running) == (["one"], True, False)
    hold.released.set()
    await two.wait_idle()
    assert bench.model.last.prompts == ["two"]


async def test_a_send_that_races_a_close_returns(stored):
    session = await stored.start()
    sent, _ = await asyncio.gather(session.send_message("hi"), stored.controller.aclose())

    assert (sent.status, session.is_running) == ("suspended", False)
    await (await stored.restart()).resume()
    assert await stored.said() == ["hi"]


async def test_a_failure_is_in_the_result_and_in_the_log(bench, caplog):
    session = await bench.start(agent=bench.agent(model=None))
    result = await session.send_message("go")
    assert (result.status, result.text) == ("error", "")
    assert "No model is set" in result.error and result.error in caplog.text


async def test_no_task_gets_the_id_that_another_has_had(bench):
    def write(*contents):
        return call("task_write", tasks=[{"content": content} for content in contents])

    session = await bench.start()
    bench.model.will(write("a", "b", "c"), write("new", "b"), write("b"), write("b", "newer"))
    await session.send_message("go")
    lists = [[(task.id, task.content) for task in e.tasks] for e in bench.heard.of("task_updated")]
    assert lists[1:] == [[("4", "new"), ("2", "b")], [("2", "b")], [("2", "b"), ("5", "newer")]]


async def test_streamed_words_that_prove_to_be_reasoning_are_taken_back(bench):
    session = await bench.start()
    bench.model.will("Let me think.\n</think>\nFour.")
    assert (await session.send_message("go")).text == "Four."
    assert bench.heard.of("message_update")[-1].message.text == "Four."
