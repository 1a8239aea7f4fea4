"""Carries all that is stored of a room over to the new id that its platform has given it."""

from dataclasses import replace

from gateway.chat import address
from gateway.chat.approvals import store as cards
from gateway.chat.conversations import store as conversations
from gateway.chat.conversations.places import Places
from gateway.chat.inbound import background
from gateway.chat.outbox import store as posts
from gateway.chat.outbox.store import Outbox
from gateway.chat.port import Conversation
from gateway.storage import Storage

SIGNAL = "places"


class RoomMoves:
    """Each table's owner moves its own rows, all in one transaction."""

    def __init__(self, storage: Storage, places: Places, outbox: Outbox) -> None:
        self._storage, self._places, self._outbox = storage, places, outbox

    async def move(self, channel: str, room: str, to: str) -> None:
        """The room's conversations carry on under the id `to`."""
        place = address.on_channel(channel, room)
        async with self._storage.database.transaction() as tx:
            self._places.record_move(tx, place, to)
            keys = {known.id for known in await conversations.in_room(tx, channel, room)}
            keys |= await posts.conversations_in(tx, place)
            keys |= await background.conversations_in(tx, place)
            for old in (Conversation(*address.split(key)) for key in keys):
                new = replace(old, room=to)
                for move in (conversations.move, posts.move, cards.move, background.move):
                    move(tx, old, new)
                self._outbox.wake(tx, new.key)
            self._storage.cluster.signal(tx, SIGNAL, room)
