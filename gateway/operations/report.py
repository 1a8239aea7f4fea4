"""What the agent did and what it cost, by day and by place."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from gateway.storage import Database, Row
from gateway.team import audit, budgets
from gateway.team.activity import store
from gateway.team.activity.store import Filter, RunRow

_PAGE = 500


@dataclass
class Figures:
    """The sums of one day, of one place or of everything."""

    requests: int = 0
    outcomes: Counter[str] = field(default_factory=Counter)
    pull_requests_opened: int = 0
    pull_requests_merged: int = 0
    seconds_waited: float = 0  # for approval
    tokens: int = 0
    usd: float = 0

    def to_json(self) -> dict[str, Any]:
        """With the fractions rounded."""
        return vars(self) | {
            "seconds_waited": round(self.seconds_waited, 1),
            "usd": round(self.usd, 6),
        }


class Summary:
    """Each figure is added to the total, to its day and to its place."""

    def __init__(self) -> None:
        self.total = Figures()
        self.days: dict[str, Figures] = defaultdict(Figures)
        self.places: dict[str, Figures] = defaultdict(Figures)
        self.pull_requests: list[Row] = []  # the audit trail's openings and merges

    def of(self, day: str, place: str) -> tuple[Figures, ...]:
        """The three sums that something of this day and place belongs to."""
        return self.total, self.days[day], self.places[place]

    def to_json(self) -> dict[str, Any]:
        """The days are in order, and the busiest place is first."""
        places = sorted(self.places.items(), key=lambda item: (-item[1].requests, item[0]))
        return {
            "total": self.total.to_json(),
            "days": [{"day": day, **self.days[day].to_json()} for day in sorted(self.days)],
            "places": [{"place": place, **figures.to_json()} for place, figures in places],
        }


def start_of(day: date, timezone: str) -> datetime:
    """The moment at which the budget began to count that day."""
    return datetime.combine(day, time(), ZoneInfo(timezone))


def start_of_last(days: int, timezone: str) -> datetime:
    """The start of so many whole days, of which today is the last."""
    return start_of(datetime.now(ZoneInfo(timezone)).date() - timedelta(days - 1), timezone)


async def summarise(database: Database, since: float, place: str, timezone: str) -> Summary:
    """Tokens and cost are the budget's own counts, which `/usage` gives too.

    Those are kept by the day, so a period that begins within one gets its requests' own counts.
    """
    zone, summary = ZoneInfo(timezone), Summary()
    start = datetime.fromtimestamp(since, zone)
    first_day, is_whole_days = start.date().isoformat(), start.time() == time()
    for row in await store.sums(database, Filter(since=since, place=place)):
        for figures in summary.of(row["day"], row["place"]):
            figures.requests += row["runs"]
            figures.outcomes[row["outcome"]] += row["runs"]
            figures.seconds_waited += row["waited"]
            if not is_whole_days or row["day"] < first_day:  # the place is in another time zone
                figures.tokens += row["tokens"]
                figures.usd += row["usd"]
    for row in await budgets.spending_since(database, first_day) if is_whole_days else ():
        if place in ("", row["place"]):
            for figures in summary.of(row["day"], row["place"]):
                figures.tokens += row["tokens"]
                figures.usd += row["usd"]
    for row in await audit.pull_requests(database, since):
        if place in ("", row["place"]):
            day = datetime.fromtimestamp(row["at"], zone).date().isoformat()
            for figures in summary.of(day, row["place"]):
                figures.pull_requests_opened += row["outcome"] == "opened"
                figures.pull_requests_merged += row["outcome"] == "merged"
            summary.pull_requests.append(row)
    return summary


async def requests(database: Database, which: Filter) -> AsyncIterator[RunRow]:
    """The newest first, with one page in memory at a time."""
    last = None
    while page := await store.latest(database, which, _PAGE, last):
        for last in page:
            yield last


def request_json(run: RunRow) -> dict[str, Any]:
    """One request as the report and the Activity view give it."""
    return {
        "run": run.id,
        "time": _iso(run.started_at),
        "place": run.place,
        "conversation": run.scope,
        "thread": run.thread_id,
        "person": run.person,
        "name": run.name,
        "title": run.title,
        "outcome": run.outcome,
        "error": run.error,
        "seconds": run.ended_at and round(run.ended_at - run.started_at, 1),
        "seconds_waited": round(run.seconds_waited, 1),
        "tokens": run.tokens,
        "usd": round(run.usd, 6),
    }


def pull_request_json(row: Row) -> dict[str, Any]:
    """One of a summary's openings and merges."""
    where = {"place": row["place"], "conversation": row["conversation"]}
    return {"time": _iso(row["at"]), **where, "number": int(row["name"]), "outcome": row["outcome"]}


def _iso(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")
