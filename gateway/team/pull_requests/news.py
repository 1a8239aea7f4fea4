"""Decides what is new on a pull request, and which ones a poll looks at. It does no I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gateway.team.forges.port import Check, Comment, PullRequest
from gateway.team.pull_requests.store import Key, Watch

ROUNDS = 3  # turns in a row with no word from a person
_IN_TURN = 20  # how many pull requests a poll looks at though the forge lists no change in them
_URGENT = 50  # and at most how many in which it does
_FRESH_SECONDS = 600  # for this long after its last news, a pull request is looked at most often


@dataclass(frozen=True)
class Observation:
    """A pull request as one look found it. A part that could not be read is left at its default."""

    pull: PullRequest
    comment_ids: frozenset[str] = frozenset()  # of all the comments that had not been seen
    comments: Sequence[Comment] = ()  # those among them that are heard
    checks: Sequence[Check] = ()
    conflicts: bool | None = None
    conflicting_files: Sequence[str] = ()


@dataclass(frozen=True)
class News:
    """What the conversation has not been told of an open pull request. False if nothing."""

    pull: PullRequest
    comments: Sequence[Comment]
    failed: Sequence[Check]
    conflicts: bool
    conflicting_files: Sequence[str]

    def __bool__(self) -> bool:
        return bool(self.comments or self.failed or self.conflicts)


@dataclass(frozen=True)
class Visit:
    """What this process remembers of its last look at a pull request."""

    at: float = 0
    stamp: str | None = None  # from `Forge.recently_changed`
    has_failed: bool = False


def compare(watch: Watch, found: Observation, now: float) -> tuple[News, Watch]:
    """The news, and the watch as it is once that has been told.

    A failed check or a conflict is news once for each commit, and again if it goes and comes back.
    """
    is_same_commit = found.pull.commit == watch.commit
    told_failed = watch.failed if is_same_commit else frozenset()
    told_failed -= {check.name for check in found.checks if check.state == "passed"}
    told_conflicts = is_same_commit and watch.conflicts and found.conflicts is not False
    settled = found.checks if all(check.state != "pending" for check in found.checks) else ()
    news = News(
        found.pull,
        found.comments,
        [check for check in settled if check.state == "failed" and check.name not in told_failed],
        bool(found.conflicts) and not told_conflicts,
        found.conflicting_files,
    )
    told = {
        "commit": found.pull.commit,
        "seen": watch.seen | found.comment_ids,
        "failed": told_failed | {check.name for check in news.failed},
        "conflicts": told_conflicts or news.conflicts,
        "active_at": now if news or not is_same_commit else watch.active_at,
    }
    return news, watch.model_copy(update=told)


def choose(
    watches: Sequence[Watch],
    visits: Mapping[Key, Visit],
    stamps: Mapping[int, str],
    now: float,
    *,
    only_urgent: bool = False,
) -> list[Watch]:
    """The pull requests to look at in one poll: a bounded number, however many are open.

    Urgent are those that the forge lists as changed, or whose last look failed. A check or a
    conflict is not listed, so the others take turns, the recently active ones more often.
    """

    def visit(watch: Watch) -> Visit:
        return visits.get(watch.key, Visit())

    def is_urgent(watch: Watch) -> bool:
        stamp = stamps.get(watch.number)
        return visit(watch).has_failed or stamp not in (None, visit(watch).stamp)

    def overdue(watch: Watch) -> float:
        quiet_for = max(now - watch.active_at, 0) + _FRESH_SECONDS
        return float((now - visit(watch).at) / quiet_for**0.5)

    queue = sorted(watches, key=overdue, reverse=True)
    urgent = [watch for watch in queue if is_urgent(watch)]
    others = [] if only_urgent else [watch for watch in queue if not is_urgent(watch)]
    return urgent[:_URGENT] + others[:_IN_TURN]
