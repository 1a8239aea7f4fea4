"""Discord's payloads as the port's `Incoming`. No I/O."""

import re
import time
from collections import ChainMap
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from channels.discord import content
from gateway.chat.port import Attachment, Click, Command, Conversation, Message, MessageId, Person

Json = dict[str, Any]

_EPOCH_MS = 1_420_070_400_000
_DIRECT, _THREADS, _WITH_THREADS = (1, 3), (10, 11, 12), (0, 5)  # channel types
_PRIVATE_THREAD = 12
_REPLY = 19
_WRITTEN = (0, _REPLY, 20, 23)  # message types: plain, a reply, and bots' answers to commands
_COMMAND, _PRESS, SUBMISSION = 2, 3, 5  # interaction types
_VOICE = 1 << 13
_MENTION = re.compile(r"<@[!&]?(\d+)>( ?)")
_MESSAGE_LINK = re.compile(r"https://(?:\w+\.)?discord(?:app)?\.com/channels/(?:\d+|@me)/(\d+/\d+)")
_COMMENT_SECONDS = 3  # a client sends a forward, then the comment on it
_FRESH_EDIT_SECONDS = 600


@dataclass(frozen=True, slots=True)
class Place:
    """What a message does not say about the channel that it is in."""

    conversation: Conversation
    space: str
    has_threads: bool
    name: str
    private: bool  # a thread that only its members can see


@dataclass(slots=True)
class Bot:
    """The bot, and the roles of its servers."""

    id: str
    roles: set[str] = field(default_factory=set)  # the bot's managed roles, which bear its name
    role_names: dict[str, str] = field(default_factory=dict)  # of every role, by id

    def goes_by(self, mentioned: str) -> bool:
        """Whether a mention of that id calls the bot."""
        return mentioned == self.id or mentioned in self.roles


def time_of(snowflake: str) -> float:
    """The Unix time at which an id was made."""
    return ((int(snowflake) >> 22) + _EPOCH_MS) / 1000


def snowflake_before(unix_time: float) -> str:
    """An id that sorts just before all that were made from that time on."""
    return str(max(((int(unix_time * 1000) - _EPOCH_MS) << 22) - 1, 0))


def place(channel: Json, space: str = "") -> Place:
    """Where a channel object is. `space` is its server, if the object does not say."""
    kind = channel["type"]
    if kind in _THREADS:
        conversation = Conversation("discord", channel["parent_id"], channel["id"])
    else:
        conversation = Conversation("discord", channel["id"], direct=kind in _DIRECT)
    space, name = channel.get("guild_id") or space, channel.get("name") or ""
    return Place(conversation, space, kind in _WITH_THREADS, name, kind == _PRIVATE_THREAD)


def is_written(payload: Json) -> bool:
    """False for joins, pins and Discord's other notices."""
    return payload["type"] in _WRITTEN


def is_reported(payload: Json, bot: Bot) -> bool:
    """Whether somebody other than the bot wrote it."""
    return is_written(payload) and payload["author"]["id"] != bot.id


def edit_time(payload: Json, bot: Bot) -> float | None:
    """When an updated message was edited, if that was just now and it mentions the bot.

    A pin or a new preview is an update too, and Discord never says what the text was before.
    """
    if not (payload.get("edited_timestamp") and _calls(payload.get("content", ""), bot)):
        return None
    at = datetime.fromisoformat(payload["edited_timestamp"]).timestamp()
    return at if time.time() - at < _FRESH_EDIT_SECONDS else None


def commented_on(forward: Json | None, comment: Message, at: Place, bot: Bot) -> Message:
    """`comment` with the message before it, if that is a forward which it belongs to.

    Elsewhere the two are in one conversation. In a channel, each would open a thread of its own.
    """
    if not (forward and comment.opens_thread and content.forwarded(forward)):
        return comment
    copy = replace(message(forward, at, bot), author=comment.author)
    same_person = forward["author"]["id"] == comment.author.id
    together = same_person and 0 <= comment.sent_at - copy.sent_at < _COMMENT_SECONDS
    return replace(comment, shared=(copy,)) if together else comment


