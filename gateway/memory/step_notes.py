"""Notes that take the place of a run's older steps. No model is needed to write them."""

import json
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from gateway.memory.sizes import shorten, text_tokens
from gateway.models import files, wording
from gateway.models.messages import Message, ToolCall, ToolResult

_HEADING = """\
[Your first {} steps on this request no longer fit, and the gateway has put these notes in their \
place. Their results are left out. When you need one, read the file or repeat the read-only call. \
Never repeat a call that changed something just to see its result.]"""
_DECIDED = "What people have said and decided since the request, word for word and oldest first:"
_END = "[End of notes. Your later steps follow.]"


class StepNotes:
    """What people decided is kept whole. Each call gets a line, for as long as there is room."""

    def __init__(self) -> None:
        self._written = ""
        self._decided: list[str] = []
        self._lines: deque[str] = deque()
        self._steps = 0

    def add(self, messages: Sequence[Message]) -> None:
        """Note whole steps, which follow those that have been noted."""
        calls: dict[str, ToolCall] = {}
        for message in messages:
            if message.role == "user":
                said = (wording.text_of(message), *map(files.as_text, message.files))
                self._decided.append(f"{message.author or 'The user'}: " + "\n".join(said))
            elif message.role == "assistant":
                self._steps += 1
                calls = {call.id: call for call in message.tool_calls}
                if text := " ".join(message.text.split()):
                    self._lines.append(f"- You said: {shorten(text, 600)}")
            for result in message.tool_results:
                if (call := calls.get(result.tool_call_id)) and result.pinned:
                    self._decided.append(_decision(call, result))
                elif call:
                    self._lines.append(_line(call, result))

    def put_in(self, request: Message, tasks: str, limit: int) -> Message:
        """The request with these notes in place of earlier ones. The calls get `limit` tokens."""
        excess = sum(map(text_tokens, self._lines)) - limit
        while self._lines and excess > 0:
            excess -= text_tokens(self._lines.popleft())
        sections = (
            _HEADING.format(self._steps),
            "\n\n".join([_DECIDED, *self._decided]) if self._decided else "",
            "\n".join(["The latest of those steps:", *self._lines]) if self._lines else "",
            tasks and f"Your task list, unless a later step has changed it:\n{tasks}",
            _END,
        )
        text = request.text.replace(self._written, "")
        self._written = "".join(f"\n\n{one}" for one in sections if one)
        return replace(request, text=text + self._written)


def _decision(call: ToolCall, result: ToolResult) -> str:
    asked = "\n".join(f"{name}: {value}" for name, value in call.args.items())
    asked = shorten(asked, 1000) if result.denied else asked
    return f"You called {call.name}:\n{asked}\nThe answer: {result.result}"


def _line(call: ToolCall, result: ToolResult) -> str:
    """A result may hold a stranger's words, so none of it enters the user's message."""
    args = {name: _brief(value) for name, value in call.args.items()}
    outcome = "denied" if result.denied else "failed" if result.is_error else "done"
    return f"- {call.name} {json.dumps(args, ensure_ascii=False)[:400]}: {outcome}"


def _brief(value: object) -> object:
    return f"{value[:120]}…" if isinstance(value, str) and len(value) > 120 else value
