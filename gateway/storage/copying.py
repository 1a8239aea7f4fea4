"""Moves a whole SQLite store to PostgreSQL."""

import contextlib
import logging
import os

from gateway.storage import meta
from gateway.storage.database import Database, StorageError, Transaction
from gateway.storage.storage import Storage

_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
_SERIALS = """
    SELECT table_name, column_name FROM information_schema.columns
    WHERE table_schema = current_schema() AND is_identity = 'YES' AND table_name = ANY (?)"""
_ROWS_AT_ONCE = 200

log = logging.getLogger(__name__)


async def copy_database(source: str | os.PathLike[str], target: str) -> dict[str, int]:
    """All or nothing. Returns the number of rows in each table.

    Jobs are not copied: a gateway that starts finds the work that is left in the tables.

    Raises:
        StorageError: the source is missing or in use, or the target is not empty.
    """
    old, new = Storage(source), Storage(target)
    if old.is_postgres or not new.is_postgres:
        raise StorageError("the source must be a SQLite file, and the target a postgresql:// URL")
    async with await old.open(create=False), new:
        from gateway.storage.pg.database import Postgres

        found = [row["name"] for row in await old.database.fetch(_TABLES)]
        async with (
            contextlib.aclosing(Postgres(target, patient=True)) as database,
            database.transaction() as tx,
        ):
            tables = [table for table in found if await database.has_table(tx, table)]
            for table in sorted({*found} - {*tables}):  # a backup program's, for example
                log.warning("the table %s is not the gateway's, and is not copied", table)
            await _refuse_if_used(database, tx, tables)
            meta.clear(tx)
            counts = {table: await _copy(old.database, tx, table) for table in tables}
            for row in await tx.fetch(_SERIALS, tables):
                table, column = row["table_name"], row["column_name"]
                sequence = f"pg_get_serial_sequence('{table}', '{column}')"
                tx.execute(f"SELECT setval({sequence}, max({column})) FROM {table}")
    del counts["meta"]
    return counts


async def _refuse_if_used(database: Database, tx: Transaction, tables: list[str]) -> None:
    tx.execute(f"LOCK TABLE {', '.join(tables)} IN EXCLUSIVE MODE")
    if await database.has_other_gateways(tx):
        raise StorageError("a gateway is running on the PostgreSQL database; stop it first")
    for table in tables:
        if table != "meta" and await tx.fetch(f"SELECT 1 FROM {table} LIMIT 1"):
            raise StorageError(f"the PostgreSQL database is not empty (it has {table} already)")


async def _copy(source: Database, tx: Transaction, table: str) -> int:
    page = f"SELECT rowid AS _at, * FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT ?"
    count, after = 0, -1
    while rows := await source.fetch(page, after, _ROWS_AT_ONCE):
        columns = rows[0].keys()[1:]
        marks = ", ".join("?" * len(columns))
        for row in rows:
            tx.execute(f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})", *row[1:])
        await tx.fetch("SELECT 1")  # sends the page, so that only one is in memory
        count, after = count + len(rows), rows[-1][0]
    return count
