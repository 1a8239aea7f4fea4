"""Telegram's updates as the port's `Incoming`. No I/O."""

import re
from dataclasses import dataclass, replace
from typing import Any

from channels.telegram import content
from gateway.chat.markdown import utf16
from gateway.chat.port import (
    Click,
    Conversation,
    Message,
    MessageId,
    Person,
    resembles_command,
)

Json = dict[str, Any]

# Clients cut a long paste at a break somewhere short of 4,096, and mark none of the parts.
_NEARLY_FULL, _FULL = 3000, 4096
_COMMAND = re.compile(r"(/\w+)(?:@(\w+))?(?=\s|$)")
_OPENING_MENTION = re.compile(r"@(\w+)")


@dataclass(frozen=True, slots=True)
class Move:
    """A group became a supergroup."""

    room: str
    to: str


def message_id(message: Json) -> MessageId:
    """The id includes the chat, since a group that becomes a supergroup counts anew."""
    return MessageId(f"{message['chat']['id']}/{message['message_id']}")


def locate(message: MessageId) -> Json:
    """The Bot API's parameters for an id that `message_id` made."""
    chat, _, number = message.partition("/")
    return {"chat_id": int(chat), "message_id": int(number)}


class Reader:
    """Reads updates as the bot that `getMe` described."""

    def __init__(self, me: Json) -> None:
        self._id: int = me["id"]
        self._username: str = me["username"].lower()
        self._mention = re.compile(rf"(?<![\w/])@{re.escape(self._username)}\b[,:]? ?", re.I)

    def read(self, update: Json) -> Message | Click | Move | None:
        """None for what the gateway has no use for, such as a join."""
        if query := update.get("callback_query"):
            if "message" not in query or "data" not in query:
                return None
            where, post = _conversation(query["message"]), message_id(query["message"])
            return Click(where, query["id"], _author(query), query["data"], message=post)
        if not (raw := update.get("message") or update.get("edited_message")) or self._is_mine(raw):
            return None
        if "migrate_to_chat_id" in raw:
            return Move(str(raw["chat"]["id"]), str(raw["migrate_to_chat_id"]))
        if "migrate_from_chat_id" in raw:
            return Move(str(raw["migrate_from_chat_id"]), str(raw["chat"]["id"]))
        if not (message := self._message(raw, _conversation(raw))):
            return None
        if "edited_message" in update:
            if not self._words(raw)[1] or message.forwarded:
                return None
            message = replace(
                message, edited=True, sent_at=float(raw.get("edit_date", raw["date"]))
            )
        if "external_reply" in raw:
            message = replace(message, quoted=_from_elsewhere(message, raw))
        parent = raw.get("reply_to_message")
        return self._reply(message, raw, parent) if parent else message

    def _is_mine(self, raw: Json) -> bool:
        return bool(raw.get("from", {}).get("id") == self._id)

    def _message(self, raw: Json, where: Conversation) -> Message | None:
        text, to_bot = self._words(raw)
        text = "\n".join(filter(None, (text, *content.extras(raw))))
        attachments = content.attachments(raw)
        if not (text or to_bot or attachments):
            return None  # a service message
        size = utf16(raw.get("text", ""))
        if _NEARLY_FULL <= size < _FULL and len(text[-1000:].split()) > 1:
            text += "\n"  # a client cuts a paste at a break, which Telegram then trims
        to_others = False
        if origin := raw.get("forward_origin"):
            # Somebody else's words: they call nobody, and a forwarded /approve is no command.
            text, to_bot = f"[forwarded from {_origin(origin)}]\n{text}".rstrip(), False
        elif command := _COMMAND.match(text):
            to_others = (command[2] or self._username).lower() != self._username
            if not to_others:
                # A client sends /start by itself when a person first opens the chat.
                text = "/help" if command[1] == "/start" else command[1] + text[command.end() :]
                to_bot = to_bot or bool(command[2]) or resembles_command(command[1][1:])
        else:
            to_others = self._opens_with_another(raw)
        return Message(
            where,
            # The id includes the time: a new bot counts from 1 again in the same private chat.
            MessageId(f"{message_id(raw)}/{raw['date']}"),
            _author(raw),
            text,
            float(raw["date"]),
            attachments,
            to_bot=to_bot,
            to_others=to_others and not where.direct,
            album=raw.get("media_group_id", ""),
            may_continue=size >= _NEARLY_FULL,
            own=self._is_mine(raw),
            forwarded=bool(origin),
            # A client sends the comment on a forward first, as text that replies to nothing.
            may_introduce="text" in raw and not (origin or _replies(raw)),
        )

    def _reply(self, message: Message, raw: Json, parent: Json) -> Message:
        if not _replies(raw):
            return message
        quoted = self._message(parent, message.conversation)
        if quoted and (selection := raw.get("quote")):
            quoted = replace(quoted, text=selection["text"])
        if self._is_mine(parent):
            # To answer the bot with `@ben, look` is to talk to Ben.
            return replace(message, quoted=quoted, to_bot=message.to_bot or not message.to_others)
        another = bool(
            quoted and quoted.author != message.author and not message.conversation.direct
        )
        return replace(message, quoted=quoted, to_others=message.to_others or another)

    def _words(self, raw: Json) -> tuple[str, bool]:
        """The text without the bot's mention, and whether it had one outside code."""
        pieces, mentions = [], 0
        for piece, entity in content.pieces(raw):
            if entity is None:
                piece, found = self._mention.subn("", piece)
                mentions += found
            elif entity.get("user", {}).get("id") == self._id:
                piece, mentions = "", mentions + 1
            else:
                piece = content.as_typed(piece, entity)
            pieces.append(piece)
        return "".join(pieces).strip(), mentions > 0

    def _opens_with_another(self, raw: Json) -> bool:
        if named := _OPENING_MENTION.match(raw.get("text") or raw.get("caption") or ""):
            in_code = any(
                e["offset"] == 0 and e["type"] in content.MARKUP for e in content.entities(raw)
            )
            return named[1].lower() != self._username and not in_code
        return any(
            entity["offset"] == 0 and "user" in entity and entity["user"]["id"] != self._id
            for entity in content.entities(raw)
        )


