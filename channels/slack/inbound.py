"""Slack's payloads as the port's `Incoming`. No I/O."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from channels.slack import content
from channels.slack.manifest import SLASH_COMMAND
from gateway.chat.port import (
    Attachment,
    Click,
    Command,
    Conversation,
    Incoming,
    Message,
    MessageId,
    Person,
)

Json = dict[str, Any]

FIELD = "text"  # the block and action id of a form's one input
MALFORMED = (LookupError, TypeError, ValueError, AttributeError)  # what an odd payload raises

_SPOKEN = (None, "file_share", "thread_broadcast", "me_message", "bot_message")
_PERMALINK = re.compile(r"/archives/([A-Z0-9]+)/p(\d+)(\d{6})(?:\?\S*?thread_ts=(\d+\.\d+))?")
_OPENING_MENTION = re.compile(r"\s*<(?:@|!subteam\^)")
_TYPED_SLASH = re.compile(rf"^{SLASH_COMMAND}(?:\s+/?|$)")


@dataclass(frozen=True, slots=True)
class Identity:
    """The bot: its ids as a user and as a bot, its workspace and its name."""

    user: str
    bot: str
    team: str
    name: str = ""


class Link(NamedTuple):
    """A link to a message, and the message that holds the link."""

    room: str
    ts: str
    thread: str
    posted_ts: str
    posted_thread: str


def conversation(room: str, thread: str = "") -> Conversation:
    """A direct chat is told by its id, because only some payloads give the channel's type."""
    return Conversation("slack", room, thread, direct=room.startswith("D"))


