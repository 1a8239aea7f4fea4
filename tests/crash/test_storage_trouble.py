"""A database that takes nothing: no acknowledgement, not ready, nothing half written."""

import contextlib
import resource
import sqlite3
from pathlib import Path

import aiohttp
import pytest

from crash.journey import clean_points
from crash.promises import Ledger
from crash.world import World

slow = pytest.mark.slow
TABLES = ("receipts", "threads", "messages", "inputs", "events", "posts", "conversations", "audit")


@contextlib.contextmanager
def full_disk(world):
    """The gateway's files cannot grow by a whole page, so each commit is torn."""
    size, usual = Path(f"{world.address}-wal").stat().st_size, resource.RLIM_INFINITY
    resource.prlimit(world.pid, resource.RLIMIT_FSIZE, (size + 2000, usual))
    yield
    resource.prlimit(world.pid, resource.RLIMIT_FSIZE, (usual, usual))


@contextlib.contextmanager
def locked(world):
    if world.postgres:
        import psycopg

        with psycopg.connect(world.address) as other:
            other.execute(f"LOCK TABLE meta, {', '.join(TABLES)} IN EXCLUSIVE MODE")
            yield
    else:
        with contextlib.closing(sqlite3.connect(world.address)) as other:
            other.execute("BEGIN IMMEDIATE")
            yield


async def readiness(world):
    async with aiohttp.request("GET", f"http://127.0.0.1:{world.port}/readyz") as response:
        return response.status


def contents(world):
    queries = [f"SELECT * FROM {table}" for table in TABLES]
    if world.postgres:
        return [world.postgres.sql(sql, world.address) for sql in queries]
    with contextlib.closing(sqlite3.connect(world.address)) as reader:
        return [reader.execute(sql).fetchall() for sql in queries]


@pytest.mark.parametrize(
    ("platform", "postgres", "trouble"),
    [
        pytest.param(platform, kind, trouble, marks=() if is_quick else slow)
        for platform in ("telegram", "slack", "slack-http", "discord")
        for kind, trouble in (("sqlite", full_disk), ("sqlite", locked), ("postgres", locked))
        for is_quick in [(platform, kind) == ("telegram", "sqlite")]
    ],
    indirect=["postgres"],
)
async def test_a_message_waits_until_it_can_be_stored(nursery, platform, postgres, trouble):
    await clean_points(nursery, platform, postgres)
    async with World(nursery, platform, postgres) as world:
        ledger, dm = Ledger(world), world.dm()
        await world.settle()
        await ledger.ask(dm)
        await ledger.check()
        assert await readiness(world) == 200
        before, since = contents(world), len(world.points)

        def tries():
            return sum(point.startswith("before receive") for point in world.points[since:])

        with trouble(world):
            asks = [await ledger.ask(dm), await ledger.ask(dm)]
            await world.until(lambda: tries() > 1, "the first try to fail")
            assert await readiness(world) == 503
            assert platform == "discord" or not world.all_acknowledged()  # Discord asks for none
            assert contents(world) == before
            assert not any(world.model.requests_for(ask.word) for ask in asks)

        await dm.sees(asks[-1].answer)
        await ledger.check()
        while await readiness(world) != 200:
            await world.settle()
        assert not world.deaths
