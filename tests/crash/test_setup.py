"""The gateway is killed at each point from a proposed set-up to the command that needs it."""

import pytest

from crash.journey import approve, sweep
from crash.world import World
from fakes.repository import Upstream, git
from gateway.tools.sandbox.sandbox import Sandbox
from rig.script import call, marker, result, say
from team.setup.steps import FILES

pytestmark = pytest.mark.slow

PROPOSAL = call("propose_setup", setup="sh setup.sh; echo made > also-made", checks=[])
TRIAL = call("try_command", command="cat also-made .env/link | xargs; sh .env/run | xargs")
WORKS = "made main\nmain left 1 tool"


async def journey(world):
    upstream, data = Upstream(world.home), world.home / "data"
    upstream.commit(FILES)
    (world.home / "gateway.toml").write_text(f'[repository]\nurl = "{upstream.path}"')
    first, later = world.thread(), world.thread()
    await world.settle()
    await first.ask(PROPOSAL, TRIAL, say(done := marker()))
    await first.button("Approve")
    assert not list(data.glob("repositories/*/setup")), "set-up ran before it was approved"
    await approve(world, first, "Use this set-up")
    await first.sees(done)
    [kept] = await world.rows("SELECT 1 FROM setups")
    if not kept:
        assert "Outcome unknown" in first.text, "the proposal was lost without a word"
        return

    for thread in (first, later):
        await thread.ask(TRIAL, result(prefix := marker()))
        await thread.sees(prefix)
        await world.settle()
        if WORKS not in thread.text:  # the kill came during this very trial
            assert world.deaths
            await thread.ask(TRIAL, result())
        await thread.sees(WORKS)
    assert "failed" not in first.text + later.text
    for folder in data.glob("repositories/*/*/git"):
        assert git(folder, "ls-tree", "-r", "--name-only", "HEAD").split() == sorted(FILES)
    assert not [*data.glob("repositories/*/setup/*/build-*"), *data.glob("**/incoming-*")]


@pytest.mark.timeout(1800)
async def test_a_kill_at_any_point_leaves_every_thread_a_whole_set_up(nursery, sample):
    if not Sandbox().is_active:
        pytest.skip("no sandbox works here")
    for forked in (False, True):  # the first loads what the others then share
        async with World(nursery, "telegram", forked=forked) as world:
            await journey(world)
    first, last = (world.points.index(f"before tool #{n}") for n in (1, 3))
    points = [one for one in world.points[first:last] if " set-up " in one or " tool " in one]
    assert {one.split()[2] for one in points} >= {"run", "copy", "rename", "never_commit"}
    points = sample(points, 5, offset=3)
    broken, missed = await sweep(nursery, "telegram", None, points, journey=journey)
    assert not broken, "\n\n".join(f"{point}: {why}" for point, why in broken.items())
    assert not missed
    print(f"{len(points)} points")
