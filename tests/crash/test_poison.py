"""A message that kills the gateway each time that it is run."""

import pytest

from crash.journey import clean_points
from crash.promises import Ledger
from crash.world import World
from gateway.controller.transitions.runs import MOST_CRASHES
from rig.script import call, marker, say, slow

on_both = pytest.mark.parametrize(
    "postgres", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)], indirect=True
)


@on_both
async def test_it_is_given_up_visibly_and_the_queue_goes_on(nursery, postgres):
    await clean_points(nursery, "telegram", postgres)
    async with World(nursery, "telegram", postgres, poison=(poison := marker())) as world:
        ledger, thread = Ledger(world), world.thread()
        await thread.ask(call("ask_user", question="Ready?", options=["Yes"]), say("Good."))
        yes = await thread.button("Yes")
        await thread.say(poison, by=world.bob)
        behind = await ledger.ask(thread, by=world.bob)
        await world.settle()
        await thread.press(yes)

        await thread.sees(behind.answer)
        await ledger.check()
        assert world.points.count("poison") == len(world.deaths) == MOST_CRASHES
        assert thread.text.count("I gave up") == 1
        assert thread.text.index("I gave up") < thread.text.index(behind.answer)


@on_both
async def test_it_takes_no_other_conversation_with_it(nursery, postgres):
    await clean_points(nursery, "telegram", postgres)
    async with World(nursery, "telegram", postgres, poison=(poison := marker())) as world:
        ledger, bystander, poisoned = Ledger(world), world.dm(), world.dm()
        ask = await ledger.ask(bystander, spoil=lambda answer: slow(answer, 1))
        await world.asked(ask.word)
        await poisoned.say(poison)

        await poisoned.sees("I gave up")
        await ledger.check()
        assert ask.answer in bystander.text
