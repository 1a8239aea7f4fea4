"""The figures behind `/metrics`. Counts are this process's; depths are the whole database's."""

import bisect
import time
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from typing import TYPE_CHECKING

from gateway.chat.service import ChatService
from gateway.controller.core.extension import Extension
from gateway.controller.core.lease import RunLease
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import Reason
from gateway.models.messages import Usage

if TYPE_CHECKING:
    from prometheus_client import Metric

_BUCKETS = (0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 300, float("inf"))
_DEPTHS = {
    "queued_messages": ("Messages that wait for their run", "inputs"),
    "outbox_posts": ("Posts that have yet to reach their chat", "posts WHERE due = 1"),
    "waiting_cards": ("Cards that wait for a person", "cards"),
}


class Metrics(Extension):
    """Plain counters, so that the Prometheus client is loaded only if somebody asks."""

    def __init__(self, hub: ChatService) -> None:
        self._hub = hub
        self._runs: Counter[tuple[str, str]] = Counter()
        self._tokens: Counter[tuple[str, str]] = Counter()
        self._latencies: dict[str, tuple[list[int], float]] = {}
        self._depths: dict[str, int] = {}

    async def begin(self, turn: RunLease) -> None:
        began, channel = time.monotonic(), _channel(turn.core.scope)
        if turn.task:
            turn.task.add_done_callback(lambda _: self._took(channel, time.monotonic() - began))

    def on_run_end(self, change: UnitOfWork, reason: Reason) -> None:
        change.tx.after_commit(lambda: self._runs.update([(_channel(change.core.scope), reason)]))

    def on_usage(self, change: UnitOfWork, model_id: str, usage: Usage) -> None:
        channel = _channel(change.core.scope)
        self._tokens[channel, "prompt"] += usage.prompt_tokens
        self._tokens[channel, "completion"] += usage.completion_tokens

    async def render(self) -> bytes:
        from prometheus_client import generate_latest

        for name, (_, rows) in _DEPTHS.items():
            [row] = await self._hub.storage.database.fetch(f"SELECT count(*) AS count FROM {rows}")
            self._depths[name] = row["count"]
        return generate_latest(self)

    def collect(self) -> "Iterator[Metric]":
        from prometheus_client import core

        links = self._hub.channels.values()
        errors = {(link.name, kind): n for link in links for kind, n in link.errors.items()}
        for name, about, label, counts in (
            ("turns", "Runs that have ended", "outcome", self._runs),
            ("tokens", "Tokens that models have reported", "kind", self._tokens),
            ("errors", "Failures in talking to a platform", "kind", errors),
        ):
            counter = core.CounterMetricFamily(f"gateway_{name}", about, labels=["channel", label])
            for labels, count in counts.items():
                counter.add_metric(labels, count)
            yield counter
        about = "Time from taking a run to its end or its next card"
        histogram = core.HistogramMetricFamily("gateway_turn_seconds", about, labels=["channel"])
        bounds = [*map(str, _BUCKETS[:-1]), "+Inf"]
        for channel, (buckets, total) in self._latencies.items():
            histogram.add_metric([channel], [*zip(bounds, accumulate(buckets), strict=True)], total)
        yield histogram
        for name, depth in self._depths.items():
            yield core.GaugeMetricFamily(f"gateway_{name}", _DEPTHS[name][0], depth)

    def _took(self, channel: str, seconds: float) -> None:
        buckets, total = self._latencies.get(channel, ([0] * len(_BUCKETS), 0))
        buckets[bisect.bisect_left(_BUCKETS, seconds)] += 1
        self._latencies[channel] = (buckets, total + seconds)


def _channel(scope: str | None) -> str:
    return (scope or "").partition(":")[0]
