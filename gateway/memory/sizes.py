"""Estimates in tokens, and cutting to size. A provider's "context too long" has the last word."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gateway.models import files, wording
from gateway.models.messages import File, Message

_MESSAGE_TOKENS = 4
_IMAGE_TOKENS = 1_500
_PAGE_TOKENS = 2_000  # providers read each page of a PDF as text and as a picture
_CUT = "\n[… cut to fit …]\n"


def text_tokens(text: str) -> int:
    """By bytes, because scripts that take more bytes also take more tokens."""
    return (len(text if text.isascii() else text.encode(errors="replace")) + 3) // 4


def file_tokens(file: File) -> int:
    """A picture, a PDF's pages, a small text, or a note that stands for the file."""
    if kind := files.media_type(file):
        return _PAGE_TOKENS * files.pages(file) if kind == files.PDF else _IMAGE_TOKENS
    return 25 + (len(file.data) // 4 if len(file.data) <= files.MOST_INLINE_BYTES else 0)


def message_tokens(message: Message) -> int:
    """A message with its files, calls and results."""
    size = _MESSAGE_TOKENS + text_tokens(wording.text_of(message))
    for line in message.situation:
        size += text_tokens(line)
    for file in message.files:
        size += file_tokens(file)
    for call in message.tool_calls:
        size += _MESSAGE_TOKENS + sum(text_tokens(str(value)) for value in call.args.values())
    for result in message.tool_results:
        size += _MESSAGE_TOKENS + text_tokens(result.result) + sum(map(file_tokens, result.files))
    return size


def tokens(messages: Sequence[Message]) -> int:
    """All of the messages."""
    return sum(map(message_tokens, messages))


def fit_text(text: str, limit: int) -> str:
    """The start and end of a text, in about so many tokens."""
    return shorten(text, len(text) * limit // max(text_tokens(text), 1))


def shorten(text: str, limit: int) -> str:
    """The start and end of `text`, in at most about `limit` characters."""
    if len(text) <= max(limit, len(_CUT)):
        return text
    half = max(limit - len(_CUT), 0) // 2
    return text[:half] + _CUT + text[len(text) - half :]


def cut(messages: Sequence[Message], limit: int) -> Sequence[Message]:
    """Lower a cap on every text's length until all fits, so that the longest lose first."""
    kept, characters = messages, limit * 4
    while tokens(kept) > limit and characters > 0:
        characters = characters * 3 // 4
        kept = [_capped(message, characters) for message in messages]
    return kept


def _capped(message: Message, characters: int) -> Message:
    def cap(text: str, attached: tuple[File, ...]) -> tuple[str, tuple[File, ...]]:
        kept = tuple(file for file in attached if file_tokens(file) * 4 <= characters)
        notes = [files.note(file) for file in attached if file not in kept]
        return shorten("\n".join([text, *notes]), characters), kept

    def cap_value(value: Any) -> Any:
        return value if len(str(value)) <= characters else shorten(str(value), characters)

    results = []
    for result in message.tool_results:
        text, kept = cap(result.result, result.files)
        results.append(replace(result, result=text, files=kept))
    calls = tuple(
        replace(call, args={name: cap_value(value) for name, value in call.args.items()})
        for call in message.tool_calls
    )
    text, kept = cap(wording.text_of(replace(message, interjection=None)), message.files)
    worded = replace(message, text=text, background=(), uploads=())
    return replace(worded, files=kept, tool_calls=calls, tool_results=tuple(results))
