"""Plan, approve, command, approve, reply, with a second message waiting its turn behind it."""

import asyncio

from crash.promises import Ledger
from crash.world import World
from rig.script import call

PLAN = call("submit_plan", title="Tidy up", plan="Write one file.")
_AT_ONCE = 4  # journeys mostly wait


async def journey(world):
    ledger, thread = Ledger(world), world.thread()
    await world.settle()
    work = await _open(world, ledger, thread)
    await thread.button("Approve")
    follow_up = await ledger.ask(thread, by=world.bob)
    await world.settle()
    clicks = [await approve(world, thread, "Plan:")]
    work.approved = True
    clicks.append(await approve(world, thread, "Run this command"))
    for event in (work.event, follow_up.event, *clicks):
        await world.chat.redeliver(event)
    await ledger.check()

    in_doubt = ledger.told_unknown(work)
    if {"before tool #1", "after tool #1"} & set(world.deaths):
        assert in_doubt == (True, True), "tool: nobody was told that its outcome is unknown"
    assert ledger.runs(work) == 1 or all(in_doubt), "tool: it did not run"


async def _open(world, ledger, thread):
    ask = await ledger.ask(thread, PLAN, command=True, preamble="All went well. " * 6)
    await world.settle()
    await world.until(lambda: world.model.requests or world.deaths, "the message")
    if not world.model.requests:
        await world.settle()
    assert world.model.requests, "message: the first was lost"
    return ask


async def approve(world, thread, title):
    def card():
        return next((m for m in reversed(thread.messages) if title in m.text), None)

    button = (await thread.until(card, f"the card {title!r}")).buttons[0]
    await world.settle()
    troubles, since = len(world.deaths), len(world.points)
    click = await thread.press(button)
    await world.until(lambda: len(world.points) > since, "the click to arrive")
    await world.settle()
    if card().buttons:
        # Slack and Discord send a click once. If it is not acknowledged, people see an error.
        passed = world.points[since:]
        assert len(world.deaths) > troubles or world.orders.get("full_at") in passed
        acknowledged = any(point.startswith("after receive") for point in passed)
        assert world.chat.name != "telegram" and not acknowledged, "decision: a click was lost"
        click = await thread.press(button, by=world.carol)
        await thread.until(lambda: not card().buttons, "the second click to count")
    return click


async def clean_points(nursery, platform, postgres):
    """The points that a journey passes when nothing goes wrong."""
    if (key := (platform, bool(postgres))) not in nursery.warmed:
        for forked in (False, True):  # the first is slow, and passes points that others do not
            async with World(nursery, platform, postgres, forked=forked) as world:
                await journey(world)
                nursery.warmed[key] = list(world.points)
    return nursery.warmed[key]


async def sweep(nursery, platform, postgres, points, trouble="die_at", journey=journey, **orders):
    """One journey for each point. Gives what went wrong by point, and those never reached."""
    broken, missed, slots = {}, [], asyncio.Semaphore(_AT_ONCE)

    async def attempt(point):
        async with World(nursery, platform, postgres, **{trouble: point}, **orders) as world:
            await journey(world)
            return point in world.points

    async def visit(point):
        async with slots:
            try:
                # How often progress is shown depends on timing, so a point may not come up.
                if not (await attempt(point) or await attempt(point)):
                    missed.append(point)
            except (AssertionError, TimeoutError) as error:
                broken[point] = "\n".join([str(error), *getattr(error, "__notes__", ())])

    await asyncio.gather(*map(visit, points))
    return broken, missed