def _conversation(raw: Json) -> Conversation:
    # Outside a topic, `message_thread_id` is the root of a reply chain and cannot be sent back.
    topic = str(raw["message_thread_id"]) if raw.get("is_topic_message") else ""
    return Conversation("telegram", str(raw["chat"]["id"]), topic, raw["chat"]["type"] == "private")


def _author(raw: Json) -> Person:
    if chat := raw.get("sender_chat"):
        # `from` is then a stand-in that all anonymous admins, or all channels, share.
        return Person("", _name(chat), is_bot=raw.get("is_automatic_forward", False))
    user = raw["from"]
    return Person(str(user["id"]), _name(user), is_bot=user.get("is_bot", False))


def _name(who: Json) -> str:
    return who.get("title") or f"{who.get('first_name', '')} {who.get('last_name', '')}".strip()


def _origin(origin: Json) -> str:
    who = origin.get("sender_user") or origin.get("sender_chat") or origin.get("chat") or {}
    return _name(who) or str(origin.get("sender_user_name", "someone"))


def _replies(raw: Json) -> bool:
    """Every message in a topic "replies" to the service message that opened the topic."""
    return "reply_to_message" in raw and "forum_topic_created" not in raw["reply_to_message"]


def _from_elsewhere(reply: Message, raw: Json) -> Message | None:
    """What `reply` shows of a message in another chat or topic. That keeps its own author."""
    other = raw["external_reply"]
    origin, files = other["origin"], content.attachments(other)
    user = origin.get("sender_user")
    author = _author({"from": user}) if user else Person("", _origin(origin))
    text = "\n".join(filter(None, (raw.get("quote", {}).get("text"), *content.extras(other))))
    if not (text or files):
        return None
    return Message(reply.conversation, reply.id, author, text, origin["date"], files)
