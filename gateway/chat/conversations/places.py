"""The settings that hold in each room, also after the platform has given the room a new id."""

from collections.abc import Mapping
from dataclasses import replace

from gateway.chat import address
from gateway.chat.policy import Approvals, Place
from gateway.chat.port import Conversation
from gateway.storage import Database, Transaction, meta

_UNLISTED = Place()
_MOVED = "moved:"  # starts a key of `meta`, whose value is the room's new id


class Places:
    """Looks a place's settings up under its present id or its former one."""

    def __init__(self, places: Mapping[str, Place], approvals: Approvals) -> None:
        self._places, self._approvals = places, approvals
        self._moved: dict[str, str] = {}  # a place, and its room's new id
        self._aliases: dict[str, str] = {}  # a place, and its other name

    def __getitem__(self, place: str) -> Place:
        places = self._places
        return places.get(place) or places.get(self._aliases.get(place, "")) or _UNLISTED

    def ids(self, place: str) -> tuple[str, ...]:
        """The place's id, and its other one if its room has moved."""
        return (place, self._aliases[place]) if place in self._aliases else (place,)

    def approvals(self, place: str) -> Approvals:
        """The general approval policy, with the place's own laid over it."""
        return self._approvals.overridden_by(self[place].approvals)

    def current(self, conversation: Conversation) -> Conversation:
        """The conversation under the id that its room has now."""
        room = self._moved.get(conversation.place)
        return replace(conversation, room=room) if room else conversation

    async def load(self, database: Database) -> None:
        """Read which rooms have moved."""
        for place, room in (await meta.with_prefix(database, _MOVED)).items():
            self._remember(place, room)

    def record_move(self, tx: Transaction, place: str, room: str) -> None:
        """Store that the place's room has a new id."""
        meta.put(tx, f"{_MOVED}{place}", room)
        tx.after_commit(lambda: self._remember(place, room))

    def _remember(self, place: str, room: str) -> None:
        new = address.on_channel(address.channel_of(place), room)
        self._moved[place] = room
        self._aliases |= {place: new, new: place}
