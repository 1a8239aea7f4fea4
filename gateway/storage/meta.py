"""The table `meta`: a few named values that need no table of their own."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the database's own probe writes here
    from gateway.storage.database import Database, Transaction


async def get(database: Database | Transaction, key: str) -> str | None:
    """The value under `key`."""
    row = await database.fetch_one("SELECT value FROM meta WHERE key = ?", key)
    return row["value"] if row else None


async def with_prefix(database: Database, prefix: str) -> dict[str, str]:
    """The values whose keys start with `prefix`, by the rest of each key."""
    rows = await database.fetch("SELECT key, value FROM meta")
    found = (row for row in rows if row["key"].startswith(prefix))
    return {row["key"].removeprefix(prefix): row["value"] for row in found}


def put(tx: Transaction, key: str, value: str) -> None:
    """Add or replace a value."""
    sql = "INSERT INTO meta (key, value) VALUES (?, ?)"
    tx.execute(f"{sql} ON CONFLICT (key) DO UPDATE SET value = excluded.value", key, value)


def remove(tx: Transaction, key: str) -> None:
    """Remove a value, if it is there."""
    tx.execute("DELETE FROM meta WHERE key = ?", key)


def clear(tx: Transaction) -> None:
    """Remove every value, to make room for another database's."""
    tx.execute("DELETE FROM meta")
