"""Sessions, their threads and their state."""

import asyncio
import gc
import io
import itertools
import math
import weakref
from datetime import date

import pytest
from pydantic import BaseModel, ConfigDict, Field, SecretStr

from fakes.controller import Heard, call, until
from gateway import Mode, ThreadNotFound, Workspace

TWO_MODES = [Mode(id="build"), Mode(id="plan", default_model_id="test/p/planner")]


class State(BaseModel):
    count: int = 0
    names: list[str] = []
    due: date | None = None


async def test_twenty_at_once_get_one_session_and_one_thread(stored):
    await stored.start()
    make = stored.controller.create_session
    sessions = await asyncio.gather(*(make(resource_id="r", scope="s") for _ in range(20)))

    assert len(set(sessions)) == 1
    assert len(await sessions[0].thread.list()) == 1


async def test_scopes_of_one_resource_share_nothing(bench):
    one = await bench.start(modes=TWO_MODES)
    other = await bench.controller.create_session(scope="other")
    heard = Heard(other)
    await one.mode.switch("plan")
    await one.state.set(a=1)
    await one.permissions.set_for_tool("look", "deny")

    assert (other.mode.get(), other.state.get(), heard) == ("build", {}, [])
    assert other.permissions.resolve("look") == "allow"
    assert other.thread.id != one.thread.id


async def test_a_cached_session_moves_to_the_thread_asked_for(stored):
    session = await stored.start()
    first = session.thread.id
    for wanted in ("named", first):
        assert await stored.controller.create_session(thread_id=wanted) is session
        assert session.thread.id == wanted
    assert (await stored.restart()).thread.id == first


async def test_identity_defaults_and_tags(bench):
    plain = await bench.start(resource_id="home")
    named = await bench.controller.create_session("r", id="s1", tags={"path": "/a"})
    owned = await bench.controller.create_session("q", id="s2", owner_id="ana")

    assert (plain.id, plain.owner_id, plain.resource_id) == ("coder", "coder", "home")
    assert (named.id, named.owner_id, owned.owner_id, plain.scope) == ("s1", "s1", "ana", None)
    await named.thread.create()
    assert [thread.tags for thread in await named.thread.list()] == [named.tags] * 2
    assert named.tags == {"path": "/a"}


async def test_looking_a_session_up_never_makes_one(bench):
    session = await bench.start()
    find = bench.controller.get_session_by_resource

    assert await find("coder") is session
    assert await find("coder", scope="x") is await find("nobody") is None
    assert await bench.controller.get_known_resource_ids(session) == ["coder"]


async def test_a_session_moves_to_another_resource_and_leaves_its_threads(stored):
    session = await stored.start()
    controller = stored.controller
    await controller.create_session("taken")
    await session.state.set(kept=True)
    sending = await stored.stream()
    await session.follow_up("stays behind")
    with pytest.raises(ValueError, match="already has"):
        await controller.set_resource_id(session, resource_id="taken")
    assert session.is_running

    await controller.set_resource_id(session, resource_id="b")

    assert (session.resource_id, session.id, session.thread.id) == ("b", "coder", None)
    assert (await sending).status == "aborted"
    assert await controller.get_session_by_resource("b") is session
    assert (await session.send_message("hi")).status == "complete"
    assert await controller.get_session_by_resource("coder") is None
    assert await controller.get_known_resource_ids(session) == ["b", "coder", "taken"]
    assert (await stored.restart(resource_id="b")).state.get() == {"kept": True}


async def test_another_resources_thread_is_not_found(stored):
    session = await stored.start()
    bound, foreign = session.thread.id, (await stored.controller.create_session("b")).thread.id
    thread = session.thread
    for act, id in itertools.product(
        (thread.switch, thread.clone, thread.messages, thread.delete), (foreign, "unknown")
    ):
        with pytest.raises(ThreadNotFound):
            await act(id=id)
    with pytest.raises(ThreadNotFound):
        await stored.controller.create_session(thread_id=foreign)
    with pytest.raises(ValueError, match="taken"):
        await thread.create(id=foreign)

    assert (thread.id, stored.heard) == (bound, [])
    assert [one.id for one in await thread.list()] == [bound]
    assert [one.id for one in await thread.list(all_resources=True)] == [foreign, bound]


