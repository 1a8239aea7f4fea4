"""Cuts a notice into the posts and files that one platform takes. No I/O."""

import asyncio
from dataclasses import replace
from functools import partial

from gateway.chat.markdown import close_open, split
from gateway.chat.outbox.store import Notice
from gateway.chat.port import Channel, Post, Upload

Part = Post | Upload

REPEAT = "\n\n(This may be a repeat.)"
_START = 1_500
_AT_ONCE = 1_000  # characters, which no markup makes slow to lay out
_IN_FILE = "*That is only the start. The whole text is in the file above.*"


class Layouts:
    """Remembers the last layout, since each of a notice's posts is a step that needs it."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._last: tuple[object, list[Part]] = (None, [])

    async def of(
        self, notice: Notice, file: bytes | None, *, files: bool, plain: bool
    ) -> list[Part]:
        """`lay_out`, on a thread if the text is long enough to hold up the event loop."""
        if self._last[0] != (given := (notice, file, files, plain)):
            work = partial(lay_out, notice, file, self._channel, files=files, plain=plain)
            is_short = sum(map(len, notice.sections)) <= _AT_ONCE
            self._last = given, work() if is_short else await asyncio.to_thread(work)
        return self._last[1]


def lay_out(
    notice: Notice, file: bytes | None, channel: Channel, *, files: bool, plain: bool
) -> list[Part]:
    """The notice's files, then its posts. Sections share a post wherever they fit.

    Buttons come last, so that nobody can press one before all that it decides is shown.
    `plain` is for a notice that the platform has refused: no formatting, buttons or mention.
    """
    has_buttons = channel.limits.buttons and not plain
    largest = channel.limits.upload if files else 0
    room = channel.limits.text - len(REPEAT) - 8
    parts: list[Part] = []
    if notice.file and file is not None:
        name, media_type = notice.file
        fits = 0 < len(file) <= largest
        parts.append(Upload(name, file, media_type) if fits else Post(_unsent(name), plain=True))

    long = channel.limits.long
    longest, start = (min(long, room), _START // 2) if notice.compact else (long, _START)
    texts: list[str] = []
    for section in notice.sections:
        if notice.progress == "answer":
            section = close_open(section[:long])
        elif len(section.encode()) <= largest and _is_too_long(section, longest, room, channel):
            name = f"message-{len(parts) + 1}.md" if parts else "message.md"
            parts.append(Upload(name, section.encode(), "text/markdown"))
            section = f"{split(section.lstrip()[: 2 * start], start, len)[0]}\n\n{_IN_FILE}"
        _append(texts, section, room, channel)
    footer = notice.footer
    if notice.buttons and not has_buttons:
        footer = f"{footer}\n\n{notice.without_buttons}".strip()
    _append(texts, footer, room, channel)

    parts += [Post(text, plain=plain) for text in texts]
    if parts and isinstance(last_part := parts[-1], Post):
        buttons, notify = notice.buttons if has_buttons else (), None if plain else notice.notify
        parts[-1] = replace(last_part, buttons=buttons, notify=notify)
    return parts


def _append(texts: list[str], text: str, room: int, channel: Channel) -> None:
    if text and texts and channel.measure(both := f"{texts[-1]}\n\n{text}") <= room:
        texts[-1] = both
    elif text:
        texts += split(text, room, channel.measure)


def _is_too_long(text: str, longest: int, room: int, channel: Channel) -> bool:
    if len(text.strip()) > longest:
        return len(text) > room or channel.measure(text) > room
    # Without tables, a platform shows the header again in every row, which may take many posts.
    return "|" in text and len(split(text, room, channel.measure)) > 2 * max(longest / room, 2)


def _unsent(name: str) -> str:
    return f"I could not send {name} here: it is empty, too large, or files are not allowed."
