"""The gateway's answers to the web chat's questions about anything beyond its own threads."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from channels.web.console import RunQuery
from gateway.app.config.file import Config
from gateway.chat.conversations import store as bindings
from gateway.chat.port import COMMANDS, Conversation
from gateway.operations import conversations, report
from gateway.operations.folders import Folders
from gateway.operations.forgetting import Forgetter
from gateway.operations.timeline import timeline
from gateway.storage import Storage
from gateway.team.activity import store
from gateway.tools.tool import Tool

_CARDS = 500
_RUNS = 50


class GatewayConsole:
    """The web chat's `Console`. `commands` and `tools` give those that there are by now."""

    def __init__(
        self,
        storage: Storage,
        folders: Folders,
        config: Config,
        commands: Callable[[], Collection[str]],
        tools: Callable[[], Mapping[str, Tool]],
    ) -> None:
        self._storage, self._folders, self._commands, self._tools = (
            storage,
            folders,
            commands,
            tools,
        )
        self._timezone = config.budget.timezone
        self.largest_attachment = config.limits.attachment_bytes

    def commands(self) -> dict[str, str]:
        """Those that work in the web chat."""
        working = self._commands()
        return {name: about for name, about in COMMANDS.items() if name in working}

    async def waiting(self) -> list[dict[str, Any]]:
        """The cards that wait, on every platform."""
        return [*map(asdict, await conversations.waiting_cards(self._storage.database, _CARDS))]

    async def forget(self, where: Conversation) -> None:
        """As `gateway forget` does."""
        if binding := await bindings.find(self._storage.database, where.key):
            await Forgetter(self._storage, self._folders).conversation(binding)
            await self._storage.database.scrub()

    async def overview(self, query: RunQuery) -> dict[str, Any]:
        """The report's sums, and the period's first day."""
        start, database = self._start(query), self._storage.database
        summary = await report.summarise(database, start.timestamp(), query.place, self._timezone)
        return summary.to_json() | {"first_day": start.date().isoformat()}

    async def runs(self, query: RunQuery) -> dict[str, Any]:
        """One page of the list."""
        database, since = self._storage.database, self._start(query).timestamp()
        which = store.Filter(
            since=since, place=query.place, outcome=query.outcome, words=query.words
        )
        after = await store.find(database, query.after) if query.after else None
        page = await store.latest(database, which, _RUNS + 1, after)
        return {"runs": [*map(report.request_json, page[:_RUNS])], "more": len(page) > _RUNS}

    async def run(self, id: str) -> dict[str, Any] | None:
        """A run with its steps."""
        if not (run := await store.find(self._storage.database, id)):
            return None
        steps = await timeline(self._storage.database, run, self._tools())
        return report.request_json(run) | {"steps": [*map(asdict, steps)]}

    def _start(self, query: RunQuery) -> datetime:
        today = datetime.now(ZoneInfo(self._timezone))
        return today.replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(query.days - 1)
