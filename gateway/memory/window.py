"""Picks the part of a thread that fits its model."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from gateway.models import files, wording
from gateway.models.messages import File, Message

_MESSAGE_TOKENS = 4
_IMAGE_TOKENS = 1_500
_CUT = "\n[… cut to fit …]\n"


def text_tokens(text: str) -> int:
    """An estimate of the tokens in a text."""
    # By bytes, because scripts that take more bytes also take more tokens.
    return (len(text if text.isascii() else text.encode(errors="replace")) + 3) // 4


def tokens(messages: Sequence[Message]) -> int:
    """A cheap estimate. A provider's "context too long" has the last word."""
    return sum(map(_size, messages))


def fit(
    messages: Sequence[Message], *, most_tokens: int, last_messages: int | None = None
) -> Sequence[Message]:
    """The newest messages that fit, from a user message on, with calls and results in pairs.

    The newest user message always stays. Its turn is exempt from `last_messages`, and is thinned
    and cut if it alone is over `most_tokens`.
    """
    turns = [index for index, message in enumerate(messages) if message.role == "user"]
    if not turns:
        return ()
    before = [0, *accumulate(map(_size, messages))]
    current = turns[-1]
    if before[-1] - before[current] > most_tokens:
        return _thin(messages[current:], most_tokens)
    shed = _in_steps(before[-1] - most_tokens, most_tokens)
    oldest = 0 if last_messages is None else len(messages) - last_messages
    start = next((index for index in turns if index >= oldest and before[index] >= shed), current)
    return messages[start:] if start else messages


def fit_text(text: str, most_tokens: int) -> str:
    """The start and end of a text, in about so many tokens."""
    return shorten(text, len(text) * most_tokens // max(text_tokens(text), 1))


def shorten(text: str, most: int) -> str:
    """The start and end of `text`, in at most about `most` characters."""
    if len(text) <= max(most, len(_CUT)):
        return text
    half = max(most - len(_CUT), 0) // 2
    return text[:half] + _CUT + text[len(text) - half :]


def _in_steps(excess: int, most_tokens: int) -> int:
    """`excess`, rounded up so that the cut stays put for a while: moving it voids prompt caches."""
    step = max(most_tokens // 4, 1)
    return -(-excess // step) * step


def _thin(turn: Sequence[Message], most_tokens: int) -> Sequence[Message]:
    """The request and its newest steps; cut short if even one step is too much."""
    request, work = turn[0], turn[1:]
    if work and _size(request) > most_tokens // 2:
        (request,) = _cut([request], max(most_tokens // 2, most_tokens - tokens(work)))
    before = [0, *accumulate(map(_size, work))]
    shed = _in_steps(_size(request) + before[-1] - most_tokens, most_tokens)
    steps = [index for index, message in enumerate(work) if message.role == "assistant"]
    start = next((index for index in steps if before[index] >= shed), max(steps, default=0))
    return _cut([request, *work[start:]], most_tokens)


def _cut(messages: Sequence[Message], most_tokens: int) -> Sequence[Message]:
    """Lower a cap on every text's length until all fits, so that the longest lose first."""
    kept, most = messages, most_tokens * 4
    while tokens(kept) > most_tokens and most > 0:
        most = most * 3 // 4
        kept = [_capped(message, most) for message in messages]
    return kept


def _capped(message: Message, most: int) -> Message:
    def cap(text: str, attached: tuple[File, ...]) -> tuple[str, tuple[File, ...]]:
        kept = tuple(file for file in attached if _file_size(file) * 4 <= most)
        notes = [files.note(file) for file in attached if file not in kept]
        return shorten("\n".join([text, *notes]), most), kept

    def cap_value(value: Any) -> Any:
        return value if len(str(value)) <= most else shorten(str(value), most)

    results = []
    for result in message.tool_results:
        text, kept = cap(result.result, result.files)
        results.append(replace(result, result=text, files=kept))
    calls = tuple(
        replace(call, args={name: cap_value(value) for name, value in call.args.items()})
        for call in message.tool_calls
    )
    text, kept = cap(wording.text_of(message), message.files)
    worded = replace(message, text=text, background=(), uploads=())
    return replace(worded, files=kept, tool_calls=calls, tool_results=tuple(results))


def _size(message: Message) -> int:
    size = _MESSAGE_TOKENS + text_tokens(wording.text_of(message))
    for line in message.situation:
        size += text_tokens(line)
    for file in message.files:
        size += _file_size(file)
    for call in message.tool_calls:
        size += _MESSAGE_TOKENS + sum(text_tokens(str(value)) for value in call.args.values())
    for result in message.tool_results:
        size += _MESSAGE_TOKENS + text_tokens(result.result) + sum(map(_file_size, result.files))
    return size


def _file_size(file: File) -> int:
    if kind := files.media_type(file):
        return _IMAGE_TOKENS + (len(file.data) // 100 if kind == files.PDF else 0)
    return 25 + (len(file.data) // 4 if len(file.data) <= files.MOST_INLINE_BYTES else 0)
