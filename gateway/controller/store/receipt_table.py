"""`receipts`: the id of everything that has arrived, so that a second copy has no effect."""

import time

from gateway.storage import Database, Transaction

_ADD = "INSERT INTO receipts (key, at) VALUES (?, ?) ON CONFLICT DO NOTHING"


async def is_new(tx: Transaction, key: str) -> bool:
    """Add a receipt. True for the first transaction that commits with this key."""
    return bool(await tx.fetch_one(f"{_ADD} RETURNING 1", key, time.time()))


def add(tx: Transaction, key: str) -> None:
    """Add a receipt, without waiting to learn whether it is the first."""
    tx.execute(_ADD, key, time.time())


async def has(database: Database | Transaction, key: str) -> bool:
    """Whether there is such a receipt."""
    return bool(await database.fetch_one("SELECT 1 FROM receipts WHERE key = ?", key))


async def prune(database: Database, before: float) -> None:
    """Remove the receipts of what arrived before that time."""
    await database.execute("DELETE FROM receipts WHERE at < ?", before)
