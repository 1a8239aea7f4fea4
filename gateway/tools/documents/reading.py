"""Recognises a document by its content, whatever it is called, and has it converted."""

import asyncio
import base64
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from gateway.masking import storable
from gateway.models.files import PDF, media_type
from gateway.models.messages import File
from gateway.tools.tool import MAX_OUTPUT, Output, ToolError

SECONDS = 30  # to convert one file

_CONVERTER = Path(__file__).with_name("_converter.py")
_KINDS = re.compile(
    rb"(?P<picture>\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II\*\0|MM\0\*"
    rb"|\0\0\x01\0[^\0]\0|....ftyp(?:hei[cxms]|hev[cx]|m[is]f1|avi[fs]))"
    rb"|(?P<pdf>(?:\xef\xbb\xbf)?\s{0,1000}%PDF-)"
    rb"|(?P<archive>PK\x03\x04)"
    rb"|(?P<compound>\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1)",
    re.DOTALL,
)
_TYPES = {b"\x89PNG": "png", b"\xff\xd8": "jpeg", b"GIF8": "gif", b"RIFF": "webp"}
_LARGEST_UNREAD = 3_750_000  # 5 MB in base64, the most that every provider takes
_converting = threading.Semaphore(2)  # each may take over a gigabyte


class _Converted(BaseModel):
    """What `_converter.py` prints."""

    model_config = ConfigDict(defer_build=True)

    refusal: str = ""
    damage: str = ""
    about: str = ""
    total: int = 1
    pages: list[tuple[str, str]] = []
    picture: str = ""
    media_type: str = ""

    def files(self, name: str) -> tuple[File, ...]:
        data = base64.b64decode(self.picture)
        return (File(name, data, self.media_type),) if data else ()


def read(
    data: bytes, path: str, page: int | None, excerpt: Callable[[str, int], str], room: int
) -> Output | None:
    """A document or picture as a tool's result, or None if `data` is neither. It blocks.

    With no `page`, it has as many pages as fit in `room` characters. `excerpt(text, room)` cuts
    one page to size.
    """
    if not (kind := _kind(data)):
        return None
    found = _convert(kind, data, path, max(page or 0, 0))
    parts, shown = [f"{path} is {found.about}."], 0
    room -= len(parts[0]) + 400
    for title, text in found.pages:
        text = storable(text)
        lines = excerpt(text, room if not shown else MAX_OUTPUT) if text else "(no text)"
        part = f"[{title}]\n{lines}" if title else lines
        if shown and len(part) > room:
            break
        parts.append(part)
        room, shown = room - len(part) - 1, shown + 1
    if not page and 0 < shown < found.total:
        parts.append(f"[cut here, of {found.total:,} pages: read on with page={shown + 1}]")
    return Output("\n".join(parts), files=found.files(Path(path).name))


async def fit_to_show(file: File) -> File:
    """A file that someone sent, with its true type if it is a picture or a PDF.

    A picture is also turned upright and scaled. Raises `ToolError` if it cannot be.
    """
    match _kind(file.data):
        case "pdf":
            file = replace(file, media_type=PDF)
            with suppress(ToolError):  # a provider may read it all the same
                found = await asyncio.to_thread(_convert, "pdf_length", file.data, file.name, 0)
                return replace(file, pages=found.total)
        case "picture":
            found = await asyncio.to_thread(_convert, "picture", file.data, file.name, 0)
            return replace(found.files(file.name)[0], path=file.path)
        case "archive" | "compound" if media_type(file):
            return replace(file, media_type="application/octet-stream")
    return file


def _kind(data: bytes) -> str | None:
    return found.lastgroup if (found := _KINDS.match(data)) else None


def _convert(kind: str, data: bytes, name: str, page: int) -> _Converted:
    command = [sys.executable, "-P", str(_CONVERTER), kind, str(page), str(MAX_OUTPUT)]
    # The libraries are wherever ours are. No other variable, and so no secret, goes along.
    env = {"PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path[1:]))}
    try:
        with _converting:
            done = subprocess.run(
                command, input=data, capture_output=True, env=env, timeout=SECONDS
            )
    except subprocess.TimeoutExpired:
        raise ToolError(f"{name} could not be read within {SECONDS} s.") from None
    if done.returncode:
        raise ToolError(f"{name} is damaged, or needs too much memory to read.")
    found = _Converted.model_validate_json(done.stdout)
    if found.refusal:
        raise ToolError(f"{name} {found.refusal}.")
    if not found.damage:
        return found
    known = next((type for start, type in _TYPES.items() if data.startswith(start)), None)
    if not known or len(data) > _LARGEST_UNREAD:
        raise ToolError(f"{name} is damaged, or cannot be read here ({found.damage}).")
    # A provider's decoder may be more forgiving, and its refusal loses nothing.
    picture = base64.b64encode(data).decode()
    return _Converted(about="a picture", picture=picture, media_type=f"image/{known}")
