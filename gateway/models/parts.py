"""An assistant's turn, from pydantic-ai's parts to ours and back.

Reasoning and signatures are kept under `provider`, and go back only to the model that made them.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any

from pydantic_ai.messages import (
    ModelResponse,
    ModelResponsePart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
)
from pydantic_core import to_jsonable_python

from gateway.models import schemas
from gateway.models.messages import Message, ToolCall, ToolSpec
from gateway.models.text import well_formed, well_formed_json

_PORTABLE_ID = re.compile(r"[\w-]{1,40}", re.ASCII)  # what every provider takes
_NOT_IN_NAMES = re.compile(r"[^\w-]", re.ASCII)


def tool_calls(
    model_id: str, response: ModelResponse, tools: Sequence[ToolSpec]
) -> tuple[ToolCall, ...]:
    """The response's calls, with their arguments fitted to the tools' schemas."""
    signed = any(_fields(part, "signature", "provider_details") for part in response.parts)
    calls = []
    for part in response.tool_calls:
        args, malformed = _arguments(part.args)
        if tool := next((it for it in tools if it.name == part.tool_name), None):
            args = well_formed_json(schemas.fitted(args, tool.parameters))
        provider = None
        if signed:
            # A signature may cover the call's own id, so that is what goes back with it.
            fields = _fields(part, "tool_call_id", "id", "provider_name", "provider_details")
            provider = {"model": model_id, "fields": fields}
        call_id, name = well_formed(part.tool_call_id), well_formed(part.tool_name)
        calls.append(ToolCall(call_id, name, args, malformed, provider))
    return tuple(calls)


def provider_data(model_id: str, response: ModelResponse) -> dict[str, Any] | None:
    """The reasoning, and its place among the text and the calls. `None` for a plain reply."""
    layout: list[dict[str, Any]] = []
    for part in response.parts:
        if isinstance(part, ThinkingPart):
            names = ("content", "id", "signature", "provider_name", "provider_details")
            layout.append({"kind": "thinking", "fields": _fields(part, *names)})
        elif isinstance(part, TextPart):
            signed = part.id or part.provider_details
            fields = _fields(part, "id", "provider_name", "provider_details") if signed else {}
            layout.append({"kind": "text", "fields": fields})
        elif isinstance(part, ToolCallPart):
            layout.append({"kind": "call", "fields": {}})
    if not any(entry["fields"] for entry in layout):
        return None
    return {"model": model_id, "name": response.provider_name, "parts": layout}


def response_from(model_id: str | None, message: Message) -> ModelResponse:
    """`message` as the model `model_id` should see it; with `None`, as any other would."""
    calls = (_call_part(model_id, call) for call in message.tool_calls)
    text = well_formed(message.text) if message.text.strip() else ""
    own = _own(model_id, message.provider)
    parts: list[ModelResponsePart] = []
    for entry in own.get("parts", ()):
        if entry["kind"] == "thinking":
            parts.append(ThinkingPart(**{"content": "", **entry["fields"]}))
        elif entry["kind"] == "text" and text:
            parts.append(TextPart(text, **entry["fields"]))
            text = ""
        elif entry["kind"] == "call" and (call := next(calls, None)):
            parts.append(call)
    if text:
        parts.append(TextPart(text))
    return ModelResponse([*parts, *calls], provider_name=own.get("name"))


def _call_part(model_id: str | None, call: ToolCall) -> ToolCallPart:
    call_id = call.id
    if not _PORTABLE_ID.fullmatch(call_id):
        call_id = hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:32]
    fields = {"tool_call_id": call_id, **_own(model_id, call.provider).get("fields", {})}
    # Providers refuse a history with a name that no tool could have, even one they made up.
    name = _NOT_IN_NAMES.sub("_", call.name)[:64] or "unnamed"
    return ToolCallPart(name, well_formed_json(call.args), **fields)


def _own(model_id: str | None, provider: dict[str, Any] | None) -> dict[str, Any]:
    return provider if provider and model_id and provider.get("model") == model_id else {}


def _fields(part: ModelResponsePart, *names: str) -> dict[str, Any]:
    present = {name: value for name in names if (value := getattr(part, name, None))}
    if present:
        present = to_jsonable_python(well_formed_json(present), bytes_mode="base64", fallback=str)
    return present


def _arguments(sent: str | dict[str, Any] | None) -> tuple[dict[str, Any], str | None]:
    """The arguments, or none and the text that was no JSON object."""
    text = (sent if isinstance(sent, str) else json.dumps(sent, default=str)).strip()
    try:
        args = json.loads(text or "null", strict=False)
        if isinstance(args, str):  # encoded twice
            args = json.loads(args, strict=False)
        args = well_formed_json(args)
        json.dumps(args, allow_nan=False)  # Python reads NaN and 1e999; no database does
    except (ValueError, RecursionError):
        return {}, well_formed(text)
    if args is None or isinstance(args, dict):
        return args or {}, None
    return {}, well_formed(text)
