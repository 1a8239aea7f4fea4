"""The gateway is killed before and after each commit and each outside call of one journey.

Each platform and database gets a different sample of the points. `make test-matrix` tries them all.
"""

import pytest

from crash.journey import clean_points, sweep

slow = pytest.mark.slow
PLATFORMS = ("telegram", "slack", "slack-http", "discord")
EVERYWHERE = [
    pytest.param(platform, kind, marks=() if (platform, kind) == ("telegram", "sqlite") else slow)
    for kind in ("sqlite", "postgres")
    for platform in PLATFORMS
]


def assert_unbroken(points, broken, missed):
    assert not broken, "\n\n".join(f"{point}: {why}" for point, why in broken.items())
    assert len(missed) < len(points) / 5, f"too many points never came up: {missed}"
    print(f"{len(points) - len(missed)} of {len(points)} points; timing skipped {missed}")


@pytest.mark.timeout(1200)
@pytest.mark.parametrize(("platform", "postgres"), EVERYWHERE, indirect=["postgres"])
async def test_a_kill_at_any_point_breaks_no_promise(nursery, platform, postgres, sample):
    points = await clean_points(nursery, platform, postgres)
    kinds = {point.split()[1] for point in points}
    assert kinds >= {"receive", "commit", "model", "tool", "send", "edit"}
    points = sample(points, 8, offset=4 * PLATFORMS.index(platform) + 2 * bool(postgres))
    assert_unbroken(points, *await sweep(nursery, platform, postgres, points))


@slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("platform", PLATFORMS)
async def test_a_disk_that_fills_during_any_commit_breaks_no_promise(nursery, platform, sample):
    points = await clean_points(nursery, platform, None)
    # With no room for its schema the gateway refuses to start.
    points = [one for one in points if one.startswith("before commit") and "migrate" not in one]
    points = sample(points, 6, offset=PLATFORMS.index(platform))
    assert_unbroken(points, *await sweep(nursery, platform, None, points, "full_at"))


@slow
@pytest.mark.parametrize(
    ("bug", "point", "complaint"),
    [
        ("rerun", "after tool #1", "ran 2 times"),
        ("no_receipts", "after commit messages.accept #2", "handled twice"),
        ("sending_not_stored", "after send #1", "the plan is shown 2 times"),
        ("early_acknowledgement", "before commit messages.accept #1", "the first was lost"),
    ],
)
async def test_a_planted_bug_is_caught(nursery, bug, point, complaint):
    assert point in await clean_points(nursery, "telegram", None)
    broken, _ = await sweep(nursery, "telegram", None, [point], bug=bug)
    assert complaint in broken[point]
