"""The figures behind `/metrics`. Counts are this process's; depths are the whole database's."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from gateway.chat.address import channel_of
from gateway.chat.approvals import store as cards
from gateway.chat.conversations.handle import ChannelHandle
from gateway.chat.outbox import store as posts
from gateway.controller.core.extension import Extension
from gateway.controller.core.lease import RunLease
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import Reason
from gateway.controller.store import input_table
from gateway.models.messages import Usage
from gateway.storage import Storage

if TYPE_CHECKING:
    from prometheus_client import Histogram, Metric

_BUCKETS = (0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_DEPTHS = (
    ("queued_messages", "Messages that wait for their run", input_table.count),
    ("outbox_posts", "Posts that have yet to reach their chat", posts.count_due),
    ("waiting_cards", "Cards that wait for a person", cards.count),
)


class Metrics(Extension):
    """The Prometheus client is imported on first use, so that it does not slow the start."""

    def __init__(self, storage: Storage, channels: Mapping[str, ChannelHandle]) -> None:
        self._storage, self._channels = storage, channels
        self._runs: Counter[tuple[str, str]] = Counter()
        self._tokens: Counter[tuple[str, str]] = Counter()
        self._depths: list[tuple[str, str, int]] = []

    async def begin(self, lease: RunLease) -> None:
        """Time the run until it ends or parks."""
        began, channel = time.monotonic(), channel_of(lease.core.scope or "")
        if lease.task:
            lease.task.add_done_callback(
                lambda _: self._seconds.labels(channel).observe(time.monotonic() - began)
            )

    def on_run_end(self, change: UnitOfWork, reason: Reason) -> None:
        """Count the run, once its end has committed."""
        labels = (channel_of(change.core.scope or ""), reason)
        change.tx.after_commit(lambda: self._runs.update([labels]))

    def on_usage(self, change: UnitOfWork, model_id: str, usage: Usage) -> None:
        """Count a model call's tokens."""
        channel = channel_of(change.core.scope or "")
        self._tokens[channel, "prompt"] += usage.prompt_tokens
        self._tokens[channel, "completion"] += usage.completion_tokens

    async def render(self) -> bytes:
        """Every metric, in Prometheus's text format."""
        from prometheus_client import generate_latest

        database = self._storage.database
        self._depths = [(name, about, await count(database)) for name, about, count in _DEPTHS]
        return generate_latest(self)

    def collect(self) -> "Iterator[Metric]":
        """What the Prometheus client asks of a collector."""
        from prometheus_client import core

        channels = self._channels.values()
        errors = {(one.name, kind): n for one in channels for kind, n in one.errors.items()}
        for name, about, label, counts in (
            ("turns", "Runs that have ended", "outcome", self._runs),
            ("tokens", "Tokens that models have reported", "kind", self._tokens),
            ("errors", "Failures in talking to a platform", "kind", errors),
        ):
            counter = core.CounterMetricFamily(f"gateway_{name}", about, labels=["channel", label])
            for labels, count in counts.items():
                counter.add_metric(labels, count)
            yield counter
        yield from self._seconds.collect()
        for name, about, depth in self._depths:
            yield core.GaugeMetricFamily(f"gateway_{name}", about, depth)

    @cached_property
    def _seconds(self) -> "Histogram":
        from prometheus_client import Histogram

        about = "Time from taking a run to its end or its next card"
        return Histogram(
            "gateway_turn_seconds", about, ["channel"], registry=None, buckets=_BUCKETS
        )