async def test_threads_are_made_renamed_cloned_and_deleted(stored):
    session = await stored.start()
    first = session.thread.id
    await session.send_message("one")
    await session.thread.rename(title="Old")
    stored.heard.clear()
    clone = await session.thread.clone()
    await session.send_message("two")

    assert stored.heard.types[:2] == ["thread_created", "thread_changed"]
    assert (stored.heard[1].thread_id, stored.heard[1].previous_thread_id) == (clone.id, first)
    assert stored.model.last.prompts == ["one", "two"]
    assert [m.text for m in await session.thread.messages(id=first)] == ["one", "ok"]
    assert [m.text for m in await session.thread.messages(limit=2)] == ["two", "ok"]
    await session.thread.create(title="New", id="new")
    assert [one.title for one in await session.thread.list()] == ["New", "Old", "Old"]

    await session.thread.delete(first)
    assert session.thread.id == "new"
    await session.thread.delete("new")
    assert (session.thread.id, await session.thread.messages()) == (None, [])
    assert [event.thread_id for event in stored.heard.of("thread_deleted")] == [first, "new"]
    await session.send_message("three")
    assert await stored.said() == ["three"]


async def test_a_new_thread_starts_from_defaults_and_the_session_keeps_its_own(stored):
    session = await stored.start(modes=TWO_MODES)
    first = session.thread.id
    stored.model.will(call("task_write", tasks=[{"content": "a"}]))
    await session.send_message("hi")
    await session.mode.switch("plan")
    await session.model.switch("test/p/b")
    await session.grant_tool("deploy")
    await session.permissions.set_for_tool("look", "ask")
    await session.state.set(a=None)

    def settings():
        shown, resolve = session.display_state, session.permissions.resolve
        assert (session.state.get(), resolve("look")) == ({"a": None}, "ask")
        used = session.token_usage.total_tokens > 0
        return session.mode.get(), session.model.get(), resolve("deploy"), len(shown.tasks), used

    await session.thread.create()
    assert settings() == ("build", "test/p/main", "ask", 0, False)
    session = await stored.restart()
    await session.thread.switch(first)
    assert settings() == ("plan", "test/p/b", "allow", 1, True)


@pytest.mark.parametrize("leave", ["create", "clone", "delete"])
async def test_leaving_a_thread_aborts_its_run(bench, leave):
    session = await bench.start()
    sending = await bench.stream()
    await getattr(session.thread, leave)()

    assert (await sending).status == "aborted"
    assert (await session.send_message("next")).status == "complete"
    assert bench.heard.turns == ["aborted", "complete"]


async def test_pending_calls_and_the_queue_stay_with_their_thread(stored):
    session = await stored.start()
    first, [waiting] = session.thread.id, await stored.park(call("deploy"))
    await session.send_message("later")
    await session.thread.clone()

    assert (session.pending, session.display_state.queue_length) == ([], 0)
    assert not await stored.answer(waiting)
    await session.thread.switch(first)
    assert await stored.answer(waiting)
    assert (stored.ran, await stored.said()) == (["deploy prod"], ["go", "later"])


async def test_a_queue_that_was_left_runs_on_return(stored):
    session = await stored.start()
    first, sending = session.thread.id, await stored.stream()
    await session.follow_up("kept")
    await session.thread.create()
    await sending
    await session.thread.switch(first)
    await session.wait_idle()

    assert await stored.said() == ["first", "kept"]


async def test_ids_that_start_over_after_a_restart_overwrite_nothing(stored):
    def counting():
        numbers = itertools.count(1)
        return lambda: f"id{next(numbers)}"

    session = await stored.start(id_generator=counting())
    await session.send_message("kept")
    assert session.thread.id == "id1"
    assert all(message.id.startswith("id") for message in await session.thread.messages())

    for make in ("open", "create", "clone"):
        session = await stored.restart(id_generator=counting())
        if make == "open":
            session = await stored.controller.create_session("other")
        else:
            await getattr(session.thread, make)()
        assert (await session.send_message("new")).status == "complete"

    assert len(await session.thread.list(all_resources=True)) == 4
    assert [m.text for m in await session.thread.messages("id1")] == ["kept", "ok"]


