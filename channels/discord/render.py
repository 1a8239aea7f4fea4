"""Posts, whispers and forms as Discord's request bodies. No I/O."""

import json
import re
from typing import Any

import aiohttp

from channels.discord import markdown
from gateway.chat.port import Button, Form, Post, Upload

Json = dict[str, Any]

EPHEMERAL = 1 << 6
_NO_PREVIEWS = 1 << 2  # else Discord fetches every link that a model writes
_ROW, _BUTTON, _INPUT, _LABEL = 1, 2, 4, 18
_STYLES = {"primary": 1, "": 2, "danger": 4}


def message(post: Post) -> Json:
    """The body of a new message or an edit. An edit does not inherit `allowed_mentions`."""
    content = (markdown.plain_content if post.plain else markdown.content)(post.text)
    notified = [post.notify.id] if post.notify and post.notify.id.isdecimal() else []
    rows = [post.buttons[start : start + 5] for start in range(0, len(post.buttons), 5)]
    return {
        # On a line of its own: a heading or a fence counts only at the start of one.
        "content": "".join(f"<@{person}>\n" for person in notified) + content,
        "components": [{"type": _ROW, "components": [_button(b) for b in row]} for row in rows],
        "allowed_mentions": {"parse": [], "users": notified},
        "flags": _NO_PREVIEWS,
    }


def shows(stored: Json, body: Json) -> bool:
    """Whether a message that Discord holds looks like `body`."""

    def look(payload: Json) -> tuple[str, list[str]]:
        rows = payload.get("components") or ()
        buttons = [button.get("custom_id") for row in rows for button in row.get("components", ())]
        # Discord strips some invisible characters, and does not say which.
        return "".join(filter(str.isprintable, "".join(payload["content"].split()))), buttons

    return look(stored) == look(body)


def once(key: str) -> Json:
    """The fields that make Discord drop a second post with the same key."""
    return {"nonce": key, "enforce_nonce": True}


def reply_to(message_id: str) -> Json:
    """The fields that make a post a reply, even to a message that is gone."""
    return {"message_reference": {"message_id": message_id, "fail_if_not_exists": False}}


def multipart(body: Json, file: Upload) -> aiohttp.FormData:
    """The form that posts `body` with a file."""
    name = re.sub(r"[^\w.-]+", "_", file.name) or "file"  # it goes into a header unquoted
    form = aiohttp.FormData(quote_fields=False)
    form.add_field(
        "payload_json", json.dumps(body | {"attachments": [{"id": "0", "filename": name}]})
    )
    # Discord tells a file's type by the ending of its name.
    form.add_field("files[0]", file.data, filename=name, content_type="application/octet-stream")
    return form


def thread(title: str) -> Json:
    """The body that creates a thread, with its name cut to 100 UTF-16 units."""
    units = " ".join(title.split()).encode("utf-16-le", "ignore")[: 2 * 100]
    return {"name": units.decode("utf-16-le", "ignore") or "Chat"}


def whisper(text: str) -> Json:
    """An interaction's response that only its sender sees."""
    return {
        "content": markdown.plain_content(text),
        "allowed_mentions": {"parse": []},
        "flags": EPHEMERAL | _NO_PREVIEWS,
    }


def modal(form: Form) -> Json:
    """A modal with one field for a paragraph."""
    paragraph = {"type": _INPUT, "custom_id": "text", "style": 2, "required": True}
    field = {"type": _LABEL, "label": form.label, "component": paragraph}
    return {"custom_id": form.data, "title": form.title, "components": [field]}


def _button(button: Button) -> Json:
    style = _STYLES.get(button.style, _STYLES[""])
    return {"type": _BUTTON, "style": style, "label": button.label, "custom_id": button.data}
