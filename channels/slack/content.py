"""All that a person can read or click in a Slack message, as plain text. No I/O."""

import re
from collections.abc import Callable, Iterator
from typing import Any

Json = dict[str, Any]

_CONTROL = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
_UNLABELLED = re.compile(r"<(@|#|!subteam\^)([A-Z0-9]+)\|?>")
_INLINE = ("rich_text_section", "rich_text_preformatted", "rich_text_quote")
# The fields of blocks, elements and attachments that hold words or more of them, in reading order.
_SHOWN = (
    *("pretext", "title", "rich_text_title", "subtitle", "label", "text", "body", "description"),
    *("details", "output", "fields", "elements", "element", "blocks", "child_blocks", "tasks"),
    *("sources", "accessory", "hero_image", "actions", "placeholder", "options", "option_groups"),
    *("subtext", "footer"),
)


def parts(raw: Json) -> Iterator[str]:
    """The pieces of a message, in Slack's markup. Alerts often have only blocks or attachments."""
    yield (text := raw.get("text") or "")
    for block in raw.get("blocks") or []:
        words = _words(block)
        # A person's `text` repeats their rich text. An app's may be only a notification.
        repeated = text and (not raw.get("bot_id") or _letters(words) == _letters(text))
        if not (repeated and block.get("type") == "rich_text"):
            yield words
    for item in raw.get("attachments") or []:
        is_preview = "from_url" in item or "original_url" in item or item.get("is_app_unfurl")
        if not (is_preview or is_shared(item)):  # a page's preview is not the sender's words
            yield _attachment(item) or item.get("fallback", "")


def is_shared(item: Json) -> bool:
    """Whether an attachment is a forwarded message, or the preview of a link to one."""
    return bool(item.get("is_share") or item.get("is_msg_unfurl"))


def readable(markup: str, known_name: Callable[[str], str]) -> str:
    """`markup` as it was typed. A mention whose name is not at hand shows its id."""

    def control(match: re.Match[str]) -> str:
        target, label = match[1], match[2] or ""
        sign, name = target[0], target[1:]
        if sign == "@":
            return f"@{label or known_name(name) or name}"
        if sign == "#":
            return f"#{label or name}"
        if sign == "!":
            return label or f"@{name.removeprefix('subteam^')}"
        # Slack links a bare `setup.py` or mail address by itself, with what was typed as label.
        if label in (target, target.partition(":")[2].removeprefix("//")):
            return label or match[0]
        return f"{label} ({target})" if label else target

    text = _CONTROL.sub(control, markup)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def unnamed(markup: str, text: str) -> tuple[str, ...]:
    """The mentions in `markup` that its readable `text` shows by id."""
    found = (("#" if sign == "#" else "@") + id for sign, id in _UNLABELLED.findall(markup))
    return tuple(mention for mention in dict.fromkeys(found) if mention in text)


def _attachment(item: Json) -> str:
    author = _link(item.get("author_link"), item.get("author_name", ""))
    picture = item.get("image_url") and f"[picture: {_link(item['image_url'])}]"
    return _words([author, item, picture])


def _words(node: Any) -> str:
    match node:
        case str():
            return node
        case list():
            return "\n".join(filter(None, map(_words, node)))
        case {"type": "table" | "data_table", "rows": rows}:
            return _words([node.get("caption"), *(" | ".join(map(_words, row)) for row in rows)])
        case {"type": kind, "elements": elements} if kind in _INLINE:
            return "".join(map(_words, elements))
        case {"type": "button" | "workflow_button"}:
            return f"[button: {_link(node.get('url'), _words(node.get('text')))}]"
        case {"type": "image"}:
            url = node.get("image_url") or node.get("slack_file", {}).get("url")
            return _words([node.get("title"), f"[picture: {_link(url, node.get('alt_text', ''))}]"])
        case {"type": "user", "user_id": id}:
            return f"<@{id}>"
        case {"type": "channel", "channel_id": id}:
            return f"<#{id}>"
        case {"type": "usergroup", "usergroup_id": id}:
            return f"<!subteam^{id}>"
        case {"type": "broadcast", "range": audience}:
            return f"@{audience}"
        case {"type": "emoji", "name": name}:
            return f":{name}:"
        case {"type": "date"}:
            return str(node.get("fallback") or node["timestamp"])
        case {"title": str(title), "value": str(value)}:  # a field of an attachment
            return f"{title}: {value}" if title else value
        case {"title_link": url} | {"title_url": url} if url:
            linked = {"title": _link(url, _words(node.get("title")))}
            return _words([(node | linked).get(key) for key in _SHOWN])
        case {"url": url}:  # a link, a source or an entry of a menu
            return _link(url, _words(node.get("text")))
        case dict():
            return _words([node.get(key) for key in _SHOWN]) or str(node.get("value") or "")
    return ""


def _link(url: str | None, label: str = "") -> str:
    """Written out, since a label may hold the characters that end Slack's link markup."""
    return f"{label} ({url})" if label and url and label != url else label or url or ""


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text))
