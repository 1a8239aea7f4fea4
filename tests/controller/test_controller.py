"""The constructor, modes and models, equipment, intervals and shared services."""

import asyncio
import json
import subprocess
import sys
from datetime import timedelta

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from fakes.controller import Hold, Models, call, subagent, until
from gateway import IntervalHandler, Mode, Runtime, Storage, Workspace, as_tool

BUILTINS = {"ask_user", "submit_plan", "task_write", "task_update", "task_complete", "task_check"}


@pytest.mark.parametrize(
    "settings",
    [
        {"modes": []},
        {"modes": [Mode(id="a"), Mode(id="a")]},
        {"modes": [Mode(id="a", transitions_to="b")]},
        {"modes": [Mode(id="a", transitions_to="a")]},
        {"default_mode_id": "unknown"},
        {"agent": None},
        {"subagents": [subagent(), subagent()]},
        {"interval_handlers": [IntervalHandler("a", 1, print)] * 2},
        {"disable_builtin_tools": ["unknown"]},
        {"permissions": {"tools": {"look": "yes"}}},
        {"max_concurrent_runs": 0},
    ],
)
def test_a_wrong_setting_is_refused(bench, settings):
    with pytest.raises(ValueError):
        bench.make(**settings)


@pytest.mark.parametrize(
    "fields", [{"tools": [], "additional_tools": []}, {"available_tools": "a"}]
)
def test_a_wrong_mode_is_refused(fields):
    with pytest.raises(ValueError):
        Mode(id="a", **fields)


async def test_none_is_as_good_as_leaving_a_setting_out(bench):
    names = "storage tools subagents gateways interval_handlers disable_builtin_tools instructions"
    agent = bench.agent(model=bench.model.model, tools=None)
    session = await bench.start(agent=agent, **dict.fromkeys(names.split()))

    assert (await session.send_message("hi")).text == "ok"
    assert (await bench.controller.get_current_model_auth_status(session)).has_auth
    with pytest.raises(AttributeError):
        bench.controller.id = "other"


async def test_the_default_mode_is_the_named_the_marked_or_the_first(bench):
    with pytest.warns(DeprecationWarning):
        old = Mode(id="old", default=True)
    first, marked = Mode(id="first", name="First"), Mode(id="marked", metadata={"default": True})
    for modes, named, wanted in [
        ([first, Mode(id="b")], None, "first"),
        ([first, old], None, "old"),
        ([first, marked], None, "marked"),
        ([marked, first], "first", "first"),
    ]:
        session = await bench.start(modes=modes, default_mode_id=named)
        assert (session.mode.get(), bench.controller.list_modes()) == (wanted, modes)
    with pytest.raises(ValueError, match="unknown mode"):
        await session.mode.switch(mode_id="b")


async def test_a_modes_own_agent_wins(bench):
    with pytest.warns(DeprecationWarning):
        mode = Mode(id="own", agent=bench.agent(id="other", model="test/p/other"))
    session = await bench.start(modes=[Mode(id="shared"), mode])
    assert bench.controller.get_current_agent(session).id == "dev"
    await session.mode.switch("own")
    await session.send_message("hi")

    assert bench.controller.get_current_agent(session) is mode.agent
    assert len(bench.models["other"].requests) == 1


async def test_instructions_come_from_agent_controller_and_mode_in_that_order(bench):
    async def dynamic(context):
        return f"{context.resource_id} {context.scope} {context.state} {context.request_context}"

    agent, modes = bench.agent(instructions="Agent."), [Mode(id="m", instructions="Mode.")]
    session = await bench.start(
        agent=agent, modes=modes, instructions=dynamic, initial_state={"a": 1}
    )
    await session.send_message("hi", request_context={"b": 2})

    assert bench.model.last.instructions == "Agent.\n\ncoder None {'a': 1} {'b': 2}\n\nMode."
    assert agent == bench.agent(instructions="Agent.")


@pytest.mark.parametrize(
    ("fields", "offered"),
    [
        ({}, {"own", "shared", *BUILTINS}),
        ({"tools": {"extra": lambda: 1}}, {"extra", "shared", *BUILTINS}),
        ({"additional_tools": {"extra": lambda: 1}}, {"own", "extra", "shared", *BUILTINS}),
        ({"available_tools": ["own", "ask_user"]}, {"own", "ask_user"}),
        ({"available_tools": []}, set()),
    ],
)
async def test_a_mode_shapes_the_tools(bench, fields, offered):
    session = await bench.start(
        agent=bench.agent(tools={"own": bench.look}),
        tools=lambda context: {"shared": bench.look},
        modes=[Mode(id="m", **fields)],
    )
    await session.send_message("hi")

    assert set(bench.model.last.tools) == offered


