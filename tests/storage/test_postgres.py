"""What can go wrong only with a server."""

import asyncio
import os
import signal

import pytest

from fakes.postgres import Postgres
from fakes.storage import defer, hurry, peers, until
from gateway.storage import Storage, StorageError

pytestmark = pytest.mark.slow


async def test_a_lock_holds_across_processes(postgres_url):
    async def add(storage):
        async with storage.database.transaction() as tx:
            tx.lock("count")
            count = len(await tx.fetch("SELECT 1 FROM receipts"))
            tx.execute("INSERT INTO receipts VALUES (?, 0)", str(count))
        return count

    async with peers(postgres_url) as storages:
        assert sorted(await asyncio.gather(*map(add, storages * 20))) == list(range(40))


async def test_a_database_that_cannot_hold_every_character_is_refused(postgres_server):
    postgres_server.sql("CREATE DATABASE latin ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    with pytest.raises(StorageError, match=r"LATIN1.*UTF8"):
        await Storage(postgres_server.url("latin")).open()


async def test_a_deadlock_fails_one_side_with_a_storage_error(postgres_url):
    both = asyncio.Barrier(2)

    async def lock(storage, first, second):
        async with storage.database.transaction() as tx:
            tx.lock(first)
            await tx.fetch("SELECT 1")
            await both.wait()
            tx.lock(second)

    async with peers(postgres_url) as (one, two):
        ends = await asyncio.gather(lock(one, *"ab"), lock(two, *"ba"), return_exceptions=True)
    [error] = filter(None, ends)
    assert isinstance(error, StorageError) and "deadlock" in str(error)


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["between batches", "within a batch"])
async def test_a_frozen_process_loses_its_locks_and_cannot_commit(postgres_url, moment):
    async with peers(postgres_url) as (one, two):
        await two.cluster.register("test", None)
        with pytest.raises(StorageError):
            async with one.database.transaction() as tx:
                tx.lock("session")
                await tx.fetch("INSERT INTO receipts VALUES ('frozen', 0)")
                if moment == "within a batch":
                    line = tx._connection.raw.pgconn
                    line.enter_pipeline_mode()
                    line.send_query_params(b"SELECT 1", None)
                    line.send_flush_request()
                    line.flush()
                async with two.database.transaction() as other:
                    other.lock("session")
        assert not await two.database.fetch("SELECT 1 FROM receipts")


async def test_a_frozen_server_is_a_storage_error(postgres_url, monkeypatch):
    async with Storage(postgres_url) as storage:
        pid = (await storage.database.fetch_one("SELECT pg_backend_pid() AS pid"))["pid"]
        os.kill(pid, signal.SIGSTOP)
        try:
            with monkeypatch.context() as hurried:
                hurried.setattr("gateway.storage.pg.connection._ANSWER_SECONDS", 0.2)
                assert "PostgreSQL" in await storage.database.problem()
        finally:
            os.kill(pid, signal.SIGCONT)
        assert await storage.database.fetch("SELECT 1")


async def test_a_database_that_takes_no_writes_is_reported(postgres_server, postgres_url):
    async with Storage(postgres_url) as storage:
        await storage.database.fetch("SET default_transaction_read_only = on")
        assert "read-only" in await storage.database.problem()


async def test_a_restart_interrupts_no_job_and_is_signalled(postgres_installed, monkeypatch):
    hurry(monkeypatch)
    started, ended, heard, go = [], [], [], asyncio.Event()

    async def job(key, _):
        started.append(key)
        await go.wait()
        ended.append(key)

    with Postgres() as server:
        async with peers(server.new_database()) as (one, two):
            for storage in (one, two):
                await storage.cluster.register("test", job)
                await defer(storage, str(storage is one), here=True)
            two.cluster.on_signal("topic", heard.append)
            await until(lambda: len(started) == 2)
            await asyncio.to_thread(server.stop)
            assert await one.database.problem()
            await asyncio.sleep(2)  # long enough for each to think the other dead
            await asyncio.to_thread(server.start)
            await until(lambda: heard)
            async with one.database.transaction() as tx:
                one.cluster.signal(tx, "topic", "after")
            await asyncio.sleep(1.5)
            go.set()
            await defer(two, "new")
            await until(lambda: len(ended) == 3 and len(heard) == 2)
    assert sorted(started) == ["False", "True", "new"]
    assert heard == [None, "after"]
