"""The table `pauses`: when a room may be written to, across restarts and processes."""

import time
from collections.abc import Mapping

from gateway.chat.port import Conversation
from gateway.storage import Database, Transaction

UNTIL = "SELECT until FROM pauses WHERE name = ?"
_SET = """
    INSERT INTO pauses (name, until) VALUES (?, ?)
    ON CONFLICT (name) DO UPDATE SET until = excluded.until WHERE pauses.until < excluded.until"""


def hold(tx: Transaction, room: Conversation, seconds: float) -> None:
    """Leave the room alone for as long as the platform has asked."""
    tx.execute(_SET, room.place, time.time() + seconds)


async def held(database: Database | Transaction, place: str) -> float:
    """Seconds until the platform's word to wait runs out."""
    row = await database.fetch_one(UNTIL, place)
    return max(row["until"] - time.time(), 0.0) if row else 0.0


async def reserve(database: Database, channel: str, allowances: Mapping[str, float]) -> float:
    """Queue for a progress edit. Returns the time at which that edit may be made."""
    names = {f"pace:{channel}:{name}": seconds for name, seconds in allowances.items()}
    async with database.transaction() as tx:
        tx.lock(f"pace:{channel}")
        turns = {name: time.time() + await held(tx, name) for name in names}
        # Each allowance gives its next free slot, so a slow one does not waste a fast one's time.
        for name, seconds in names.items():
            tx.execute(_SET, name, turns[name] + seconds)
    return max(turns.values(), default=0)


def prune(tx: Transaction, now: float) -> None:
    """Remove the pauses that are over."""
    tx.execute("DELETE FROM pauses WHERE until < ?", now)
