"""Cuts a notice into the posts and files that one platform takes. No I/O."""

from dataclasses import replace

from gateway.chat.markdown import close_open, split
from gateway.chat.outbox.store import Notice
from gateway.chat.port import Channel, Post, Upload

Part = Post | Upload

REPEAT = "\n\n(This may be a repeat.)"
LONG = 12_000  # characters; a longer text goes in a file, and the chat gets its start
_START = 1_500
_IN_FILE = "*That is only the start. The whole text is in the file above.*"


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

    longest, start = (min(LONG, room), _START // 2) if notice.compact else (LONG, _START)
    texts: list[str] = []
    for section in notice.sections:
        if notice.progress == "answer":
            section = close_open(section[:LONG])
        elif len(section.strip()) > longest and _needs_file(section, largest, room, channel):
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


def _needs_file(text: str, largest: int, room: int, channel: Channel) -> bool:
    return len(text.encode()) <= largest and (len(text) > room or channel.measure(text) > room)


def _unsent(name: str) -> str:
    return f"I could not send {name} here: it is empty, too large, or files are not allowed."
