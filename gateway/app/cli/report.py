"""`gateway report`."""

import re
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import date

from gateway.app.cli.admin import moment_of, opened, place_named
from gateway.app.config.errors import SettingsError
from gateway.app.config.file import load_config
from gateway.app.config.settings import Settings
from gateway.chat.conversations import store as bindings
from gateway.operations import output
from gateway.operations.report import (
    Figures,
    Summary,
    pull_request_json,
    request_json,
    requests,
    start_of,
    start_of_last,
    summarise,
)
from gateway.team.activity.store import Filter, RunRow, latest
from gateway.team.budgets import dollars

_SUMS = ("REQUESTS", "FAILED", "PRS OPENED", "PRS MERGED", "WAITED", "TOKENS", "COST")
_REQUESTS = ("TIME", "PLACE", "WHO", "OUTCOME", "WAITED", "TOKENS", "COST", "TITLE")
_LISTED = 200  # rows in each list of requests, failures and pull requests


async def report(settings: Settings, since: str, place: str | None, as_json: bool) -> None:
    """Print the sums and the requests since a time, of one place or of all."""
    timezone = load_config(settings).budget.timezone
    start = _start(since.strip().lower(), timezone) or moment_of("--since", since) or 0
    which = Filter(since=start, place=_place(place) if place else "")
    async with opened(settings) as storage:
        database = storage.database
        found = await bindings.find(database, place_named(place or ""))
        if found and found.conversation.place != which.place:
            raise SettingsError(f"--place: that is one thread of {found.conversation.place}")
        summary = await summarise(database, start, which.place, timezone)
        if as_json:
            await _print_json(summary, requests(database, which))
            return
        runs = await latest(database, which, _LISTED)
        failed = await latest(database, replace(which, outcome="error"), _LISTED)
    if summary.days:
        headline = f"Since {output.moment(start)}: {_headline(summary.total)}"
        print(headline, *_sections(summary, runs[::-1], failed[::-1]), sep="\n\n")
    else:
        where = f" in {which.place}" if which.place else ""
        print(output.line(f"Nothing has happened{where} since {output.moment(start)}."))


def _place(text: str) -> str:
    """Anything but a place would match nothing, and the report would say that nothing happened."""
    place = place_named(text).removesuffix(":")
    if ":" not in place:
        raise SettingsError(f"--place: {text!r} is no place; write it like slack:C012AB3CD")
    return place


def _start(since: str, timezone: str) -> float | None:
    """A date or a number of days means the budget's whole days, as in the Activity view."""
    with suppress(ValueError, OverflowError):
        if days := re.fullmatch(r"([1-9]\d*) *d", since):
            return start_of_last(int(days[1]), timezone).timestamp()
        return start_of(date.fromisoformat(since), timezone).timestamp()
    return None


async def _print_json(summary: Summary, runs: AsyncIterator[RunRow]) -> None:
    """One object, printed a request at a time, so that they are never all in memory."""
    lists = {"pull_requests": [*map(pull_request_json, summary.pull_requests)], "requests": []}
    print(output.json_line(summary.to_json() | lists).removesuffix("]}"), end="")
    separator = ""
    async for run in runs:
        print(separator + output.json_line(request_json(run)), end="")
        separator = ", "
    print("]}")


def _headline(total: Figures) -> str:
    outcomes = ", ".join(f"{count} {outcome}" for outcome, count in total.outcomes.most_common())
    count = f"{total.requests} request{'' if total.requests == 1 else 's'}"
    return f"{count}{outcomes and f' ({outcomes})'}, {total.tokens:,} tokens, {dollars(total.usd)}."


def _sections(summary: Summary, runs: list[RunRow], failed: list[RunRow]) -> Iterable[str]:
    days = [*sorted(summary.days.items()), ("Total", summary.total)]
    yield output.table(("DAY", *_SUMS), [(day, *_sums(figures)) for day, figures in days])
    places = sorted(summary.places.items())
    yield output.table(("PLACE", *_SUMS), [(place, *_sums(figures)) for place, figures in places])
    if runs:
        yield output.table(_REQUESTS, map(_request, runs))
    if failed:
        rows = [(output.moment(it.started_at), _title(it)[:40], it.error or "") for it in failed]
        yield output.table(("FAILED", "TITLE", "REASON"), rows)
    if summary.pull_requests:
        pulls = [
            (f"#{it['name']}", it["outcome"], output.moment(it["at"]), it["conversation"])
            for it in summary.pull_requests[-_LISTED:]
        ]
        yield output.table(("PULL REQUEST", "WAS", "AT", "CONVERSATION"), pulls)
    if max(summary.total.requests, len(summary.pull_requests)) > _LISTED:
        yield f"Each list shows only its newest {_LISTED} rows. --json has them all."


def _sums(figures: Figures) -> tuple[object, ...]:
    counts = (figures.requests, figures.outcomes["error"])
    pulls = (figures.pull_requests_opened, figures.pull_requests_merged)
    return *counts, *pulls, *_costs(figures.seconds_waited, figures.tokens, figures.usd)


def _request(run: RunRow) -> tuple[object, ...]:
    who = run.name or run.person or "the gateway"
    where = (output.moment(run.started_at), run.place, who, run.outcome)
    costs = _costs(run.seconds_waited, run.tokens, run.usd)
    return *where, *costs, _title(run)


def _title(run: RunRow) -> str:
    return "(forgotten)" if run.title is None else run.title


def _costs(seconds: float, tokens: int, usd: float) -> tuple[str, ...]:
    minutes, rest = divmod(round(seconds), 60)
    waited = f"{minutes // 60}h{minutes % 60:02}m" if minutes >= 60 else f"{minutes}m{rest:02}s"
    return waited, f"{tokens:,}", dollars(usd)
