"""The shared tables, and those that only PostgreSQL needs: Procrastinate's, and the leases."""

import asyncio
import contextlib
import time
from pathlib import Path

from procrastinate.schema import SchemaManager

from gateway.storage.database import InUse, StorageError, Transaction
from gateway.storage.pg.database import Postgres
from gateway.storage.schema import migrate

_LAPSE_SECONDS = 11  # for which a gateway that was killed still seems to run
_LEASES = """
    CREATE TABLE IF NOT EXISTS leases (
        name TEXT PRIMARY KEY,
        worker_id BIGINT NOT NULL REFERENCES procrastinate_workers ON DELETE CASCADE
    )"""
# A queue whose migrations are not recorded was made by Procrastinate 3.10, which ends with this.
_UNRECORDED = "03.04.00_50_post_add_retry_failed_job_procedure.sql"


async def prepare(url: str, create: bool) -> None:
    """Check the encoding, and bring the gateway's tables and Procrastinate's up to date."""
    async with contextlib.aclosing(Postgres(url, patient=True)) as database:
        [row] = await database.fetch("SHOW server_encoding")
        if (encoding := row["server_encoding"]) not in ("UTF8", "SQL_ASCII"):
            raise StorageError(
                f"the database's encoding is {encoding}, which cannot hold all that people write: "
                "create it with ENCODING 'UTF8'"
            )
        deadline = time.monotonic() + _LAPSE_SECONDS
        while True:
            try:
                await migrate(database, create)
                return await _migrate_queue(database)
            except InUse:
                if time.monotonic() > deadline:
                    raise
            await asyncio.sleep(0.5)


async def _migrate_queue(database: Postgres) -> None:
    """Procrastinate ships its migrations as files, and leaves it to its user to track them.

    Each has a transaction of its own, because one may use an enum value that the last one added.
    """
    files = {file.name: file for file in Path(SchemaManager.get_migrations_path()).glob("*.sql")}
    while True:
        async with database.transaction() as tx:
            tx.lock("schema")
            if not await database.has_table(tx, "queue_migrations"):
                await _begin_record(database, tx, list(files))
            applied = {row["name"] for row in await tx.fetch("SELECT name FROM queue_migrations")}
            if unknown := applied - files.keys():
                raise StorageError(
                    f"the job queue has the migration {max(unknown)}, which the installed "
                    "procrastinate does not know; upgrade that package"
                )
            if not (name := min(files.keys() - applied, default=None)):
                return
            if await database.has_other_gateways(tx):
                raise InUse(
                    "a gateway with an older procrastinate is running on this database; "
                    "stop it before upgrading"
                )
            _run(tx, files[name].read_text("utf-8"))
            tx.execute("INSERT INTO queue_migrations VALUES (?)", name)


async def _begin_record(database: Postgres, tx: Transaction, names: list[str]) -> None:
    if await database.has_table(tx, "procrastinate_jobs"):
        names = [name for name in names if name <= _UNRECORDED]
    else:
        _run(tx, SchemaManager.get_schema())
    tx.execute(_LEASES)
    tx.execute("CREATE TABLE queue_migrations (name TEXT PRIMARY KEY)")
    tx.execute("INSERT INTO queue_migrations SELECT unnest(?::text[])", names)


def _run(tx: Transaction, script: str) -> None:
    """A batch takes single statements, so a script is wrapped in one."""
    tx.execute(f"DO $all$ BEGIN EXECUTE $script${script}$script$; END $all$")
