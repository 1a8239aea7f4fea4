"""Have the first start search the time of the upgrade: since the last activity, a day at most."""

import time

from gateway.storage.database import Transaction


async def upgrade(tx: Transaction) -> None:
    sql = "SELECT channel, max(active_at) AS latest FROM conversations GROUP BY channel"
    for row in await tx.fetch(sql):
        since = max(row["latest"], time.time() - 86400)
        tx.execute("INSERT INTO listening VALUES (?, ?, ?)", row["channel"], since, since)
