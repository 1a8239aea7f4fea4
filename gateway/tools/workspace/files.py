"""The tools that read and change one file. Their docstrings are sent with every request."""

import re
import threading
from codecs import BOM_UTF16_BE
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Self

from gateway.masking import MASK, mask, split_at_secrets
from gateway.text import Decoded, decode
from gateway.tools.documents import reading
from gateway.tools.tool import MAX_OUTPUT, Arguments, Block, Display, Output, ToolError
from gateway.tools.workspace.path_guard import PathGuard

MAX_FILE = 64_000_000  # which holds the longest output that is kept

_ONWARD = 200  # characters that are kept free to say how to read on
_COMPARED_LINES, _COMPARED_WIDTH, _SHOWN_LINES = 20_000, 200, 30  # for a failed edit's hint
_BOM = "\ufeff"
_editing = threading.Lock()  # two edits of one file must not both start from the old text


class FileTools:
    """Each method blocks."""

    def __init__(self, guard: Callable[[], PathGuard]) -> None:
        self._guard = guard

    def read_file(
        self,
        path: str,
        line: int = 1,
        end_line: int | None = None,
        column: int = 1,
        page: int | None = None,
    ) -> Output:
        """Read text with line numbers, a PDF, Word or Excel file by `page`, or view a picture."""
        return read_part(self._guard(), path, line, end_line, column, page)

    def write_file(self, path: str, content: str) -> str:
        """Create or overwrite a file."""
        guard, before = self._guard(), _Source("", "utf-8")
        with _editing:
            with suppress(ToolError):  # it is new, or nothing that `read_file` could have shown
                before = _Source.of(guard.read(path, MAX_FILE), path)
            guard.write(path, before.encode(before.rewritten(content, path), path))
        return f"Wrote {path}."

    def edit_file(self, path: str, old: str, new: str, replace_all: bool = False) -> str:
        """Replace the exact text `old`, which must occur once unless `replace_all`."""
        if not old:
            raise ToolError("`old` is empty. To create a file, use write_file.")
        guard = self._guard()
        with _editing:
            source = _Source.of(data := guard.read(path, MAX_FILE), path)
            if source.encode(source.text, path) != data:
                raise ToolError(f"An edit would change other bytes of {path} ({source.encoding}).")
            wanted = r"\r?\n".join(map(re.escape, _lines(old)))
            replacement = source.line_break.join(_lines(new))
            # A secret is left out: matching could probe it, and an edit would unmask it.
            pieces, count = [part.decode() for part in split_at_secrets(source.text.encode())], 0
            for index in range(0, len(pieces), 2):
                pieces[index], found = re.subn(wanted, lambda _: replacement, pieces[index])
                count += found
            if count == 0:
                raise ToolError(f"`old` is not in {path}. {_nearest(old, mask(source.text))}")
            if count > 1 and not replace_all:
                raise ToolError(f"`old` occurs {count} times. Add context, or set replace_all.")
            guard.write(path, source.encode("".join(pieces), path))
        return f"Edited {path}." if count == 1 else f"Edited {path} in {count} places."

    def delete_file(self, path: str) -> str:
        """Delete a file or an empty folder."""
        self._guard().delete(path)
        return f"Deleted {path}."


@dataclass(frozen=True)
class _Source:
    """A file's text with its own line breaks, and how to store it again."""

    text: str
    encoding: str

    @classmethod
    def of(cls, data: bytes, path: str) -> Self:
        encoding = _decoded(data, path).encoding
        if data.startswith(BOM_UTF16_BE):  # the plain codec would write the other byte order
            encoding = "utf-16-be"
        return cls(data.decode(encoding), encoding)

    @property
    def line_break(self) -> str:
        return "\r\n" if self.text.count("\r\n") * 2 > self.text.count("\n") else "\n"

    def rewritten(self, content: str, path: str) -> str:
        """`content` in this file's form. What `read_file` did not show must not be lost."""
        if MASK in content and mask(self.text) != self.text:
            raise ToolError(f"In {path}, {MASK} stands for a secret. Use edit_file to keep it.")
        if "\r\n" not in content:
            content = content.replace("\n", self.line_break)
        return _BOM + content.removeprefix(_BOM) if self.text.startswith(_BOM) else content

    def encode(self, text: str, path: str) -> bytes:
        try:
            return text.encode(self.encoding)
        except UnicodeEncodeError as error:
            with suppress(UnicodeEncodeError):  # a file with few accents fits several code pages
                if self.text.encode("cp1252") == self.text.encode(self.encoding):
                    return text.encode("cp1252")
            raise ToolError(
                f"{path} reads as {self.encoding}, which has no {text[error.start]!r}. Nothing was "
                "written. Do without that character, or convert the whole file first."
            ) from None


