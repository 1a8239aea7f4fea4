"""The files that a program sends with a message: the forms they take, and where they go."""

import asyncio
import mimetypes
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from gateway.controller.records import Input
from gateway.models.files import media_type as shown_as
from gateway.models.messages import File
from gateway.tools.documents.reading import fit_to_show
from gateway.tools.tool import ToolError
from gateway.tools.workspace.workspace import Workspace

# A plain string is not taken for a path: it may well have come from a stranger.
FileLike: TypeAlias = File | os.PathLike[str] | bytes | tuple[Any, ...] | Mapping[str, Any]


async def as_file(given: FileLike) -> File:
    """A `File` from any of the forms that `send_message` takes."""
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
    """Each of the given files as a `File`."""
    return tuple([await as_file(one) for one in given or ()])


async def save(workspace: Workspace, input: Input) -> Input:
    """Put the files where tools can reach them. The message keeps its pictures scaled.

    All but pictures and PDFs take their path as their name.
    """
    files = list(input.files)
    for index, file in enumerate(files):
        with suppress(ToolError):  # the model is told of a file that its provider refuses
            files[index] = await fit_to_show(file)
        with suppress(ToolError):  # no folder, or no room: the message still holds the file
            path = await workspace.save_upload(file.name, file.data)
            name = file.name if shown_as(files[index]) else path
            files[index] = replace(files[index], name=name, path=path)
    return input.model_copy(update={"files": tuple(files)})


def _file(name: str | None, data: bytes | str, media_type: str | None = None) -> File:
    kind = media_type or mimetypes.guess_type(name or "")[0] or "application/octet-stream"
    return File(name or "file", data.encode() if isinstance(data, str) else data, kind)
