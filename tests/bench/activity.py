"""The Activity view and `gateway report` with 100,000 runs in the period."""

import asyncio
import contextlib
import gc
import os
import sqlite3
import subprocess
import time
from datetime import UTC, datetime

from fakes.gateway import running
from fakes.web import Client
from gateway.controller.store import message_table, thread_table
from gateway.models.messages import Message, ToolCall, ToolResult

RUNS, PLACES, DAYS, STEPS = 100_000, 20, 30, 1000
REQUESTS = {
    "the sums": f"activity?days={DAYS + 1}",
    "a page of runs": f"runs?days={DAYS + 1}",
    "the oldest page": f"runs?days={DAYS + 1}&after={RUNS - 60:032}",
    "a search that matches nothing": f"runs?days={DAYS + 1}&words=nothing",
    "a short run": "runs/{0}",
    f"a run of {STEPS:,} calls": "runs/{1}",
}
_RUN = """
    INSERT INTO runs (id, started_at, ended_at, day, place, scope, thread_id, person, name, title,
    outcome, error, waited, tokens, usd)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 20, 900, 0.01)"""
_SPENDING = """
    INSERT OR IGNORE INTO spending (place, day, tokens, usd)
    SELECT place, day, sum(tokens), sum(usd) FROM runs GROUP BY place, day"""

_PULL_REQUESTS = """
    INSERT INTO audit (at, kind, place, conversation, name, outcome)
    SELECT started_at, 'pull_request', place, scope, rowid, 'opened' FROM runs
    WHERE rowid % 10 = 0"""


def fill(path):
    """One run in twenty has failed, and one in ten has opened a pull request."""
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
        database.execute(_PULL_REQUESTS)


async def lengthen(stage, run):
    """Add calls to a run, each with 10 kB of output."""
    async with stage.gateway.storage.database.transaction() as tx:
        thread = await thread_table.find(tx, run["thread_id"])
        for id in map(str, range(STEPS)):
            asked = ToolCall(id, "read_file", {"path": f"{id}.py"})
            answered = ToolResult(id, "read_file", "print('a line of code')\n" * 420)
            for message in (
                Message(f"a{id}", "assistant", "I read the **next** file.", tool_calls=(asked,)),
                Message(f"t{id}", "tool", tool_results=(answered,)),
            ):
                message_table.append(tx, thread.id, thread.length, message)
                thread.length += 1
        thread_table.save(tx, thread)


async def longest_wait(database, during):
    """How long a turn would have had to wait for the event loop and the database, at worst."""
    longest = 0
    while not during.done():
        start = time.perf_counter()
        await asyncio.sleep(0.005)
        await database.fetch("SELECT 1")
        longest = max(longest, time.perf_counter() - start - 0.005)
    return longest


def report(env, *options):
    """Returns the command's CPU seconds."""
    words = ["gateway", "report", "--since", f"{DAYS + 1}d", *options]
    with subprocess.Popen(words, env=os.environ | env, stdout=subprocess.DEVNULL) as process:
        _, status, used = os.wait4(process.pid, 0)
    assert status == 0
    return used.ru_utime + used.ru_stime


async def main():
    async with running(env={"GATEWAY_WEB": "true"}) as stage:
        for _ in range(2):
            await stage.dm().turn()
        await stage.idle()
        real = await stage.rows("SELECT id, thread_id FROM runs")
        await lengthen(stage, real[1])
        await stage.stop()
        fill(stage.bot.data / "gateway.db")
        await stage.start()
        web = stage.gateway.chat.channels["web"]
        await stage.until(lambda: not web.problem, "the web chat")
        client = Client(web.channel.link(stage.bot.url))
        gc.freeze()  # or a full collection would walk the simulators' modules
        for name, path in REQUESTS.items():
            start = time.process_time()
            address = "/web/" + path.format(*(run["id"] for run in real))
            answer = asyncio.create_task(client.request("GET", address))
            held = await longest_wait(stage.gateway.storage.database, answer)
            assert (await answer).status == 200
            cpu = time.process_time() - start
            print(f"{name:32}{cpu * 1000:6.0f} ms of CPU, a turn held for {held * 1000:.0f} ms")
        for options in ((), ("--json",)):
            cpu = await asyncio.to_thread(report, stage.bot.env, *options)
            name = " ".join(["gateway report", *options])
            print(f"{name:32}{cpu * 1000:6.0f} ms of CPU")


if __name__ == "__main__":
    asyncio.run(main())
