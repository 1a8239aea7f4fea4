"""Cleans what a model writes: its reasoning out, and nothing left that a database refuses."""

import re
from typing import Any

_TAGS = [f"<{slash}{name}>" for name in ("think", "thinking", "thought") for slash in ("", "/")]
_LONGEST_TAG = max(map(len, _TAGS))
_MARK = re.compile("|".join([r"`+|~{3,}|\n", *_TAGS]), re.IGNORECASE | re.ASCII)
_LINE_PREFIX = " \t>-*+.0123456789"  # what may stand before a fence: indents, quotes, list marks


def storable(text: str) -> str:
    """`text` without NUL, with surrogate pairs joined and lone halves replaced."""
    if not text.isascii():
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text.replace("\0", "")


def storable_json(value: Any) -> Any:
    if isinstance(value, str):
        return storable(value)
    if isinstance(value, dict):
        return {storable_json(key): storable_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [storable_json(item) for item in value]
    return value


class VisibleText:
    """Takes a reply piece by piece and gives back what lies outside reasoning tags.

    Tags in Markdown code are text. How the reply is cut into pieces never changes the result.
    """

    def __init__(self) -> None:
        self._held = ""  # an ending whose meaning depends on what comes next
        self._reasoning = False
        self._fence = ""
        self._span = ""
        self._line_start = True
        self._started = False

    def feed(self, piece: str, *, last: bool = False) -> str:
        text = self._held + piece
        end = len(text) if last else _settled_length(text)
        text, self._held = storable(text[:end]), text[end:]
        shown: list[str] = []
        position = 0
        for mark in _MARK.finditer(text):
            shown += self._words(text[position : mark.start()]), self._mark(mark[0])
            position = mark.end()
        visible = "".join([*shown, self._words(text[position:])])
        if not self._started:
            visible = visible.lstrip()
            self._started = bool(visible)
        return visible

    def _words(self, words: str) -> str:
        if self._reasoning:
            return ""
        self._line_start = self._line_start and not words.strip(_LINE_PREFIX)
        return words

    def _mark(self, mark: str) -> str:
        if mark[0] == "<" and not (self._fence or self._span):
            self._reasoning = mark[1] != "/"
            return ""
        if self._reasoning:
            return ""
        if mark == "\n":
            self._span = ""
        elif self._fence:
            # A run on the opening line closes too: ```this``` is a span, not a block.
            if mark.startswith(self._fence) and (self._line_start or self._span):
                self._fence = self._span = ""
        elif self._span:
            if mark == self._span:
                self._span = ""
        elif len(mark) >= 3 and self._line_start:
            self._fence = self._span = mark
        elif mark[0] == "`":
            self._span = mark
        self._line_start = mark == "\n"
        return mark


def _settled_length(text: str) -> int:
    """Where a possible start of a tag, a run of marks or a surrogate pair begins."""
    last = text[-1:]
    if last in ("`", "~"):
        return len(text.rstrip(last))
    if "\ud800" <= last <= "\udbff":
        return len(text) - 1
    start = text.rfind("<", -_LONGEST_TAG)
    if start >= 0 and last != ">" and any(tag.startswith(text[start:].lower()) for tag in _TAGS):
        return start
    return len(text)
