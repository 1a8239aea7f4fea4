"""One model call, through pydantic-ai's model layer."""

import asyncio
import re
from collections.abc import Callable, Sequence
from typing import Any, Literal

from pydantic_ai import exceptions as ai
from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ThinkingPart,
)
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from gateway.models import cost, failures, files, parts
from gateway.models.completion import Reply
from gateway.models.history import History, Omit
from gateway.models.messages import File, Message, ToolSpec, Usage
from gateway.models.text import VisibleText, well_formed

STALL_SECONDS = 300.0  # a reasoning model, or a local one reading a long prompt, is silent for long
_DEFAULT_CONTEXT_TOKENS = 128_000
_MOST_VERDICTS = 4096
# Model families whose chat templates write the opening reasoning tag themselves.
_STARTS_HIDDEN = re.compile(r"deepseek-r1|qwq|thinking", re.IGNORECASE)
_FINISHES: dict[str | None, Literal["stop", "length", "filtered"]] = {
    "length": "length",
    "content_filter": "filtered",
}


class StreamingModel:
    """The `LanguageModel` for a pydantic-ai model. Make it in a thread: it loads tables."""

    def __init__(self, model_id: str, model: Model[Any]) -> None:
        self.id = model_id
        self.context_tokens = model.context_window or _DEFAULT_CONTEXT_TOKENS
        self._model = model
        self._history = History(model_id, model)
        self._priced = cost.has_price(model_id)
        self._streams = (
            type(model).request_stream is not Model.request_stream
            and getattr(model, "stream_function", True) is not None
        )
        self._takes: dict[int, bool] = {}  # by a file's hash: whether the model accepted it
        self._may_start_hidden = bool(_STARTS_HIDDEN.search(model_id))

    async def complete(
        self,
        *,
        instructions: str,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec] = (),
        on_text: Callable[[str], None] | None = None,
        on_retract: Callable[[], None] | None = None,
    ) -> Reply:
        parameters = ModelRequestParameters(
            function_tools=[_definition(tool) for tool in tools],
            instruction_parts=[InstructionPart(well_formed(instructions))]
            if instructions
            else None,
        )
        answer = _Answer(VisibleText(may_start_hidden=self._may_start_hidden), on_text, on_retract)
        try:
            response = await self._negotiate(messages, parameters, answer)
        except ai.ContentFilterError:
            return Reply(answer.finish(), finish="filtered")
        except Exception as error:  # SDKs and custom models raise anything
            raise failures.explain(self.id, error) from error
        finish = _FINISHES.get(response.finish_reason, "stop")
        if finish == "stop" and _broke_off(response):
            raise failures.broken(self.id)
        text = answer.finish()
        if any(isinstance(part, ThinkingPart) for part in response.parts):
            self._may_start_hidden = False  # the server sets reasoning apart
        self._may_start_hidden |= answer.visible.lacked_opening_tag
        return Reply(
            text,
            parts.tool_calls(self.id, response),
            parts.provider_data(self.id, response),
            self._usage(response),
            finish,
        )

    async def _negotiate(
        self, messages: Sequence[Message], parameters: ModelRequestParameters, answer: "_Answer"
    ) -> ModelResponse:
        """Ask; if a file or stored reasoning may be why the model refuses, ask without it.

        Otherwise one such message would fail every later turn of its thread.
        """
        media = {hash(file.data) for file in _files(messages) if files.media_type(file)}
        refused = {key for key in media if self._takes.get(key) is False}
        without_reasoning = False
        while True:
            omit = Omit(refused, without_reasoning)
            try:
                response = await self._ask(
                    self._history.convert(messages, omit), parameters, answer
                )
                break
            except (ai.ModelAPIError, ai.UserError, NotImplementedError) as error:
                sent = media - refused
                if answer.started:
                    raise
                if not without_reasoning and failures.blames_reasoning(error):
                    without_reasoning = True
                elif sent and failures.may_blame_a_file(error):
                    refused |= (sent - self._takes.keys()) or sent  # new files are suspected first
                else:
                    raise
        if len(self._takes) > _MOST_VERDICTS:
            self._takes.clear()
        self._takes.update({key: key not in refused for key in media})
        return response

    async def _ask(
        self, history: list[ModelMessage], parameters: ModelRequestParameters, answer: "_Answer"
    ) -> ModelResponse:
        clock = asyncio.get_running_loop().time
        async with asyncio.timeout(STALL_SECONDS) as stall:
            if not self._streams:
                response = await self._model.request(history, None, parameters)
                answer.add(response.text or "")
                return response
            async with self._model.request_stream(history, None, parameters) as stream:
                renewed = clock()
                async for event in stream:
                    match event:
                        case PartDeltaEvent(delta=TextPartDelta(content_delta=piece)):
                            answer.add(piece)
                        case PartStartEvent(part=TextPart(content=piece)):
                            resumes = answer.started and event.previous_part_kind != "text"
                            answer.add(f"\n\n{piece}" if resumes else piece)
                    if clock() - renewed > STALL_SECONDS / 100:  # a timer per token is too dear
                        renewed = clock()
                        stall.reschedule(renewed + STALL_SECONDS)
                return stream.get()

    def _usage(self, response: ModelResponse) -> Usage | None:
        usage = response.usage
        if not (usage.input_tokens or usage.output_tokens):
            return None
        price = cost.cost_usd(self.id, usage) if self._priced else 0
        return Usage(usage.input_tokens, usage.output_tokens, price)


class _Answer:
    """The visible text so far, passed on as it grows."""

    def __init__(
        self,
        visible: VisibleText,
        on_text: Callable[[str], None] | None,
        on_retract: Callable[[], None] | None,
    ) -> None:
        self.visible = visible
        self._on_text, self._on_retract = on_text, on_retract
        self._pieces: list[str] = []
        self.started = False

    def add(self, piece: str, *, last: bool = False) -> None:
        self.started = True
        visible = self.visible.feed(piece, last=last)
        if self.visible.retracted:
            self.visible.retracted, self._pieces = False, []
            if self._on_retract:
                self._on_retract()
        if visible:
            self._pieces.append(visible)
            if self._on_text:
                self._on_text(visible)

    def finish(self) -> str:
        self.add("", last=True)
        return "".join(self._pieces)


def _broke_off(response: ModelResponse) -> bool:
    if response.finish_reason is None and response.provider_name == "openai":
        return True  # the only sign that a Responses stream ended early; test models give no reason
    return response.state != "complete" or response.finish_reason == "error"


def _definition(tool: ToolSpec) -> ToolDefinition:
    # Not strict: compatible servers and schemas from MCP servers often cannot be.
    return ToolDefinition(
        name=tool.name,
        description=tool.description,
        parameters_json_schema=tool.parameters,
        strict=False,
    )


def _files(messages: Sequence[Message]) -> list[File]:
    found: list[File] = []
    for message in messages:
        found += message.files
        for result in message.tool_results:
            found += result.files
    return found