async def test_built_in_tools_can_be_left_out(bench):
    disabled = ["ask_user", "subagent"]
    session = await bench.start(subagents=[subagent()], disable_builtin_tools=disabled)
    await session.send_message("hi")

    assert set(bench.model.last.tools) == {"look", "deploy", "work", *BUILTINS} - {"ask_user"}


def test_a_tools_category_is_the_resolvers_else_our_own(bench):
    tools = [as_tool(bench.look, name="peek", category="mcp")]
    controller = bench.make(tools=tools, tool_category_resolver={"grep": "other"}.get)
    wanted = {"grep": "other", "peek": "mcp", "deploy": None, "browser_goto": "other"}
    wanted |= {"read_file": "read", "edit_file": "edit", "delete_file": "execute"}

    assert {name: controller.get_tool_category(name) for name in wanted} == wanted


async def test_each_mode_remembers_its_model_and_only_a_choice_is_counted(stored):
    modes, counted = [Mode(id="build"), Mode(id="plan", default_model_id="test/p/planner")], []
    session = await stored.start(modes=modes, model_use_count_tracker=counted.append)
    await session.model.switch(model_id="test/p/chosen")
    await session.mode.switch("plan")
    assert session.model.get() == "test/p/planner"
    await session.mode.switch("build")
    await session.send_message("hi")

    changes = [event.model_id for event in stored.heard.of("model_changed")]
    assert changes == ["test/p/chosen", "test/p/planner", "test/p/chosen"]
    assert (counted, len(stored.models["chosen"].requests)) == (["test/p/chosen"], 1)


async def test_a_switch_in_mid_run_applies_from_the_next_model_call(bench):
    quiet = Mode(id="quiet", available_tools=[], default_model_id="test/p/quiet")
    session = await bench.start(modes=[Mode(id="build"), quiet])
    bench.hold.then = call("look")
    sending = await bench.stream()
    await session.mode.switch("quiet")
    bench.hold.released.set()

    assert ((await sending).status, bench.ran) == ("complete", ["look it"])
    assert bench.models["quiet"].last.tools == {}


async def test_models_are_listed_by_use_cached_and_without_a_failing_gateway(bench):
    class Broken(Models):
        id = "broken"
        list_models = auth_status = None

    session = await bench.start(
        gateways=[Broken(), bench.models], model_use_count_provider=lambda: {"test/p/c": 2}
    )
    controller = bench.controller
    first, *rest = await controller.list_available_models()
    assert (first.id, first.provider, first.model_name, first.use_count) == (
        "test/p/c",
        "p",
        "c",
        2,
    )
    assert (first.has_api_key, first.api_key_env_var) == (True, "TEST_KEY")
    assert [model.id for model in rest] == sorted(model.id for model in rest)
    await controller.list_available_models()
    assert bench.models.fetches == 1
    controller.invalidate_available_models_cache()
    await asyncio.gather(controller.list_available_models(), controller.list_available_models())
    assert bench.models.fetches == 2

    status = await controller.get_current_model_auth_status(session)
    assert (status.has_auth, status.api_key_env_var) == (True, "TEST_KEY")
    await session.model.switch("broken/p/x")
    assert not (await controller.get_current_model_auth_status(session)).has_auth


async def test_a_custom_gateway_is_tried_before_a_built_in_one(bench):
    bench.models.id = "openai"
    session = await bench.start(agent=bench.agent(model="openai/main"))

    assert (await session.send_message("hi")).text == "ok"


async def test_a_static_workspace_is_ready_after_init_and_an_override_is_not_inherited(
    bench, tmp_path
):
    static, own = Workspace(id="static", root=tmp_path / "a"), Workspace("own", tmp_path / "b")
    controller = bench.make(workspace=static)
    assert (controller.has_workspace(), controller.is_workspace_ready()) == (True, False)
    async with controller:
        assert (controller.get_workspace(), controller.is_workspace_ready()) == (static, True)
        session = await controller.create_session("a", workspace=own)
        bench.model.will(call("write_file", path="f", content="x"))
        await session.send_message("go")

        assert await controller.resolve_workspace(session) is own
        assert (await controller.create_session("b")).workspace is static
        assert ((own.root / "f").read_text(), controller.get_workspace()) == ("x", static)


