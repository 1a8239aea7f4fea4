import asyncio
import contextlib

import pytest
from procrastinate.manager import JobManager

from fakes.storage import defer, hurry, peers, silenced, until
from gateway.storage import Storage, StorageError


class Jobs:
    """A handler whose jobs wait until they are let go."""

    def __init__(self, *, held=False):
        self.started, self.ended, self.cancelled, self.go = [], [], [], asyncio.Event()
        if not held:
            self.go.set()

    async def __call__(self, key, detail):
        self.started.append(key + detail)
        try:
            await self.go.wait()
        except asyncio.CancelledError:
            self.cancelled.append(key + detail)
            raise
        self.ended.append(key + detail)


async def working(storage, **options):
    await storage.cluster.register("test", jobs := Jobs(**options))
    return jobs


async def queue(storage):
    return await storage.database.fetch("SELECT * FROM procrastinate_jobs")


async def drained(storage):
    async def is_empty():
        return not await queue(storage)

    await until(is_empty)


async def test_a_job_runs_only_if_its_transaction_commits(database):
    async with Storage(database) as storage:
        kind = "long" * 50
        await storage.cluster.register(kind, jobs := Jobs())
        with pytest.raises(KeyError):
            async with storage.database.transaction() as tx:
                storage.cluster.defer(tx, kind, "undone")
                await tx.fetch("SELECT 1")
                raise KeyError
        await defer(storage, "a\0'", '"é', kind)
        assert await until(lambda: jobs.ended) == ["a\0'\"é"]


async def test_jobs_of_one_key_wait_for_each_other_and_for_no_others(database):
    async with Storage(database) as storage:
        jobs = await working(storage, held=True)
        await defer(storage, "a")
        await until(lambda: jobs.started)
        for detail in ("", "", "2", ""):
            await defer(storage, "a", detail)
        async with storage.database.transaction() as tx:
            for number in range(200):
                storage.cluster.defer(tx, "test", str(number))
        await until(lambda: len(jobs.started) == 201)
        assert jobs.started.count("a") == 1
        jobs.go.set()
        await until(lambda: "a2" in jobs.ended)
        assert [job for job in jobs.started if job[0] == "a"] == ["a", "a", "a2"]


async def test_a_job_that_fails_is_run_again(database):
    tries = []

    async def flaky(key, _):
        tries.append(key)
        assert len(tries) == 2

    async with Storage(database) as storage:
        await storage.cluster.register("test", flaky)
        await defer(storage, "a")
        await until(lambda: tries == ["a", "a"])


@pytest.mark.slow
async def test_a_job_that_stands_for_two_waits_for_both_commits(postgres_url):
    async with peers(postgres_url) as (one, two):
        jobs = Jobs()

        async def dawdle():
            await two.cluster.register("test", jobs)
            await defer(two, "later")
            assert await until(lambda: jobs.ended) == ["later"]

        await defer(one, "a")
        async with one.database.transaction() as tx:
            one.cluster.defer(tx, "test", "a")
            tx.before_commit("dawdle", dawdle)
        await drained(one)
        assert jobs.ended == ["later", "a"]


@pytest.mark.slow
async def test_processes_share_jobs_and_never_overlap_on_a_key(postgres_url):
    running, overlaps, seen = set(), [], {}

    async def look(key, _):
        overlaps.extend(running & {key})
        running.add(key)
        seen[key] = len(await storages[0]._database.fetch("SELECT 1 FROM asides WHERE body=?", key))
        running.discard(key)

    async def cause(storage):
        for number in range(60):
            async with storage.database.transaction() as tx:
                storage.cluster.defer(tx, "test", key := str(number % 4))
                sql = "INSERT INTO asides (conversation, person, at, body) VALUES ('', '', 0, ?)"
                await tx.fetch(sql, key)

    async with peers(postgres_url, 3) as storages:
        for storage in storages:
            await storage.cluster.register("test", look)
        await asyncio.gather(*map(cause, storages))
        await drained(storages[0])
    assert not overlaps
    assert seen == dict.fromkeys("0123", 45)


@pytest.mark.parametrize("leaving", ["stop", "close"])
@pytest.mark.slow
async def test_a_process_that_leaves_hands_its_jobs_over(postgres_url, leaving):
    async with peers(postgres_url) as (one, two):
        first = await working(one, held=True)
        async with silenced(one):  # a heartbeat hands jobs over too, and each would make a copy
            await defer(one, "a")
            await until(lambda: first.started)
            await defer(one, "a", "mine", here=True)
            await (one.cluster.stop("test") if leaving == "stop" else one.aclose())
        assert first.cancelled == ["a"]
        assert [(job["status"], job["queue_name"]) for job in await queue(two)] == [
            ("todo", "test")
        ] * 2
        second = await working(two)
        await until(lambda: second.ended == ["a", "amine"])


@pytest.mark.slow
async def test_a_job_that_returns_while_winding_down_is_not_done(postgres_url):
    async with peers(postgres_url) as (one, two):
        first = await working(one, held=True)
        await defer(one, "a")
        await until(lambda: first.started)
        one.cluster.drain("test")
        first.go.set()
        await defer(one, "b")
        second = await working(two)
        assert await until(lambda: second.ended) == ["b"]
        await one.cluster.stop("test")
        await until(lambda: second.ended == ["b", "a"])


