"""The file tools. Their docstrings are sent with every request, so they are short."""

import marshal
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import Self

from gateway.masking import MASK, mask, split_at_secrets
from gateway.models.messages import File
from gateway.text import decode
from gateway.tools.tool import MAX_OUTPUT, ToolError
from gateway.tools.workspace.path_guard import PathGuard
from gateway.tools.workspace.protection import spellings

MAX_FILE = 64_000_000  # which holds the longest output that is kept
MAX_PICTURE = 3_750_000  # 5 MB in base64, the most that every provider takes
MAX_LISTED = 500
GREP_SECONDS = 10

_MATCHER = Path(__file__).with_name("_matcher.py")
_PICTURE = re.compile(
    rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)", re.S
)
_BOM = "\ufeff"
_editing = threading.Lock()  # two edits of one file must not both start from the old text


class FileTools:
    """Each method blocks. `hidden` names are left out of listings and searches."""

    def __init__(self, guard: Callable[[], PathGuard], hidden: Collection[str]) -> None:
        self._guard = guard
        self._hidden = hidden

    def read_file(self, path: str, line: int = 1) -> str | File:
        """Read a text file, starting at `line`, or view a picture."""
        data = self._guard().read(path, MAX_FILE)
        if picture := _PICTURE.match(data):
            if len(data) > MAX_PICTURE:
                raise ToolError(f"{path} is too big to view: the limit is {MAX_PICTURE:,} bytes.")
            return File(Path(path).name, data, f"image/{picture.lastgroup}")
        text = _text(data, path)
        if not text:
            return "(empty file)"
        line = max(line, 1)
        *before, text = text.split("\n", min(line - 1, len(text)))
        if len(before) < line - 1 or not text:
            raise ToolError(f"{path} ends before line {line}.")
        if len(text) <= MAX_OUTPUT:
            return text
        page = text[: text.rfind("\n", 0, MAX_OUTPUT - 100) + 1 or text.find("\n") + 1 or None]
        if page == text:
            return page
        following = line + page.count("\n")
        return f"{page}[cut here: read on with line={following}]"

    def list_files(self, path: str = ".", glob: str = "*") -> str:
        """List the workspace's files, recursively."""
        found = list(islice(self._walk(path, glob), MAX_LISTED + 1))
        listing = "\n".join(sorted(found[:MAX_LISTED])) or "(no files)"
        if len(found) > MAX_LISTED:
            return f"{listing}\n[cut at {MAX_LISTED} entries: narrow the path or glob]"
        return listing

    def grep(self, pattern: str, path: str = ".", glob: str = "*") -> str:
        """Find lines that match a Python regex."""
        guard, names, skipped = self._guard(), self._walk(path, glob), 0
        command = [sys.executable, "-I", "-S", str(_MATCHER), str(GREP_SECONDS)]
        with TemporaryFile() as output:
            with (
                suppress(BrokenPipeError),  # it has found enough, or its time is up
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, env={}) as matcher,
            ):
                assert matcher.stdin
                matcher.stdin.write(marshal.dumps(pattern))
                for name in names:
                    try:
                        text = _text(guard.read(name, MAX_FILE), name)
                        matcher.stdin.write(marshal.dumps((name, text)))
                    except ToolError:
                        skipped += not (name.endswith("/") or (guard.root / name).is_symlink())
            output.seek(0)
            found = output.read().decode(errors="replace")
        if matcher.wait() < 0:
            found += f"Stopped after {GREP_SECONDS} s: use a simpler pattern or a narrower path."
        if matcher.returncode:
            raise ToolError(found)
        found = found or "(no matches)"
        if skipped:
            return f"{found.rstrip()}\n[{skipped} not searched: too big, or not text files]"
        return found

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
            parts = split_at_secrets(source.text.encode())
            pieces, count = [part.decode() for part in parts], 0
            for index in range(0, len(pieces), 2):
                pieces[index], found = re.subn(wanted, lambda _: replacement, pieces[index])
                count += found
            if count == 0:
                raise ToolError(f"`old` is not in {path}. Read the file and copy the text exactly.")
            if count > 1 and not replace_all:
                raise ToolError(f"`old` occurs {count} times. Add context, or set replace_all.")
            guard.write(path, source.encode("".join(pieces), path))
        return f"Edited {path}." if count == 1 else f"Edited {path} in {count} places."

    def delete_file(self, path: str) -> str:
        """Delete a file or an empty folder."""
        self._guard().delete(path)
        return f"Deleted {path}."

    def _walk(self, path: str, glob: str) -> Iterator[str]:
        # `*` crosses folders here, and a glob may match from any folder down.
        globs = list(islice(spellings("*/" + glob.removeprefix("./")), 64))
        names = self._guard().walk(path, self._hidden)
        return (n for n in names if any(fnmatchcase("/" + n.rstrip("/"), one) for one in globs))


@dataclass(frozen=True)
class _Source:
    """A file's text as it is stored: with its byte order mark and its own line breaks."""

    text: str
    encoding: str

    @classmethod
    def of(cls, data: bytes, path: str) -> Self:
        with suppress(UnicodeDecodeError):
            if found := decode(data):
                return cls(data.decode(found.encoding), found.encoding)
        raise _not_text(data, path)

    @property
    def line_break(self) -> str:
        return "\r\n" if self.text.count("\r\n") * 2 > self.text.count("\n") else "\n"

    def rewritten(self, content: str, path: str) -> str:
        """`content` in this file's form. What `read_file` did not show must not be lost."""
        if MASK in content and mask(self.text) != self.text:
            raise ToolError(
                f"In {path}, {MASK} stands for a secret. Use edit_file, which keeps it."
            )
        if "\r\n" not in content:
            content = content.replace("\n", self.line_break)
        return _BOM + content.removeprefix(_BOM) if self.text.startswith(_BOM) else content

    def encode(self, text: str, path: str) -> bytes:
        try:
            return text.encode(self.encoding)
        except UnicodeEncodeError as error:
            raise ToolError(
                f"{path} is in {self.encoding}, which has no {text[error.start]!r}. Nothing was "
                "written. Do without that character, or convert the whole file first."
            ) from None


def _text(data: bytes, path: str) -> str:
    """Masked here already, so that no search can probe a secret and no page can split one."""
    if not (found := decode(data)):
        raise _not_text(data, path)
    return mask(found.text)


def _not_text(data: bytes, path: str) -> ToolError:
    return ToolError(f"{path} is binary, not text ({len(data):,} bytes).")


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").split("\n")
