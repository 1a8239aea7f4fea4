"""Soak real gateways in messages, faults and kills. Exits with 1 if a promise is broken."""

import argparse
import asyncio
import contextlib
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from random import Random

from fakes.postgres import MISSING, Postgres, binaries
from soak.people import Person
from soak.tally import Tally
from soak.trouble import Trouble
from soak.world import World


def parse():
    parser = argparse.ArgumentParser(prog="python -m soak", description=__doc__)
    add = parser.add_argument
    add("--conversations", type=int, default=200, help="default: 200")
    add("--messages", type=int, default=5000, help="default: 5000")
    add("--kills", type=int, help="default: 50, or 10 with --postgres")
    add("--rate", type=float, default=16, help="messages a second, at most; default: 16")
    add("--seed", type=int, default=1, help="fixes the choices, not the timing; default: 1")
    add("--limit", type=float, default=900, help="seconds before it stops and fails; default: 900")
    add("--postgres", action="store_true", help="three gateways on a server of its own")
    options = parser.parse_args()
    if options.kills is None:
        options.kills = 10 if options.postgres else 50
    if not 0 < options.conversations <= options.messages:
        parser.error("it needs a conversation, and a message for each conversation")
    if options.kills < 0 or options.rate <= 0:
        parser.error("--kills cannot be negative, and --rate must be above 0")
    if options.postgres and not binaries():
        parser.error(MISSING)
    return options


async def settle(world):
    """A repeat or a second run may come after the last answer."""
    start = time.monotonic()
    while time.monotonic() - max(start, *(chat.changed_at for chat in world.chats)) < 5:
        await asyncio.sleep(0.2)
    for member in world.members:
        member.check_alive()


async def soak(options, home, server):
    async with World(home, options.conversations, server).running() as world:
        trouble = Trouble(world, Random(options.seed), options)
        people = [
            Person(world, chat, user, Random(f"{options.seed}/{number}"))
            for number, (chat, user) in enumerate(world.seats)
        ]
        each, extra = divmod(options.messages, len(people))
        stopped = []
        try:
            async with asyncio.timeout(options.limit):
                async with asyncio.TaskGroup() as group:
                    group.create_task(trouble.strike())
                    group.create_task(trouble.spoil_calls())
                    for number, person in enumerate(people):
                        group.create_task(person.talk(each + (number < extra), trouble.ticket))
                await settle(world)
        except TimeoutError:
            stopped = [f"stopped at the limit of {options.limit:g} s, with answers still to come"]
        tally = Tally(world, people)
        if failures := stopped + tally.broken:
            write_chats(home / "chats.txt", people)
        waits = [wait for person in people for wait in person.waits] or [0]
        patience = {
            "seconds of waiting for answers, median": round(statistics.median(waits)),
            "seconds of waiting for answers, longest": round(max(waits)),
        }
        return {**trouble.done, **patience, **tally.counts}, failures


def write_chats(path, people):
    with path.open("w") as file:
        for person in people:
            print(f"== {person.chat.name} {person.conversation}", file=file)
            for sent in person.sent:
                print(">", sent.event.id, sent.answer[-1], sent.command, sent.choice, file=file)
            file.writelines(f"< {post!r}\n" for post in person.shown())


def main():
    options, start = parse(), time.monotonic()
    home = Path(tempfile.mkdtemp(prefix="threadgate-soak-"))
    print(f"Logs are in {home}, and are kept if the soak fails.", file=sys.stderr)
    with Postgres() if options.postgres else contextlib.nullcontext() as server:
        counts, failures = asyncio.run(soak(options, home, server))
    for name, count in {"seconds": round(time.monotonic() - start), **counts}.items():
        print(f"{count:>7}  {name}")
    if failures:
        sys.exit("\n".join(failures))
    shutil.rmtree(home)


if __name__ == "__main__":
    main()
