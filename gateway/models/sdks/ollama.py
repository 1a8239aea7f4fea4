"""Ollama, over its own chat API.

Its Chat Completions cannot set the window, which is 4,096 tokens on most machines, and drop what
does not fit without a word. So each request is translated, and so is the stream that answers it.
"""

import json
import re
from collections.abc import AsyncIterator
from itertools import count
from typing import Any

import httpx2
from openai import AsyncOpenAI, AsyncStream
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic_ai.profiles import ModelProfile, merge_profile
from pydantic_ai.providers.ollama import OllamaProvider
from pydantic_core import to_json

from gateway.models import failures
from gateway.models.gateways import Connection, Endpoint
from gateway.models.sdks.compatible import CompatibleModel, Completions, Json, content_parts
from gateway.models.sdks.openai import STRICT_END, client_for

_WINDOW = 32_768  # room for real work; a model's whole window may not fit in memory
_SERVERS_OWN_WINDOW = 4096
_EFFORTS = {"none": False, "minimal": "low", "xhigh": "high", "max": "high"}


def connect(target: Endpoint) -> Connection:
    """The model, with the window that its settings or its Modelfile ask for."""
    root = target.url.removesuffix("/v1")
    card = _show(root, target)
    client = client_for(target)
    client.base_url = f"{root}/v1"
    if card is None:
        abilities = ModelProfile(
            context_window=target.options.context_window or _SERVERS_OWN_WINDOW
        )
    else:
        window = _window(card, target.options.context_window)
        client.chat.completions = _NativeChat(client, target.name, root, window)  # type: ignore[misc]
        can = card.get("capabilities") or ("vision", "thinking")  # old releases do not say
        abilities = ModelProfile(
            context_window=window,
            supports_document_input=False,
            supports_image_input="vision" in can,  # or Ollama drops the picture without a word
            supports_thinking="thinking" in can,
        )
    model = CompatibleModel(
        target.name,
        provider=OllamaProvider(openai_client=client),
        settings=target.options.settings(),
        profile=merge_profile(STRICT_END, target.options.profile(), abilities),
    )
    return model, client.close


def _show(root: str, target: Endpoint) -> Json | None:
    """What Ollama knows about the model; `None` behind a proxy that passes only `/v1`."""
    model_id = f"{target.provider}/{target.name}"
    headers = {"Authorization": f"Bearer {target.key}"} if target.key else {}
    try:
        shown = httpx2.post(f"{root}/api/show", json={"model": target.name}, headers=headers)
    except httpx2.TransportError as error:
        raise failures.broken(model_id) from error
    if shown.status_code >= 500 or (shown.status_code == 404 and target.name in shown.text):
        raise failures.refusal(model_id, shown.status_code, shown.text)
    return shown.json() if shown.is_success else None


def _window(card: Json, wanted: int | None) -> int:
    facts = card.get("model_info") or {}
    most: int | None = facts.get(f"{facts.get('general.architecture')}.context_length")
    own = re.search(r"^num_ctx\s+(\d+)", card.get("parameters") or "", re.MULTILINE)
    wanted = wanted or (int(own[1]) if own else _WINDOW)
    return min(wanted, most or wanted)


class _NativeChat(Completions):
    def __init__(self, client: AsyncOpenAI, model_name: str, root: str, window: int) -> None:
        super().__init__(client, model_name)
        self._url, self._window = f"{root}/api/chat", window

    async def send(self, body: Json, options: Any) -> Any:
        request = {
            "model": body["model"],
            "messages": _messages(body["messages"]),
            "tools": body.get("tools"),
            "options": {"num_ctx": self._window},
            # A prompt that is too long is then an error, and a reply ends at the window's end.
            "truncate": False,
            "shift": False,
        }
        if longest := body.get("max_tokens"):
            request["options"]["num_predict"] = longest
        if effort := body.get("reasoning_effort"):
            request["think"] = _EFFORTS.get(effort, effort)
        return await self.post(
            self._url,
            content=to_json(request),
            options=options,
            cast_to=ChatCompletion,
            stream=True,
            stream_cls=_NativeStream,
        )


def _messages(messages: list[Json]) -> list[Json]:
    converted, names = [], {}
    for message in messages:
        parts = content_parts(message.get("content"))
        urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
        calls = []
        for call in message.get("tool_calls") or ():
            names[call["id"]] = call["function"]["name"]
            arguments = json.loads(call["function"]["arguments"])
            calls.append(call | {"function": call["function"] | {"arguments": arguments}})
        native = {
            "images": [url.partition("base64,")[2] for url in urls],
            "thinking": message.get("reasoning"),
            "tool_calls": calls,
            "tool_call_id": message.get("tool_call_id"),
            "tool_name": names.get(message.get("tool_call_id")),
        }
        text = "\n\n".join(part["text"] for part in parts if part["type"] == "text")
        given = {key: value for key, value in native.items() if value}
        converted.append({"role": message["role"], "content": text, **given})
    return converted


class _NativeStream(AsyncStream[ChatCompletionChunk]):
    async def __stream__(self) -> AsyncIterator[ChatCompletionChunk]:
        numbers = count()
        async for line in self.response.aiter_lines():
            event = json.loads(line or "{}")
            if error := event.get("error"):
                raise failures.refusal("Ollama", event.get("status") or 500, error)
            message = event.get("message") or {}
            calls = [call | {"index": next(numbers)} for call in message.get("tool_calls") or ()]
            text, thought = message.get("content"), message.get("thinking")
            choice: Json = {"delta": {"content": text, "reasoning": thought, "tool_calls": calls}}
            usage = None
            if event.get("done"):
                choice["finish_reason"] = event.get("done_reason") or "stop"
                read, written = event.get("prompt_eval_count", 0), event.get("eval_count", 0)
                usage = {"prompt_tokens": read, "completion_tokens": written}
            yield ChatCompletionChunk.construct(
                model=event.get("model"), choices=[choice], usage=usage
            )
