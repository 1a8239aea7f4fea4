"""Keeps what a model has declined out of its later prompts, or it would decline those too."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gateway.models.messages import Message

_NOTE = "[Left out, because the model's provider declined it.]"
_MOST_REMEMBERED = 4096


class Refusals:
    """One model's refusals. The current turn is always sent whole."""

    def __init__(self) -> None:
        self._declined: dict[str, None] = {}  # message ids, oldest first

    def remember(self, messages: Sequence[Message]) -> None:
        """Withhold these messages once their turn is over."""
        self._declined |= dict.fromkeys(message.id for message in messages)
        while len(self._declined) > _MOST_REMEMBERED:
            del self._declined[next(iter(self._declined))]

    def withhold(self, messages: Sequence[Message], also: Sequence[Message]) -> Sequence[Message]:
        """`messages`, with a note in place of each that was declined or is in `also`."""
        if not (self._declined or also):
            return messages
        *earlier, current = _turns(messages)
        ids = self._declined.keys() | {message.id for message in also}
        return [_blank(it) if it.id in ids else it for turn in earlier for it in turn] + current

    def suspects(self, messages: Sequence[Message]) -> list[Message]:
        """What else may cause a refusal: earlier turns that were declined or got no answer.

        The transcript shows the latter, so a thread also recovers after a restart.
        """
        *earlier, _ = _turns(messages)
        return [
            message
            for turn in earlier
            if not (turn[-1].role == "assistant" and turn[-1].text)
            or any(it.id in self._declined for it in turn)
            for message in turn
            if message.id not in self._declined
        ]


def _turns(messages: Sequence[Message]) -> Iterator[list[Message]]:
    turn: list[Message] = []
    for message in messages:
        if turn and message.starts_turn:
            yield turn
            turn = []
        turn.append(message)
    yield turn


def _blank(message: Message) -> Message:
    return Message(
        message.id,
        message.role,
        "" if message.role == "tool" else _NOTE,
        tool_calls=tuple(replace(it, args={}, provider=None) for it in message.tool_calls),
        tool_results=tuple(replace(it, result=_NOTE, files=()) for it in message.tool_results),
        situation=message.situation,
    )
