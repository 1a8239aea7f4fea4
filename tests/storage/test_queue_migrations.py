"""Procrastinate's own tables, as an older release of either program left them."""

import json
import shutil

import psycopg
import pytest
from procrastinate.schema import SchemaManager

from fakes.storage import until
from gateway.storage import Storage, StorageError

pytestmark = pytest.mark.slow


@pytest.fixture
def newer_procrastinate(monkeypatch, tmp_path):
    """Call it to have two more migrations, of which the second needs the first committed."""

    def install():
        folder = shutil.copytree(SchemaManager.get_migrations_path(), tmp_path / "migrations")
        (folder / "03.99.00_01_pre.sql").write_text(
            "ALTER TYPE procrastinate_job_status ADD VALUE 'paused';"
        )
        (folder / "03.99.00_50_post.sql").write_text(
            "CREATE TABLE paused (status procrastinate_job_status CHECK (status::text LIKE 'p%'));"
            "INSERT INTO paused VALUES ('paused');"
        )
        monkeypatch.setattr(SchemaManager, "get_migrations_path", lambda: str(folder))

    return install


async def test_jobs_that_an_unrecorded_queue_holds_are_run(postgres_url, newer_procrastinate):
    """The first release stored jobs in this form, and kept no record of the queue's migrations."""
    with psycopg.connect(postgres_url) as old:
        old.execute(SchemaManager.get_schema())
        for key, queue, status in (("a", "t", "todo"), ("b", "t", "doing"), ("c", "77@t", "todo")):
            old.execute(
                "INSERT INTO procrastinate_jobs (queue_name, task_name, lock, args, status) "
                "VALUES (%s, 't', %s, %s, %s)",
                (queue, f'["t", "{key}"]', json.dumps({"job": f'["{key}", "!"]'}), status),
            )
    newer_procrastinate()
    ran = []

    async def note(key, detail):
        ran.append(key + detail)

    async with Storage(postgres_url) as storage:
        assert await storage.database.fetch("SELECT * FROM paused") == [{"status": "paused"}]
        await storage.cluster.register("t", note)
        await until(lambda: sorted(ran) == ["a!", "b!", "c!"])


async def test_the_queue_is_migrated_once_when_alone_and_never_back(
    postgres_url, newer_procrastinate, monkeypatch
):
    monkeypatch.setattr("gateway.storage.pg.schema._LAPSE_SECONDS", 0)
    async with Storage(postgres_url) as older:
        await older.cluster.register("test", None)
        newer_procrastinate()
        with pytest.raises(StorageError, match="stop it before upgrading"):
            await Storage(postgres_url).open()
    for _ in range(2):
        async with Storage(postgres_url) as storage:
            assert len(await storage.database.fetch("SELECT * FROM paused")) == 1
    monkeypatch.undo()
    with pytest.raises(StorageError, match=r"03\.99\.00_50_post.*upgrade that package"):
        await Storage(postgres_url).open()