def read_part(
    guard: PathGuard,
    path: str,
    line: int,
    end_line: int | None,
    column: int,
    page: int | None,
    room: int = MAX_OUTPUT,
) -> Output:
    """What `read_file` gives, in at most `room` characters."""
    data = guard.read(path, MAX_FILE)

    def excerpt(text: str, room: int) -> str:
        return _page(text, path, max(line, 1), end_line, max(column, 1), room)

    is_ranged = line > 1 or end_line or column > 1
    if document := reading.read(data, path, page or (1 if is_ranged else None), excerpt, room):
        return document
    text = masked_text(data, path)
    return Output(excerpt(text, room - _ONWARD) if text else "(empty file)")


def display_edit(arguments: Arguments) -> Display:
    """Shows a call of `edit_file` as a diff."""
    path, sides = arguments["path"], (("-", arguments["old"]), ("+", arguments["new"]))
    diff = "\n".join(sign + line for sign, text in sides if text for line in text.split("\n"))
    question = "Make this edit" + " everywhere in the file" * arguments["replace_all"]
    return Display(f"{question}?", (Block(path, "File"), Block(diff, language="diff")), detail=path)


def masked_text(data: bytes, path: str) -> str:
    """A file's text, masked already so that no search can probe a secret and no page split one."""
    return mask(_decoded(data, path).text)


def _decoded(data: bytes, path: str) -> Decoded:
    if not (found := decode(data)):
        raise ToolError(f"{path} is binary, not text ({len(data):,} bytes).")
    return found


def _page(text: str, path: str, first: int, last: int | None, column: int, room: int) -> str:
    """As many of the lines as fit in a result, and how to read on."""
    total = text.count("\n", 0, -1) + 1
    last = total if last is None else min(last, total)
    if first > total:
        raise ToolError(f"{path} ends before line {first}: it has {total:,}.")
    if last < first:
        raise ToolError("`end_line` comes before `line`.")
    opening, _, rest = text.split("\n", first - 1)[-1].partition("\n")
    if len(opening := opening[column - 1 :]) > room:
        onward = f"line={first}, column={column + room}"
        return f"{first}\t{opening[:room]}\n[cut here: read on with {onward}]"
    page, size = [f"{first}\t{opening}"], len(opening)
    for numbered in _numbered(rest[:room].split("\n")[: last - first], first + 1):
        if (size := size + len(numbered) + 1) > room:
            break
        page.append(numbered)
    if (following := first + len(page)) <= last:
        page.append(f"[cut here, of {total:,} lines: read on with line={following}]")
    return "\n".join(page)


def _nearest(old: str, text: str) -> str:
    """Shows the lines that are most like `old`, which are found by its longest line."""
    wanted, lines = _lines(old.strip("\r\n")), _lines(text)[:_COMPARED_LINES]
    longest = max(wanted, key=lambda line: len(line.strip()))
    compared = [line.strip()[:_COMPARED_WIDTH] for line in lines]
    if not (close := get_close_matches(longest.strip()[:_COMPARED_WIDTH], set(compared), n=1)):
        return "Nothing in it is similar. Read the file and copy the text exactly."
    start = max(0, compared.index(close[0]) - wanted.index(longest))
    shown = (line[:1000] for line in lines[start : start + min(len(wanted), _SHOWN_LINES)])
    return "\n".join(
        ["The nearest match, to copy without its numbers:", *_numbered(shown, start + 1)]
    )


def _numbered(lines: Iterable[str], first: int) -> Iterator[str]:
    return (f"{number}\t{line}" for number, line in enumerate(lines, first))


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").split("\n")
