"""Slack's payloads as the port's `Incoming`. No I/O."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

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
_CONTROL = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
_OPENING_MENTION = re.compile(r"\s*<(?:@|!subteam\^)")
_TYPED_SLASH = re.compile(rf"^{SLASH_COMMAND}(?:\s+/?|$)")
_WORDS = ("pretext", "title", "text", "value", "fields", "elements", "rows", "blocks", "footer")


@dataclass(frozen=True, slots=True)
class Identity:
    user: str
    bot: str
    team: str
    name: str = ""


def conversation(room: str, thread: str = "") -> Conversation:
    # Only some payloads give the channel's type, and every one must give the same answer.
    return Conversation("slack", room, thread, direct=room.startswith("D"))


class Reader:
    def __init__(self, me: Identity, known_name: Callable[[str], str]) -> None:
        """`known_name` gives a person's name if it is at hand: a mention holds only the id."""
        self.me, self._known_name = me, known_name
        self._mention = re.compile(rf"<@{re.escape(me.user)}(?:\|[^<>]*)?>[:,]? ?")

    def incoming(self, payload: Json, now: float) -> Incoming | None:
        """None for anything that the gateway has no use for."""
        match payload:
            case {"event": {"type": "app_mention", "edited": _}}:
                return None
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
        return self.me.user == message.get("user") or self.me.bot == message.get("bot_id")

    def message(self, room: str, raw: Json) -> Message | None:
        """An event or an entry of the history, unless it is ours or Slack's own notice."""
        if raw.get("subtype") not in _SPOKEN or self.is_ours(raw):
            return None
        ts, typed = raw["ts"], raw.get("text") or ""
        top_level = raw.get("thread_ts", ts) == ts
        where = conversation(room, "" if top_level else raw["thread_ts"])
        if opens_thread := top_level and not where.direct:
            where = conversation(room, ts)
        author = _author(raw)
        mentioned = bool(self._mention.search(typed))
        to_others = bool(_OPENING_MENTION.match(typed)) and not self._mention.match(typed.lstrip())
        under_ours = raw.get("parent_user_id") == self.me.user

        files = raw.get("files") or []
        attachments = tuple(_attachment(file) for file in files if _can_fetch(file))
        lines = [self._readable(self._mention.sub("", part)).strip() for part in _parts(raw)]
        lines += [_out_of_reach(file) for file in files if not _can_fetch(file)]
        text = "\n".join(dict.fromkeys(filter(None, lines)))
        if slash := _TYPED_SLASH.match(text):  # threads run no slash commands, yet people try
            text = "/" + (text[slash.end() :] or "help")
        quoted = self._shared(where, raw)
        if not (text or attachments or mentioned):
            text = "[a shared message]" if quoted else "[a message with no text]"
        return Message(
            where,
            MessageId(ts),
            author,
            text,
            float(ts),
            attachments,
            to_bot=mentioned or (under_ours and not to_others),
            to_others=to_others,
            opens_thread=opens_thread,
            quoted=quoted,
            space=self.me.team,
        )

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

    def _shared(self, where: Conversation, raw: Json) -> Message | None:
        """A forwarded message keeps its own author: its words are not the sender's."""
        for item in raw.get("attachments") or []:
            if _is_shared(item) and item.get("author_id") != self.me.user:
                author = Person(item.get("author_id", ""), item.get("author_name", ""))
                ts = str(item.get("ts") or raw["ts"])
                text = self._readable(item.get("text") or item.get("fallback") or "")
                return Message(where, MessageId(ts), author, text, float(ts), space=self.me.team)
        return None

    def _readable(self, text: str) -> str:
        text = _CONTROL.sub(self._control, text)
        return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")

    def _control(self, match: re.Match[str]) -> str:
        target, label = match[1], match[2] or ""
        sign, name = target[0], target[1:]
        if sign == "@":
            return f"@{label or self._known_name(name) or name}"
        if sign == "#":
            return f"#{label or name}"
        if sign == "!":
            return label or f"@{name.removeprefix('subteam^')}"
        # Slack links a bare `setup.py` or mail address by itself, with what was typed as label.
        if label in (target, target.partition(":")[2].removeprefix("//")):
            return label or match[0]
        return f"{label} ({target})" if label else target


def _author(raw: Json) -> Person:
    if raw.get("bot_id") or raw.get("subtype") == "bot_message" or raw["user"] == "USLACKBOT":
        name = raw.get("username") or (raw.get("bot_profile") or {}).get("name", "")
        return Person(raw.get("user") or raw.get("bot_id", ""), name, is_bot=True)
    return Person(raw["user"], display_name(raw.get("user_profile") or {}))


def display_name(profile: Json) -> str:
    return str(profile.get("display_name") or profile.get("real_name") or "")


def _clicker(payload: Json) -> Person:
    user = payload["user"]
    return Person(user["id"], user.get("name") or user.get("username", ""))


def _parts(raw: Json) -> Iterator[str]:
    """Everything a message says. Alerts often keep their words in blocks or attachments."""
    yield (text := raw.get("text") or "")
    for block in raw.get("blocks") or []:
        if not (text and block.get("type") == "rich_text"):  # which `text` repeats
            yield _words(block)
    for item in raw.get("attachments") or []:
        is_preview = "from_url" in item or "original_url" in item or item.get("is_app_unfurl")
        if not (is_preview or _is_shared(item)):
            yield _words(item) or item.get("fallback", "")


def _words(node: Any) -> str:
    match node:
        case str():
            return node
        case list():
            return "\n".join(filter(None, map(_words, node)))
        case {"type": "actions" | "button"}:
            return ""
        case {"type": "table", "rows": rows}:
            return "\n".join(" | ".join(map(_words, row)) for row in rows)
        case {"type": "rich_text_section" | "rich_text_preformatted" | "rich_text_quote"}:
            return "".join(map(_words, node["elements"]))
        case {"type": "link", "url": url}:
            return f"<{url}|{node.get('text', '')}>"
        case {"type": "user", "user_id": user}:
            return f"<@{user}>"
        case dict():
            return _words([node.get(key) for key in _WORDS])
    return ""


def _is_shared(item: Json) -> bool:
    return bool(item.get("is_share") or item.get("is_msg_unfurl"))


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
