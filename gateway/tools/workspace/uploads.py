"""The files that the gateway itself puts in a workspace: what people sent, and long output."""

import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, count

from gateway.masking import mask
from gateway.tools.tool import MAX_OUTPUT, ToolError
from gateway.tools.workspace.path_guard import PathGuard

UPLOADS = ".uploads"
OUTPUTS = f"{UPLOADS}/.output"  # no upload's name starts with a dot

_SHOWN_WHOLE = MAX_OUTPUT - 4000  # which leaves room for notes in the same result
_SHOWN_START, _SHOWN_END = 6000, 14_000
_OUTPUTS_KEPT = 50


def save_upload(guard: PathGuard, name: str, data: bytes) -> str:
    """Keep a file under a plain name that is not taken, and return its path."""
    _prepare(guard, UPLOADS)
    plain = re.sub(r"[^\w.-]+", "_", re.split(r"[/\\]", name)[-1]).strip(".-") or "file"
    stem, suffix = os.path.splitext(plain)
    stem, suffix = stem.encode()[:150].decode(errors="ignore"), suffix[:16]
    name, numbers = stem + suffix, count(2)
    while not guard.create(UPLOADS, name, [data]):
        name = f"{stem}-{next(numbers)}{suffix}"
    return f"{UPLOADS}/{name}"


def shorten(guard: PathGuard, pieces: Iterable[str], size: int) -> str:
    """Masked text for a result. If it is long, its two ends, and where the whole of it is kept.

    `size` is about how many bytes the pieces hold.
    """
    pieces, start = iter(pieces), ""
    while len(start) <= _SHOWN_WHOLE:
        if (piece := next(pieces, None)) is None:
            return mask(start).rstrip("\n")
        start += piece
    end, line_breaks = "", 0

    def encoded() -> Iterator[bytes]:
        nonlocal end, line_breaks
        for piece in chain([start], pieces):
            # Far more is kept than is shown, so that a secret that is split here is never seen.
            end, line_breaks = (end + piece)[-4 * MAX_OUTPUT :], line_breaks + piece.count("\n")
            yield mask(piece).encode(errors="replace")

    content = encoded()
    try:
        where = f"The whole output is in {_save_output(guard, content, size)}"
    except ToolError as error:
        where = f"The whole output could not be kept: {str(error).rstrip('.')}"
    for _ in content:
        pass
    first, last = mask(start)[:_SHOWN_START], mask(end)[-_SHOWN_END:]
    cut_from, cut_to = first.count("\n") + 1, line_breaks - last.count("\n") + 1
    return f"{first}\n[... cut from line {cut_from} to {cut_to}. {where} ...]\n{last}".rstrip("\n")


def _save_output(guard: PathGuard, content: Iterable[bytes], size: int) -> str:
    if shutil.disk_usage(guard.root).free < 4 * size:
        raise ToolError("the disk is almost full")
    _prepare(guard, OUTPUTS)
    name = f"{time.time_ns() // 1000:x}.txt"
    guard.create(OUTPUTS, name, content)
    for old in sorted(guard.walk(OUTPUTS))[:-_OUTPUTS_KEPT]:
        with suppress(ToolError):
            guard.delete(old)
    return f"{OUTPUTS}/{name}"


def _prepare(guard: PathGuard, folder: str) -> None:
    if guard.locate(folder) != guard.root / folder:  # it could lead to where instructions are read
        raise ToolError(f"{folder} is a link, not a folder.")
    guard.create(UPLOADS, ".gitignore", [b"*\n"])
