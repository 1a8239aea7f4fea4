"""The Activity view and `gateway report` with 100,000 runs in the period."""

import asyncio
import contextlib
import os
import sqlite3
import subprocess
import time
from datetime import UTC, datetime

from fakes.gateway import running
from fakes.web import Client

RUNS, PLACES, DAYS = 100_000, 20, 30
REQUESTS = {
    "the sums": f"activity?days={DAYS + 1}",
    "a page of runs": f"runs?days={DAYS + 1}",
    "the oldest page": f"runs?days={DAYS + 1}&after={RUNS - 60:032}",
    "a search that matches nothing": f"runs?days={DAYS + 1}&words=nothing",
    "one run": "runs/{real}",
}
_RUN = """
    INSERT INTO runs (id, started_at, ended_at, day, place, scope, thread_id, person, name, title,
    outcome, error, waited, tokens, usd)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 20, 900, 0.01)"""
_SPENDING = """
    INSERT OR IGNORE INTO spending (place, day, tokens, usd)
    SELECT place, day, sum(tokens), sum(usd) FROM runs GROUP BY place, day"""


def fill(path):
    """One run in twenty has failed."""
    now = time.time()

    def row(number):
        at, place = now - number * DAYS * 86400 / RUNS, f"slack:C{number % PLACES}"
        when = (at, at + 30, datetime.fromtimestamp(at, UTC).date().isoformat())
        asked = ("slack:U1", "alice", f"Find out why test {number} fails now and then, and mend it")
        end = ("complete", None) if number % 20 else ("error", "The model did not answer.")
        return f"{number:032}", *when, place, f"{place}:{number}", f"t{number}", *asked, *end

    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.executemany(_RUN, map(row, reversed(range(RUNS))))
        database.execute(_SPENDING)


async def longest_wait(database, during):
    """How long a turn's transaction would have had to wait, at worst."""
    longest = 0
    while not during.done():
        start = time.perf_counter()
        await database.fetch("SELECT 1")
        longest = max(longest, time.perf_counter() - start)
        await asyncio.wait([during], timeout=0.02)
    return longest


def report(env, *options):
    """Returns the command's CPU seconds, its peak memory in MB, and the lines that it printed."""
    words = ["gateway", "report", "--since", f"{DAYS + 1}d", *options]
    with subprocess.Popen(words, env=os.environ | env, stdout=subprocess.PIPE) as process:
        lines = sum(1 for _ in process.stdout)
        _, status, used = os.wait4(process.pid, 0)
    assert status == 0
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1024, lines


async def main():
    async with running(env={"GATEWAY_WEB": "true"}) as stage:
        await stage.dm().turn()
        [real] = await stage.rows("SELECT id FROM runs")
        await stage.stop()
        fill(stage.bot.data / "gateway.db")
        await stage.start()
        web = stage.gateway.chat.channels["web"]
        await stage.until(lambda: not web.problem, "the web chat")
        client = Client(web.channel.link(stage.bot.url))
        for name, path in REQUESTS.items():
            start = time.process_time()
            answer = asyncio.create_task(client.call("GET", f"/web/{path.format(real=real['id'])}"))
            held = await longest_wait(stage.gateway.storage.database, answer)
            await answer
            cpu = time.process_time() - start
            print(f"{name:32}{cpu * 1000:6.0f} ms of CPU, a turn held for {held * 1000:.0f} ms")
        for options in ((), ("--json",)):
            cpu, memory, lines = await asyncio.to_thread(report, stage.bot.env, *options)
            name = " ".join(["gateway report", *options])
            print(f"{name:32}{cpu * 1000:6.0f} ms of CPU, {memory:.0f} MB, {lines:,} lines")


if __name__ == "__main__":
    asyncio.run(main())
