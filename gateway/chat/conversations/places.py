"""The rules that hold in each room, also after the platform has given the room a new id."""

from dataclasses import replace

from gateway.chat.config import ChannelsConfig
from gateway.chat.policy import Approvals, Place
from gateway.chat.port import Conversation
from gateway.controller.engine import Defaults
from gateway.controller.modes import Mode, Modes
from gateway.storage import Database, Transaction

_NOWHERE = Place()
_IN_ROOM = """
    SELECT key FROM conversations WHERE key LIKE ?
    UNION SELECT conversation FROM posts WHERE conversation LIKE ?
    UNION SELECT conversation FROM asides WHERE conversation LIKE ?"""


def place_of(scope: str | None) -> str:
    """A chat session's scope is its conversation's key, which starts with the place."""
    return (scope or "").rpartition(":")[0]


def conversation_at(where: str) -> Conversation:
    """From a setting such as `telegram:-100123` or `telegram:-100123:45`."""
    channel, room, *thread = where.split(":", 2)
    return Conversation(channel, room, "".join(thread))


class Places:
    def __init__(self, config: ChannelsConfig, modes: Modes) -> None:
        self._config, self._modes = config, modes
        self._moved: dict[str, str] = {}  # a place, and its room's new id
        self._aliases: dict[str, str] = {}  # a place, and its other name
        for place in config.places.values():
            if place.mode is not None:
                modes[place.mode]

    def __getitem__(self, place: str) -> Place:
        places = self._config.places
        return places.get(place) or places.get(self._aliases.get(place, "")) or _NOWHERE

    def approvals(self, place: str) -> Approvals:
        return self._config.approvals.overridden_by(self[place].approvals)

    def defaults(self, scope: str | None) -> Defaults:
        place = place_of(scope)
        plans = self.approvals(place).plan_every_request and self._planning(place)
        return Defaults(plans or self[place].mode, self[place].model)

    def plans_every_request(self, place: str) -> bool:
        approvals = self.approvals(place)
        starts_with_a_plan = bool(self._mode(place).transitions_to)
        return approvals.plan_every_request or (approvals.strict and starts_with_a_plan)

    def current(self, conversation: Conversation) -> Conversation:
        room = self._moved.get(conversation.place)
        return replace(conversation, room=room) if room else conversation

    async def load(self, database: Database) -> None:
        for row in await database.fetch("SELECT key, value FROM meta WHERE key LIKE ?", "moved:%"):
            self._remember(row["key"].removeprefix("moved:"), row["value"])

    async def move(self, tx: Transaction, channel: str, room: str, to: str) -> list[Conversation]:
        """Carry a room's conversations over to its new id. Returns them as they are now."""
        sql = "INSERT INTO meta (key, value) VALUES (?, ?) ON CONFLICT DO NOTHING"
        tx.execute(sql, f"moved:{channel}:{room}", to)
        tx.after_commit(lambda: self._remember(f"{channel}:{room}", to))
        moved = []
        for row in await tx.fetch(_IN_ROOM, *[f"{channel}:{room}:%"] * 3):
            moved.append(new := Conversation(channel, to, row["key"].rpartition(":")[2]))
            sql = "DELETE FROM conversations WHERE key = ? AND EXISTS "
            tx.execute(f"{sql}(SELECT 1 FROM conversations WHERE key = ?)", new.key, row["key"])
            sql = "UPDATE conversations SET key = ?, room = ?, last_message = NULL WHERE key = ?"
            tx.execute(sql, new.key, to, row["key"])
            # Message ids belong to the old room, so what is still open is posted anew.
            sql = "UPDATE posts SET conversation = ?, shown = '{}', due = 1 WHERE conversation = ?"
            tx.execute(sql, new.key, row["key"])
            for table in ("cards", "asides"):
                sql = f"UPDATE {table} SET conversation = ? WHERE conversation = ?"
                tx.execute(sql, new.key, row["key"])
            sql = "UPDATE cards SET copy = ?, copy_place = ? WHERE copy = ?"
            tx.execute(sql, new.key, new.place, row["key"])
        return moved

    def _mode(self, place: str) -> Mode:
        return self._modes.get(self[place].mode) or self._modes.default

    def _planning(self, place: str) -> str:
        """The mode whose plans lead to the place's own. Asking for plans must add no tools."""
        own, modes = self._mode(place), self._modes
        if own.transitions_to:
            return own.id
        leads = {mode.id: modes[mode.transitions_to] for mode in modes.all if mode.transitions_to}
        exact = [id for id, to in leads.items() if to is own]
        return next(iter(exact or [id for id, to in leads.items() if to.is_within(own)]), own.id)

    def _remember(self, place: str, to: str) -> None:
        new = f"{place.partition(':')[0]}:{to}"
        self._moved[place] = to
        self._aliases |= {place: new, new: place}
