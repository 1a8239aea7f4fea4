"""All that a person can read or click in a Discord message, as plain text. No I/O."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

Json = dict[str, Any]

_BUTTON = 2  # a component type
_MARKUP = re.compile(
    r"<(?P<sign>@[!&]?|#)(?P<id>\d+)>|<a?(?P<emoji>:\w+:)\d+>|<(?P<command>/[\w -]+):\d+>"
    r"|<t:(?P<time>-?\d+)(?::\w)?>"
)
_UNNAMED = re.compile(r"<(?:@!?|#)\d+>")


def forwarded(payload: Json) -> list[Json]:
    """The copies of the messages that this one forwards. Discord does not say who wrote them."""
    return [snapshot["message"] for snapshot in payload.get("message_snapshots") or ()]


def markup(payload: Json) -> str:
    """The message's words in Discord's markup."""
    if not (payload["author"].get("bot") or payload.get("webhook_id")):
        # A person cannot write an embed. It is a link's preview, and some of those are "rich".
        payload = payload | {"embeds": []}
    return "\n".join(filter(None, _parts(payload)))


def readable(text: str, names: Mapping[str, str]) -> str:
    """`text` as a client shows it. A mention whose id is not in `names` stays as it is."""

    def shown(match: re.Match[str]) -> str:
        if match["id"] in names:
            return match["sign"][0] + names[match["id"]]
        if match["time"]:
            with suppress(ValueError, OverflowError, OSError):
                return f"{datetime.fromtimestamp(int(match['time']), UTC):%Y-%m-%d %H:%M:%S} UTC"
        return match["emoji"] or match["command"] or match[0]

    return _MARKUP.sub(shown, text)


def unnamed(text: str) -> tuple[str, ...]:
    """The mentions of people and channels that readable `text` still shows by id."""
    return tuple(dict.fromkeys(_UNNAMED.findall(text)))


def nested(component: Json) -> Iterator[Json]:
    """A component and all that it holds, in reading order."""
    yield component
    held = (component.get("component"), component.get("accessory"))
    for child in (*(component.get("components") or ()), *(component.get("items") or ()), *held):
        if child:
            yield from nested(child)


def _parts(payload: Json) -> Iterator[str]:
    yield payload.get("content", "")
    for embed in payload.get("embeds") or ():
        if embed.get("type", "rich") == "rich":  # other kinds are the previews of links
            yield from _embed(embed)
    yield from map(_component, nested({"components": payload.get("components")}))
    yield from (f"[sticker: {sticker['name']}]" for sticker in payload.get("sticker_items") or ())
    if poll := payload.get("poll"):
        yield f"[poll: {poll['question'].get('text', '')}]"
        yield from (f"- {one['poll_media'].get('text', '')}" for one in poll.get("answers", ()))
    for original in forwarded(payload):
        yield "[forwarded]"
        yield from _parts(original)


def _embed(embed: Json) -> Iterator[str]:
    author = embed.get("author") or {}
    yield _link(author.get("name"), author.get("url"))
    yield _link(embed.get("title"), embed.get("url"))
    yield embed.get("description", "")
    yield from (f"{row['name']}: {row['value']}" for row in embed.get("fields") or ())
    for picture in filter(None, (embed.get("image"), embed.get("thumbnail"))):
        yield f"[picture: {_link(picture.get('description'), picture.get('url'))}]"
    yield (embed.get("footer") or {}).get("text", "")
    yield embed.get("timestamp") or ""


def _component(component: Json) -> str:
    if component.get("type") == _BUTTON:
        label = component.get("label") or (component.get("emoji") or {}).get("name")
        return f"[button: {_link(label, component.get('url'))}]"
    if media := component.get("media"):
        return f"[picture: {_link(component.get('description'), media.get('url'))}]"
    if "options" in component or "placeholder" in component:
        labels = [option["label"] for option in component.get("options") or ()]
        return f"[menu: {', '.join(filter(None, (component.get('placeholder'), *labels)))}]"
    return str(component.get("content") or "")


def _link(label: str | None, url: str | None) -> str:
    return f"{label} ({url})" if label and url else label or url or ""
