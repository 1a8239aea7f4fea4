"""Finds a person's rights in a place, from the access lists, pairing and the platform."""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import replace

from pydantic import TypeAdapter

from gateway.chat import address, rules
from gateway.chat.conversations import pairing
from gateway.chat.conversations.handle import ChannelHandle
from gateway.chat.conversations.places import Places
from gateway.chat.policy import Place, Who
from gateway.chat.port import Conversation, Person, Unavailable
from gateway.chat.rules import Speaker
from gateway.chat.settings import ChatSettings
from gateway.storage import Storage

_REMEMBERED, _CALLED = 20, 3  # approvers: kept in memory, and offered to a card
_LOOK_UP_SECONDS = 10  # includes waiting for the channel to open, just after a start


class Access:
    """Gathers the facts about a person that `rules` decides on."""

    def __init__(
        self,
        settings: ChatSettings,
        places: Places,
        channels: Mapping[str, ChannelHandle],
        storage: Storage,
    ) -> None:
        self._places, self._channels, self._storage = places, channels, storage
        self._general = Place.model_validate(
            {"allowed_users": settings.allowed_users, "approvers": settings.approvers}
        )
        accounts = TypeAdapter(dict[str, tuple[Who, ...]]).validate_python(settings.people)
        self._people = {id: name for name, ids in accounts.items() for id in ids}
        self._listed_places = list(settings.places)
        self._entries = [
            entry
            for place in (self._general, *settings.places.values())
            for entry in (*(place.allowed_users or ()), *(place.approvers or ()))
        ]
        self._crowds = {entry for entry in self._entries if not rules.is_one_person(entry)}
        self._seen: dict[str, Person] = {}  # approvers by id, the one who last spoke at the end

    async def listed_people(self, channel: str, limit: int) -> list[str]:
        """The ids of the people on a channel who are named in an access list, or are paired."""
        paired = await pairing.people_from(self._storage.database, channel, limit)
        return _ids_on(channel, filter(rules.is_one_person, [*self._entries, *paired]))[:limit]

    def listed_rooms(self, channel: str) -> list[Conversation]:
        """The rooms of a channel that have settings of their own."""
        return [Conversation(channel, room) for room in _ids_on(channel, self._listed_places)]

    def human(self, id: str) -> str:
        """The same string for each of one person's accounts."""
        return self._people.get(id, id)

    async def speaker(self, channel: str, person: Person, place: str) -> Speaker:
        """The rights of the author of a message or click that has just arrived."""
        directory = self._channels[channel].directory
        if directory and person.id and not person.is_bot:
            person = await directory.identify(person, self._groups(channel))
        speaker = await self._rights(channel, person, place)
        if speaker.may_approve:
            self._seen.pop(speaker.id, None)
            self._seen = dict([*self._seen.items(), (speaker.id, person)][-_REMEMBERED:])
        return speaker

    async def approvers(self, channel: str, place: str, other_than: str) -> list[Person]:
        """A few of a place's approvers on a channel, those who have spoken lately first.

        A group's members are known only once they have spoken.
        """
        named = rules.access_lists(self._general, self._places[place])[1]
        paired = await pairing.approvers(self._storage.database, _REMEMBERED)
        names = dict.fromkeys(filter(rules.is_one_person, named), "") | paired
        found = []
        for id in _ids_on(channel, [*reversed(self._seen), *names]):
            entry = address.on_channel(channel, id)
            person = self._seen.get(entry) or Person(id, names.get(entry, ""))
            is_other = self.human(entry) != self.human(other_than)
            if is_other and (await self._rights(channel, person, place)).may_approve:
                found.append(person)
            if len(found) == _CALLED:
                break
        return found

    async def past_speaker(self, channel: str, person: Person, place: str) -> Speaker:
        """Like `speaker`, but does not ask the platform about someone who is surely a stranger."""
        speaker = await self._rights(channel, person, place)
        if speaker.may_talk or self._groups(channel):
            return await self.speaker(channel, person, place)
        return speaker

    async def standing(self, person: Person, where: Conversation, place: str = "") -> Speaker:
        """The rights that someone who spoke in `where` has now, there or in another `place`.

        `person.groups` count only on a channel that has no way to look them up.

        Raises:
            ChannelError: the platform cannot say at present.
        """
        name, place = where.channel, place or where.place
        by_name = await self._rights(name, replace(person, groups=(), outsider=True), place)
        has_crowds = any(address.channel_of(entry) == name for entry in self._crowds)
        if not has_crowds or (by_name.may_talk and by_name.may_approve):
            return replace(by_name, person=person)
        if not (channel := self._channels.get(name)):
            raise Unavailable(f"{name} is off")
        try:
            async with asyncio.timeout(_LOOK_UP_SECONDS):
                await channel.opened.wait()
                if not channel.members:
                    return await self.speaker(name, person, place)
                person = await channel.members.look_up(person, where, self._groups(name))
        except TimeoutError:
            raise Unavailable(f"{name} does not answer") from None
        return await self._rights(name, person, place)

    def _groups(self, channel: str) -> list[str]:
        """The groups that the settings name on a channel, by that channel's ids."""
        return sorted(_ids_on(channel, filter(rules.is_group, self._crowds)))

    async def _rights(self, channel: str, person: Person, place: str) -> Speaker:
        local = self._places[place]
        speaker = rules.listed(channel, person, self._general, local)
        if person.is_bot or (speaker.may_talk and speaker.may_approve):
            return speaker
        member = await pairing.member(self._storage.database, speaker.id)
        return rules.paired(speaker, local, as_approver=member.approver) if member else speaker


def _ids_on(channel: str, addresses: Iterable[str]) -> list[str]:
    ours = (one for one in dict.fromkeys(addresses) if address.channel_of(one) == channel)
    return list(map(address.id_of, ours))
