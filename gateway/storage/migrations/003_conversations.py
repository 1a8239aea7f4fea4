"""Ends the approvals that outlasted their work, and gives each conversation its own history."""

import json
import re
from collections import Counter
from itertools import pairwise
from typing import Any

from gateway.storage.database import Row, Transaction
from gateway.storage.migrations import bodies, rows

_KEYED = (("posts", "conversation"), ("asides", "conversation"), ("cards", "conversation"))
_MODE_TRAIL = """
    SELECT thread_id, run_id, kind, name, person, details FROM audit WHERE conversation = ?
    AND kind IN ('command', 'mode', 'decision', 'run') ORDER BY id"""


async def upgrade(tx: Transaction) -> None:
    """Rewrite the conversations, and the threads and inputs that came from them."""
    bound = await _rebind(tx)
    async for _, thread in bodies(tx, "threads", ["id"]):
        if not (origin := thread.get("notes", {}).get("origin")):
            continue  # a program's own thread
        where = origin["conversation"]
        first_key = f"{where['channel']}:{where['room']}:{where.get('thread', '')}"
        key, scope = bound.get(first_key, (first_key, first_key))
        sql = "INSERT INTO conversation_threads (thread_id, conversation) VALUES (?, ?)"
        tx.execute(sql, thread["id"], key)
        trail = [
            row for row in await tx.fetch(_MODE_TRAIL, scope) if row["thread_id"] == thread["id"]
        ]
        await _end_old_approval(tx, thread, trail)
        sent_back = thread["notes"].pop("plan", None)
        if run := thread.get("run"):
            _update_input(run["input"])
            run.setdefault("notes", {}).update(sent_back=sent_back, redirectors=_worded(run, trail))
    async for _, input in bodies(tx, "inputs", ["id"]):
        _update_input(input)


async def _rebind(tx: Transaction) -> dict[str, tuple[str, str | None]]:
    """Returns each conversation's key and scope, by each key that it has had."""
    conversations = [row async for row in rows(tx, "conversations", ["key"])]
    unscoped = Counter(row["resource_id"] for row in conversations if row["scope"] is None)
    bound = {}
    for row in conversations:
        thread = re.sub(":|%(?=3A|25)", lambda found: f"%{ord(found[0]):02X}", row["thread"])
        old, key = row["key"], f"{row['channel']}:{row['room']}:{thread}"
        bound[old] = bound[row["scope"] or old] = (key, row["scope"])
        if key != old:  # a key's last colon must end its place
            for table, column in (("conversations", "key"), ("cards", "copy"), *_KEYED):
                tx.execute(f"UPDATE {table} SET {column} = ? WHERE {column} = ?", key, old)
        if row["scope"] is None and unscoped[row["resource_id"]] > 1:  # they shared one thread
            tx.execute("UPDATE conversations SET scope = key, thread_id = NULL WHERE key = ?", key)
    return bound


async def _end_old_approval(tx: Transaction, thread: Any, trail: list[Row]) -> None:
    """A mode stays if `/mode` chose it. One that a plan gave lasts for the work under way."""
    if not (mode := thread.get("mode_id")):
        return
    # A change of mode directly follows its cause: a command, a decision or the end of a run.
    changes = [
        (entry["name"], (cause["kind"], cause["name"]) == ("command", "mode"))
        for cause, entry in pairwise(trail)
        if entry["kind"] == "mode"
    ]
    if changes[-1:] == [(mode, True)]:
        return
    if not (changes or mode == "build" or await _has_approved_plan(tx, thread["id"])):
        return  # a program has chosen it
    before, was_chosen = changes[-2] if len(changes) > 1 else (None, False)
    thread["mode_id"] = before if was_chosen and before not in (mode, "build") else None
    if (run := thread.get("run")) and run["track"].get("steps") and not run.get("mode_id"):
        run["mode_id"], run["input"]["plan_mode_is_temporary"] = mode, True


async def _has_approved_plan(tx: Transaction, thread_id: str) -> bool:
    """A program that embeds the controller keeps no audit trail."""
    sql = "SELECT 1 FROM messages WHERE thread_id = ? AND body LIKE ? LIMIT 1"
    return bool(await tx.fetch(sql, thread_id, "%Approved. Carry out the plan now.%"))


def _worded(run: Any, trail: list[Row]) -> list[str]:
    """Those who have given the run feedback, a reason or an answer."""
    return [
        row["person"]
        for row in trail
        if row["kind"] == "decision" and row["run_id"] == run["input"]["id"] and row["person"]
        if json.loads(row["details"] or "{}").get("reason")
    ]


def _update_input(input: Any) -> None:
    input.pop("resets_mode", None)
    if origin := input.get("origin"):
        input["background"] = origin.pop("background", [])
        origin["source"] = input.get("request_context", {}).pop("schedule", "")
