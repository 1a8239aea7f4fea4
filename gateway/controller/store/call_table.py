"""`calls`: a row for each open call of a run, so that one result does not rewrite the others."""

from gateway.controller.records import Call, ThreadRecord
from gateway.storage import Transaction

Stored = dict[str, str]
"""The JSON of a thread's open calls, by their position."""

# A column for a query of `threads`, so that one statement reads a thread and its calls as of one
# moment. It has a line for each call, since compact JSON holds no line break.
COLUMN = """(
    SELECT string_agg(position || ' ' || calls.body, '\n') FROM calls WHERE thread_id = threads.id
) AS calls"""
_SAVE = """
    INSERT INTO calls (thread_id, position, body) VALUES (?, ?, ?)
    ON CONFLICT (thread_id, position) DO UPDATE SET body = excluded.body"""


def stored_in(column: str | None) -> Stored:
    """The rows in a value of `COLUMN`."""
    return dict(line.split(" ", 1) for line in column.split("\n")) if column else {}


def attach(thread: ThreadRecord, stored: Stored) -> None:
    """Put the calls into the thread's run, and those of a subagent under its call."""
    for position in sorted(stored, key=lambda one: [*map(int, one.split("."))]):
        assert thread.run
        parent = position.rpartition(".")[0]
        cursor = thread.run.cursor.calls[int(parent)].child if parent else thread.run.cursor
        assert cursor
        cursor.calls.append(Call.model_validate_json(stored[position]))


def save(tx: Transaction, thread: ThreadRecord, stored: Stored | None = None) -> Stored:
    """Write the calls that differ from `stored`, or else all. Returns what is stored then."""
    now = {}
    for index, call in enumerate(thread.run.cursor.calls if thread.run else ()):
        now[str(index)] = call.to_json()
        for inner_index, inner in enumerate(call.child.calls if call.child else ()):
            now[f"{index}.{inner_index}"] = inner.to_json()
    if stored is None:
        erase(tx, thread.id)
        stored = {}
    for position in stored.keys() - now.keys():
        tx.execute("DELETE FROM calls WHERE thread_id = ? AND position = ?", thread.id, position)
    for position, body in now.items():
        if body != stored.get(position):
            tx.execute(_SAVE, thread.id, position, body)
    return now


def erase(tx: Transaction, thread_id: str) -> None:
    """Remove a thread's open calls."""
    tx.execute("DELETE FROM calls WHERE thread_id = ?", thread_id)