def message(payload: Json, at: Place, bot: Bot) -> Message:
    """A live or a stored message."""
    parent = payload.get("referenced_message")
    parent = parent if parent and is_written(parent) else None
    own_parent = parent if parent and parent["author"]["id"] == bot.id else None
    conversation, opens_thread = at.conversation, False
    if at.has_threads:
        thread = _replied_to(own_parent)
        opens_thread = not thread
        conversation = Conversation("discord", conversation.room, thread or payload["id"])

    author = person(payload["author"], payload.get("member"))
    if parent and parent["author"]["id"] == author.id:
        parent = parent | {"member": payload.get("member")}
    quoted = message(parent, at, bot) if parent else None
    opening = _MENTION.match(payload["content"].strip())
    calls_another = bool(opening and not bot.goes_by(opening[1]))
    text = _text(payload, bot)
    links = _MESSAGE_LINK.findall(text)
    if payload["type"] == _REPLY and "referenced_message" not in payload:  # it is null if deleted
        links.append("{channel_id}/{message_id}".format_map(payload["message_reference"]))
    return Message(
        conversation=conversation,
        id=MessageId(payload["id"]),
        author=author,
        text=text,
        sent_at=time_of(payload["id"]),
        attachments=attachments(payload),
        # To answer the bot with `@ben, look` is to talk to Ben.
        to_bot=_calls(payload["content"], bot) or bool(own_parent and not calls_another),
        to_others=calls_another
        or bool(quoted and not quoted.author.is_bot and quoted.author.id != author.id),
        opens_thread=opens_thread,
        quoted=quoted,
        space=at.space,
        links=tuple(dict.fromkeys(links)),
        unnamed=content.unnamed(text),
        own=author.id == bot.id,
        forwarded=bool(content.forwarded(payload)),
    )


def interaction(payload: Json, at: Place) -> Command | Click | None:
    """A slash command, a press or a submitted modal. None for any other kind."""
    member, kind = payload.get("member"), payload["type"]
    author = person(member["user"] if member else payload["user"], member)
    conversation, data = at.conversation, payload["data"]
    if kind == _COMMAND:
        text = " ".join(str(option.get("value", "")) for option in data.get("options") or ())
        sent_at = time_of(payload["id"])
        return Command(conversation, payload["id"], author, data["name"], text, sent_at, at.space)
    if kind not in (_PRESS, SUBMISSION):
        return None
    if at.has_threads:
        thread = _replied_to(payload.get("message"))
        conversation = Conversation("discord", conversation.room, thread)
    typed = "\n".join(_values(data)) if kind == SUBMISSION else None
    post = post_id(conversation, payload["message"]) if "message" in payload else None
    return Click(conversation, payload["id"], author, data["custom_id"], typed, post)


def post_id(to: Conversation, stored: Json) -> MessageId:
    """The id of a post outside its conversation's own channel says where it is."""
    at_home = stored["channel_id"] == (to.thread or to.room)
    return MessageId(stored["id"] if at_home else f"{stored['channel_id']}/{stored['id']}")


def attachments(payload: Json) -> tuple[Attachment, ...]:
    """A `ref` is the file's link, with the message that can renew it as the fragment."""
    return tuple(
        Attachment(
            ref=f"{file['url']}#{payload['channel_id']}/{payload['id']}",
            name=file["filename"],
            media_type=(file.get("content_type") or "").partition(";")[0],
            size=file.get("size", 0),
            voice=bool(part.get("flags", 0) & _VOICE),
        )
        for part in (payload, *content.forwarded(payload))
        for file in part.get("attachments") or ()
    )


def _replied_to(own: Json | None) -> str:
    """Where no thread could be made, our posts reply to the conversation's first message."""
    return str(((own or {}).get("message_reference") or {}).get("message_id", ""))


def person(user: Json, member: Json | None) -> Person:
    """A user, with the nickname and roles of their `member` object if there is one."""
    roles = tuple(f"role:{role}" for role in (member or {}).get("roles", ()))
    return Person(user["id"], _name(user, member), roles, bool(user.get("bot")))


def _name(user: Json, member: Json | None) -> str:
    return str((member or {}).get("nick") or user.get("global_name") or user["username"])


def _calls(text: str, bot: Bot) -> bool:
    return any(bot.goes_by(mention[1]) for mention in _MENTION.finditer(text))


def _text(payload: Json, bot: Bot) -> str:
    """The message's words without the bot's mention, and with the names that are at hand."""
    users = (
        u for part in (payload, *content.forwarded(payload)) for u in part.get("mentions") or ()
    )
    names = ChainMap(
        {user["id"]: _name(user, user.get("member")) for user in users}, bot.role_names
    )
    text = _MENTION.sub(
        lambda found: "" if bot.goes_by(found[1]) else found[0], content.markup(payload)
    )
    return content.readable(text, names).strip()


def _values(form: Json) -> list[str]:
    return [part["value"] for part in content.nested(form) if isinstance(part.get("value"), str)]
