"""Who may talk to the agent, and who may approve what it asks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter

from gateway.chat.config import ChannelsConfig
from gateway.chat.conversations import pairing
from gateway.chat.conversations.places import Places
from gateway.chat.policy import Who
from gateway.chat.port import Person
from gateway.storage import Database


@dataclass(frozen=True)
class Speaker:
    """A person, and their standing in one place."""

    channel: str
    person: Person
    may_talk: bool = False
    may_approve: bool = False

    @property
    def id(self) -> str:
        return f"{self.channel}:{self.person.id}"

    @property
    def name(self) -> str:
        return " ".join(self.person.name.split())[:80] or self.person.id


class Access:
    def __init__(self, config: ChannelsConfig, places: Places) -> None:
        self._places = places
        self._allowed = _checked(config.allowed_users)
        self._approvers = None if config.approvers is None else _checked(config.approvers)
        self._people = {id: name for name, ids in config.people.items() for id in _checked(ids)}
        lists = [self._allowed, self._approvers]
        for place in config.places.values():
            lists += [place.allowed_users, place.approvers]
        self._groups = {entry for one in lists for entry in one or () if _is_group(entry)}

    def groups(self, channel: str) -> list[str]:
        """The groups that matter on a channel, as it names them."""
        entries = (entry.partition(":") for entry in self._groups)
        return sorted(group for name, _, group in entries if name == channel)

    def human(self, id: str) -> str:
        """The same for each of one person's accounts."""
        return self._people.get(id, id)

    async def speaker(
        self, database: Database, place: str, channel: str, person: Person
    ) -> Speaker:
        if person.is_bot or not person.id:
            return Speaker(channel, person)
        id, local = f"{channel}:{person.id}", self._places[place]
        groups = person.groups if person.outsider else ("*", *person.groups)
        names = {id, *(f"{channel}:{group}" for group in groups)}
        allowed = self._allowed if local.allowed_users is None else local.allowed_users
        approvers = self._approvers if local.approvers is None else local.approvers
        may_talk = not names.isdisjoint(allowed)
        may_approve = id in allowed if approvers is None else not names.isdisjoint(approvers)
        # Pairing lets a person in wherever no list of the place's own says otherwise.
        undecided = local.allowed_users is None and not (may_talk and may_approve)
        if undecided and (member := await pairing.member(database, id)):
            may_talk = True
            may_approve |= member.approver and local.approvers is None
        return Speaker(channel, person, may_talk, may_approve)


def _checked(entries: Iterable[str]) -> Sequence[str]:
    return TypeAdapter(tuple[Who, ...]).validate_python(entries)


def _is_group(entry: str) -> bool:
    return entry.partition(":")[2].startswith(("group:", "role:"))
