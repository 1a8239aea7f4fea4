"""Two controllers with storage, connections and workers of their own, as two programs have."""

import asyncio

import pytest

from fakes.controller import Bench, Heard, call
from fakes.storage import hurry, peers, silenced, until
from gateway import PostgresPubSub, PostgresThreadLock, Storage, StorageError, Workspace

pytestmark = pytest.mark.slow


@pytest.fixture
async def pair(postgres_url):
    one, two = Bench(postgres_url), Bench(postgres_url)
    yield one, two
    await asyncio.gather(one.aclose(), two.aclose())


@pytest.fixture
async def started(pair):
    for bench in pair:
        await bench.start()
    return pair


def take_no_runs(bench):
    engine = bench.controller._engine
    engine.store.cluster.drain(engine.store.job)


async def test_a_sender_gets_the_result_and_the_events_of_a_run_elsewhere(started):
    one, two = started
    take_no_runs(one)
    two.model.will(call("look"), "all done")
    result = await one.session.send_message("go")
    assert (result.status, result.text) == ("complete", "all done")
    assert (one.ran, two.ran) == ([], ["look it"])
    assert one.heard.turns == ["complete"] and len(one.heard.of("tool_end")) == 1


async def test_a_newcomer_sees_the_run_and_waits_for_its_end(pair):
    one, two = pair
    await one.start()
    sending = await one.stream()
    await two.start()
    two.heard.stop()
    assert two.session.is_running
    waiting = asyncio.create_task(two.session.wait_idle())
    one.hold.released.set()
    await asyncio.gather(sending, waiting)
    assert (await two.session.thread.messages())[-1].text == "so far held"
    assert not two.model.requests


async def test_an_abort_reaches_a_run_in_another_process(started):
    one, two = started
    sending = await one.stream()
    await two.session.abort()
    assert (await sending).status == "aborted"
    await until(lambda: one.hold.cancelled)
    assert one.heard.turns == two.heard.turns == ["aborted"]


async def test_answers_in_two_processes_run_a_call_once(started):
    one, two = started
    [waiting] = await one.park(call("deploy"))
    await until(lambda: two.session.pending)
    assert sorted(await asyncio.gather(one.answer(waiting), two.answer(waiting))) == [False, True]
    assert one.ran + two.ran == ["deploy prod"]


async def test_a_session_with_a_workspace_of_its_own_runs_where_it_was_made(started, tmp_path):
    one, two = started
    session = await one.controller.create_session(scope="own", workspace=Workspace("w", tmp_path))
    for _ in range(8):
        await session.follow_up("go")
        await session.wait_idle()
    assert (len(one.model.requests), two.model.requests) == (8, [])


async def test_a_process_that_freezes_just_before_a_tool_never_starts_it(pair, monkeypatch):
    hurry(monkeypatch)
    one, two = pair
    await one.start()
    await two.start()
    sending = await one.stream()
    one.hold.then = call("look")
    async with silenced(one.controller._engine.runtime.storage):
        one.controller._engine.store.cluster._heartbeat.trusted_until = 0  # as on waking up
        one.hold.released.set()
        await until(lambda: two.heard.of("agent_end"))
    await sending
    await until(lambda: not one.controller._engine.worker.leases)
    assert len(one.heard.of("tool_start")) == 1
    assert one.ran == two.ran == []


async def test_pubsub_carries_a_thread_s_events_to_another_process(postgres_url):
    bench, heard, plain = Bench(), [], []
    async with peers(postgres_url) as (here, there):
        sender, receiver = PostgresPubSub(here), PostgresPubSub(there)
        session = await bench.start(pubsub=sender)
        own = Heard(session)
        receiver.subscribe(session.thread.id, heard.append)
        unsubscribe = receiver.subscribe("news", plain.append)
        bench.model.will(call("look"), "long\n" + "é" * 20_000)
        await session.send_message("go")
        await sender.publish("news", {"n": 1})
        await until(lambda: plain)
        assert heard[-len(own) :] == own and "message_update" in own.types

        unsubscribe()
        receiver.subscribe("last", plain.append)
        await asyncio.gather(sender.publish("news", 2), sender.publish("last", 3))
        await until(lambda: len(plain) == 2)
        assert plain == [{"n": 1}, 3]
        await bench.aclose()


async def test_a_thread_lock_refuses_others_until_released_or_lapsed(postgres_url, monkeypatch):
    hurry(monkeypatch)
    async with peers(postgres_url) as (here, there):
        mine, theirs = PostgresThreadLock(here), PostgresThreadLock(there)

        async def they_get(thread_id):
            try:
                await theirs.acquire(thread_id)
            except StorageError as error:
                assert "open in another process" in str(error)
                return False
            return True

        for thread_id in "aab":
            await mine.acquire(thread_id)
        await mine.release("a")
        assert not await they_get("a")
        await mine.release("a")
        assert await they_get("a")
        assert not await they_get("b")
        async with silenced(here):
            await until(lambda: they_get("b"))


async def test_they_need_an_open_postgres_storage():
    for kind in (PostgresPubSub, PostgresThreadLock):
        with pytest.raises(ValueError, match="postgresql://"):
            kind(Storage())
    with pytest.raises(StorageError, match="not open"):
        await PostgresThreadLock(Storage("postgresql://localhost/unused")).acquire("a")


async def test_a_deleted_thread_leaves_no_text_in_the_events(started, postgres_url):
    one, _ = started
    one.model.will("the private answer")
    await one.session.send_message("go")
    await one.park(call("deploy", to="the private place"))
    await one.session.thread.delete()
    async with Storage(postgres_url) as storage:
        assert "private" not in str(await storage.database.fetch("SELECT body FROM events"))
