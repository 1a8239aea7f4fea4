"""A message that kills the gateway each time that it is run, and those that only meet crashes."""

import asyncio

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


@pytest.mark.slow
async def test_long_work_that_has_resumed_holds_up_no_other(nursery):
    await clean_points(nursery, "telegram", None)
    async with World(nursery, "telegram") as world:
        steps = slow(call("list_files"), 1.5), slow(say("Done."), 600)
        words = [await world.dm().ask(*steps) for _ in range(2)]

        def have_been_asked(times):
            return lambda: all(len(world.model.requests_for(word)) >= times for word in words)

        for life in range(1, MOST_CRASHES):
            await world.until(have_been_asked(life), "every run to reach the model")
            world.kill()

        for word in words:
            await world.asked(word, 1)


@pytest.mark.slow
async def test_kills_while_the_model_loads_do_not_count_against_a_message(nursery):
    async with World(nursery, "telegram", model_loads_in=600) as world:
        await world.until(world.all_acknowledged, "the gateway")
        await (chat := world.dm()).ask(say(answer := marker()))
        for life in range(MOST_CRASHES):
            await world.until(lambda: world.pid and world.all_acknowledged(), "the gateway")
            await asyncio.sleep(0.3)  # in which it would take the run
            if life == MOST_CRASHES - 1:
                del world.orders["model_loads_in"]
            world.kill()
            await world.until(lambda n=life: len(world.deaths) > n, "its end")

        await chat.sees(answer)
