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
    """Buttons come last, so that nobody can press one before all that it decides is shown.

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

    texts: list[str | Upload] = []
    for section in notice.sections:
        if notice.progress == "answer":
            section = close_open(section[:LONG])
        elif len(section.strip()) > LONG and _needs_file(section, largest, room, channel):
            texts.append(Upload("message.md", section.encode(), "text/markdown"))
            section = f"{split(section.lstrip()[: 2 * _START], _START, len)[0]}\n\n{_IN_FILE}"
        texts += split(section, room, channel.measure)
    footer = notice.footer
    if notice.buttons and not has_buttons:
        footer = f"{footer}\n\n{notice.without_buttons}".strip()
    if footer:
        last = texts[-1] if texts else None
        if isinstance(last, str) and channel.measure(f"{last}\n\n{footer}") <= room:
            texts[-1] = f"{last}\n\n{footer}"
        else:
            texts += split(footer, room, channel.measure)

    parts += [Post(text, plain=plain) if isinstance(text, str) else text for text in texts]
    if parts and isinstance(last_part := parts[-1], Post):
        buttons, notify = notice.buttons if has_buttons else (), None if plain else notice.notify
        parts[-1] = replace(last_part, buttons=buttons, notify=notify)
    return parts


def _needs_file(text: str, largest: int, room: int, channel: Channel) -> bool:
    return len(text.encode()) <= largest and (len(text) > room or channel.measure(text) > room)


def _unsent(name: str) -> str:
    return f"I could not send {name} here: it is empty, too large, or files are not allowed."
