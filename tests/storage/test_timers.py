import asyncio
import contextlib
import time

import pytest

from fakes.storage import peers, until
from gateway.storage import Storage
from gateway.storage.timers import Timers


@contextlib.asynccontextmanager
async def firing(storage, handler):
    timers = Timers()
    timers.handle("test", handler)
    task = asyncio.create_task(timers.run(storage.database))
    yield timers
    task.cancel()
    await asyncio.wait([task])


async def left(storage):
    return [row["key"] for row in await storage.database.fetch("SELECT key FROM timers")]


async def test_timers_outlive_their_process_and_a_failure(database, monkeypatch):
    monkeypatch.setattr("gateway.storage.timers._RETRY_SECONDS", 0)
    async with Storage(database) as storage, storage.database.transaction() as tx:
        for key, due_at in [("due", 1), ("moved", 1), ("moved", time.time() + 999), ("gone", 1)]:
            Timers().set(tx, "test", key, due_at, "detail")
        Timers().cancel(tx, "test", "gone")
    fired = []

    async def fire(timer):
        fired.append((timer.key, timer.detail))
        assert len(fired) > 1

    async def is_spent():
        return await left(storage) == ["moved"]

    async with Storage(database) as storage, firing(storage, fire):
        await until(is_spent)
    assert fired == [("due", "detail")] * 2


@pytest.mark.slow
async def test_a_timer_is_claimed_by_one_process(postgres_url):
    claimed = []
    async with peers(postgres_url) as (one, two):
        async with one.database.transaction() as tx:
            for number in range(20):
                Timers().set(tx, "test", str(number), time.time())

        def claiming(storage):
            async def claim(timer):
                async with storage.database.transaction() as tx:
                    if await timer.claim(tx):
                        claimed.append(int(timer.key))

            return claim

        async def are_spent():
            return not await left(one)

        async with firing(one, claiming(one)), firing(two, claiming(two)):
            await until(are_spent)
    assert sorted(claimed) == list(range(20))


@pytest.mark.parametrize("trouble", ["fails", "hangs"])
async def test_timers_in_trouble_hold_up_no_other(database, trouble, monkeypatch):
    for name in ("_RETRY_SECONDS", "_POLL_SECONDS"):  # it must wait for neither
        monkeypatch.setattr(f"gateway.storage.timers.{name}", 999)
    fired = asyncio.Event()

    async def fire(timer):
        if timer.key == "sound":
            return fired.set()
        if trouble == "hangs":
            await asyncio.Future()
        raise RuntimeError

    kind = "test" if trouble == "fails" else "other"
    async with Storage(database) as storage:
        async with storage.database.transaction() as tx:
            for number in range(100):
                Timers().set(tx, "test", str(number), number)
            Timers().set(tx, kind, "sound", 100)
        async with firing(storage, fire) as timers:
            timers.handle(kind, fire)
            await until(fired.is_set)
        assert set(await left(storage)) >= set(map(str, range(100)))
