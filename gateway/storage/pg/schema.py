"""The shared tables, and those that only PostgreSQL needs: Procrastinate's, and the leases."""

import asyncio
import contextlib
import time

from gateway.storage.database import InUse, StorageError
from gateway.storage.pg.database import Postgres
from gateway.storage.schema import migrate

_LAPSE_SECONDS = 11  # for which a gateway that was killed still seems to run
_LEASES = """
    CREATE TABLE leases (
        name TEXT PRIMARY KEY,
        worker_id BIGINT NOT NULL REFERENCES procrastinate_workers ON DELETE CASCADE
    )"""


async def prepare(url: str, create: bool) -> None:
    """Check the encoding, migrate, and add the tables that the cluster needs."""
    async with contextlib.aclosing(Postgres(url, patient=True)) as database:
        [row] = await database.fetch("SHOW server_encoding")
        if (encoding := row["server_encoding"]) not in ("UTF8", "SQL_ASCII"):
            raise StorageError(
                f"the database's encoding is {encoding}, which cannot hold all that people write: "
                "create it with ENCODING 'UTF8'"
            )
        await _migrate_when_alone(database, create)
        async with database.transaction() as tx:
            tx.lock("schema")
            if await database.has_table(tx, "leases"):
                return
        from procrastinate.schema import SchemaManager  # slow, so not inside a transaction

        script = SchemaManager.get_schema()
        async with database.transaction() as tx:
            tx.lock("schema")
            if not await database.has_table(tx, "procrastinate_jobs"):
                tx.execute(f"DO $all$ BEGIN EXECUTE $script${script}$script$; END $all$")
            if not await database.has_table(tx, "leases"):
                tx.execute(_LEASES)


async def _migrate_when_alone(database: Postgres, create: bool) -> None:
    deadline = time.monotonic() + _LAPSE_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(InUse):
            return await migrate(database, create)
        await asyncio.sleep(0.5)
    await migrate(database, create)
