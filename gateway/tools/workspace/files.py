"""The file tools. Their docstrings are sent with every request, so they are short."""

import marshal
import re
import subprocess
import sys
import threading
from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile

from gateway.masking import MASK, mask, split_at_secrets
from gateway.models.messages import File
from gateway.tools.tool import MAX_OUTPUT, ToolError
from gateway.tools.workspace.path_guard import PathGuard

MAX_FILE = 10_000_000
MAX_PICTURE = 3_750_000  # 5 MB in base64, the most that every provider takes
MAX_LISTED = 500
GREP_SECONDS = 10

_MATCHER = Path(__file__).with_name("_matcher.py")
_PICTURE = re.compile(
    rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)", re.S
)
_CHOICE = re.compile(r"(?<=/)\*\*/|\{([^{}]*,[^{}]*)\}")
_editing = threading.Lock()  # two edits of one file must not both start from the old text


class FileTools:
    def __init__(self, folder: Callable[[], PathGuard], hidden: Collection[str]) -> None:
        self._folder = folder
        self._hidden = hidden

    def read_file(self, path: str, line: int = 1) -> str | File:
        """Read a text file, starting at `line`, or view a picture."""
        data = self._folder().read(path, MAX_FILE)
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
        folder, names, skipped = self._folder(), self._walk(path, glob), 0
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
                        text = _text(folder.read(name, MAX_FILE), name)
                        matcher.stdin.write(marshal.dumps((name, text)))
                    except ToolError:
                        skipped += not (name.endswith("/") or (folder.root / name).is_symlink())
            output.seek(0)
            found = output.read().decode(errors="replace")
        if matcher.wait() < 0:
            found += f"Stopped after {GREP_SECONDS} s: use a simpler pattern or a narrower path."
        if matcher.returncode:
            raise ToolError(found)
        found = found or "(no matches)"
        if skipped:
            return f"{found.rstrip()}\n[{skipped} not searched: too big, or not UTF-8 text files]"
        return found

    def write_file(self, path: str, content: str) -> str:
        """Create or overwrite a file."""
        folder, before = self._folder(), b""
        with _editing:
            with suppress(ToolError):  # it is new, or nothing that `read_file` could have shown
                _require_text(data := folder.read(path, MAX_FILE), path)
                before = data
            folder.write(path, _rewritten(before, content, path))
        return f"Wrote {path}."

    def edit_file(self, path: str, old: str, new: str, replace_all: bool = False) -> str:
        """Replace the exact text `old`, which must occur once unless `replace_all`."""
        if not old:
            raise ToolError("`old` is empty. To create a file, use write_file.")
        folder = self._folder()
        with _editing:
            data = folder.read(path, MAX_FILE)
            _require_text(data, path)
            # On bytes, so that a BOM, another encoding and other lines' endings stay as they are.
            wanted = rb"\r?\n".join(map(re.escape, _lines(old)))
            replacement = _ending(data).join(_lines(new))
            # A secret is left out: matching could probe it, and an edit would unmask it.
            pieces, count = split_at_secrets(data), 0
            for index in range(0, len(pieces), 2):
                pieces[index], found = re.subn(wanted, lambda _: replacement, pieces[index])
                count += found
            if count == 0:
                raise ToolError(f"`old` is not in {path}. Read the file and copy the text exactly.")
            if count > 1 and not replace_all:
                raise ToolError(f"`old` occurs {count} times. Add context, or set replace_all.")
            folder.write(path, b"".join(pieces))
        return f"Edited {path}." if count == 1 else f"Edited {path} in {count} places."

    def delete_file(self, path: str) -> str:
        """Delete a file or an empty folder."""
        self._folder().delete(path)
        return f"Deleted {path}."

    def _walk(self, path: str, glob: str) -> Iterator[str]:
        # `*` crosses folders here, and a glob may match from any folder down.
        globs = list(islice(_spellings("*/" + glob.removeprefix("./")), 64))
        names = self._folder().walk(path, self._hidden)
        return (n for n in names if any(fnmatchcase("/" + n.rstrip("/"), one) for one in globs))


def _spellings(glob: str) -> Iterator[str]:
    """Without what `fnmatch` lacks: `**/`, which may be no folder at all, and `{a,b}`."""
    if not (choice := _CHOICE.search(glob)):
        yield glob
        return
    for option in choice[1].split(",") if choice[1] else ("", "*/"):
        yield from _spellings(glob[: choice.start()] + option + glob[choice.end() :])


def _rewritten(before: bytes, content: str, path: str) -> bytes:
    """What `read_file` does not show as it is must survive being written back."""
    for mark, hides in ((MASK, "a secret"), ("\ufffd", "bytes that are not UTF-8")):
        if mark in content and _text(before, path).count(mark) > before.count(mark.encode()):
            raise ToolError(f"In {path}, {mark} stands for {hides}. Use edit_file, which keeps it.")
    data = content.encode()
    if b"\r\n" not in data:
        data = data.replace(b"\n", _ending(before))
    return BOM_UTF8 + data.removeprefix(BOM_UTF8) if before.startswith(BOM_UTF8) else data


def _ending(data: bytes) -> bytes:
    return b"\r\n" if data.count(b"\r\n") * 2 > data.count(b"\n") else b"\n"


def _require_text(data: bytes, path: str) -> None:
    if b"\0" in data[:8192]:
        raise ToolError(f"{path} is binary, or text that is not UTF-8 ({len(data):,} bytes).")


def _text(data: bytes, path: str) -> str:
    """Masked here already, so that no search can probe a secret and no page can split one."""
    _require_text(data, path)
    return mask(data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n"))


def _lines(text: str) -> list[bytes]:
    return text.encode().replace(b"\r\n", b"\n").split(b"\n")
