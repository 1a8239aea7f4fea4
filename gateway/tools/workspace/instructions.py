"""A folder's instructions for agents: its AGENTS.md or CLAUDE.md, and the files that imports.

Everything is read through the file tools' guard, so a link or an import reaches no more than
`read_file` does.
"""

import os
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gateway.masking import mask, storable
from gateway.text import decode
from gateway.tools.tool import MAX_OUTPUT, ToolError
from gateway.tools.workspace.path_guard import PathGuard

NAMES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md")  # the first that says anything counts
IMPORT = re.compile(r"(?<![^\s(*])@((?:\\ |[^\s\\])+)")  # a space in a path is escaped

_MAX_BYTES = 4_000_000  # of one file
_MAX_HOPS = 5
_MAX_TRIED = 200  # paths, since any @word may be one
_NOT_TEXT = "[{} is left out: it is not text, or it holds a NUL character.]"
_CUT = "\n[Cut here for length. read_file gives the rest of {}.]"


@dataclass(frozen=True)
class Instructions:
    """One folder's instructions. `text` is empty if it has none."""

    text: str = ""
    path: str = ""  # of the main file, from the root
    tried: tuple[str, ...] = NAMES  # a change to any of these paths may change the text

    def version(self, root: Path) -> list[object]:
        """Differs once they have to be read again. It is quick enough for the event loop."""
        return [_stamp(f"{root}/{path}") for path in self.tried]


def read_instructions(guard: PathGuard, folder: str = "", limit: int = MAX_OUTPUT) -> Instructions:
    """At most `limit` characters, the main file's first. It blocks."""
    tried = [os.path.join(folder, name) for name in NAMES]
    if not (main := next(filter(None, (_read(guard, path) for path in tried)), None)):
        return Instructions(tried=tuple(tried))
    files, waiting = dict([main]), deque([(*main, 0)])
    while waiting:
        source, text, hops = waiting.popleft()
        for name in _imports(text) if hops < _MAX_HOPS else ():
            if len(tried) < _MAX_TRIED:
                tried.append(path := str(source.parent / name))
                if (found := _read(guard, path)) and found[0] not in files:
                    files[found[0]] = found[1]
                    waiting.append((*found, hops + 1))
    return Instructions(_joined(files, limit), str(main[0]), tuple(tried))


def imported_path(written: str) -> str:
    """The path in a match of `IMPORT`, without the punctuation of its sentence."""
    return written.replace("\\ ", " ").rstrip(".,;:!?)*")


def _read(guard: PathGuard, path: str) -> tuple[PurePosixPath, str] | None:
    """Where the file really is, and its text. None if it is missing, blank or not allowed."""
    try:
        found = decode(guard.read(path, _MAX_BYTES))
        text = storable(mask(found.text.strip())) if found else _NOT_TEXT.format(path)
        return (guard.relative(path), text) if text else None
    except (ToolError, OSError):
        return None


def _imports(text: str) -> Iterator[str]:
    """The paths that stand after an @ outside of code."""
    if not IMPORT.search(text):
        return
    from markdown_it import MarkdownIt

    parser = MarkdownIt("zero").enable(["fence", "backticks", "list", "blockquote"])
    for block in parser.parse(text[:MAX_OUTPUT]):
        for prose in (span.content for span in block.children or () if span.type == "text"):
            yield from map(imported_path, IMPORT.findall(prose))


def _joined(files: dict[PurePosixPath, str], limit: int) -> str:
    text, paths = "", list(files)
    for index, path in enumerate(paths):
        text += f"\n\n[Imported: {path}]\n{files[path]}" if index else files[path]
        if len(text) > limit:
            cut = _CUT.format(", ".join(map(str, paths[index:]))[:500])
            return text[: max(limit - len(cut), 0)] + cut
    return text


def _stamp(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns
