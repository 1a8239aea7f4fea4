"""`inputs`: the messages that wait behind a thread's run, oldest first."""

from gateway.controller.records import Input
from gateway.storage import Database, Transaction


def add(tx: Transaction, thread_id: str, input: Input) -> None:
    """Put an input at the end of the queue."""
    tx.execute("INSERT INTO inputs (thread_id, body) VALUES (?, ?)", thread_id, input.to_json())


async def of_thread(tx: Transaction, thread_id: str) -> dict[int, Input]:
    """The queue in order, by row id."""
    rows = await tx.fetch("SELECT id, body FROM inputs WHERE thread_id = ? ORDER BY id", thread_id)
    return {row["id"]: Input.model_validate_json(row["body"]) for row in rows}


async def newest(tx: Transaction, thread_id: str) -> Input:
    """The last input of a queue that is not empty."""
    sql = "SELECT body FROM inputs WHERE thread_id = ? ORDER BY id DESC LIMIT 1"
    [row] = await tx.fetch(sql, thread_id)
    return Input.model_validate_json(row["body"])


async def take_oldest(tx: Transaction, thread_id: str) -> Input:
    """Remove and return the first input of a queue that is not empty."""
    oldest = "SELECT min(id) FROM inputs WHERE thread_id = ?"
    [row] = await tx.fetch(f"DELETE FROM inputs WHERE id = ({oldest}) RETURNING body", thread_id)
    return Input.model_validate_json(row["body"])


def replace(tx: Transaction, row_id: int, input: Input) -> None:
    """Store another input in a row that `of_thread` gave."""
    tx.execute("UPDATE inputs SET body = ? WHERE id = ?", input.to_json(), row_id)


def replace_newest(tx: Transaction, thread_id: str, input: Input) -> None:
    """Store another input in the last row of the queue."""
    last = "SELECT max(id) FROM inputs WHERE thread_id = ?"
    tx.execute(f"UPDATE inputs SET body = ? WHERE id = ({last})", input.to_json(), thread_id)


def remove(tx: Transaction, row_id: int) -> None:
    """Remove a row that `of_thread` gave. The caller keeps the thread's `queued` true."""
    tx.execute("DELETE FROM inputs WHERE id = ?", row_id)


def erase(tx: Transaction, thread_id: str) -> None:
    """Empty a thread's queue."""
    tx.execute("DELETE FROM inputs WHERE thread_id = ?", thread_id)


async def count(database: Database) -> int:
    """How many inputs wait, in all threads."""
    return int((await database.fetch("SELECT count(*) AS count FROM inputs"))[0]["count"])
