"""Words from allowed people that start no turn. The next turn gets the latest as background."""

import time
from typing import TYPE_CHECKING

from gateway.chat.conversations.access import Speaker
from gateway.chat.conversations.origin import Quote
from gateway.chat.port import Conversation, Message
from gateway.chat.request import receipt
from gateway.masking import storable
from gateway.storage import Transaction

if TYPE_CHECKING:
    from gateway.chat.service import ChatService

MOST = 20
_LONGEST = 4000  # characters of each


def quote(message: Message) -> Quote:
    name = Speaker(message.conversation.channel, message.author).name or "Someone"
    text = message.text if len(message.text) <= _LONGEST else f"{message.text[:_LONGEST]} [cut]"
    files = "".join(f" [file: {attachment.name}]" for attachment in message.attachments)
    return Quote(name=storable(name), text=storable(text + files))


async def keep(hub: "ChatService", message: Message, speaker: Speaker) -> None:
    key = message.conversation.key
    async with hub.database.transaction() as tx:
        await receipt(tx, message)
        sql = "INSERT INTO asides (conversation, person, at, body) VALUES (?, ?, ?, ?)"
        tx.execute(sql, key, speaker.id, time.time(), quote(message).model_dump_json())
        # The first may be the alert that the thread is about, so it stays.
        tx.execute(
            "DELETE FROM asides WHERE conversation = ? "
            "AND id > (SELECT min(id) FROM asides WHERE conversation = ?) "
            "AND id NOT IN (SELECT id FROM asides WHERE conversation = ? ORDER BY id DESC LIMIT ?)",
            *(key, key, key, MOST),
        )


async def take(tx: Transaction, where: Conversation) -> list[Quote]:
    rows = await tx.fetch("DELETE FROM asides WHERE conversation = ? RETURNING id, body", where.key)
    return [Quote.model_validate_json(row["body"]) for row in sorted(rows, key=lambda r: r["id"])]
