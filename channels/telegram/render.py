"""The port's posts as Bot API parameters. No I/O."""

import re
from typing import Any

from channels.telegram import markdown
from gateway.chat.markdown import utf16
from gateway.chat.port import Button, Click, Conversation, Form, Person, Post, Response

Json = dict[str, Any]

_NAME_UNITS = 4096 - markdown.LIMIT - 1  # what a full post leaves for a mention
_ROW_WIDTH = 36  # about what a phone shows before it cuts labels short
_ROW_BUTTONS = 3
_MOST_ENTITIES = 100  # Telegram ignores the rest
_USERNAME = re.compile(r"(?<![A-Za-z0-9_])@[A-Za-z0-9_]+")


def address(to: Conversation) -> Json:
    """The parameters that name a chat and its topic."""
    return {"chat_id": int(to.room), "message_thread_id": int(to.thread) if to.thread else None}


def content(post: Post) -> Json:
    """For a send or an edit. An edit without `reply_markup` takes the buttons away."""
    text, entities = _verbatim(post.text) if post.plain else markdown.entities(post.text)
    if post.notify and post.notify.id:
        text, entities = _mentioning(post.notify, text, entities)
    return {
        "text": text,
        "entities": entities or None,
        "reply_markup": {"inline_keyboard": _rows(post.buttons)} if post.buttons else None,
        # For a preview Telegram would fetch any address that the model wrote, unasked.
        "link_preview_options": {"is_disabled": True},
    }


def answer(click: Click, response: Response) -> Json:
    """For `answerCallbackQuery`. Telegram has no forms, so an alert says what to type instead."""
    params: Json = {"callback_query_id": click.id}
    if response:
        text = response.otherwise if isinstance(response, Form) else response.text
        params |= {"text": _clip(text, 200), "show_alert": isinstance(response, Form)}
    return params


def _clip(text: str, units: int) -> str:
    return text.encode("utf-16-le")[: 2 * units].decode("utf-16-le", "ignore")


def _verbatim(text: str) -> tuple[str, list[Json]]:
    """Telegram finds `@name` in any text and notifies its owner, unless it is marked as code."""
    names = list(_USERNAME.finditer(text))
    if len(names) >= _MOST_ENTITIES:
        return text, [{"type": "pre", "offset": 0, "length": utf16(text)}]
    return text, [
        {"type": "code", "offset": utf16(text[: name.start()]), "length": len(name[0])}
        for name in names
    ]


def _mentioning(person: Person, text: str, entities: list[Json]) -> tuple[str, list[Json]]:
    """By id, which also reaches a person who has no username."""
    name = _clip(person.name.replace("@", "").strip() or "you", _NAME_UNITS)
    user = {"id": int(person.id), "is_bot": False, "first_name": name}
    length = utf16(name)
    mention = {"type": "text_mention", "offset": 0, "length": length, "user": user}
    moved = [entity | {"offset": entity["offset"] + length + 1} for entity in entities]
    return f"{name}\n{text}", [mention, *moved]


def _rows(buttons: tuple[Button, ...]) -> list[list[Json]]:
    """The buttons of a row share its width equally, so the longest label decides how many fit."""
    longest = max(len(button.label) for button in buttons)
    across = max(1, min(_ROW_BUTTONS, _ROW_WIDTH // max(longest, 1)))
    keys = [
        {"text": button.label, "callback_data": button.data}
        | ({"style": button.style} if button.style else {})
        for button in buttons
    ]
    return [keys[start : start + across] for start in range(0, len(keys), across)]