async def test_a_workspace_factory_is_asked_once_for_each_session(bench):
    asked = []

    async def factory(context):
        asked.append(context.request_context.get("user"))
        return None if context.resource_id == "none" else Workspace(context.resource_id)

    session = await bench.start(workspace=factory)
    controller = bench.controller
    await session.send_message("hi")
    assert (controller.get_workspace(), controller.is_workspace_ready()) == (None, False)
    assert await controller.resolve_workspace(session=session) is controller.get_workspace()
    other = await controller.create_session("b", request_context={"user": "ana"})

    assert (other.workspace.id, asked, controller.is_workspace_ready()) == (
        "b",
        [None, "ana"],
        True,
    )
    with pytest.raises(ValueError, match="returned None"):
        await controller.create_session("none")
    assert await controller.get_known_resource_ids(session) == ["b", "coder"]


async def test_with_no_workspace_a_session_has_an_empty_one(bench):
    session = await bench.start()

    assert (session.workspace.root, session.browser) == (None, None)
    assert (bench.controller.has_workspace(), bench.controller.get_workspace()) == (False, None)
    assert bench.controller.get_channels() is None


async def test_a_new_browser_serves_the_next_run_of_sessions_without_their_own(bench):
    class Page:
        def __init__(self, name):
            self.name = name

        async def snapshot(self, thread_id):
            return f"{self.name} {thread_id}"

    async def seen(session):
        bench.model.will(call("browser_snapshot"))
        await session.send_message("go")
        return bench.model.last.results[-1].removesuffix(f" {session.thread.id}")

    names = iter(["made", "made twice"])
    shared = await bench.start(browser=lambda context: Page(next(names)))
    own = await bench.controller.create_session("b", browser=Page("own"))
    assert [await seen(shared), await seen(shared)] == ["made", "made"]
    bench.controller.set_browser(Page("new"))
    assert [await seen(shared), await seen(own)] == ["new", "own"]


async def test_init_starts_once_and_destroy_stops_only_the_intervals(bench):
    log = []
    now = IntervalHandler("a", 60, lambda: log.append("tick"), shutdown=lambda: log.append("end"))
    later = IntervalHandler("b", timedelta(minutes=1), lambda: log.append("early"), immediate=False)
    controller = bench.make(interval_handlers=[now, later])
    assert controller.get_runtime() is None
    with pytest.raises(RuntimeError, match="init"):
        await controller.create_session()
    await asyncio.gather(controller.init(), controller.init())
    await controller.init()
    session = await controller.create_session()
    await controller.destroy()

    assert (await session.send_message("hi")).status == "complete"
    await controller.aclose()
    assert log == ["tick", "end"]


async def test_an_interval_handler_can_close_the_controller(bench):
    ended = []

    async def close():
        await controller.aclose()
        ended.append("closed")

    handler = IntervalHandler("a", 0.001, close, shutdown=lambda: ended.append("shut down"))
    await (controller := bench.make(interval_handlers=[handler])).init()
    await until(lambda: "closed" in ended)

    assert (ended, controller.get_runtime()) == (["shut down", "closed"], None)


async def test_ticks_never_overlap_and_outlive_their_errors(bench, caplog):
    log = []

    async def tick():
        log.append("in")
        await asyncio.sleep(0.005)
        log.append("out")
        raise RuntimeError

    await bench.start(interval_handlers=[IntervalHandler(id="a", interval=0.001, handler=tick)])
    await until(lambda: len(log) >= 6)

    assert log[:6] == ["in", "out"] * 3
    assert "interval handler a failed" in caplog.text


async def test_an_interval_replaces_its_namesake_and_each_shuts_down_once(bench):
    await bench.start()
    controller, log = bench.controller, []

    def register(id, name):
        ends = {"shutdown": lambda: log.append(f"-{name}")}
        controller.register_interval(
            IntervalHandler(id, 60, lambda: log.append(f"+{name}"), **ends)
        )

    for id, name in [("a", "old"), ("a", "new"), ("b", "other")]:
        register(id, name)
        await until(lambda: f"+{name}" in log)  # noqa: B023
    for _ in range(2):
        await controller.remove_interval(id="a")
    for _ in range(2):
        await controller.stop_intervals()

    assert log == ["+old", "-old", "+new", "+other", "-new", "-other"]


