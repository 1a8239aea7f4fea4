"""Picks the part of a thread that fits its model.

Whatever is dropped goes in large pieces, since every change to the start of a prompt voids the
provider's cache of it.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import accumulate

from gateway.memory.sizes import cut, file_tokens, message_tokens, tokens
from gateway.memory.step_notes import StepNotes
from gateway.models import files
from gateway.models.messages import File, Message

# Pictures and PDFs are sent again with every step. In base64, this is just under the 20 MB of the
# strictest provider's request.
_MEDIA_BYTES = 14_000_000
_EARLIER_MEDIA_BYTES = 6_000_000  # of which those of earlier turns may have this much
_MEDIA_FILES = 90  # Anthropic takes 100
# Each step is converted again for every request, so a turn of tiny steps would grow ever slower.
_TURN_MESSAGES = 600


class Window:
    """A transcript as one model is shown it, step after step. What has been dropped is let go.

    The current request always stays, and so do the plan, answers and corrections that followed it.
    """

    def __init__(self, start: int, end: int, messages: Sequence[Message]) -> None:
        self.start, self.end = start, end  # the stretch of the transcript that it stands for
        self.last = messages[-1]  # as it is stored
        self.left_out: set[str] = set()  # names of people's files that the model has never seen
        self._messages = list(messages)
        self._notes: StepNotes | None = None

    def follow(self, tail: Sequence[Message]) -> None:
        """Take in the transcript from the window's last message on, which may have been amended."""
        last = self._messages[-1]
        if tail[0].situation != last.situation:
            self._messages[-1] = replace(last, situation=tail[0].situation)
        self._messages += tail[1:]
        self.last = tail[-1]
        self.end += len(tail) - 1

    def fit(
        self, limit: int, *, last_messages: int | None = None, tasks: str = ""
    ) -> Sequence[Message]:
        """The newest messages that fit in `limit` tokens, with calls and results in pairs.

        They begin with a request. The current turn is exempt from `last_messages`.
        """
        turns = [index for index, message in enumerate(self._messages) if message.starts_turn]
        if not turns:
            return ()
        unread = self._unread_files()
        self._drop_media(turns[-1], limit)
        before = [0, *accumulate(map(message_tokens, self._messages))]
        is_long = len(self._messages) - turns[-1] > _TURN_MESSAGES
        if is_long or before[-1] - before[turns[-1]] > limit:
            shown = self._fit_current_turn(turns[-1], limit, tasks)
        else:
            shed = _in_steps(before[-1] - limit, limit)
            oldest = 0 if last_messages is None else len(self._messages) - last_messages
            start = next((i for i in turns if i >= oldest and before[i] >= shed), turns[-1])
            shown = self._messages[start:]
            if shed > 0 and start == turns[-1] and len(turns) > 1 and turns[-2] >= oldest:
                shown = self._with_last_turn_in_short(turns[-2], start, limit)
        if unread:
            kept = {id(file) for message in shown for file in message.files}
            self.left_out.update(file.name for file in unread if id(file) not in kept)
        return shown

    def _unread_files(self) -> list[File]:
        unread: list[File] = []
        for message in reversed(self._messages):
            if message.role != "user":
                break
            unread += message.files
        return unread

    def _drop_media(self, current: int, limit: int) -> None:
        """Put notes in the place of the oldest pictures and PDFs, if there are too many."""
        media = [
            (index, file)
            for index, message in enumerate(self._messages)
            for file in (*message.files, *(f for one in message.tool_results for f in one.files))
            if files.media_type(file)
        ]
        if dropped := _too_much(media, current, limit, share=1):
            # Room for more is made at once, so that each new screenshot does not move the start.
            newest = media[-1][0]
            dropped |= _too_much(media, current, limit, share=0.5) - _ids(media, newest)
            for index in {index for index, file in media if id(file) in dropped}:
                self._messages[index] = _without(self._messages[index], dropped)

    def _fit_current_turn(self, start: int, limit: int, tasks: str) -> Sequence[Message]:
        self._notes = self._notes or StepNotes()
        request, *steps = self._messages = _noted(self._messages[start:], self._notes, limit, tasks)
        steps = list(cut(steps, max(limit - message_tokens(request), limit // 4)))
        for file in filter(files.media_type, request.files if steps else ()):
            if tokens([request, *steps]) > limit:  # the cut below would take the plan with it
                request = self._messages[0] = _without(request, {id(file)})
        return [*cut([request], limit - tokens(steps)), *steps]

    def _with_last_turn_in_short(self, start: int, current: int, limit: int) -> list[Message]:
        """After a long piece of work, the next request is usually about that work."""
        last, rest = self._messages[start:current], self._messages[current:]
        room = (limit - tokens(rest)) // 2
        short = _noted(last, StepNotes(), room, "")
        self._messages = [*short, *rest] if tokens(short) <= room else rest
        return self._messages[:]


def _noted(turn: Sequence[Message], notes: StepNotes, limit: int, tasks: str) -> list[Message]:
    """The turn with notes for its older steps. The newest get a quarter of the room."""
    request, *work = turn
    before = [0, *accumulate(map(message_tokens, work))]
    steps = [index for index, message in enumerate(work) if message.role == "assistant"]
    newest = (index for index in steps if len(work) - index <= _TURN_MESSAGES // 4)
    fitting = (index for index in newest if before[-1] - before[index] <= limit // 4)
    if not (kept := next(fitting, max(steps, default=0))):
        return list(turn)
    notes.add(work[:kept])
    return [notes.put_in(request, tasks, limit // 10), *work[kept:]]


def _in_steps(excess: int, limit: int) -> int:
    """`excess`, rounded up so that the cut stays put for a while."""
    step = max(limit // 4, 1)
    return -(-excess // step) * step


def _too_much(
    media: Sequence[tuple[int, File]], current: int, limit: int, share: float
) -> set[int]:
    """The `id`s of the files that must go for the rest to fit `share` of the room."""
    dropped: set[int] = set()
    size = earlier = cost = count = 0
    room = limit * 3 // 4
    for index, file in reversed(media):
        if len(file.data) > _MEDIA_BYTES or file_tokens(file) > room:  # it must not oust the others
            dropped.add(id(file))
            continue
        size, cost, count = size + len(file.data), cost + file_tokens(file), count + 1
        earlier += len(file.data) if index < current else 0
        of_bytes = max(size / _MEDIA_BYTES, earlier / _EARLIER_MEDIA_BYTES)
        if max(of_bytes, cost / room, count / _MEDIA_FILES) > share:
            dropped.add(id(file))
    return dropped


def _ids(media: Sequence[tuple[int, File]], of_message: int) -> set[int]:
    return {id(file) for index, file in media if index == of_message}


def _without(message: Message, dropped: Collection[int]) -> Message:
    def split(text: str, attached: tuple[File, ...]) -> tuple[str, tuple[File, ...]]:
        notes = [files.note(file) for file in attached if id(file) in dropped]
        kept = tuple(file for file in attached if id(file) not in dropped)
        return "\n".join(filter(None, [text, *notes])), kept

    results = []
    for result in message.tool_results:
        text, kept = split(result.result, result.files)
        results.append(replace(result, result=text, files=kept))
    text, kept = split(message.text, message.files)
    return replace(message, text=text, files=kept, tool_results=tuple(results))
