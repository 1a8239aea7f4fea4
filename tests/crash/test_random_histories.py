"""Seeded histories of what people, platforms, models and machines do, in several conversations.

A seed fixes the choices. The gateway is a real process, so the interleaving still varies.
"""

import asyncio
import random
import re
from functools import partial

import pytest

from crash.journey import clean_points
from crash.promises import Ledger
from crash.world import World
from rig.script import cut, fail
from rig.script import slow as thinking

STEPS = 80
SEEDS = 6
HALTED = re.compile("Stopped|Nothing is running|Started over")


class History:
    def __init__(self, world, seed):
        self.world, self.ledger, self.random = world, Ledger(world), random.Random(seed)
        self.talks = [world.thread(), world.thread(), world.thread(), world.dm()]
        self.events, self.buttons, self.steps = [], {}, []

    async def play(self, steps):
        await self.world.settle()
        for talk in self.talks:
            await self.ledger.ask(talk)
        await self.ledger.check()
        weights = {
            **{self.message: 3, self.command: 5, self.click: 12, self.duplicate: 3, self.halt: 1},
            **{self.platform_fault: 2, self.crash_soon: 3, self.kill: 1, self.restart: 1},
            self.world.settle: 1,
        }
        for step in self.random.choices(list(weights), list(weights.values()), k=steps):
            self.steps.append(step.__name__)
            await step()
            await asyncio.sleep(self.random.choice((0, 0, 0.01, 0.05)))
        await self._decide_the_rest()
        await self.ledger.check()

    async def message(self, command=False):
        talk, world = self.random.choice(self.talks), self.world
        # An approver's words turn a card down. Bob's cancel his own, and queue behind others.
        by = self.random.choice((world.bob, world.bob, world.bob, world.alice))
        refused = partial(fail, status=400, times=99)
        faults = (fail, partial(cut, after=1), partial(thinking, seconds=0.4), refused)
        spoil = self.random.choice((*[None] * 6, *faults))
        ask = await self.ledger.ask(
            talk, command=command, by=None if talk.conversation.direct else by, spoil=spoil
        )
        ask.doomed = spoil is refused
        self.events.append(ask.event)

    async def command(self):
        await self.message(command=True)

    async def click(self):
        """On any card that was ever seen, so some are stale. Two people may press at once."""
        world, choose = self.world, random.Random(self.random.random())
        if not (live := self._look()):
            await world.settle()
            live = self._look()
        if not self.buttons:
            return
        ask, buttons = self.buttons[
            choose.choice(choose.choice((live, live, live, [])) or [*self.buttons])
        ]
        people = (world.alice, world.carol, world.bob, world.mallory)
        if ask.talk.conversation.direct:
            people = (ask.talk.user,) * 2
        for person in choose.sample(people, choose.choice((1, 1, 2))):
            await self._press(ask, buttons[choose.choice(("Approve", "Approve", "Deny"))], person)

    async def duplicate(self):
        if self.events:
            await self.world.chat.redeliver(
                self.events[int(self.random.random() * len(self.events))]
            )

    async def halt(self):
        talk, name = self.random.choice(self.talks), self.random.choice(("stop", "new"))
        for ask in self.ledger.asks:
            ask.stopped |= ask.talk is talk and ask.answer not in talk.text
        answers = len(HALTED.findall(talk.text))
        event = await talk.command(name)
        await asyncio.sleep(0.1)
        await self.world.settle()  # or it could stop what is sent after it
        # Discord drops a command while the gateway is down, and its copy would be no duplicate.
        if len(HALTED.findall(talk.text)) > answers:
            self.events.append(event)

    async def platform_fault(self):
        kind = self.random.choice(("429", "500", "drop", "lose", "lose"))
        self.world.chat.faults.inject(kind, self.random.choice((1, 1, 2)))

    async def crash_soon(self):
        self.world.light_fuse(self.random.randint(1, 30))

    async def kill(self):
        self.world.kill()

    async def restart(self):
        self.world.restart_in_order()

    def _look(self):
        """The cards that have buttons now. Theirs are kept for later."""
        live = []
        for ask in filter(lambda ask: ask.file, self.ledger.asks):
            for card in self.ledger.cards(ask)[-1:]:
                if card.buttons:
                    self.buttons[card] = ask, {button.label: button for button in card.buttons}
                    live.append(card)
        return live

    async def _press(self, ask, button, person):
        entitled = person not in (self.world.bob, self.world.mallory)
        ask.approved |= entitled and button.label == "Approve"
        self.events.append(await ask.talk.press(button, by=person))

    async def _decide_the_rest(self):
        for _ in range(len(self.ledger.asks)):
            await self.world.settle()
            self.world.light_fuse(0)
            if not (live := self._look()):
                return
            for ask, buttons in map(self.buttons.get, live):
                await self._press(ask, buttons["Deny"], ask.talk.user)
            await asyncio.sleep(0.05)


async def play(nursery, platform, postgres, seed, **orders):
    await clean_points(nursery, platform, postgres)
    async with World(nursery, platform, postgres, mode="build", **orders) as world:
        history = History(world, seed)
        try:
            await history.play(STEPS)
        except Exception as error:
            error.add_note(f"seed {seed}: {' '.join(history.steps)}")
            raise
        ran = sum(history.ledger.runs(ask) for ask in history.ledger.asks if ask.file)
        print(f"{len(history.ledger.asks)} messages, {ran} commands run, {len(world.deaths)} stops")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("platform", "postgres", "seed"),
    [
        pytest.param(platform, kind, seed, marks=pytest.mark.matrix if seed % SEEDS else ())
        for kind in ("sqlite", "postgres")
        for number, platform in enumerate(("telegram", "slack", "discord"))
        for seed in range(number * SEEDS, (number + 1) * SEEDS)
    ],
    indirect=["postgres"],
)
async def test_any_history_keeps_the_promises(nursery, platform, postgres, seed):
    await play(nursery, platform, postgres, seed)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bug", "complaint"),
    [
        ("no_receipts", "handled twice"),
        pytest.param("sending_not_stored", r"is shown \d times", marks=pytest.mark.matrix),
        pytest.param("anyone_decides", "went ahead unapproved", marks=pytest.mark.matrix),
    ],
)
@pytest.mark.timeout(600)
async def test_a_planted_bug_is_caught(nursery, bug, complaint):
    """A history may first trip over another of the bug's effects, so the search goes on."""
    found = []
    for seed in range(20):
        try:
            await play(nursery, "telegram", None, seed, bug=bug)
        except AssertionError as error:
            found.append(str(error))
            if re.search(complaint, str(error)):
                return
    pytest.fail(f"no history gave {complaint!r}; they gave {found}")
