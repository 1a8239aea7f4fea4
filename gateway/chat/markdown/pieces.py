"""Long Markdown cut into pieces that each stand alone.

A cut is chosen from a window at the start of what is left, never from what comes after it. That
keeps the work linear, and keeps the earlier pieces of a streamed answer as they were posted.
"""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import NamedTuple

from gateway.chat.markdown.syntax import cells, closing, margin, open_marks, unix_lines

PARSED_AT_ONCE = 16_000  # characters; the parser is quadratic in places

_READ_AHEAD = 65_536
_BLANK_LINES = re.compile(r"(?:[ \t]*\n)*+")
_LAST_SPACE = re.compile(r".*[^ \t\n][ \t]+(?=[^ \t\n])", re.DOTALL)
_STARTS_BLOCK = re.compile(r"(?:\d{1,9}(?=[.)] )|(?=[-+*] |#{1,6} |>|~~~))")
_INDENTED_LINES = re.compile(r"(?:(?: [^\n]*)?\n)*+(?: [^\n]*)?")
_JOINS_BACK = re.compile("[\u200c\u200d\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f]")
_FLAG_LETTERS = "".join(map(chr, range(0x1F1E6, 0x1F200)))


class _Cut(NamedTuple):
    at: int
    close: str = ""  # ends the piece
    reopen: str = ""  # starts the next
    outdent: int = 0  # how far the list items that are left behind had indented the rest
    fence: str = ""  # the fence that is reopened
    in_sentence: bool = False
    in_emphasis: bool = False  # whose marks must touch the words

    def piece(self, text: str) -> str:
        in_code = self.close and not self.in_emphasis
        return (text[: self.at] if in_code else text[: self.at].rstrip()) + self.close


