"""Brings a database up to date with the numbered files in `migrations/`."""

import re
from pathlib import Path

from gateway.storage.database import Database, NotSetUp, StorageError

MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("*.sql"))


async def migrate(database: Database, create: bool) -> None:
    """In one transaction, so that a crash or a second starting process finds all or nothing."""
    async with database.transaction() as tx:
        tx.lock("schema")
        version = 0
        if await database.has_table(tx, "meta"):
            [row] = await tx.fetch("SELECT value FROM meta WHERE key = 'schema'")
            version = int(row["value"])
        elif not create:
            raise NotSetUp("the database is empty; `gateway run` sets it up")
        if version > len(MIGRATIONS):
            raise StorageError(
                f"the database has schema {version}, but this release knows only "
                f"{len(MIGRATIONS)}; it is untouched, and a newer threadgate will open it"
            )
        for number, file in enumerate(MIGRATIONS[version:], version + 1):
            script = re.sub(r"--.*", "", file.read_text("utf-8")).format_map(database.types)
            for statement in filter(str.strip, script.split(";")):
                tx.execute(statement)
            tx.execute("UPDATE meta SET value = ? WHERE key = 'schema'", str(number))
