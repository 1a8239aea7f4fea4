import contextlib
import sqlite3

import pytest

from fakes.gateway import running
from gateway.storage import Storage, StorageError
from gateway.storage.copying import copy_database
from rig.script import call, marker, say

pytestmark = pytest.mark.slow

PUT = "INSERT INTO posts (conversation, key, body, file) VALUES ('c', ?, 'é', ?) RETURNING id"


async def test_a_card_that_waited_on_sqlite_is_approved_on_postgres(postgres_url):
    async with running(env={"GATEWAY_DEFAULT_MODE": "build"}) as stage:
        talk, done = stage.dm(), marker()
        await talk.turn(text="remember the walrus")
        word = await talk.ask(call("execute_command", command="printf b > a"), say(done))
        approve = await talk.button("Approve")
        await stage.idle()
        await stage.stop()

        counts = await copy_database(stage.bot.data, postgres_url)
        assert (counts["cards"], counts["threads"]) == (1, 1)
        await stage.restart(env={"GATEWAY_DATABASE_URL": postgres_url})
        await talk.press(approve)
        await talk.sees(done)
        assert stage.file("a") == "b"
        assert "walrus" in (await stage.asked(word, 1)).text


async def test_every_row_arrives_and_new_ids_follow_the_old(tmp_path, postgres_url):
    async with Storage(tmp_path) as old:
        for number in range(450):
            await old.database.fetch(PUT, str(number), bytes([number % 256]) * number or None)
        rows = [dict(row) for row in await old.database.fetch("SELECT * FROM posts ORDER BY id")]
    assert (await copy_database(tmp_path, postgres_url))["posts"] == 450
    with pytest.raises(StorageError, match="not empty"):
        await copy_database(tmp_path, postgres_url)
    async with Storage(postgres_url) as new:
        assert await new.database.fetch("SELECT * FROM posts ORDER BY id") == rows
        assert await new.database.fetch(PUT, "new", None) == [{"id": 451}]


async def test_every_column_of_every_table_arrives(tmp_path, postgres_url):
    samples, rows = {"TEXT": "é", "BLOB": b"\0", "REAL": 1893456000.25}, {}
    async with Storage(tmp_path) as old:
        names = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        for table in {row["name"] for row in await old.database.fetch(names)} - {"meta"}:
            columns = await old.database.fetch(f"PRAGMA table_info({table})")
            rows[table] = row = {it["name"]: samples.get(it["type"], 1) for it in columns}
            marks = ", ".join("?" * len(row))
            await old.database.fetch(f"INSERT INTO {table} VALUES ({marks})", *row.values())

    assert await copy_database(tmp_path, postgres_url) == dict.fromkeys(rows, 1)

    async with Storage(postgres_url) as new:
        for table, row in rows.items():
            assert await new.database.fetch(f"SELECT * FROM {table}") == [row]


async def test_another_programs_table_is_left_behind(tmp_path, postgres_url, caplog):
    async with Storage(tmp_path) as old:
        await old.database.fetch(PUT, "kept", None)
    with contextlib.closing(sqlite3.connect(tmp_path / "gateway.db")) as backup:
        backup.execute("CREATE TABLE _litestream_seq (id INTEGER PRIMARY KEY, seq INTEGER)")
    assert (await copy_database(tmp_path, postgres_url))["posts"] == 1
    assert "_litestream_seq" in caplog.text


async def test_a_copy_that_cannot_be_right_is_refused(tmp_path, postgres_url):
    with pytest.raises(StorageError, match="no database at"):
        await copy_database(tmp_path, postgres_url)
    with pytest.raises(StorageError, match="must be a SQLite file"):
        await copy_database(postgres_url, str(tmp_path))
    await (await Storage(tmp_path).open()).aclose()
    async with Storage(postgres_url) as busy:
        await busy.cluster.register("test", None)
        with pytest.raises(StorageError, match="a gateway is running"):
            await copy_database(tmp_path, postgres_url)
