"""The numbered steps that make the schema.

A step is `NNN_name.sql`, `NNN_name.py` or both, and its SQL runs first. The module defines
`async def upgrade(tx: Transaction) -> None`. A released step never changes, so it works on plain
JSON and imports no record class, whose fields will change.
"""

import json
from collections.abc import AsyncIterator, Sequence
from typing import Any

from gateway.storage.database import Row, Transaction

_ROWS_AT_ONCE = 200


async def rows(tx: Transaction, table: str, key: Sequence[str]) -> AsyncIterator[Row]:
    """Every row, in the order of its primary `key`, with one page in memory at a time."""
    columns, marks = ", ".join(key), ", ".join("?" * len(key))
    select, order = f"SELECT * FROM {table}", f"ORDER BY {columns} LIMIT {_ROWS_AT_ONCE}"
    page = await tx.fetch(f"{select} {order}")
    while page:
        for row in page:
            yield row
        last = [page[-1][column] for column in key]
        page = await tx.fetch(f"{select} WHERE ({columns}) > ({marks}) {order}", *last)


async def bodies(tx: Transaction, table: str, key: Sequence[str]) -> AsyncIterator[tuple[Row, Any]]:
    """Every row with its parsed `body`. What the loop changes in a body is written back."""
    match = " AND ".join(f"{column} = ?" for column in key)
    async for row in rows(tx, table, key):
        body = json.loads(row["body"])
        yield row, body
        if body != json.loads(row["body"]):
            values = (json.dumps(body), *(row[column] for column in key))
            tx.execute(f"UPDATE {table} SET body = ? WHERE {match}", *values)
