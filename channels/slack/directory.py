"""Names, user groups and who is a full member, all of which Slack's events leave out."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from channels.slack.api import Api
from channels.slack.inbound import Json, display_name
from gateway.chat.port import ChannelError, Person, RateLimited, Rejected

log = logging.getLogger(__name__)

T = TypeVar("T")

# In seconds:
LIFE = 60.0  # how long an answer is used, and so how long a lost membership still counts
_FAILURE_LIFE = 5.0
_PATIENCE = 1.0  # an event waits for the answer, and must be acknowledged within 3 s

_CACHE_SIZE = 2000
_NOT_FULL_MEMBER = ("is_restricted", "is_ultra_restricted", "is_stranger", "deleted")


@dataclass(frozen=True, slots=True)
class _Profile:
    """The defaults describe someone whom Slack does not vouch for."""

    name: str = ""
    outsider: bool = True
    is_bot: bool = False


class People:
    """Looks people up in the bot's workspace, whose id `team` holds once the bot has logged in."""

    def __init__(self, api: Api) -> None:
        self.team = ""
        self._api = api
        self._profiles = _Cache(self._profile)
        self._groups = _Cache(self._group)

    def known_name(self, person: str) -> str:
        """The person's name if it is cached. No I/O."""
        return (self._profiles.peek(person) or _Profile()).name

    async def identify(self, person: Person, groups: Sequence[str]) -> Person:
        """Answer from the cache, or with what Slack says within a second."""
        if person.is_bot:
            return person
        # Every look-up starts before any is awaited.
        profile = self._profiles.get(person.id)
        listings = {group: self._groups.get(group) for group in _user_groups(groups)}
        members = {group: await listing.answer() for group, listing in listings.items()}
        return _described(person, await profile.answer(), members)

    async def look_up(self, person: Person, groups: Sequence[str]) -> Person:
        """Ask Slack now, and raise a `ChannelError` if it does not answer."""
        members = {group: await self._group(group) for group in _user_groups(groups)}
        return _described(person, await self._profile(person.id), members)

    async def name_of(self, mention: str) -> str:
        """`@U123`, `@S123` or `#C123` with its name, or unchanged if Slack gives none."""
        sign, id = mention[0], mention[1:]
        if sign == "#":
            name = (
                (await self._ask("conversations.info", channel=id)).get("channel", {}).get("name")
            )
        elif id.startswith("S"):
            groups = (await self._ask("usergroups.list")).get("usergroups", ())
            name = next((group.get("handle") for group in groups if group["id"] == id), None)
        else:
            name = (await self._profiles.get(id).answer() or _Profile()).name
        return sign + (name or id)

    async def _profile(self, person: str) -> _Profile:
        user = (await self._ask("users.info", user=person)).get("user") or {}
        name = display_name(user.get("profile") or {}) or str(user.get("name", ""))
        # In an Enterprise organisation, `team_id` is only one of a person's workspaces.
        teams = (user.get("team_id"), *(user.get("enterprise_user") or {}).get("teams", ()))
        outsider = self.team not in teams or any(map(user.get, _NOT_FULL_MEMBER))
        return _Profile(name, outsider, bool(user.get("is_bot")))

    async def _group(self, group: str) -> frozenset[str]:
        answer = await self._ask("usergroups.users.list", usergroup=group.partition(":")[2])
        return frozenset(answer.get("users") or ())

    async def _ask(self, method: str, **arguments: str) -> Json:
        """Empty for a final refusal, such as an unknown id or a missing scope."""
        try:
            return await self._api.call(method, **arguments)
        except Rejected as error:
            log.warning("Could not look up %s: %s", " ".join(arguments.values()), error)
            return {}


def _user_groups(groups: Sequence[str]) -> list[str]:
    return [group for group in groups if group.startswith("group:")]


def _described(
    person: Person, profile: _Profile | None, members: Mapping[str, frozenset[str] | None]
) -> Person:
    """None stands for an answer that did not come, and grants nothing."""
    known = profile or _Profile()
    return replace(
        person,
        name=known.name or person.name,
        groups=tuple(group for group, ids in members.items() if person.id in (ids or ())),
        is_bot=known.is_bot,
        outsider=known.outsider,
        unverified=profile is None or None in members.values(),
    )


class _LookUp(Generic[T]):
    """One question to Slack, shared by all who need its answer."""

    def __init__(self, key: str, fetch: Callable[[str], Awaitable[T]]) -> None:
        self.value: T | None = None
        self.expires = time.monotonic() + LIFE
        self._deadline = time.monotonic() + _PATIENCE
        self._task = asyncio.create_task(self._load(key, fetch))

    async def answer(self) -> T | None:
        """None if Slack failed or is slow. A slow answer still serves later callers."""
        if not self._task.done():
            await asyncio.wait([self._task], timeout=self._deadline - time.monotonic())
        return self.value

    async def _load(self, key: str, fetch: Callable[[str], Awaitable[T]]) -> None:
        try:
            self.value = await fetch(key)
        except ChannelError as error:
            log.warning("Could not look up slack:%s: %s", key, error)
            wait = error.retry_after if isinstance(error, RateLimited) else _FAILURE_LIFE
            self.expires = time.monotonic() + wait


class _Cache(Generic[T]):
    """The latest look-up of each key. An expired answer is never used in place of a failed one."""

    def __init__(self, fetch: Callable[[str], Awaitable[T]]) -> None:
        self._fetch = fetch
        self._entries: dict[str, _LookUp[T]] = {}  # the least recently used first

    def peek(self, key: str) -> T | None:
        return self._entries[key].value if key in self._entries else None

    def get(self, key: str) -> _LookUp[T]:
        entry = self._entries.pop(key, None)
        if entry is None or entry.expires <= time.monotonic():
            entry = _LookUp(key, self._fetch)
        self._entries[key] = entry
        if len(self._entries) > _CACHE_SIZE:
            del self._entries[next(iter(self._entries))]
        return entry
