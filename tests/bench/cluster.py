"""Failover, throughput and database work, for docs/scaling.md: `python tests/bench/cluster.py`.

Real gateways and a real PostgreSQL with fsync on, against simulators and a model that answers at
once, all on loopback.
"""

import argparse
import asyncio
import os
import sys
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1]))

from fakes.fleet import Fleet
from fakes.postgres import Postgres
from rig.script import marker, say, slow
from rig.talk import Talk

WORK = """
    SELECT (SELECT sum(calls)::float FROM pg_stat_statements),
        (SELECT xact_commit + xact_rollback FROM pg_stat_database
            WHERE datname = current_database()),
        pg_snapshot_xmax(pg_current_snapshot())::text::bigint,
        (pg_current_wal_lsn() - '0/0')::float / 1024,
        pg_database_size(current_database())::float / 1024"""
PER_TURN = ("statements", "transactions", "writing transactions", "WAL, kB", "growth, kB")


def show(name, value):
    print(f"{name:<64}{value}", flush=True)


def cpu_of(server):
    """Seconds, over the server and its children, living or ended."""
    children = Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text().split()
    stats = [Path(f"/proc/{pid}/stat").read_text() for pid in (server.pid, *children)]
    ticks = sum(int(field) for stat in stats for field in stat.rpartition(")")[2].split()[11:15])
    return ticks / os.sysconf("SC_CLK_TCK")


async def failover(server, fate):
    """Seconds until the peer answers a new message, and until it resumes the interrupted run."""
    async with Fleet(server.new_database()) as fleet:
        first = await fleet.join()
        word = await fleet.dm().ask(slow(say("never"), 600))
        await fleet.asked(word)
        await fleet.join()
        await asyncio.sleep(2)  # the peer loads its model's libraries
        began = time.monotonic()
        if fate == "SIGSTOP":
            first.freeze()
        else:
            await (first.kill() if fate == "SIGKILL" else first.stop())
        await (talk := fleet.dm()).ask(say(done := marker()))
        answered = (await talk.sees(done)).changed_at
        [resumed] = await fleet.until(lambda: fleet.model.requests_for(word)[1:2], "the run")
        return answered - began, resumed.at - began


async def throughput(server, processes, chats, rounds):
    async with Fleet(server.new_database(), "slack") as fleet:
        fleet.bot.env["GATEWAY_ALLOWED_USERS"] = "slack:*"
        server.sql("CREATE EXTENSION pg_stat_statements", fleet.url)
        members = await asyncio.gather(*(fleet.join() for _ in range(processes)))
        people = [fleet.chat.user(f"guest{number}") for number in range(chats)]
        talks = [Talk(fleet, person, fleet.chat.dm(person)) for person in people]

        async def converse(talk, turns):
            for _ in range(turns):
                await talk.turn()

        async def counters():
            await fleet.idle()
            cpu = [sum(member.usage().cpu_s for member in members), cpu_of(server)]
            await asyncio.sleep(11)  # an idle connection reports its counts within 10 s
            return [*fleet.rows(WORK)[0], *(1000 * seconds for seconds in cpu)]

        await asyncio.gather(*(converse(talk, 3) for talk in talks))
        before, began = await counters(), time.monotonic()
        await asyncio.gather(*(converse(talk, rounds) for talk in talks))
        seconds, turns = time.monotonic() - began, chats * rounds
        after = await counters()
        show(f"{processes} process(es): turns a second", f"{turns / seconds:.1f}")
        names = (*PER_TURN, "gateway CPU, ms", "PostgreSQL CPU, ms")
        for name, start, end in zip(names, before, after, strict=True):
            show(f"    per turn: {name}", f"{(end - start) / turns:.1f}")


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("failover", "throughput"))
    parser.add_argument("--repeats", type=int, default=3, help="of each failover")
    parser.add_argument("--chats", type=int, default=40, help="that talk at once")
    parser.add_argument("--rounds", type=int, default=25, help="turns in each chat")
    asked = parser.parse_args()
    show("cores, and load at the start", f"{os.cpu_count()}, {os.getloadavg()[0]:.1f}")
    with Postgres(durable=True, shared_preload_libraries="pg_stat_statements") as server:
        show("PostgreSQL", server.sql("SHOW server_version")[0][0])
        for processes in (1, 2) if asked.only != "failover" else ():
            await throughput(server, processes, asked.chats, asked.rounds)
        for fate in ("SIGTERM", "SIGKILL", "SIGSTOP") if asked.only != "throughput" else ():
            runs = [await failover(server, fate) for _ in range(asked.repeats)]
            for index, name in enumerate(("new message answered", "run resumed")):
                times = [run[index] for run in runs]
                show(f"{fate}: {name}, s (median, most)", f"{median(times):.1f}, {max(times):.1f}")


if __name__ == "__main__":
    asyncio.run(main())
