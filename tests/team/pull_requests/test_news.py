"""What counts as news on a pull request, and how many a poll looks at."""

from dataclasses import replace

import pytest

from gateway.team.forges.port import Check, PullRequest, User
from gateway.team.pull_requests.news import Observation, Visit, choose, compare
from gateway.team.pull_requests.store import Watch

WATCH = Watch(site="s", branch="b", number=1, resource_id="r", scope="c", commit="a", active_at=0)
PULL = PullRequest(
    1, "", "", "", User(1, "ana"), "open", False, "b", "a", False, "main", "m", conflicts=False
)


def look(commit="a", conflicts=False, **states):
    checks = [Check(name, state, "") for name, state in states.items()]
    return Observation(replace(PULL, commit=commit), checks=checks, conflicts=conflicts)


STORIES = {
    "a failure waits until all checks have settled": [
        (look(lint="failed", tests="pending"), ""),
        (look(lint="failed", tests="failed", docs="skipped"), "lint tests"),
    ],
    "a failure is news once for each commit": [
        (look(lint="failed"), "lint"),
        (look(lint="failed"), ""),
        (look(), ""),  # the checks could not be read
        (look(lint="pending"), ""),
        (look(lint="failed", late="failed"), "late"),
        (look("b", lint="failed"), "lint"),
    ],
    "a check that passed can fail anew": [
        (look(lint="failed"), "lint"),
        (look(lint="passed"), ""),
        (look(lint="failed"), "lint"),
    ],
    "a conflict is news once, also while the forge checks again": [
        (look(conflicts=None), ""),
        (look(conflicts=True), "conflict"),
        (look(conflicts=None), ""),
        (look(conflicts=True), ""),
        (look("b", conflicts=True), "conflict"),
        (look("b"), ""),
        (look("b", conflicts=True), "conflict"),
    ],
}


@pytest.mark.parametrize("story", STORIES)
def test_news(story):
    watch = WATCH
    for found, expected in STORIES[story]:
        news, watch = compare(watch, found, now=1)
        told = [check.name for check in news.failed] + ["conflict"] * news.conflicts
        assert " ".join(told) == expected and bool(news) == bool(expected)


def test_a_poll_of_500_looks_at_the_changed_ones_and_at_20_others_in_turn():
    watches = [WATCH.model_copy(update={"number": number}) for number in range(1, 501)]
    watches[7].active_at = now = 30 * 86400
    visits = {watch.key: Visit(now, "old") for watch in watches}
    looks = []
    for _ in range(30):
        now += 60
        chosen = choose(watches, visits, {499: "old", 500: "new"}, now)
        visits |= {it.key: Visit(now, "new" if it.number == 500 else "old") for it in chosen}
        looks.append([watch.number for watch in chosen])

    assert looks[0][0] == 500 and [len(numbers) for numbers in looks] == [21] + [20] * 29
    assert {number for numbers in looks for number in numbers} == set(range(1, 501))
    assert sum(8 in numbers for numbers in looks) >= 25  # the one that was just published
