import asyncio
import contextlib
import json
import shutil
import sqlite3
import sys

import pytest

from fakes.storage import peers
from gateway.storage import Storage, StorageError, schema
from gateway.storage.sqlite import unused
from rig.server import free_port

VERSION = "SELECT value FROM meta WHERE key = 'schema'"


SHOUT = """
from gateway.storage.migrations import bodies

async def upgrade(tx):
    async for row, body in bodies(tx, "messages", ("thread_id", "seq")):
        body["text"] = body["text"].upper() + row["mark"]
"""


def add_migration(monkeypatch, tmp_path, **scripts):
    """Returns its number. The scripts are named for their suffixes."""
    folder = shutil.copytree(schema.MIGRATIONS, tmp_path / "migrations")
    number = len({file.stem for file in folder.glob("[0-9]*")}) + 1
    for suffix, script in scripts.items():
        (folder / f"{number:03}_new.{suffix}").write_text(script)
    monkeypatch.setattr(schema, "MIGRATIONS", folder)
    return number


async def test_an_older_database_is_migrated_and_a_newer_refused(database, tmp_path, monkeypatch):
    async with Storage(database) as storage:
        await storage.database.execute("INSERT INTO receipts VALUES ('old', 1)")
    with monkeypatch.context() as newer:
        number = add_migration(newer, tmp_path, sql="ALTER TABLE receipts ADD note TEXT;")
        await (await Storage(database).open()).aclose()
        later = schema.MIGRATIONS
    file = tmp_path / "gateway.db"
    before = file.exists() and file.read_bytes()
    with pytest.raises(StorageError, match="a newer threadgate"):
        await Storage(database).open()
    assert before == (file.exists() and file.read_bytes())
    monkeypatch.setattr(schema, "MIGRATIONS", later)
    async with Storage(database) as storage:
        [row] = await storage.database.fetch("SELECT * FROM receipts")
        assert dict(row) == {"key": "old", "at": 1, "note": None}
        assert (await storage.database.fetch_one(VERSION))["value"] == str(number)


async def test_a_python_step_rewrites_every_body_after_its_sql(database, tmp_path, monkeypatch):
    async with Storage(database) as storage, storage.database.transaction() as tx:
        for n in range(450):
            tx.execute("INSERT INTO messages VALUES (?, ?, ?)", f"t{n % 2}", n, '{"text": "é"}')
    add_migration(
        monkeypatch, tmp_path, sql="ALTER TABLE messages ADD mark TEXT DEFAULT '!'", py=SHOUT
    )
    async with Storage(database) as storage:
        rows = await storage.database.fetch("SELECT body FROM messages")
    assert [json.loads(row["body"]) for row in rows] == [{"text": "É!"}] * 450


async def test_two_migrations_cannot_share_a_number(tmp_path, monkeypatch):
    number = add_migration(monkeypatch, tmp_path, sql="")
    (schema.MIGRATIONS / f"{number:03}_other.sql").touch()
    with pytest.raises(RuntimeError, match=f"should have the number {number + 1:03}"):
        await Storage().open()


@pytest.mark.parametrize(
    "scripts",
    [
        {"sql": "DROP TABLE receipts; DROP TABLE missing;"},
        {
            "sql": "DROP TABLE receipts",
            "py": "async def upgrade(tx): await tx.fetch('SELECT * FROM missing')",
        },
    ],
)
async def test_a_migration_that_fails_changes_nothing(database, tmp_path, monkeypatch, scripts):
    await (await Storage(database).open()).aclose()
    with monkeypatch.context() as broken:
        add_migration(broken, tmp_path, **scripts)
        with pytest.raises(Exception, match="missing"):
            await Storage(database).open()
    async with Storage(database) as storage:
        assert await storage.database.fetch("SELECT * FROM receipts") == []


@pytest.mark.slow
async def test_processes_may_start_together_on_an_empty_database(postgres_url):
    async with peers(postgres_url, 5) as storages:
        assert [await one.database.problem() for one in storages] == [None] * 5


async def test_nothing_is_migrated_under_a_running_gateway(database, tmp_path, monkeypatch):
    monkeypatch.setattr("gateway.storage.pg.schema._LAPSE_SECONDS", 0)
    async with await Storage(database).open(exclusive=False) as older:
        await older.cluster.register("test", None)
        add_migration(monkeypatch, tmp_path, sql="DROP TABLE receipts")
        with unused(tmp_path / "gateway.db"), pytest.raises(StorageError, match="stop it before"):
            await Storage(database).open(exclusive=False)
        assert await older.database.fetch("SELECT * FROM receipts") == []
    await (await Storage(database).open()).aclose()


async def test_a_second_process_on_sqlite_is_refused(tmp_path):
    script = "import asyncio, sys, gateway.storage as s; asyncio.run(s.Storage(sys.argv[1]).open())"
    async with Storage(tmp_path):
        second = await asyncio.create_subprocess_exec(
            sys.executable, "-c", script, tmp_path, stderr=asyncio.subprocess.PIPE
        )
        _, said = await second.communicate()
    assert b"another process is using" in said


async def test_a_locked_or_full_sqlite_file_is_reported_and_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("gateway.storage.sqlite._BUSY_SECONDS", 0.05)
    async with Storage(tmp_path) as storage:
        db, put = storage.database, "INSERT INTO receipts VALUES (?, 1)"
        with contextlib.closing(sqlite3.connect(tmp_path / "gateway.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            assert "locked" in await db.problem()
        await db.execute(put, "kept")
        await db.fetch("PRAGMA max_page_count = 1")
        with pytest.raises(StorageError, match="full"):
            await db.execute(put, "x" * 1_000_000)
        assert "full" in await db.problem()
        assert [row["key"] for row in await db.fetch("SELECT key FROM receipts")] == ["kept"]


async def test_a_file_that_is_no_database_is_left_alone(tmp_path):
    (file := tmp_path / "notes.txt").write_text("my notes\n" * 200)
    with pytest.raises(StorageError, match="not a database"):
        await Storage(file).open()
    assert file.read_text() == "my notes\n" * 200


@pytest.mark.parametrize("password", ["hunter2", "hun@ter2", "hun/ter2", "hun%ter2", "hun ter2"])
async def test_no_error_holds_the_password(password):
    with pytest.raises(StorageError) as caught:
        await Storage(f"postgresql://me:{password}@127.0.0.1:{free_port()}/db").open()
    assert "hun" not in str(caught.value) and "ter2" not in str(caught.value)
    assert not caught.value.__cause__


@pytest.mark.slow
async def test_a_missing_database_or_extra_is_named(postgres_server, monkeypatch):
    with pytest.raises(StorageError, match='"nowhere" does not exist'):
        await Storage(postgres_server.url("nowhere").replace("postgresql", "Postgres")).open()
    monkeypatch.setitem(sys.modules, "procrastinate", None)
    with pytest.raises(StorageError, match="postgres extra"):
        await Storage(postgres_server.url()).open()


async def test_looking_for_a_database_does_not_make_one(database):
    for _ in range(2):
        with pytest.raises(StorageError, match=r"no database at|is empty"):
            await Storage(database).open(create=False)
    await (await Storage(database).open()).aclose()
    await (await Storage(database).open(create=False)).aclose()
