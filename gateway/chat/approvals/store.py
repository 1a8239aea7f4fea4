"""The table `cards`: how a button, a short code or a place finds the calls that wait."""

from dataclasses import astuple, dataclass, fields

from gateway.chat import address
from gateway.chat.approvals import cards
from gateway.chat.conversations import store as conversations
from gateway.chat.outbox import store as posts
from gateway.chat.port import Conversation
from gateway.storage import Database, Transaction
from gateway.storage.timers import Timers

REMIND, EXPIRE = "remind", "expire"  # kinds of timer, whose key is a card's id


@dataclass(frozen=True)
class Waiting:
    """A row of `cards`."""

    id: str
    call_id: str
    conversation: str
    copy: str | None  # the conversation that shows a copy
    copy_place: str | None
    resource_id: str
    scope: str | None
    thread_id: str
    kind: str
    summary: str
    asked_by: str
    since: float

    @property
    def code(self) -> str:
        """What people type to name the card."""
        return self.id[: cards.CODE_LENGTH]

    @property
    def place(self) -> str:
        """The place whose rules decide the card."""
        return address.place_of(self.conversation)

    @property
    def shown_in(self) -> list[str]:
        """The keys of the conversations that show it."""
        return [self.conversation, self.copy] if self.copy else [self.conversation]


async def find(database: Database, card_id: str) -> Waiting | None:
    """The card, if it still waits."""
    row = await database.fetch_one("SELECT * FROM cards WHERE id = ?", card_id)
    return Waiting(**row) if row else None


async def in_room(database: Database, where: Conversation) -> list[Waiting]:
    """The cards of all the room's conversations, and those that are copied to it."""
    test = f"WHERE copy_place = ? OR conversation IN ({conversations.KEYS_IN_ROOM}) ORDER BY since"
    return await _select(database, test, where.place, where.channel, where.room)


async def in_conversation(database: Database | Transaction, key: str) -> list[Waiting]:
    """The conversation's own cards."""
    return await _select(database, "WHERE conversation = ?", key)


async def everywhere(database: Database | Transaction, limit: int = 2**31 - 1) -> list[Waiting]:
    """The cards that have waited longest."""
    return await _select(database, "ORDER BY since LIMIT ?", limit)


async def count(database: Database) -> int:
    """How many cards wait."""
    return int((await database.fetch("SELECT count(*) AS count FROM cards"))[0]["count"])


def add(tx: Transaction, card: Waiting) -> None:
    """Store a new card."""
    names = [field.name for field in fields(card)]
    sql = f"INSERT INTO cards ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
    tx.execute(sql, *astuple(card))


def remove(tx: Transaction, card_id: str) -> None:
    """The card no longer waits, so its timers go too."""
    tx.execute("DELETE FROM cards WHERE id = ?", card_id)
    for kind in (REMIND, EXPIRE):
        Timers().cancel(tx, kind, card_id)


def forget(tx: Transaction, card: Waiting) -> None:
    """Remove the card with its timers and its notices."""
    remove(tx, card.id)
    for conversation in card.shown_in:
        posts.forget_notice(tx, conversation, cards.key_of(card.id))


def move(tx: Transaction, old: Conversation, new: Conversation) -> None:
    """Follow a conversation to its room's new id."""
    tx.execute("UPDATE cards SET conversation = ? WHERE conversation = ?", new.key, old.key)
    sql = "UPDATE cards SET copy = ?, copy_place = ? WHERE copy = ?"
    tx.execute(sql, new.key, new.place, old.key)


async def _select(database: Database | Transaction, rest: str, *values: object) -> list[Waiting]:
    return [Waiting(**row) for row in await database.fetch(f"SELECT * FROM cards {rest}", *values)]
