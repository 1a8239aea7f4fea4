"""All that a person can read, open or click in a Telegram message. No I/O."""

from collections.abc import Iterator
from typing import Any

from gateway.chat.port import Attachment

Json = dict[str, Any]

MARKUP = ("code", "pre", "text_link", "text_mention")  # the entities that carry meaning
_FILES = {  # the name and type of a file that comes without them
    "photo": ("photo.jpg", "image/jpeg"),
    "voice": ("voice.ogg", "audio/ogg"),
    "voice_note": ("voice.ogg", "audio/ogg"),
    "audio": ("audio.mp3", "audio/mpeg"),
    "video": ("video.mp4", "video/mp4"),
    "video_note": ("video.mp4", "video/mp4"),
    "document": ("file", ""),
    "animation": ("animation.mp4", "video/mp4"),
}
_DESCRIBED = {  # kinds of message without text, and the fields that put each into words
    "sticker": ("emoji",),
    "poll": ("question",),
    "venue": ("title", "address"),
    "location": ("latitude", "longitude"),
    "contact": ("first_name", "last_name", "phone_number"),
    "dice": ("emoji", "value"),
    "checklist": ("title",),
    "game": ("title", "description"),
    "invoice": ("title", "description"),
    "story": (),
    "paid_media": (),
}


def entities(raw: Json) -> list[Json]:
    """The entities of the message's text, or else of its caption."""
    return raw.get("entities") or raw.get("caption_entities") or []


def pieces(raw: Json) -> list[tuple[str, Json | None]]:
    """The message's words in order, cut around `MARKUP`. Offsets count UTF-16 units."""
    text = raw.get("text") or raw.get("caption") or _rich_text(raw.get("rich_message"))
    units, at = text.encode("utf-16-le"), 0
    found: list[tuple[bytes, Json | None]] = []
    for entity in entities(raw):
        start = 2 * entity["offset"]
        if entity["type"] in MARKUP and start >= at:
            end = start + 2 * entity["length"]
            found += [(units[at:start], None), (units[start:end], entity)]
            at = end
    found.append((units[at:], None))
    return [(piece.decode("utf-16-le", "replace"), entity) for piece, entity in found]


def as_typed(text: str, entity: Json) -> str:
    """Put back the backticks or the link that a client has turned into an entity."""
    match entity["type"]:
        case "code":
            return f"`{text}`"
        case "pre":
            return f"```{entity.get('language', '')}\n{text}\n```"
        case "text_link":
            return f"[{text}]({entity['url']})"
    return f"@{text.removeprefix('@')}"


def extras(raw: Json) -> list[str]:
    """Lines for what a message shows beside words and files, such as a poll or buttons."""
    lines = []
    if kind := next((kind for kind in _DESCRIBED if kind in raw), None):
        item = raw[kind]
        details = " ".join(str(item[field]) for field in _DESCRIBED[kind] if field in item)
        lines.append(f"[{kind}: {details}]" if details else f"[{kind}]")
        lines += [f"- {entry['text']}" for entry in item.get("options") or item.get("tasks") or ()]
    rows = raw.get("reply_markup", {}).get("inline_keyboard", ())
    return lines + [_button(button) for row in rows for button in row]


def attachments(raw: Json) -> tuple[Attachment, ...]:
    """The message's own file, and those in the blocks of a rich message."""
    return tuple(filter(None, map(_file, (raw, *_blocks(raw.get("rich_message", {}))))))


def _file(holder: Json) -> Attachment | None:
    for kind, (name, media_type) in _FILES.items():
        if file := holder.get(kind):
            file = file[-1] if kind == "photo" else file  # its sizes, the largest last
            name, media_type = file.get("file_name", name), file.get("mime_type", media_type)
            size, voice = file.get("file_size", 0), kind.startswith("voice")
            return Attachment(file["file_id"], name, media_type, size, voice)
    return None


def _blocks(node: Json) -> Iterator[Json]:
    for block in (*node.get("blocks", ()), *node.get("items", ())):
        yield block
        yield from _blocks(block)


def _button(button: Json) -> str:
    opens = button.get("web_app") or button.get("login_url") or button
    target = opens.get("url") or button.get("copy_text", {}).get("text")
    label = _rich_text(button.get("text"))
    return f"[button: {label} ({target})]" if target else f"[button: {label}]"


def _rich_text(node: Any) -> str:
    """The words of a rich message: a line for each block."""
    match node:
        case str():
            return node
        case list():
            return "".join(map(_rich_text, node))
        case {"url": url, "text": label}:
            return f"[{_rich_text(label)}]({url})"
        case {"button": button}:
            return _button(button)
        case {"expression": words} | {"alternative_text": words}:
            return str(words)
        case dict():
            lines = [
                *(_rich_text(node.get(key)) for key in ("summary", "text")),
                *map(_rich_text, (*node.get("blocks", ()), *node.get("items", ()))),
                *(" | ".join(map(_rich_text, row)) for row in node.get("cells", ())),
                *map(_button, node.get("buttons", ())),
                *(_rich_text(node.get(key)) for key in ("caption", "credit")),
            ]
            return " ".join(filter(None, (node.get("label"), "\n".join(filter(None, lines)))))
    return ""
