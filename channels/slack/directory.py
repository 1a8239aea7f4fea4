"""Names and user groups, which Slack's events leave out."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Generic, TypeVar

from channels.slack.api import Api
from channels.slack.inbound import MALFORMED, display_name
from gateway.chat.port import ChannelError, Person, RateLimited

log = logging.getLogger(__name__)

T = TypeVar("T")

GROUP_LIFE = 60.0  # how long someone taken out of a group still counts as in it
_NAME_LIFE = 900.0
_FAILURE_LIFE = 5.0
_PATIENCE = 1.0  # an event waits for the answer, and must be acknowledged within 3 s
_MOST = 2000


class People:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._names = _Cache(self._name, "", _NAME_LIFE)
        self._members = _Cache(self._group, frozenset[str](), GROUP_LIFE)

    def known_name(self, person: str) -> str:
        return self._names.peek(person)

    async def identify(self, person: Person, groups: Sequence[str]) -> Person:
        if person.is_bot:
            return person
        wanted = [group for group in groups if group.startswith("group:")]
        # Every look-up starts before any is awaited. Others share them, hence the shields.
        naming = self._names.get(person.id)
        listings = {group: self._members.get(group) for group in wanted}
        name = await asyncio.shield(naming) or person.name
        found = [group for group in wanted if person.id in await asyncio.shield(listings[group])]
        return replace(person, name=name, groups=tuple(found))

    async def _name(self, person: str) -> str:
        user = (await self._api.call("users.info", user=person))["user"]
        return display_name(user.get("profile", {})) or str(user.get("name", ""))

    async def _group(self, group: str) -> frozenset[str]:
        answer = await self._api.call("usergroups.users.list", usergroup=group.partition(":")[2])
        return frozenset(answer["users"])


class _Cache(Generic[T]):
    """One look-up at a time per key. A failure gives `nothing`, never an older answer."""

    def __init__(self, fetch: Callable[[str], Awaitable[T]], nothing: T, life: float) -> None:
        self._fetch, self._nothing, self._life = fetch, nothing, life
        self._entries: dict[str, tuple[float, asyncio.Task[T]]] = {}  # with its expiry

    def peek(self, key: str) -> T:
        _, task = self._entries.get(key, (0, None))
        return task.result() if task and task.done() and not task.cancelled() else self._nothing

    def get(self, key: str) -> asyncio.Task[T]:
        expires, task = self._entries.pop(key, (0, None))
        if task is None or task.cancelled() or expires <= time.monotonic():
            expires, task = time.monotonic() + self._life, asyncio.create_task(self._load(key))
        self._entries[key] = (expires, task)
        if len(self._entries) > _MOST:
            del self._entries[next(iter(self._entries))]
        return task

    async def _load(self, key: str) -> T:
        try:
            async with asyncio.timeout(_PATIENCE):
                return await self._fetch(key)
        except (ChannelError, TimeoutError, *MALFORMED) as error:
            reason = error if isinstance(error, ChannelError) else type(error).__name__
            log.warning("Could not look up slack:%s: %s", key, reason)
            wait = error.retry_after if isinstance(error, RateLimited) else _FAILURE_LIFE
            if key in self._entries:
                self._entries[key] = (time.monotonic() + wait, self._entries[key][1])
            return self._nothing