async def test_a_generator_of_one_id_is_refused_and_steering_is_not_confused_by_it(bench):
    session = await bench.start(id_generator=lambda: "same")
    with pytest.raises(ValueError, match="id_generator"):
        await session.thread.create()
    await bench.stream()

    assert (await session.steer("instead")).status == "complete"


async def test_two_sessions_on_a_thread_take_turns_each_under_its_own_rules(stored):
    one = await stored.start()
    await one.permissions.set_for_tool("deploy", "allow")
    two = await stored.controller.create_session(scope="two", thread_id=one.thread.id)
    heard, sending = Heard(two), await stored.stream()
    stored.model.will(call("deploy"))

    assert (await two.send_message("second")).status == "queued"
    stored.hold.released.set()
    await sending
    await two.wait_idle()

    assert (stored.heard.turns, heard.turns, stored.ran) == (["complete"], ["suspended"], [])


async def test_a_session_hears_that_another_aborted_its_run_and_not_that_one_left(bench):
    one = await bench.start()
    shared = one.thread.id
    two = await bench.controller.create_session(scope="two", thread_id=shared)
    sending = await bench.stream()
    await two.thread.create()
    assert one.is_running

    await two.thread.switch(shared)
    await two.abort()
    assert ((await sending).status, bench.heard.turns) == ("aborted", ["aborted"])


async def test_an_idle_session_costs_no_memory_unless_it_has_what_no_row_holds(bench):
    await bench.start()
    make = bench.controller.create_session
    idle, heard, equipped = (
        await make("a"),
        await make("b"),
        await make("c", workspace=Workspace("w")),
    )
    stream = idle.events()
    await idle.send_message("hi")
    await idle.state.set(a=1)
    heard.subscribe(print)
    references = [weakref.ref(session) for session in (idle, heard, equipped)]
    del idle, heard, equipped, stream
    await asyncio.sleep(0.05)
    gc.collect()

    assert [reference() is not None for reference in references] == [False, True, True]
    assert (await make("a")).state.get() == {"a": 1}


async def test_state_starts_from_a_copy_of_the_initial_state_over_the_defaults(bench):
    initial = {"names": ["a"]}
    session = await bench.start(state_schema=State, initial_state=initial)
    initial["names"].append("b")
    session.state.get()["names"].append("c")
    await session.state.set(due="2030-01-02", count=0)

    assert session.state.get() == {"count": 0, "names": ["a"], "due": date(2030, 1, 2)}
    assert [(e.state, e.changed_keys) for e in bench.heard] == [(session.state.get(), ["due"])]
    assert (await bench.controller.create_session("b")).state.get()["due"] is None


@pytest.mark.parametrize(("schema", "value"), [(State, "many"), (None, object())])
async def test_an_invalid_write_raises_and_changes_nothing(bench, schema, value):
    session = await bench.start(state_schema=schema)
    before = session.state.get()
    with pytest.raises(ValueError):
        await session.state.set(names=["a"], count=value)
    with pytest.raises(ValueError):
        await session.state.update(lambda state: {"count": value})

    assert (session.state.get(), bench.heard) == (before, [])


async def test_writes_go_in_order_and_updates_are_atomic(stored):
    session = await stored.start(state_schema=State)

    async def add(state):
        await asyncio.sleep(0)
        return {"count": state["count"] + 1}

    updates = (session.state.update(add) for _ in range(10))
    await asyncio.gather(session.state.set({"count": 5}), *updates)

    assert [event.state["count"] for event in stored.heard] == list(range(5, 16))


async def test_state_that_a_changed_schema_refuses_starts_anew_and_the_rest_is_kept(stored):
    class Later(BaseModel):
        model_config = ConfigDict(extra="forbid")
        count: int = 0
        names: dict[str, int] = {}
        owner: str

    await (await stored.start(state_schema=State)).state.set(count=3, names=["a"])
    session = await stored.restart(state_schema=Later, initial_state={"owner": "ana"})

    assert session.state.get() == {"count": 3, "names": {}, "owner": "ana"}
    await session.state.set(count=4)
    assert stored.heard[0].changed_keys == ["count"]
    assert (await session.send_message("hi")).status == "complete"


class Lock:
    def __init__(self):
        self.log = []

    async def acquire(self, thread_id):
        if thread_id == "held":
            raise TimeoutError
        self.log.append(f"+{thread_id}")

    def release(self, thread_id):
        self.log.append(f"-{thread_id}")


