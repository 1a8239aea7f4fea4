"""Discord's payloads as the port's `Incoming`. No I/O."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gateway.chat.port import Attachment, Click, Command, Conversation, Message, MessageId, Person

Json = dict[str, Any]

_EPOCH_MS = 1_420_070_400_000
_DIRECT, _THREADS, _WITH_THREADS = (1, 3), (10, 11, 12), (0, 5)  # channel types
_WRITTEN = (0, 19, 20, 23)  # message types: plain, a reply, and bots' answers to commands
_COMMAND, _PRESS, _SUBMISSION = 2, 3, 5  # interaction types
_VOICE = 1 << 13
_MENTION = re.compile(r"<@[!&]?(\d+)>( ?)")
_EMOJI = re.compile(r"<a?(:\w+:)\d+>")


@dataclass(frozen=True, slots=True)
class Place:
    """What a message does not say about the channel that it is in."""

    conversation: Conversation
    space: str
    has_threads: bool


@dataclass(slots=True)
class Bot:
    id: str
    roles: set[str] = field(default_factory=set)  # its managed ones, which bear its name

    def goes_by(self, mentioned: str) -> bool:
        return mentioned == self.id or mentioned in self.roles


def time_of(snowflake: str) -> float:
    return ((int(snowflake) >> 22) + _EPOCH_MS) / 1000


def snowflake_before(unix_time: float) -> str:
    return str(max(((int(unix_time * 1000) - _EPOCH_MS) << 22) - 1, 0))


def place(channel: Json, space: str = "") -> Place:
    kind = channel["type"]
    if kind in _THREADS:
        conversation = Conversation("discord", channel["parent_id"], channel["id"])
    else:
        conversation = Conversation("discord", channel["id"], direct=kind in _DIRECT)
    return Place(conversation, channel.get("guild_id") or space, kind in _WITH_THREADS)


def is_written(payload: Json) -> bool:
    """False for joins, pins and Discord's other notices."""
    return payload["type"] in _WRITTEN


def is_reported(payload: Json, bot: Bot) -> bool:
    return is_written(payload) and payload["author"]["id"] != bot.id


def message(payload: Json, at: Place, bot: Bot) -> Message:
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
    quoted = message(parent, at, bot) if parent and not own_parent else None
    content = payload["content"].strip()
    opening = _MENTION.match(content)
    calls_another = bool(opening and not bot.goes_by(opening[1]))
    calls_bot = any(bot.goes_by(mention[1]) for mention in _MENTION.finditer(content))
    return Message(
        conversation=conversation,
        id=MessageId(payload["id"]),
        author=author,
        text=_text(payload, bot),
        sent_at=time_of(payload["id"]),
        attachments=attachments(payload),
        # To answer the bot with `@ben, look` is to talk to Ben.
        to_bot=calls_bot or bool(own_parent and not calls_another),
        to_others=calls_another
        or bool(quoted and not quoted.author.is_bot and quoted.author.id != author.id),
        opens_thread=opens_thread,
        quoted=quoted,
        space=at.space,
    )


def interaction(payload: Json, at: Place) -> Command | Click | None:
    member, kind = payload.get("member"), payload["type"]
    author = person(member["user"] if member else payload["user"], member)
    conversation, data = at.conversation, payload["data"]
    if kind == _COMMAND:
        text = " ".join(str(option.get("value", "")) for option in data.get("options") or ())
        sent_at = time_of(payload["id"])
        return Command(conversation, payload["id"], author, data["name"], text, sent_at, at.space)
    if kind not in (_PRESS, _SUBMISSION):
        return None
    if at.has_threads:
        thread = _replied_to(payload.get("message"))
        conversation = Conversation("discord", conversation.room, thread)
    typed = "\n".join(_within(data, "value")) if kind == _SUBMISSION else None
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
        for part in (payload, *_forwarded(payload))
        for file in part.get("attachments") or ()
    )


def _replied_to(own: Json | None) -> str:
    """Where no thread could be made, each of our posts replies to the message that began it all."""
    return str(((own or {}).get("message_reference") or {}).get("message_id", ""))


def _forwarded(payload: Json) -> list[Json]:
    return [snapshot["message"] for snapshot in payload.get("message_snapshots") or ()]


def person(user: Json, member: Json | None) -> Person:
    roles = tuple(f"role:{role}" for role in (member or {}).get("roles", ()))
    return Person(user["id"], _name(user, member), roles, bool(user.get("bot")))


def _name(user: Json, member: Json | None) -> str:
    return str((member or {}).get("nick") or user.get("global_name") or user["username"])


def _text(payload: Json, bot: Bot) -> str:
    names = {user["id"]: _name(user, user.get("member")) for user in payload.get("mentions") or ()}

    def readable(mention: re.Match[str]) -> str:
        if bot.goes_by(mention[1]):
            return ""
        return f"@{names[mention[1]]}{mention[2]}" if mention[1] in names else mention[0]

    if not (payload["author"].get("bot") or payload.get("webhook_id")):
        # A person cannot write an embed. It is a link's preview, and some of those are "rich".
        payload = payload | {"embeds": []}
    text = "\n".join(part for part in _parts(payload) if part)
    return _EMOJI.sub(r"\1", _MENTION.sub(readable, text)).strip()


def _parts(payload: Json) -> Iterator[str]:
    yield payload.get("content", "")
    # Alerts keep their text in embeds or components. Other kinds of embed are link previews.
    for embed in payload.get("embeds") or ():
        if embed.get("type", "rich") == "rich":
            yield from (embed.get("title", ""), embed.get("description", ""))
            yield from (f"{row['name']}: {row['value']}" for row in embed.get("fields") or ())
    yield from _within({"components": payload.get("components")}, "content")
    yield from (f"[sticker: {sticker['name']}]" for sticker in payload.get("sticker_items") or ())
    if poll := payload.get("poll"):
        yield f"[poll: {poll['question'].get('text', '')}]"
    for original in _forwarded(payload):
        yield "[forwarded]"
        yield from _parts(original)


def _within(component: Json, key: str) -> Iterator[str]:
    """Every text under `key` in a tree of components."""
    if isinstance(text := component.get(key), str):
        yield text
    for child in (*(component.get("components") or ()), component.get("component")):
        if child:
            yield from _within(child, key)