class Reader:
    """Reads payloads as the bot `me`."""

    def __init__(self, me: Identity, known_name: Callable[[str], str]) -> None:
        """`known_name` gives a person's name if it is at hand: a mention holds only the id."""
        self.me, self._known_name = me, known_name
        self._mention = re.compile(rf"<@{re.escape(me.user)}(?:\|[^<>]*)?>[:,]? ?")

    def incoming(self, payload: Json, now: float) -> Incoming | None:
        """None for anything that the gateway has no use for."""
        match payload:
            case {"event": {"type": "app_mention", "edited": _}}:
                return None  # `message_changed` comes too, and says what the text was before
            case {"event": {"subtype": "message_changed", "channel": room} as event}:
                return self._edit(room, event)
            case {"event": {"type": "message" | "app_mention", "channel": room} as event}:
                return self.message(room, event)
            case {"event": {"type": "agent_session_stopped", "event_ts": at} as event}:
                where = conversation(event["channel"], event["thread_ts"])
                return Command(
                    where, at, Person(event["user"]), "stop", "", float(at), self.me.team
                )
            case {"command": _}:
                return self._command(payload, now)
            case {"type": "block_actions", "actions": [{"type": "button"} as button, *_]}:
                place = payload["container"]
                thread = place.get("thread_ts") or payload.get("message", {}).get("thread_ts", "")
                # A post in the room itself gains a `thread_ts` once someone replies to it.
                thread = "" if thread == place["message_ts"] else thread
                where = conversation(place["channel_id"], thread)
                data, post = button["action_id"], MessageId(place["message_ts"])
                return Click(where, payload["trigger_id"], _clicker(payload), data, message=post)
            case {"type": "view_submission", "view": view}:
                room, thread, data = json.loads(view["private_metadata"])
                text = view["state"]["values"][FIELD][FIELD].get("value") or ""
                where = conversation(room, thread)
                return Click(where, payload["trigger_id"], _clicker(payload), data, text)
        return None

    def is_ours(self, message: Json) -> bool:
        """Whether the bot wrote it."""
        return self.me.user == message.get("user") or self.me.bot == message.get("bot_id")

    def message(self, room: str, raw: Json, *, own_too: bool = False) -> Message | None:
        """An event or an entry of the history. None for Slack's notices, and for our own posts."""
        if raw.get("subtype") not in _SPOKEN or (self.is_ours(raw) and not own_too):
            return None
        ts, typed = raw["ts"], raw.get("text") or ""
        top_level = raw.get("thread_ts", ts) == ts
        where = conversation(room, "" if top_level else raw["thread_ts"])
        if opens_thread := top_level and not where.direct:
            where = conversation(room, ts)
        mentioned = bool(self._mention.search(typed))
        to_others = bool(_OPENING_MENTION.match(typed)) and not self._mention.match(typed.lstrip())
        under_ours = raw.get("parent_user_id") == self.me.user

        message = self._content(where, raw, _author(raw))
        items = filter(content.is_shared, raw.get("attachments") or [])
        shared = tuple(self._shared(where, {"ts": ts} | item) for item in items)
        text = message.text
        if slash := _TYPED_SLASH.match(text):  # threads run no slash commands, yet people try
            text = "/" + (text[slash.end() :] or "help")
        if not (text or message.attachments or mentioned):
            text = "[a shared message]" if shared else "[a message with no text]"
        links = (
            " ".join(Link(linked, f"{whole}.{fraction}", thread, ts, raw.get("thread_ts", "")))
            for linked, whole, fraction, thread in _PERMALINK.findall(text)
            if all(one.id != f"{whole}.{fraction}" for one in shared)
        )
        return replace(
            message,
            text=text,
            to_bot=mentioned or (under_ours and not to_others),
            to_others=to_others,
            opens_thread=opens_thread,
            shared=shared,
            links=tuple(dict.fromkeys(links)),
        )

    def _content(self, where: Conversation, raw: Json, author: Person) -> Message:
        """What a message shows, apart from whom it is for and what it refers to."""
        parts = [self._mention.sub("", part) for part in content.parts(raw)]
        files = raw.get("files") or []
        lines = [self._readable(part).strip() for part in parts]
        lines += [_out_of_reach(file) for file in files if not _can_fetch(file)]
        text = "\n".join(dict.fromkeys(filter(None, lines)))
        return Message(
            where,
            MessageId(str(raw["ts"])),
            author,
            text,
            float(raw["ts"]),
            tuple(_attachment(file) for file in files if _can_fetch(file)),
            space=self.me.team,
            unnamed=content.unnamed("".join(parts), text),
            own=self.is_ours(raw),
        )

    def _edit(self, room: str, event: Json) -> Message | None:
        """The edited message, if the edit added the bot's mention."""
        now, before = event["message"], event.get("previous_message") or {}
        had, has = (self._mention.search(one.get("text") or "") for one in (before, now))
        # Slack also reports a new preview or reply as a change. Only an edit has `edited`.
        if has and not had and "edited" in now and (message := self.message(room, now)):
            return replace(message, edited=True, sent_at=float(event["ts"]))
        return None

    def _command(self, payload: Json, now: float) -> Command:
        name, *rest = self._readable(payload.get("text", "")).split(maxsplit=1) or ["help"]
        return Command(
            conversation(payload["channel_id"]),
            payload["trigger_id"],
            Person(payload["user_id"], payload.get("user_name", "")),
            name.removeprefix("/").lower(),
            "".join(rest).strip(),
            now,
            self.me.team,
        )

    def _shared(self, where: Conversation, item: Json) -> Message:
        """A forwarded or previewed message keeps its own author: its words are not the sender's."""
        id = item.get("author_id", "")
        is_app = (
            id.startswith("B") or "bot_id" in item or "/services/" in item.get("author_link", "")
        )
        originals = [one["message"] for one in item.get("message_blocks") or ()]
        raw = item | {
            "user": id,
            "bot_id": item.get("bot_id", id) if is_app else None,
            "blocks": [block for one in (item, *originals) for block in one.get("blocks") or ()],
        }
        message = self._content(where, raw, Person(id, item.get("author_name", ""), is_bot=is_app))
        return replace(message, text=message.text or self._readable(item.get("fallback", "")))

    def _readable(self, markup: str) -> str:
        return content.readable(markup, self._known_name)


def _author(raw: Json) -> Person:
    if raw.get("bot_id") or raw.get("subtype") == "bot_message" or raw["user"] == "USLACKBOT":
        name = raw.get("username") or (raw.get("bot_profile") or {}).get("name", "")
        return Person(raw.get("user") or raw.get("bot_id", ""), name, is_bot=True)
    return Person(raw["user"], display_name(raw.get("user_profile") or {}))


def display_name(profile: Json) -> str:
    """The name that Slack shows for a profile."""
    return str(profile.get("display_name") or profile.get("real_name") or "")


def _clicker(payload: Json) -> Person:
    user = payload["user"]
    return Person(user["id"], user.get("name") or user.get("username", ""))


def _can_fetch(file: Json) -> bool:
    return not file.get("is_external") and file.get("mode") not in ("tombstone", "hidden_by_limit")


def _out_of_reach(file: Json) -> str:
    return f"[a file that Slack does not hold: {file.get('name') or file['id']}]"


def _attachment(file: Json) -> Attachment:
    # In a channel shared with another company, an event gives only the file's id.
    return Attachment(
        file.get("url_private") or file["id"],
        file.get("name") or file["id"],
        file.get("mimetype", ""),
        file.get("size", 0),
        voice=file.get("subtype") == "slack_audio",
    )
