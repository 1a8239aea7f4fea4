"""The port's posts and forms as Slack's payloads. No I/O."""

import html
import json
import re

from channels.slack import markdown
from channels.slack.inbound import FIELD, Json
from gateway.chat.port import Button, Conversation, Form, Person, Post


def message(post: Post) -> Json:
    """The arguments that `chat.postMessage` and `chat.update` share."""
    blocks = markdown.plain_blocks(post.text) if post.plain else markdown.blocks(post.text)
    text = markdown.fallback(post.text)
    if post.notify and post.notify.id.isalnum():
        mention = f"<@{post.notify.id}>"
        line = {"type": "mrkdwn", "text": mention, "verbatim": True}
        blocks.insert(0, {"type": "section", "text": line})
        text = f"{mention} {text}"
    if post.buttons:
        blocks.append({"type": "actions", "elements": [_button(b) for b in post.buttons]})
    return {"text": text, "blocks": blocks, "parse": "none"}


def metadata(key: str) -> Json:
    """Marks a post with its key."""
    return {"event_type": "threadgate_post", "event_payload": {"key": key}}


def title(text: str) -> str:
    """A thread's title: one line of at most 100 characters."""
    return " ".join(text.split())[:100]


def whisper(text: str) -> Json:
    """The content of a message that shows `text` letter for letter."""
    return {"text": html.escape(text, quote=False), "blocks": markdown.plain_blocks(text)}


def ephemeral(where: Conversation, person: Person, text: str) -> Json:
    """The arguments of `chat.postEphemeral`."""
    place = {"channel": where.room, "thread_ts": where.thread or None}
    return place | whisper(text) | {"user": person.id}


def modal(form: Form, where: Conversation) -> Json:
    """A modal with one field for a paragraph."""
    field = {"type": "plain_text_input", "action_id": FIELD, "multiline": True}
    return {
        "type": "modal",
        "callback_id": "form",
        # A submission does not say where its modal was opened, and may reach another process.
        "private_metadata": json.dumps([where.room, where.thread, form.data]),
        "title": _plain(form.title, 24),
        "submit": _plain("Send", 24),
        "blocks": [
            {
                "type": "input",
                "block_id": FIELD,
                "label": _plain(form.label, 2000),
                "element": field | {"focus_on_load": True},
            }
        ],
    }


def _button(button: Button) -> Json:
    element = {"type": "button", "text": _plain(button.label, 75), "action_id": button.data}
    return element | {"style": button.style} if button.style else element


def _plain(text: str, most: int) -> Json:
    # Plain text has no markup, but Slack does decode its three entities.
    text = re.sub(r"&(?=amp;|lt;|gt;)", "&amp;", text)
    return {"type": "plain_text", "text": text[:most], "emoji": False}
