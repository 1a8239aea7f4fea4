"""The one input queue. A message becomes a run when the thread has none, and waits otherwise."""

import json
import time
from collections.abc import Iterator
from typing import Any

from pydantic_core import to_jsonable_python

from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import FollowUpQueued
from gateway.controller.records import AgentCursor, Input, Run
from gateway.masking import mask
from gateway.storage import Transaction


def storable(text: str) -> str:
    """People's text without known secrets, and without what UTF-8 or a database cannot hold."""
    return mask(text).encode(errors="replace").decode().replace("\0", "\ufffd")


def as_json(value: object) -> Any:
    """What JSON can hold of a value, with None for the rest."""

    def convert(part: object) -> object:
        if isinstance(part, Iterator):  # such as an open file, which reading would use up
            return None
        return to_jsonable_python(part, bytes_mode="base64", fallback=lambda _: None)

    try:
        return json.loads(json.dumps(value, default=convert, skipkeys=True))
    except ValueError:  # it holds itself
        return None


async def is_new(tx: Transaction, key: str) -> bool:
    """True for the first transaction that commits with this key."""
    sql = "INSERT INTO receipts (key, at) VALUES (?, ?) ON CONFLICT DO NOTHING RETURNING 1"
    return bool(await tx.fetch_one(sql, key, time.time()))


def enqueue(change: UnitOfWork, input: Input) -> bool:
    """True if its run is the next thing to happen, False if it has to wait."""
    thread = change.thread
    first = not (thread.run or thread.queued)
    input.session = change.core.key
    if first:
        start(change, input)
    else:
        sql = "INSERT INTO inputs (thread_id, body) VALUES (?, ?)"
        change.tx.execute(sql, thread.id, input.model_dump_json())
        thread.queued += 1
        change.emit(FollowUpQueued(thread.id, thread.queued))
    if thread.has_work:
        change.wake()
    return first


def start(change: UnitOfWork, input: Input) -> None:
    thread = change.thread
    cursor = AgentCursor(
        thread_id=thread.id, message_id=change.engine.new_id(), length=thread.length
    )
    thread.run = Run(input=input, cursor=cursor)
    if not input.trusted:
        distrust(change)


def distrust(change: UnitOfWork) -> None:
    """The run gets nothing from what was approved before it began."""
    run, default = change.run, change.core.default_mode
    run.input.trusted = False
    if not (run.cursor.steps or change.mode.is_within(default, change.engine.known)):
        run.mode_id = default.id


async def start_next(change: UnitOfWork) -> None:
    [row] = await change.tx.fetch(
        "DELETE FROM inputs WHERE id = (SELECT min(id) FROM inputs WHERE thread_id = ?) "
        "RETURNING body",
        change.thread.id,
    )
    change.thread.queued -= 1
    start(change, Input.model_validate_json(row["body"]))


async def drop_all(change: UnitOfWork) -> list[Input]:
    if not change.thread.queued:
        return []
    sql = "DELETE FROM inputs WHERE thread_id = ? RETURNING id, body"
    rows = sorted(await change.tx.fetch(sql, change.thread.id), key=lambda row: row["id"])
    change.thread.queued = 0
    dropped = [Input.model_validate_json(row["body"]) for row in rows]
    for input in dropped:
        change.forget_context(input)
    return dropped


async def newest_unread(change: UnitOfWork) -> Input | None:
    """The last input, if no turn has taken it yet."""
    thread = change.thread
    if thread.queued:
        sql = "SELECT body FROM inputs WHERE thread_id = ? ORDER BY id DESC LIMIT 1"
        [row] = await change.tx.fetch(sql, thread.id)
        return Input.model_validate_json(row["body"])
    unread = thread.run and thread.run.status == "due" and not thread.run.told
    return change.run.input if unread else None


def replace_newest(change: UnitOfWork, input: Input) -> None:
    """Put `input` in the place of what `newest_unread` gave."""
    if change.thread.queued:
        newest = "SELECT max(id) FROM inputs WHERE thread_id = ?"
        sql = f"UPDATE inputs SET body = ? WHERE id = ({newest})"
        change.tx.execute(sql, input.model_dump_json(), change.thread.id)
    else:
        change.run.input = input