async def test_the_new_lock_is_taken_before_the_old_is_freed(bench):
    lock = Lock()
    session = await bench.start(thread_lock=lock, id_generator=map(str, itertools.count()).__next__)
    await session.thread.create(id="b")
    await session.thread.switch("b")
    await session.thread.delete("0")
    await session.thread.delete("b")
    await session.thread.create(id="c")
    await bench.controller.aclose()

    assert lock.log == ["+0", "+b", "-0", "-b", "+c", "-c"]


async def test_the_lock_follows_the_binding_wherever_a_move_is_cancelled(bench):
    session = await bench.start(thread_lock=(lock := Lock()))
    for pauses in range(40):
        moving = asyncio.create_task(session.thread.create(id=f"t{pauses}"))
        for _ in range(pauses):
            await asyncio.sleep(0)
        moving.cancel()
        await asyncio.wait([moving])
        await session.thread.list()

        held = [e[1:] for e in lock.log if e[0] == "+" and f"-{e[1:]}" not in lock.log]
        assert held == [session.thread.id]


async def test_a_refused_lock_changes_nothing(bench):
    session = await bench.start(thread_lock=(lock := Lock()))
    bound = session.thread.id
    await bench.stream()
    with pytest.raises(TimeoutError):
        await session.thread.create(id="held")
    with pytest.raises(TimeoutError):
        await bench.controller.create_session("b", thread_id="held")

    assert (session.thread.id, session.is_running, lock.log) == (bound, True, [f"+{bound}"])
    assert len(await session.thread.list(all_resources=True)) == 1
    assert await bench.controller.get_session_by_resource("b") is None


async def test_each_session_gets_its_own_default_and_keeps_it(bench):
    class Cart(BaseModel):
        number: int = Field(default_factory=itertools.count().__next__)

    seen = []

    def workspace(context):
        seen.append(context.state)
        return Workspace("w")

    first = await bench.start(state_schema=Cart, workspace=workspace)
    second = await bench.controller.create_session("other")

    assert seen == [first.state.get(), second.state.get()] and seen[0] != seen[1]


@pytest.mark.parametrize("name", ["token", "scratch"])
async def test_state_that_json_would_hide_is_refused_rather_than_lost(bench, name):
    class Hidden(BaseModel):
        token: SecretStr | None = None
        scratch: str = Field("", exclude=True)

    session = await bench.start(state_schema=Hidden)
    with pytest.raises(ValueError, match=name):
        await session.state.set(**{name: "abc"})


async def test_an_infinite_number_in_the_state_is_kept(stored):
    await (await stored.start()).state.set(best=math.inf)

    assert (await stored.restart()).state.get() == {"best": math.inf}


async def test_a_request_context_may_hold_anything_and_is_left_as_it_is(bench):
    seen, upload, loop = [], io.StringIO("a\n"), {}
    loop["self"] = loop
    session = await bench.start(instructions=lambda it: seen.append(it.request_context) or "")
    await session.send_message("go", request_context={"upload": upload, "loop": loop})

    assert seen[0]["upload"].read() == "a\n" and seen[0]["loop"] is loop


async def test_a_file_that_is_sent_lands_in_the_workspace(bench, tmp_path):
    session = await bench.start(workspace=Workspace("w", tmp_path))
    rows = b"1,2\n" * 10_000
    await session.send_message("sum it", files=[("../data.csv", rows), ("a.png", b"picture")])

    assert (tmp_path / ".uploads/data.csv").read_bytes() == rows
    assert ".uploads/data.csv" in str(bench.model.last.prompts)
    assert (tmp_path / ".uploads/a.png").read_bytes() == b"picture"


async def test_leaving_a_shared_thread_spares_another_sessions_message(bench):
    session = await bench.start(max_concurrent_runs=1)
    viewer = await bench.controller.create_session(scope="viewer", thread_id=session.thread.id)
    bench.model.will(bench.hold)
    await (await bench.controller.create_session("busy")).follow_up("take the only slot")
    await bench.hold.reached.wait()
    sending = asyncio.create_task(session.send_message("mine"))
    await until(lambda: session.is_running)
    await viewer.thread.create()
    bench.hold.released.set()

    assert (await sending).status == "complete"
