"""Start-up, memory and a turn on a full store, against an empty one."""

import asyncio
import contextlib
import sqlite3
from statistics import median

from rig import Stage, bench
from rig.script import call

CONVERSATIONS, CARDS = 100_000, 10_000
ENV = {"GATEWAY_ALLOWED_USERS": "telegram:*", "GATEWAY_DEFAULT_MODE": "build"}
TABLES = ("conversations", "sessions", "threads", "messages", "cards", "posts", "audit", "receipts")


async def fill(stage):
    """The gateway stores one finished conversation and one with a card; their rows are copied."""
    await stage.bot.start()
    finished, parked = stage.dm(), stage.dm()
    await finished.turn()
    await parked.ask(call("execute_command", command="true"))
    await parked.button("Approve")
    await stage.quiet()
    await stage.bot.stop()
    with contextlib.closing(sqlite3.connect(stage.bot.data / "gateway.db")) as database, database:
        for talk, count in ((finished, CONVERSATIONS - CARDS), (parked, CARDS)):
            _multiply(database, f"telegram:{talk.user.id}:", count - 1)


def _multiply(database, key, count):
    [(room, thread_id)] = database.execute(
        "SELECT room, thread_id FROM conversations WHERE key = ?", (key,)
    )
    cards = [
        id for (id,) in database.execute("SELECT id FROM cards WHERE conversation = ?", (key,))
    ]
    for table in TABLES:
        columns = database.execute(f"PRAGMA table_info({table})").fetchall()
        names = [name for _, name, kind, *_ in columns if (name, kind) != ("id", "INTEGER")]
        rows = database.execute(f"SELECT {', '.join(names)} FROM {table}").fetchall()
        rows = [row for row in rows if key in str(row) or thread_id in row]

        def renamed(value, number):
            if value == room:
                return f"{room}-{number}"
            if not isinstance(value, str):
                return value
            value = value.replace(f"telegram:{room}", f"telegram:{room}-{number}")
            for id in (thread_id, *cards):
                value = value.replace(id, f"{id}{number}")
            return value

        database.executemany(
            f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})",
            ([renamed(value, n) for value in row] for n in range(count) for row in rows),
        )


async def compare(rounds=3):
    async with (
        Stage("gateway run", env=ENV, start=False) as full,
        Stage("gateway run", env=ENV, start=False) as empty,
    ):
        await fill(full)
        print(f"{(full.bot.data / 'gateway.db').stat().st_size / 2**20:.0f} MB on disk")
        figures = {full: [], empty: []}
        for _ in range(rounds):  # in turns, to share the machine's mood
            for stage, found in figures.items():
                sizes = bench.Sizes(starts=1)
                found.append(await bench.starting(stage, sizes) | await bench.latency(stage, sizes))
                await asyncio.sleep(0.5)
    medians = [
        {name: median(one[name] for one in runs) for name in runs[0]} for runs in figures.values()
    ]
    print(bench.table([bench.Report("full", medians[0]), bench.Report("empty", medians[1])]))
