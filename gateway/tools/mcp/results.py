"""Turns the result of an MCP call into text and files for the model."""

from __future__ import annotations

import json
import mimetypes
from base64 import b64decode
from pathlib import PurePosixPath
from typing import TYPE_CHECKING
from urllib.parse import unquote

from gateway.models.files import media_type as shown_as
from gateway.models.messages import File
from gateway.text import decode
from gateway.tools.tool import Output

if TYPE_CHECKING:
    from mcp import types

_BINARY = "application/octet-stream"


def as_output(result: types.CallToolResult) -> Output:
    """Every block in its order, then the structured content if it adds anything."""
    parts = [_read(block) for block in result.content]
    texts = [text for text, _ in parts]
    if result.structured_content is not None and not _repeats(result):
        texts.append(_structured(result))
    files = tuple(file for _, file in parts if file)
    return Output("\n".join(texts) or "(no content)", result.is_error, files)


def _read(block: types.ContentBlock) -> tuple[str, File | None]:
    if block.type == "text":
        return block.text, None
    if block.type == "resource_link":
        about = filter(None, [block.title or block.name, block.mime_type, block.description])
        return f"[Link to the resource {block.uri}: {'; '.join(about)}]", None
    if block.type != "resource":
        ending = mimetypes.guess_extension(block.mime_type) or f".{block.mime_type.split('/')[-1]}"
        return _attach(f"{block.type}{ending}", block.data, block.mime_type)
    resource = block.resource
    heading = f"[Resource {resource.uri}]"
    if not hasattr(resource, "blob"):
        return f"{heading}\n{resource.text}", None
    name = PurePosixPath(unquote(resource.uri.partition("?")[0])).name[-100:] or "resource"
    kind = resource.mime_type or mimetypes.guess_type(name)[0] or _BINARY
    text, file = _attach(name, resource.blob, kind)
    if file and not shown_as(file) and (found := decode(file.data)):
        return f"{heading}\n{found.text}", None
    return f"{heading}\n{text}", file


def _attach(name: str, encoded: str, kind: str) -> tuple[str, File | None]:
    try:
        return f"{name} is attached.", File(name, b64decode(encoded + "=="), kind)
    except ValueError:
        return f"{name} is left out: the server did not send it as base64.", None


def _repeats(result: types.CallToolResult) -> bool:
    """Whether the text says the same, as the protocol asks of servers for older clients."""
    texts = [block.text for block in result.content if block.type == "text"]
    values = [_parsed(text) for text in texts]
    said = [*texts, *values, texts, values] if texts else []
    match result.structured_content:
        # Servers wrap a plain value like this, since the field once had to be an object.
        case {"result": value, **rest} | {"content": value, **rest} if not rest and value in said:
            return True
    return result.structured_content in said


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _structured(result: types.CallToolResult) -> str:
    """As JSON, without a second copy of any attached file."""
    text = json.dumps(result.structured_content, ensure_ascii=False, separators=(",", ":"))
    for block in result.content:
        holder = block.resource if block.type == "resource" else block
        if encoded := getattr(holder, "data", None) or getattr(holder, "blob", None):
            text = text.replace(json.dumps(encoded), '"(attached)"')
    return text
