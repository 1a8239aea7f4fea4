"""Collects what a command prints, in bounded memory, and turns it into plain text."""

import re
import threading
from codecs import getincrementaldecoder
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from tempfile import SpooledTemporaryFile

KEPT_START, KEPT_END = 60_000_000, 500_000  # bytes; what comes between them is dropped
_PIECE = 2**18

# Control sequences, strings such as titles and links, other escapes, and lone control characters.
_ESCAPE = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b[]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]"
    r"|[\0-\x07\x0b\x0c\x0e-\x1f\x7f]"
)
_TO_LINE_START = re.compile(r"\x1b\[[01]?G")
_UP = re.compile(r"\x1b\[([0-9]{0,4})[AF]")


@dataclass
class Printed:
    """A stretch of output. Its text can be read once."""

    size: int = 0
    start: SpooledTemporaryFile[bytes] = field(
        default_factory=partial(SpooledTemporaryFile, _PIECE)
    )
    end: bytearray = field(default_factory=bytearray)

    @property
    def kept(self) -> int:
        """How many of the bytes are still there."""
        return min(self.size, KEPT_START + KEPT_END)

    def pieces(self) -> Iterator[str]:
        """The output as a terminal would show it in the end, without colours. It blocks."""
        decode = getincrementaldecoder("utf-8")(errors="replace").decode
        with self.start as start:
            dropped = self.size - start.tell() - len(self.end)
            start.seek(0)
            while data := start.read(_PIECE) + start.readline(_PIECE):
                yield plain_text(decode(data))
        if dropped:
            yield f"\n[{dropped:,} bytes were dropped here]\n"
        yield plain_text(decode(self.end, final=True))


class Capture:
    """One thread may add to it while another takes from it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._printed = Printed()

    def add(self, data: bytes) -> None:
        """Record more output."""
        with self._lock:
            printed = self._printed
            printed.size += len(data)
            if printed.size <= KEPT_START and not printed.end:
                try:
                    printed.start.write(data)
                    return
                except OSError:  # the temporary folder is full
                    pass
            printed.end += data
            del printed.end[:-KEPT_END]

    def take(self) -> Printed:
        """All that was printed since the last call."""
        with self._lock:
            taken, self._printed = self._printed, Printed()
        return taken


def plain_text(text: str) -> str:
    """Without escape codes, and with only the last state of whatever was drawn again."""
    if "\x1b" not in text and "\r" not in text and "\b" not in text:
        return _ESCAPE.sub("", text)
    lines: list[str] = [""]
    for index, part in enumerate(_UP.split(_TO_LINE_START.sub("\r", text))):
        if index % 2:  # the cursor went up, to draw those lines again
            lines[-1 - int(part or 1) :] = [""]
        else:
            first, *others = _ESCAPE.sub("", part).split("\n")
            lines[-1:] = [lines[-1] + first, *others]
    return "\n".join(map(_last_drawn, lines))


def _last_drawn(line: str) -> str:
    line = line.rstrip("\r").rpartition("\r")[2]
    if "\b" not in line:
        return line
    shown: list[str] = []
    for character in line:
        if character == "\b":
            del shown[-1:]
        else:
            shown.append(character)
    return "".join(shown)