async def test_pubsub_gets_each_event_under_its_thread(bench):
    class Bus(list):
        async def publish(self, topic, event):
            self.append((topic, event))

    session = await bench.start(pubsub=(bus := Bus()))
    await session.send_message("hi")
    await until(lambda: bus[-1][1].type == "agent_end")

    assert bus[2:] == [(session.thread.id, event) for event in bench.heard]
    assert bench.controller.get_runtime().pubsub is bus


async def test_model_and_tool_spans_lie_within_the_runs(bench):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    session = await bench.start(observability=provider)
    bench.model.will(call("look", at="private"))
    await session.send_message("private")
    await until(lambda: len(exporter.get_finished_spans()) == 4)

    *inner, run = spans = exporter.get_finished_spans()
    assert [span.name.split()[0] for span in spans] == ["model", "tool", "model", "run"]
    assert {span.parent.span_id for span in inner} == {run.context.span_id}
    assert not any("private" in span.to_json() for span in spans)


async def test_controllers_share_a_runtime_and_close_only_what_they_opened(stored):
    async with Storage(stored.address) as storage:
        runtime = Runtime(storage=storage, gateways=[stored.models])
        shared = {"runtime": runtime, "storage": None, "gateways": None}
        async with stored.make(id="one", **shared) as one, stored.make(id="two", **shared) as two:
            assert one.get_runtime() is two.get_runtime() is runtime
            await (await one.create_session()).send_message("hi")
            await one.aclose()
            session = await two.create_session()

            assert (await session.send_message("hi")).status == "complete"
            assert await two.get_known_resource_ids(session) == ["one", "two"]
        assert storage.is_open


def test_importing_the_library_loads_no_sdk():
    heavy = "slack_sdk slack_bolt discord telegram pydantic_ai openai playwright mcp psycopg"
    code = f"from gateway import *; import sys; print(*set(sys.modules) & set({heavy.split()}))"

    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


@pytest.mark.slow
@pytest.mark.timeout(900)  # mypy reads every SDK, with no cache
def test_a_type_checker_sees_the_names_and_tells_events_apart(tmp_path):
    (program := tmp_path / "program.py").write_text(
        "from gateway import Event, Session\n"
        "def listen(event: Event) -> None:\n"
        "    if event.type == 'tool_end':\n"
        "        reveal_type(event.denied)\n"
        "def use(session: Session) -> None:\n"
        "    session.subscribe(listen)\n"
        "    reveal_type(session.mode.get())\n"
    )
    command = [sys.executable, "-m", "mypy", program]  # with our settings, and so our cache
    said = subprocess.run(command, capture_output=True, text=True).stdout.replace("builtins.", "")

    assert all(part in said for part in ('is "bool"', 'is "str"', "Success")), said


async def test_a_program_lists_its_sessions_and_resumes_the_interrupted(stored, tmp_path):
    await stored.start()
    await stored.park(call("deploy"))
    other = stored.make(id="coder2")
    await other.init()
    await other.create_session("ana")
    for resource_id, more in (("ana", {}), ("anabel", {"workspace": Workspace("w", tmp_path)})):
        stored.model.will(hold := Hold())
        session = await stored.controller.create_session(resource_id, "web", **more)
        await session.follow_up("go")
        await hold.reached.wait()
    await other.aclose()
    await stored.restart()
    controller = stored.controller

    [ana] = await controller.list_sessions("ana")
    assert (ana.resource_id, ana.scope, ana.pending) == ("ana", "web", ())
    await controller.resume_all()
    listed = {one.resource_id: one for one in await controller.list_sessions()}
    assert {id: one.has_work for id, one in listed.items()} == {
        "ana": False,
        "anabel": True,
        "coder": False,
    }
    assert [waiting.tool_name for waiting in listed["coder"].pending] == ["deploy"]


async def test_a_source_of_tools_can_stand_in_the_list(bench):
    class Server:
        async def tools(self):
            return [as_tool(bench.look, name="served", category="read")]

    session = await bench.start(tools=[Server()], permissions={"tools": {"later": "deny"}})
    bench.model.will(call("served"))
    await session.send_message("go")
    assert bench.ran == ["look it"]


async def test_every_event_can_be_turned_into_json(bench):
    await bench.start()
    [waiting] = await bench.park(call("task_write", tasks=[{"content": "a"}]), call("deploy"))
    await bench.answer(waiting)
    sent = [json.loads(event.to_json()) for event in bench.heard]
    assert sent == [event.to_dict() for event in bench.heard]
    assert [one["type"] for one in sent] == bench.heard.types
    assert sent[-2]["usage"] and sent[-3]["message"]["text"] == "ok"
