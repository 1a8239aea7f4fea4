"""Start-up, memory and a turn on a full store, against an empty one.

That is measured twice: with no repository, and with one on which 500 pull requests are followed.
"""

import asyncio
import contextlib
import sqlite3
import tempfile
from pathlib import Path
from statistics import median

from fakes import forges
from fakes.forge import TOKEN
from fakes.forge_github import GitHub
from gateway.controller.store.session_table import split_key
from gateway.team.pull_requests.store import Watch
from gateway.team.pull_requests.watches import TIMER
from rig import Stage, bench
from rig.script import call

CONVERSATIONS, CARDS, PULL_REQUESTS = 100_000, 10_000, 500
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


@contextlib.asynccontextmanager
async def repository(stage):
    """Give the gateway a forge of its own, from its next start on."""
    with tempfile.TemporaryDirectory() as folder:
        async with GitHub(Path(folder)) as forge:
            await forge.push({"greeting.txt": "hi\n"})
            (stage.bot.home / "gateway.toml").write_text(forges.table(forge))
            yield forge


async def follow(stage, forge):
    """Open the pull requests, each for another conversation, and make their first poll due."""
    commit, site = await forge.push({"a.txt": "a\n"}, "work"), forges.adapter(forge).site.key
    branches = [f"threadgate/{number:010}" for number in range(PULL_REQUESTS)]
    for branch in branches:
        forge.upstream("branch", branch, commit)
    await forge.push({"b.txt": "b\n"})
    with contextlib.closing(sqlite3.connect(stage.bot.data / "gateway.db")) as database, database:
        keys = database.execute("SELECT key FROM sessions LIMIT ?", (PULL_REQUESTS,)).fetchall()
        for branch, (key,) in zip(branches, keys, strict=True):
            _, resource_id, scope = split_key(key)
            pull = {"branch": branch, "number": await forge.new_pull(branch), "commit": commit}
            watch = Watch(site=site, resource_id=resource_id, scope=scope, active_at=0, **pull)
            database.execute(
                "INSERT INTO pull_requests (site, branch, number, scope, body) VALUES (?,?,?,?,?)",
                (*watch.key, scope, watch.model_dump_json()),
            )
        database.execute(
            "INSERT INTO timers (kind, key, due_at, detail) VALUES (?, ?, 0, '')", (TIMER, site)
        )


async def compare(full, empty, sizes, rounds=3):
    figures = {full: [], empty: []}
    for _ in range(rounds):  # in turns, to share the machine's mood
        for stage, found in figures.items():
            found.append(await bench.starting(stage, sizes) | await bench.latency(stage, sizes))
            await stage.bot.stop()
    medians = [
        {name: median(one[name] for one in runs) for name in runs[0]} for runs in figures.values()
    ]
    print(bench.table([bench.Report("full", medians[0]), bench.Report("empty", medians[1])]))


async def measure():
    env = ENV | {"GITHUB_TOKEN": TOKEN}
    async with (
        Stage("gateway run", env=env, patience=60, start=False) as full,
        Stage("gateway run", env=env, patience=60, start=False) as empty,
    ):
        await fill(full)
        print(f"{(full.bot.data / 'gateway.db').stat().st_size / 2**20:.0f} MB on disk")
        await compare(full, empty, bench.Sizes(starts=1))
        async with repository(full) as forge, repository(empty):
            await follow(full, forge)
            print(f"With a repository, and {PULL_REQUESTS} open pull requests in the full one:")
            await compare(full, empty, bench.Sizes(starts=1, turns=40))
            assert forge.requests, "no pull request was polled"
            print(f"The polls made {len(forge.requests)} requests.")


if __name__ == "__main__":
    asyncio.run(measure())
