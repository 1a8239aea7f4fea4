import asyncio

import pytest

from gateway.storage import Storage, StorageError

PUT = "INSERT INTO receipts (key, at) VALUES (?, ?)"


@pytest.fixture
async def db(database):
    async with Storage(database) as storage:
        yield storage.database


async def keys(db):
    return [row["key"] for row in await db.fetch("SELECT key FROM receipts ORDER BY key")]


async def test_a_transaction_is_all_or_nothing(db):
    heard = []
    with pytest.raises(KeyError):
        async with db.transaction() as tx:
            tx.execute(PUT, "lost", 1)
            tx.after_commit(lambda: heard.append("lost"))
            assert await tx.fetch("SELECT 1 FROM receipts")
            raise KeyError
    with pytest.raises(Exception, match=r"(?i)unique") as caught:
        async with db.transaction() as tx:
            tx.after_commit(lambda: heard.append("twice"))
            for key in ("before", "twice", "twice", "after"):
                tx.execute(PUT, key, 1)
    assert not isinstance(caught.value, StorageError)  # trying again would not help
    async with db.transaction() as tx:
        tx.execute(PUT, "kept", 1)
        tx.after_commit(lambda: 1 / 0)
        tx.after_commit(lambda: heard.append("kept"))
    assert await keys(db) == heard == ["kept"]


async def test_values_come_back_as_they_went_in(db):
    text, blob = "'); DROP TABLE posts; -- ? $1 %s \\ é 🙂", bytes(range(256)) * 4000
    sql = "INSERT INTO posts (conversation, key, body, file, due, shown_at) VALUES (?,'?%',?,?,?,?)"
    await db.execute(sql, "nul\0", text, blob, True, 1766683200.123456)
    row = await db.fetch_one("SELECT * FROM posts WHERE conversation = ?", "nul\0")
    assert (row["key"], row["body"], row["file"]) == ("?%", text, blob)
    assert (row["due"], row["shown_at"]) == (1, 1766683200.123456)
    total = (await db.fetch_one("SELECT sum(id) AS total FROM posts"))["total"]
    assert (total, type(total)) == (1, int)


async def test_a_lock_orders_transactions_and_their_callbacks(db):
    await db.execute(PUT, "count", 0)
    heard = []

    async def add():
        async with db.transaction() as tx:
            tx.lock("count")
            count = (await tx.fetch_one("SELECT at FROM receipts"))["at"] + 1
            tx.execute("UPDATE receipts SET at = ?", count)
            tx.after_commit(lambda: heard.append(count))

    await asyncio.gather(*(add() for _ in range(40)))
    assert heard == list(range(1, 41))


async def test_what_a_platform_waits_for_passes_the_queue(db):
    order = []

    async def write(name):
        async with db.transaction() as tx:
            tx.lock("room")
            await tx.fetch("SELECT 1")
            order.append(name)

    async def write_urgently():
        with db.urgently():
            await write("urgent")

    await asyncio.gather(*map(write, range(20)), write_urgently())

    assert order == [0, 1, "urgent", *range(2, 20)]


async def test_a_cancellation_at_any_moment_leaves_nothing_half_done(db):
    heard = []

    async def write(name):
        async with db.transaction() as tx:
            tx.lock("one")
            await tx.fetch(f"{PUT} RETURNING 1", f"{name}a", 1)
            tx.execute(PUT, f"{name}b", 1)
            tx.after_commit(lambda: heard.extend([f"{name}a", f"{name}b"]))

    for moment in range(60):
        task = asyncio.create_task(write(f"{moment:02}"))
        for _ in range(moment):
            await asyncio.sleep(0 if moment < 30 else 0.0001)
        task.cancel()
        await asyncio.wait([task])
    await write("last")
    assert await keys(db) == heard
    assert not [key for key in heard if key.startswith("00")]


async def test_a_closed_database_says_so(database):
    async with Storage(database) as storage:
        assert await storage.database.problem() is None
    with pytest.raises(StorageError, match="closed"):
        await storage.database.execute(PUT, "late", 1)
