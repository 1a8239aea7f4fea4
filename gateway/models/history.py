"""A transcript as pydantic-ai messages that one model accepts."""

from collections import OrderedDict
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestParameters

from gateway.models import files, wording
from gateway.models.messages import File, Message, ToolResult
from gateway.models.parts import response_from
from gateway.models.text import well_formed

_CACHE_BYTES = 6_000_000
_STEP_BYTES = 2_000  # the objects of a converted step, apart from its text
# For these, pydantic-ai would wrap a failure in JSON, and so make one escaped line of a test log.
_NO_ERROR_FLAG = {"openai", "azure", "openrouter", "ollama"}


@dataclass(frozen=True, slots=True)
class Omit:
    """What to leave out because the model cannot take it, or has refused it."""

    files: Set[int]  # by the hash of their data
    reasoning: bool = False


class _Step(NamedTuple):
    message: Message  # kept alive, so that the `id()` in the cache's key is never another's
    results: Message | None
    converted: list[ModelMessage]
    size: int


class History:
    """Converts step by step, and remembers: a thread's messages are the same objects each turn.

    A step is a user message, or an assistant message with the results of its calls.
    """

    def __init__(self, model_id: str, model: Model[Any]) -> None:
        self._model_id = model_id
        self._model = model
        # pydantic-ai's framing announcement is a system prompt, which every step would repeat.
        _, self._parameters = model.prepare_request(
            {"framing_announcement": "never"}, ModelRequestParameters()
        )
        self._steps: OrderedDict[int, _Step] = OrderedDict()
        self._size = 0

    def convert(self, messages: Sequence[Message], omit: Omit) -> list[ModelMessage]:
        """The messages in pydantic-ai's form, without what the model has refused."""
        converted: list[ModelMessage] = []
        for message, after in zip(messages, [*messages[1:], None], strict=False):
            if message.role == "tool":
                continue
            results = after if after and after.role == "tool" else None
            step = self._steps.get(id(message))
            if step and step.results is results and not omit.reasoning:
                self._steps.move_to_end(id(message))
                converted += step.converted
            else:
                converted += self._convert_step(message, results, omit)
        return converted

    def _convert_step(
        self, message: Message, results: Message | None, omit: Omit
    ) -> list[ModelMessage]:
        outcomes = results.tool_results if results else ()
        if message.role == "user":
            step = self._user(message, omit)
        else:
            if results and results.situation:  # some providers refuse a user message here
                last = outcomes[-1]
                noted = f"{last.result}\n\n{wording.situation_of(results)}"
                outcomes = (*outcomes[:-1], replace(last, result=noted))
            step = self._assistant(message, outcomes, omit)
        if step:
            step = self._model.prepare_messages(step, self._parameters)
        # How a file is shown can change, and its bytes would crowd out everything else.
        if not (message.files or omit.reasoning or any(result.files for result in outcomes)):
            texts = (wording.text_of(message), message.tool_calls, message.provider, outcomes)
            size = _STEP_BYTES + sum(len(str(text)) for text in texts)
            self._remember(_Step(message, results, step, size))
        return step

    def _remember(self, step: _Step) -> None:
        if stale := self._steps.pop(id(step.message), None):
            self._size -= stale.size
        self._steps[id(step.message)] = step
        self._size += step.size
        while self._size > _CACHE_BYTES:
            self._size -= self._steps.popitem(last=False)[1].size

    def _user(self, message: Message, omit: Omit) -> list[ModelMessage]:
        text = wording.text_of(message)
        if message.author:
            text = f"{' '.join(message.author.split())}: {text}"
        if message.situation:
            text = f"{wording.situation_of(message)}\n\n{text}"
        text, media = self._with_files(text, message.files, omit)
        return [ModelRequest([UserPromptPart([text, *media] if media else text)])]

    def _assistant(
        self, message: Message, results: Sequence[ToolResult], omit: Omit
    ) -> list[ModelMessage]:
        if not message.tool_calls and not message.text.strip():
            return []  # providers refuse an empty turn
        response = response_from(None if omit.reasoning else self._model_id, message)
        by_id = {result.tool_call_id: result for result in results}
        parts: list[ModelRequestPart] = []
        shown: list[UserContent] = []
        for call, part in zip(message.tool_calls, response.tool_calls, strict=True):
            result = by_id.get(call.id) or ToolResult(call.id, call.name, "Outcome unknown.", True)
            text, media = self._with_files(result.result, result.files, omit)
            returned = ToolReturnPart(part.tool_name, text, part.tool_call_id)
            if result.denied:
                returned.outcome = "denied"
            elif result.is_error and self._model.system in _NO_ERROR_FLAG:
                returned.content = f"[error]\n{text}"
            elif result.is_error:
                returned.outcome = "failed"
            parts.append(returned)
            if media:
                shown += [f"[Files from the tool {part.tool_name}, not from a person:]", *media]
        if shown:  # beside the results, since not every provider takes files inside one
            parts.append(UserPromptPart(shown))
        return [response, ModelRequest(parts)] if parts else [response]

    def _with_files(
        self, text: str, attached: Sequence[File], omit: Omit
    ) -> tuple[str, list[UserContent]]:
        texts = [text] if text.strip() else []
        media: list[UserContent] = []
        for file in attached:
            kind = files.media_type(file)
            if kind and hash(file.data) not in omit.files:
                texts.append(f"[File {file.name!r} is attached.]")
                media.append(BinaryContent(file.data, media_type=kind))
            else:
                texts.append(files.as_text(file))
        return well_formed("\n\n".join(texts)) or "(empty)", media
