"""Tells the gateway's agent the date, and what its commands will find."""

from collections.abc import Sequence
from datetime import UTC, datetime

from gateway.controller.core.extension import Extension
from gateway.controller.core.lease import RunLease


class Situation(Extension):
    """The repository and its set-up add lines of their own."""

    async def situation(self, lease: RunLease) -> Sequence[str]:
        """The date has no time of day, because the model is sent these lines at each change."""
        return f"Today is {datetime.now(UTC):%A, %Y-%m-%d} (UTC).", lease.core.workspace.facts()