@pytest.mark.slow
async def test_a_job_can_be_kept_for_its_own_process(postgres_url):
    async with peers(postgres_url) as (one, two):
        first, second = await working(one), await working(two)
        for number in range(20):
            await defer(one, str(number), here=True)
        await drained(one)
        assert (len(first.ended), second.ended) == (20, [])


@pytest.mark.slow
async def test_a_silent_process_loses_its_jobs_and_cannot_act_on_them(postgres_url, monkeypatch):
    hurry(monkeypatch)
    started, thaw, acted = [], asyncio.Event(), []

    async def act(key, _):
        started.append(key)
        await thaw.wait()
        if key == "careful":
            await one.cluster.check_lease()
        acted.append(key)

    async with peers(postgres_url) as (one, two):
        await one.cluster.register("test", act)
        async with one.database.transaction() as tx:
            for key in ("careful", "hasty"):
                one.cluster.defer(tx, "test", key)
        await until(lambda: len(started) == 2)
        async with silenced(one):
            second = await working(two, held=True)
            await until(lambda: len(second.started) == 2)
            thaw.set()
            await until(lambda: acted)
        await one.cluster.check_lease()
        await defer(one, "again", here=True)
        await until(lambda: "again" in acted)
        assert acted == ["hasty", "again"]
        held = [job for job in await queue(two) if job["worker_id"] == two.cluster._heartbeat.id]
        assert len(held) == 2  # finishing late did not delete what its new owner is doing


@pytest.mark.slow
async def test_signals_reach_the_others_whole_and_only_on_commit(postgres_url):
    own, heard, long = [], [], "é" * 40_000
    async with peers(postgres_url) as (one, two):
        one.cluster.on_signal("topic", own.append)
        two.cluster.on_signal("topic", lambda _: 1 / 0)
        two.cluster.on_signal("topic", heard.append)
        with contextlib.suppress(KeyError):
            async with one.database.transaction() as tx:
                one.cluster.signal(tx, "topic", "undone")
                await tx.fetch("SELECT 1")
                raise KeyError
        async with one.database.transaction() as tx:
            for subject in ("a b\0", long, f"{long}!", ""):
                one.cluster.signal(tx, "topic", subject)
            one.cluster.signal(tx, "other", "x")
        await until(lambda: "" in heard)
        async with two.database.transaction() as tx:
            two.cluster.signal(tx, "topic", "back")
        assert await until(lambda: own) == ["back"]
    assert heard == ["a b\0", long, f"{long}!", ""]


async def test_sole_work_gives_its_error_and_frees_its_lease(database):
    async def fail():
        raise KeyError

    async with Storage(database) as storage:
        for _ in range(2):
            with pytest.raises(KeyError):
                await storage.cluster.run_as_leader("poll", fail, pytest.fail)


@pytest.mark.slow
async def test_a_lease_has_one_holder_who_stops_before_the_next_starts(postgres_url, monkeypatch):
    hurry(monkeypatch)
    story, waiting = [], set()

    def compete(name, storage):
        async def poll():
            story.append(f"{name} starts")
            try:
                await asyncio.Event().wait()
            finally:
                story.append(f"{name} stops")

        return asyncio.create_task(
            storage.cluster.run_as_leader("poll", poll, lambda: waiting.add(name))
        )

    async with peers(postgres_url) as (one, two):
        first = compete("one", one)
        await until(lambda: story)
        second = compete("two", two)
        await until(lambda: waiting)
        async with silenced(one):
            await until(lambda: "two starts" in story)
        await until(lambda: "one" in waiting)
        second.cancel()
        await until(lambda: len(story) == 5)
        assert story == ["one starts", "one stops", "two starts", "two stops", "one starts"]
        first.cancel()
        await asyncio.wait([first, second])


@pytest.mark.parametrize("query", ["fetch_job", "finish_job"])
@pytest.mark.slow
async def test_a_query_that_fails_stops_no_worker_and_strands_no_job(
    postgres_url, monkeypatch, query
):
    """The answer to a fetch is lost, or the request to finish never arrives."""
    hurry(monkeypatch)
    real, armed, failed = getattr(JobManager, query), [], []

    async def once_cut_off(*args, **options):
        job = await real(*args, **options) if query == "fetch_job" else None
        if armed and not failed and (job or query == "finish_job"):
            failed.append(query)
            raise StorageError("cut off")
        return job if query == "fetch_job" else await real(*args, **options)

    monkeypatch.setattr(JobManager, query, once_cut_off)
    async with Storage(postgres_url) as storage:
        await storage.cluster.register("long", long := Jobs(held=True))
        jobs = await working(storage)
        await defer(storage, "goes on", kind="long")
        await until(lambda: long.started)
        armed.append(query)
        await defer(storage, "a")
        await until(lambda: failed)
        await defer(storage, "a", "2")
        await until(lambda: {"a", "a2"} <= set(jobs.ended))
        assert (long.started, long.cancelled) == (["goes on"], [])


@pytest.mark.slow
async def test_a_process_keeps_its_jobs_however_long_it_winds_down(postgres_url, monkeypatch):
    hurry(monkeypatch)
    async with peers(postgres_url) as (one, two):
        first = await working(one, held=True)
        await defer(one, "a")
        await until(lambda: first.started)
        one.cluster.drain("test")
        second = await working(two)
        await asyncio.sleep(2.5)  # past the time after which a silent process counts as dead
        assert (first.cancelled, second.started) == ([], [])
