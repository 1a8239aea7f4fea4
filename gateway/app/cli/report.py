"""`gateway report`."""

from collections.abc import Iterable

from gateway.app.cli.admin import moment_of, opened, place_named
from gateway.app.config.file import load_config
from gateway.app.config.settings import Settings
from gateway.operations import output
from gateway.operations.report import Figures, Summary, request_json, requests, summarise
from gateway.team.activity.store import Filter, RunRow
from gateway.team.budgets import dollars

_SUMS = ("REQUESTS", "FAILED", "PRS OPENED", "PRS MERGED", "WAITED", "TOKENS", "COST")
_REQUESTS = ("TIME", "PLACE", "WHO", "OUTCOME", "WAITED", "TOKENS", "COST", "TITLE")


async def report(settings: Settings, since: str, place: str | None, as_json: bool) -> None:
    """Print the sums and the requests since a time, of one place or of all."""
    start, timezone = moment_of("--since", since) or 0, load_config(settings).budget.timezone
    which = Filter(since=start, place=place_named(place or "").removesuffix(":"))
    async with opened(settings) as storage:
        summary = await summarise(storage.database, start, which.place, timezone)
        runs = [run async for run in requests(storage.database, which)][::-1]
    if as_json:
        listed = [*map(request_json, runs)]
        print(output.json_line({**summary.to_json(), "requests": listed}))
    elif summary.days:
        headline = f"Since {output.moment(start)}: {_headline(summary.total)}"
        print(headline, *_sections(summary, runs), sep="\n\n")
    else:
        print(f"Nothing has happened since {output.moment(start)}.")


def _headline(total: Figures) -> str:
    outcomes = ", ".join(f"{count} {outcome}" for outcome, count in total.outcomes.most_common())
    count = f"{total.requests} request{'' if total.requests == 1 else 's'}"
    return f"{count}{outcomes and f' ({outcomes})'}, {total.tokens:,} tokens, {dollars(total.usd)}."


def _sections(summary: Summary, runs: list[RunRow]) -> Iterable[str]:
    days = [*sorted(summary.days.items()), ("Total", summary.total)]
    yield output.table(("DAY", *_SUMS), [(day, *_sums(figures)) for day, figures in days])
    places = sorted(summary.places.items())
    yield output.table(("PLACE", *_SUMS), [(place, *_sums(figures)) for place, figures in places])
    if runs:
        yield output.table(_REQUESTS, map(_request, runs))
    if failed := [run for run in runs if run.error]:
        rows = [
            (output.moment(run.started_at), (run.title or "")[:40], run.error) for run in failed
        ]
        yield output.table(("FAILED", "TITLE", "REASON"), rows)
    if summary.pull_requests:
        rows = [(f"#{it['number']}", it["outcome"], it["place"]) for it in summary.pull_requests]
        yield output.table(("PULL REQUEST", "WAS", "PLACE"), rows)


def _sums(figures: Figures) -> tuple[object, ...]:
    counts = (figures.requests, figures.outcomes["error"])
    pulls = (figures.pull_requests_opened, figures.pull_requests_merged)
    return *counts, *pulls, *_costs(figures.seconds_waited, figures.tokens, figures.usd)


def _request(run: RunRow) -> tuple[object, ...]:
    who, title = run.name or run.person or "the gateway", run.title
    where = (output.moment(run.started_at), run.place, who, run.outcome)
    costs = _costs(run.seconds_waited, run.tokens, run.usd)
    return *where, *costs, "(forgotten)" if title is None else title


def _costs(seconds: float, tokens: int, usd: float) -> tuple[str, ...]:
    minutes, rest = divmod(round(seconds), 60)
    waited = f"{minutes // 60}h{minutes % 60:02}m" if minutes >= 60 else f"{minutes}m{rest:02}s"
    return waited, f"{tokens:,}", dollars(usd)
