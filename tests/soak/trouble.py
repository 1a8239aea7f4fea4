"""What is done to the gateways and the platforms, spread evenly over the messages."""

import asyncio
from collections import Counter

FROZEN = 20  # seconds: long enough for the others to take over
PILE = 3  # faults that may wait for a write; without a cap a quiet platform would never recover


class Trouble:
    def __init__(self, world, random, options):
        self._world, self._random, self._options = world, random, options
        self._plan = [self._kill] * options.kills
        if world.server:
            self._plan += [self._freeze, self._rolling_restart, self._database_restart]
        random.shuffle(self._plan)
        self._share = options.messages / (len(self._plan) + 1)
        self._sent = self._begun = 0
        self._turn = asyncio.Lock()
        self.done = Counter()

    async def ticket(self):
        """Wait for leave to send. Messages never run far ahead, so each blow lands under load."""
        async with self._turn:
            while self._sent > (self._begun + 1.5) * self._share:
                await asyncio.sleep(0.05)
            await asyncio.sleep(self._random.expovariate(self._options.rate))
            self._sent += 1

    async def strike(self):
        for blow in self._plan:
            await asyncio.sleep(self._random.uniform(1, 3))
            while self._sent < (self._begun + 1) * self._share:
                await asyncio.sleep(0.05)
            self._begun += 1
            for member in self._world.members:
                member.check_alive()
            async with self._world.outage():
                await blow()
            self.done[blow.__name__.strip("_").replace("_", " ")] += 1

    async def spoil_calls(self):
        while self._sent < self._options.messages:
            await asyncio.sleep(self._random.expovariate(1))
            kind = self._random.choice(("429", "500", "drop", "lose"))
            faults = self._random.choice(self._world.chats).faults
            if faults.unspent < PILE:
                faults.inject(kind)

    async def _kill(self):
        await self._random.choice(self._world.members).restart()

    async def _freeze(self):
        member = self._random.choice(self._world.members)
        member.freeze()
        await asyncio.sleep(FROZEN)
        member.thaw()

    async def _rolling_restart(self):
        for member in self._world.members:
            if status := await member.stop(60):
                raise RuntimeError(f"SIGTERM ended {member.home.name} with status {status}")
            await member.start()

    async def _database_restart(self):
        await asyncio.to_thread(self._world.server.stop)
        await asyncio.sleep(3)
        await asyncio.to_thread(self._world.server.start)
        for member in self._world.members:
            while await member.status("/readyz") != 200:
                member.check_alive()
                await asyncio.sleep(0.2)
