"""The forms in which a program may hand over a message's files."""

import asyncio
import mimetypes
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from gateway.models.messages import File

# A plain string is not taken for a path: it may well have come from a stranger.
FileLike: TypeAlias = File | os.PathLike[str] | bytes | tuple[Any, ...] | Mapping[str, Any]


async def as_file(given: FileLike) -> File:
    match given:
        case File():
            return given
        case os.PathLike():
            return _file(Path(given).name, await asyncio.to_thread(Path(given).read_bytes))
        case bytes():
            return _file(None, given)
        case (str(), bytes() | str()) | (str(), bytes() | str(), str()):
            return _file(*given)
        case {"data": bytes() | str() as data, **rest}:
            said: dict[Any, Any] = rest
            kind = said.get("media_type") or said.get("mime_type")
            return _file(said.get("name") or said.get("filename"), data, kind)
        case object(data=bytes() as data, media_type=str() as kind):
            return _file(None, data, kind)  # pydantic-ai's BinaryContent
    raise TypeError(
        f"a file is a File, a Path, bytes, (name, data) or a mapping, not {type(given).__name__}"
    )


async def as_files(given: Iterable[FileLike] | None) -> tuple[File, ...]:
    return tuple([await as_file(one) for one in given or ()])


def _file(name: str | None, data: bytes | str, media_type: str | None = None) -> File:
    kind = media_type or mimetypes.guess_type(name or "")[0] or "application/octet-stream"
    return File(name or "file", data.encode() if isinstance(data, str) else data, kind)
