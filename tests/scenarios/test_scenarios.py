"""The black-box scenarios against `gateway run`. They mostly wait, so they go side by side.

Each group gets two of the four transports, and `make test-matrix` tries them all.
"""

import asyncio
import shlex
import sys
from pathlib import Path

import pytest

from rig import check
from rig.stage import PLATFORMS

COMMAND = f"{shlex.quote(str(Path(sys.executable).with_name('gateway')))} run"


@pytest.mark.slow
@pytest.mark.deadlines
@pytest.mark.timeout(900)
@pytest.mark.parametrize("group", check.GROUPS)
async def test_every_transport_passes(group, sample):
    scenarios = check.select([group])
    platforms = sample(PLATFORMS, 2, offset=list(check.GROUPS).index(group))

    async def play(platform):
        return [result async for result in check.run(COMMAND, platform, scenarios, {}, patience=40)]

    results = [one for results in await asyncio.gather(*map(play, platforms)) for one in results]
    assert not (failed := [str(one) for one in results if one.outcome == "FAIL"]), "\n".join(failed)
    assert len(results) == len(scenarios) * len(platforms)