def split(text: str, limit: int, measure: Callable[[str], int]) -> list[str]:
    """Non-blank pieces of at most `limit` characters, each with `measure(piece) <= limit`.

    Raises:
        ValueError: not even one character fits.
    """
    text = unix_lines(text)
    sizes = [limit]
    pieces: list[str] = []
    rest, read, step = "", 0, 0

    def size(step: int) -> int:
        while len(sizes) <= step:
            sizes.append(sizes[-1] * 7 // 8)
        if sizes[step] < 1:
            raise ValueError(f"a limit of {limit} leaves no room for one character")
        return sizes[step]

    def fits(step: int) -> bool:
        return measure(rest[: size(step)]) <= limit

    while True:
        while len(rest) <= 2 * limit and read < len(text):
            rest, read = rest + text[read : read + _READ_AHEAD], read + _READ_AHEAD
        if blank := _end(_BLANK_LINES, rest):
            rest = rest[blank:]
            continue
        if not rest:
            return pieces
        # Measuring is the cost, so the search starts from the size of the last piece.
        while step and fits(step - 1):
            step -= 1
        while True:
            if fits(step):
                whole = len(rest) <= size(step)
                cut = _Cut(len(rest)) if whole else _Window(rest[: size(step) + 1]).cut()
                piece = cut.piece(rest)
                if piece == rest or (len(piece) <= limit and measure(piece) <= limit):
                    break
            step += 1
        if piece.strip():
            pieces.append(piece)
        rest = _after(rest[cut.at :], cut)


def _end(pattern: re.Pattern[str], text: str) -> int:
    match = pattern.match(text)
    return match.end() if match else 0


def _after(rest: str, cut: _Cut) -> str:
    line, _, below = rest.partition("\n") if cut.fence else ("", "", "")
    if cut.fence and cut.reopen[-1] == "\n" and line.strip("> \t") == cut.fence:
        return below  # the piece's own fence took the place of this one
    if cut.in_sentence and (marker := _STARTS_BLOCK.match(rest)):
        rest = f"{marker[0]}\\{rest[marker.end() :]}"
    rest = cut.reopen + (rest.lstrip(" \t") if cut.in_emphasis else rest)
    if cut.outdent:
        end = _end(_INDENTED_LINES, rest)
        rest = re.sub(rf"(?m)^ {{1,{cut.outdent}}}", "", rest[:end]) + rest[end:]
    return rest


class _Window:
    """As much text as fits, and one character more."""

    def __init__(self, text: str) -> None:
        from gateway.chat.markdown.grammar import outline

        # A line that has hardly begun would seem to end the fence or table that it goes on.
        above, _, last = text.rpartition("\n")
        row_above = "|" in above.rpartition("\n")[2] and "|" not in last
        if len(last) < len(above) and (row_above or not last.strip("> \t")):
            text = above + "\n"
        self.text, self.size = text, len(text) - 1
        self.lines = text.split("\n")
        self.starts = [0, *accumulate(len(line) + 1 for line in self.lines)]
        tokens = [(token, token.map[0], token.map[1]) for token in outline(text) if token.map]
        self.blocks = [(token, first) for token, first, _ in tokens if token.type != "inline"]
        self.leaves = {
            line: (token, first)
            for token, first, end in tokens
            if not token.nesting
            for line in range(first, end)
        }

    def cut(self) -> _Cut:
        for at in self._places():
            if self.size // 4 < at <= self.size:
                cut = self._cut_at(at)
                # What is repeated must leave room to get on.
                if cut and cut.at - len(cut.reopen) > self.size // 8:
                    return cut
        return _Cut(self._between_characters(self.size))

    def _places(self) -> Iterator[int]:
        """Where to cut, best first: between blocks, list items, lines, words and characters."""
        below_headings = {n + 1 for n, (token, _) in enumerate(self.blocks) if token.tag[0] == "h"}
        blocks = [block for n, block in enumerate(self.blocks) if n not in below_headings]
        for deepest in (0, 1, 99):
            starts = (self.starts[line] for token, line in blocks if token.level <= deepest)
            yield max((at for at in starts if at <= self.size), default=0)
        yield self.text.rfind("\n", 0, self.size) + 1
        yield _end(_LAST_SPACE, self.text)
        yield self._between_characters(self.size)

    def _cut_at(self, at: int) -> _Cut | None:
        line = bisect_right(self.starts, at) - 1
        begun = self.text[self.starts[line] : at]
        token, first = self.leaves.get(line, (None, line))
        if token is None or at == self.starts[first]:
            is_code = token is not None and token.type == "code_block"
            return _Cut(at, outdent=0 if is_code or begun else _indent(self.lines[line]))
        edge = margin(self.lines[first])
        resume = edge if begun else ""
        if token.type == "fence":
            if at <= self.starts[first + 1] or (begun and not begun.strip(f"> {token.markup}")):
                return None
            close = ("\n" if begun else "") + edge + token.markup
            language = token.info if len(token.info) <= 32 and " " not in token.info else ""
            reopen = f"{edge}{token.markup}{language}\n{resume}"
            return _Cut(at, close, reopen, _indent(edge), token.markup)
        if token.type == "code_block":
            return _Cut(at, reopen="    " if begun else "")
        if token.type == "table":
            if at <= self.starts[first + 2]:
                return None
            header = "".join(f"{edge}{row}\n" for row in token.content.split("\n")[:2])
            column = "| " * len(cells(begun[len(edge) :] + "x")) if begun else ""
            return _Cut(at, "", header + resume + column, _indent(edge))
        return self._cut_in_prose(at, self.starts[first], edge.lstrip() if begun else None)

    def _cut_in_prose(self, at: int, start: int, quote: str | None) -> _Cut:
        """`quote` is the margin of a line that is cut in two."""
        marks = open_marks(self.text[start:at])
        if marks and (before := start + marks[0].at) > self.size // 2:
            line = self.text[self.text.rfind("\n", 0, before) + 1 : before]
            at, marks = before, []
            if len(margin(line)) == len(line):
                return _Cut(at - len(line))
            quote = margin(line).lstrip()
        reopen = (quote or "") + closing(marks[::-1])
        if not closing(marks):
            outdent = _indent(self.text[at:]) if quote is None else 0
            spaced = quote is not None and self.text[at - 1] in " \t"
            return _Cut(at, "", reopen, outdent, in_sentence=spaced)
        if marks[-1].text[0] != "`":
            return _Cut(at, closing(marks), reopen, in_emphasis=True)
        # Padding keeps a backtick at the cut apart from the fence.
        close = (" " if self.text[at - 1] == "`" else "") + closing(marks)
        return _Cut(at, close, reopen + (" " if self.text[at] == "`" else ""))

    def _between_characters(self, at: int) -> int:
        """The nearest place before `at` that parts no accent, emoji sequence or escape."""
        for place in range(at, max(at - 32, 0), -1):
            before, char = self.text[:place], self.text[place]
            flag_letters = place - len(before.rstrip(_FLAG_LETTERS))
            backslashes = place - len(before.rstrip("\\"))
            if not (
                unicodedata.category(char)[0] == "M"
                or _JOINS_BACK.match(char)
                or before[-1] == "\u200d"
                or (char in _FLAG_LETTERS and flag_letters % 2)
                or backslashes % 2
            ):
                return place
        return at


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))
