"""One model call, through pydantic-ai's model layer."""

import asyncio
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai import exceptions as ai
from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelResponse,
    ModelResponseStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ThinkingPart,
    ThinkingPartDelta,
    ToolCallPart,
    ToolCallPartDelta,
)
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from gateway.models import cost, failures, files, parts, schemas
from gateway.models.completion import Reply
from gateway.models.errors import Declined, ModelError
from gateway.models.history import History, Omit
from gateway.models.messages import File, Message, ToolSpec, Usage
from gateway.models.refusals import Refusals
from gateway.models.text import VisibleText, well_formed

# A model that loops may never end its reply, and local servers let it run.
LONGEST_SECONDS = 30 * 60
MOST_TEXT = 250_000  # characters that are meant for people
MOST_OUTPUT = 1_000_000  # with reasoning and tool calls; more than any provider's longest reply
_DEFAULT_CONTEXT_TOKENS = 128_000
_MOST_VERDICTS = 4096
# Model families whose chat templates write the opening reasoning tag themselves.
_STARTS_HIDDEN = re.compile(r"deepseek-r1|qwq|thinking", re.IGNORECASE)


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
        self._refusals = Refusals()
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
        """See `LanguageModel.complete`."""
        parameters = ModelRequestParameters(
            function_tools=[_definition(tool) for tool in tools],
            instruction_parts=[InstructionPart(well_formed(instructions))]
            if instructions
            else None,
        )
        suspects: list[Message] = []
        usage: Usage | None = None  # a declined attempt is charged for too
        while True:
            visible = VisibleText(may_start_hidden=self._may_start_hidden)
            answer = _Answer(visible, on_text, on_retract)
            sent = self._refusals.withhold(messages, also=suspects)
            try:
                response, left_out = await self._negotiate(sent, parameters, answer)
            except Exception as error:  # SDKs and custom models raise anything
                raise failures.explain(self.id, error) from error
            if used := self._usage(response):
                usage = used + (usage or Usage())
            if response.finish_reason != "content_filter":
                break
            answer.retract()
            if suspects or not (suspects := self._refusals.suspects(messages)):
                self._refusals.remember(messages[-1:])
                raise Declined(self.id, usage)
        self._refusals.remember(suspects)
        is_cut = response.finish_reason == "length"
        if not is_cut and _broke_off(response):
            raise failures.broken(self.id)
        text = answer.finish()
        if any(isinstance(part, ThinkingPart) for part in response.parts):
            self._may_start_hidden = False  # the server sets reasoning apart
        self._may_start_hidden |= answer.visible.lacked_opening_tag
        return Reply(
            text,
            parts.tool_calls(self.id, response, tools),
            parts.provider_data(self.id, response),
            usage,
            "length" if is_cut else "stop",
            left_out,
        )

    async def _negotiate(
        self, messages: Sequence[Message], parameters: ModelRequestParameters, answer: "_Answer"
    ) -> tuple[ModelResponse, tuple[str, ...]]:
        """Ask; if a file or stored reasoning may be why the model refuses, ask without it.

        Otherwise one such message would fail every later turn of its thread. Also gives the
        names of the files that were left out for the first time.
        """
        media = {hash(file.data): file for file in _files(messages) if files.media_type(file)}
        known = {key for key in media if self._takes.get(key) is False}
        refused = known | {key for key, file in media.items() if not self._can_see(file)}
        without_reasoning = False
        while True:
            omit = Omit(refused, without_reasoning)
            try:
                response = await self._ask(
                    self._history.convert(messages, omit), parameters, answer
                )
                break
            except ai.ContentFilterError:
                return ModelResponse([], finish_reason="content_filter"), ()
            except (ai.ModelAPIError, ai.UserError, NotImplementedError) as error:
                sent = media.keys() - refused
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
        return response, tuple(media[key].name for key in refused - known)

    def _can_see(self, file: File) -> bool:
        kind = "document" if files.media_type(file) == files.PDF else "image"
        return bool(self._model.profile.get(f"supports_{kind}_input", True))

    async def _ask(
        self, history: list[ModelMessage], parameters: ModelRequestParameters, answer: "_Answer"
    ) -> ModelResponse:
        try:
            async with asyncio.timeout(LONGEST_SECONDS) as limit:
                if not self._streams:
                    response = await self._model.request(history, None, parameters)
                    answer.add(response.text or "")
                    return response
                async with self._model.request_stream(history, None, parameters) as stream:
                    async for event in stream:
                        answer.take(event)
                        if answer.is_too_long:
                            return replace(stream.get(), finish_reason="length")
                    return stream.get()
        except TimeoutError:
            if not limit.expired():
                raise
            raise ModelError(
                f"{self.id} had not finished its reply after {LONGEST_SECONDS / 60:g} minutes, "
                "so I stopped it. Ask for less at once, or choose another model."
            ) from None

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
        self._text_size = self._size = 0
        self.started = False

    @property
    def is_too_long(self) -> bool:
        return self._text_size > MOST_TEXT or self._size > MOST_OUTPUT

    def take(self, event: ModelResponseStreamEvent) -> None:
        match event:
            case PartDeltaEvent(delta=TextPartDelta(content_delta=piece)):
                self.add(piece)
            case PartStartEvent(part=TextPart(content=piece)):
                resumes = self.started and event.previous_part_kind != "text"
                self.add(f"\n\n{piece}" if resumes else piece)
            case (
                PartDeltaEvent(
                    delta=ThinkingPartDelta(content_delta=other)
                    | ToolCallPartDelta(args_delta=other)
                )
                | PartStartEvent(part=ThinkingPart(content=other) | ToolCallPart(args=other))
            ):
                self._size += len(other or " ")

    def retract(self) -> None:
        self._pieces, self._text_size = [], 0
        if self._on_retract:
            self._on_retract()

    def add(self, piece: str, *, last: bool = False) -> None:
        self.started = True
        self._size += len(piece)
        visible = self.visible.feed(piece, last=last)
        if self.visible.retracted:
            self.visible.retracted = False
            self.retract()
        if visible:
            self._pieces.append(visible)
            self._text_size += len(visible)
            if self._on_text:
                self._on_text(visible)

    def finish(self) -> str:
        self.add("", last=True)
        return "".join(self._pieces)


def _broke_off(response: ModelResponse) -> bool:
    if response.finish_reason is None and response.provider_name in ("openai", "azure", "bedrock"):
        return True  # the only sign that their stream ended early; test models give no reason
    return response.state != "complete" or response.finish_reason == "error"


def _definition(tool: ToolSpec) -> ToolDefinition:
    # Not strict: compatible servers and schemas from MCP servers often cannot be.
    return ToolDefinition(
        name=tool.name,
        description=tool.description,
        parameters_json_schema=schemas.plain_object(tool.parameters),
        strict=False,
    )


def _files(messages: Sequence[Message]) -> list[File]:
    found: list[File] = []
    for message in messages:
        found += message.files
        for result in message.tool_results:
            found += result.files
    return found
