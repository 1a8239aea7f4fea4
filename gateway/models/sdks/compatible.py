"""Chat Completions as other servers speak it: llama.cpp, vLLM, Ollama, Mistral and proxies."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from openai import APIStatusError, AsyncOpenAI, AsyncStream, NotGiven, Omit
from openai.resources.chat import AsyncCompletions
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.chat.chat_completion_chunk import Choice, ChoiceDeltaToolCall
from pydantic_ai.messages import ModelResponseStreamEvent
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIStreamedResponse
from pydantic_core import to_json

Json = dict[str, Any]

_MISTRAL = re.compile(r"(mi[sx]|code|dev|magi|mini|pix)s?tral", re.IGNORECASE)
_WANTS_STRICT_TURNS = re.compile(
    r"must alternate|tool.call.id.{0,80}length (of )?9|unexpected role", re.IGNORECASE
)


class Completions(AsyncCompletions):
    """Sends a request as it is, or in strict turns to a chat template that insists on them.

    The SDK walks a request twice, to rename fields and to look for media, before it encodes it.
    That is a fifth of a call's CPU, and half on a long thread. These fields need neither. A test
    checks that the request stays the one that the SDK would send.
    """

    def __init__(self, client: AsyncOpenAI, model_name: str) -> None:
        super().__init__(client)
        self.post = client.post
        self._is_strict = bool(_MISTRAL.search(model_name))

    async def create(  # type: ignore[override]
        self, *, extra_body: Any, extra_headers: Any, timeout: Any, **fields: Any
    ) -> Any:
        """One request, and a second if the first shows that the template is strict."""
        body = {name: it for name, it in fields.items() if not isinstance(it, Omit | NotGiven)}
        body |= extra_body or {}
        options = {"headers": extra_headers or {}, "security": {"bearer_auth": True}}
        if not isinstance(timeout, NotGiven):
            options["timeout"] = timeout
        if not self._is_strict:
            try:
                return await self.send(body, options)
            except APIStatusError as error:
                if not _WANTS_STRICT_TURNS.search(error.message):
                    raise
                self._is_strict = True
        return await self.send(body | {"messages": _strict_turns(body["messages"])}, options)

    async def send(self, body: Json, options: Any) -> Any:
        """Post the request."""
        return await self.post(
            "/chat/completions",
            content=to_json(body),
            options=options,
            cast_to=ChatCompletion,
            stream=body.get("stream", False),
            stream_cls=AsyncStream[ChatCompletionChunk],
        )


def _strict_turns(messages: list[Json]) -> list[Json]:
    """The history as Mistral's and Gemma's templates want it.

    A user's message follows only an assistant's text, and a call's id is 9 letters and digits.
    """
    turns: list[Json] = []
    for message in messages:
        role, previous = message["role"], turns[-1]["role"] if turns else None
        if calls := message.get("tool_calls"):
            renamed = [call | {"id": _short_id(call["id"])} for call in calls]
            message = message | {"tool_calls": renamed}
        if role == "tool":
            message = message | {"tool_call_id": _short_id(message["tool_call_id"])}
        elif role == previous:
            message = message | {"content": _joined(turns.pop()["content"], message["content"])}
        elif (previous, role) == ("tool", "user"):
            turns.append({"role": "assistant", "content": "(I have read the results.)"})
        turns.append(message)
    return turns


def _short_id(call_id: str) -> str:
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]


def _joined(*contents: str | list[Json] | None) -> str | list[Json]:
    parts = [part for content in contents for part in content_parts(content)]
    is_text = all(part["type"] == "text" for part in parts)
    return "\n\n".join(part["text"] for part in parts) if is_text else parts


def content_parts(content: str | list[Json] | None) -> list[Json]:
    """A message's content in its long form."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


@dataclass
class _Call:
    """A tool call that is arriving."""

    index: int  # as the server gave it
    id: str | None
    name: str = ""
    arguments: list[str] = field(default_factory=list)

    def is_followed_by(self, delta: ChoiceDeltaToolCall) -> bool:
        """Whether `delta` begins another call. Some servers repeat the name in every piece."""
        if not (self.name and delta.function and delta.function.name):
            return False
        if delta.id and self.id and delta.id != self.id:
            return True
        try:
            json.loads("".join(self.arguments))
        except ValueError:
            return bool(self.arguments) and delta.function.name != self.name
        return bool(delta.function.arguments) or delta.function.name != self.name or not delta.id


@dataclass
class _Response(OpenAIStreamedResponse):
    """Tells parallel calls apart where the server gives them all one index, or none."""

    _calls: list[_Call] = field(default_factory=list, init=False)

    def _map_tool_call_delta(self, choice: Choice) -> Iterable[ModelResponseStreamEvent]:
        for delta in choice.delta.tool_calls or ():
            self._renumber(delta)
        return super()._map_tool_call_delta(choice)

    def _renumber(self, delta: ChoiceDeltaToolCall) -> None:
        calls = self._calls
        alike = [place for place, call in enumerate(calls) if call.index == delta.index]
        places = [place for place in alike if delta.id and calls[place].id == delta.id] or alike
        if not places or calls[places[-1]].is_followed_by(delta):
            places = [len(calls)]
            calls.append(_Call(delta.index, delta.id))
        delta.index, call = places[-1], calls[places[-1]]
        if function := delta.function:
            if function.name == call.name:
                function.name = None
            call.name += function.name or ""
            if isinstance(function.arguments, dict):
                function.arguments = json.dumps(function.arguments)
            call.arguments += filter(None, [function.arguments])


class CompatibleModel(OpenAIChatModel):
    """A Chat Completions model whose server may bend the format."""

    @property
    def streamed_response_cls(self) -> type[OpenAIStreamedResponse]:
        """The class that reads a stream."""
        return _Response
