"""The gateway's answers to the web chat's questions about anything beyond its own threads."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from typing import Any

from channels.web.console import RunQuery
from gateway.app.config.file import Config
from gateway.chat.conversations import store as bindings
from gateway.chat.conversations.handle import ChannelHandle
from gateway.chat.port import COMMANDS, ChannelError, Conversation, Description
from gateway.operations import conversations, report
from gateway.operations.folders import Folders
from gateway.operations.forgetting import Forgetter
from gateway.operations.timeline import timeline
from gateway.storage import Storage
from gateway.team.activity import store
from gateway.tools.tool import Tool

_CARDS = 500
_RUNS = 50
_LOOK_UPS, _LOOK_UP_SECONDS = 3, 2  # for one request, which a page repeats every few seconds


class GatewayConsole:
    """The web chat's `Console`. The functions give what the gateway has, once it is built."""

    def __init__(
        self,
        storage: Storage,
        folders: Folders,
        config: Config,
        commands: Callable[[], Collection[str]],
        tools: Callable[[], Mapping[str, Tool]],
        channels: Callable[[], Mapping[str, ChannelHandle]],
    ) -> None:
        self._storage, self._folders = storage, folders
        self._commands, self._tools, self._channels = commands, tools, channels
        self._described: dict[str, Description] = {}  # the conversations in which a card waits
        self._timezone = config.budget.timezone
        self.largest_attachment = config.limits.attachment_bytes

    def commands(self) -> dict[str, str]:
        """Those that work in the web chat."""
        working = self._commands()
        return {name: about for name, about in COMMANDS.items() if name in working}

    async def waiting(self) -> list[dict[str, Any]]:
        """The cards that wait, on every platform."""
        cards = await conversations.waiting_cards(self._storage.database, _CARDS)
        keys = dict.fromkeys(card.conversation for card in cards)
        self._described = {key: it for key, it in self._described.items() if key in keys}
        new = [key for key in keys if key not in self._described]
        await asyncio.gather(*map(self._describe, new[:_LOOK_UPS]))
        places = (self._described.get(card.conversation, Description("")) for card in cards)
        return [
            asdict(card) | {"chat": place.name, "url": place.url}
            for card, place in zip(cards, places, strict=True)
        ]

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
        plain = await asyncio.to_thread(lambda: [*map(asdict, steps)])  # there may be thousands
        return report.request_json(run) | {"steps": plain}

    async def _describe(self, key: str) -> None:
        """Ask once, so that a platform that is in trouble is not asked at every poll."""
        self._described[key] = Description("")
        if not (binding := await bindings.find(self._storage.database, key)):
            return
        channel = self._channels().get(binding.conversation.channel)
        if channel and not channel.is_open:
            self._described.pop(key, None)
        elif channel and channel.descriptions:
            with suppress(ChannelError, TimeoutError):
                async with asyncio.timeout(_LOOK_UP_SECONDS):
                    self._described[key] = await channel.descriptions.describe(binding.conversation)

    def _start(self, query: RunQuery) -> datetime:
        return report.start_of_last(query.days, self._timezone)
