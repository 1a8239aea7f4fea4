"""The shared tables, and those that only PostgreSQL needs: Procrastinate's, and the leases."""

import contextlib

from gateway.storage.pg.database import Postgres
from gateway.storage.schema import migrate

_LEASES = """
    CREATE TABLE leases (
        name TEXT PRIMARY KEY,
        worker_id BIGINT NOT NULL REFERENCES procrastinate_workers ON DELETE CASCADE
    )"""


async def prepare(url: str, create: bool) -> None:
    async with contextlib.aclosing(Postgres(url, patient=True)) as database:
        await migrate(database, create)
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
