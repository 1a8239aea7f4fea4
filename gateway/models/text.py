"""Cleans what a model writes: its reasoning out, and nothing left that a database refuses."""

import re
from typing import Any

_NAMES = ("think", "thinking", "thought", "reasoning", "seed:think")
_PAIRS = {
    **{f"<{name}>": f"</{name}>" for name in _NAMES},
    "[think]": "[/think]",  # Mistral
    "◁think▷": "◁/think▷",  # Kimi
    "<|channel>thought": "<channel|>",  # Gemma
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",  # gpt-oss
}
_CLOSING = frozenset(_PAIRS.values())
_TAGS = [*_PAIRS, *_PAIRS.values()]
_LONGEST_TAG = max(map(len, _TAGS))
_TAG_PREFIXES = frozenset(tag[:end] for tag in _TAGS for end in range(1, len(tag) + 1))
_TAG_START = re.compile("|".join({re.escape(tag[0]) for tag in _TAGS}))
_MARK = re.compile("|".join([r"`+|~{3,}|\n", *map(re.escape, _TAGS)]), re.IGNORECASE | re.ASCII)
_LINE_PREFIX = " \t>-*+.0123456789"  # what may stand before a fence: indents, quotes, list marks
_BEFORE_A_WORD = " \t([{\"'\u2018\u201c*_/"


def well_formed(text: str) -> str:
    """`text` without NUL, with surrogate pairs joined and lone halves replaced."""
    if not text.isascii():
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text.replace("\0", "")


def well_formed_json(value: Any) -> Any:
    """`value` with each of its strings and keys `well_formed`."""
    if isinstance(value, str):
        return well_formed(value)
    if isinstance(value, dict):
        return {well_formed_json(key): well_formed_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [well_formed_json(item) for item in value]
    return value


class VisibleText:
    """Takes a reply piece by piece and gives back the part that is not reasoning.

    A tag in Markdown code is text, and so is a tag that stands in a sentence like a word. How the
    reply is cut into pieces never changes the result.

    Some chat templates write the opening tag themselves, so that only the closing one arrives.
    With `may_start_hidden`, nothing is given back until that tag or the end. Without it, such a
    tag sets `retracted`: all that was given back before it was reasoning.
    """

    def __init__(self, *, may_start_hidden: bool = False) -> None:
        self.retracted = False
        self.lacked_opening_tag = False
        self._held = ""  # an ending whose meaning depends on what comes next
        self._ready: list[str] = []
        # Text that is reasoning if a closing tag follows, and part of the answer if none does.
        self._doubtful: list[str] | None = [] if may_start_hidden else None
        self._reasoning = False
        self._saw_opening_tag = False
        self._code = _CodeTracker()
        self._previous = ""  # the last character outside reasoning; empty before the first word
        self._started = False

    def feed(self, piece: str, *, last: bool = False) -> str:
        """The text that `piece` adds to the answer."""
        text = self._held + piece.replace("\0", "")
        end = len(text) if last else _settled_length(text)
        text, self._held = well_formed(text[:end]), text[end:]
        position = 0
        for mark in _MARK.finditer(text):
            self._words(text[position : mark.start()])
            position = mark.end()
            self._mark(mark[0], following=text[position : position + 1])
        self._words(text[position:])
        if last and self._doubtful:
            self._ready += self._doubtful
        visible, self._ready = "".join(self._ready), []
        if not self._started:
            visible = visible.lstrip()
            self._started = bool(visible)
        return visible

    def _words(self, words: str) -> None:
        if words and not self._reasoning:
            self._code.words(words)
            self._keep(words)

    def _mark(self, mark: str, following: str) -> None:
        is_tag, closes = mark[0] not in "`~\n", mark.lower() in _CLOSING
        if self._reasoning:
            self._reasoning = not closes
        elif not is_tag:
            self._code.mark(mark)
            self._keep(mark)
        elif self._code.is_open:
            self._words(mark)
        elif closes:
            self._close(mark, following)
        elif mark[0] == "[" and (self._previous or following in ("(", ":")):
            self._words(mark)  # a link, or a label
        else:
            self._open(mark)

    def _open(self, tag: str) -> None:
        if self._doubtful is not None and not self._saw_opening_tag:
            self._ready, self._doubtful = self._ready + self._doubtful, None
        self._saw_opening_tag = True
        if self._previous and self._previous in f"\n{_BEFORE_A_WORD}":
            self._doubtful = self._doubtful or []
            self._words(tag)
        else:
            self._reasoning = True

    def _close(self, tag: str, following: str) -> None:
        if self._previous and self._previous in _BEFORE_A_WORD and not following.isalnum():
            self._words(tag)
            return
        if not (self._saw_opening_tag or self.lacked_opening_tag):
            self.lacked_opening_tag, self.retracted = True, self._started
            self._ready, self._previous, self._started = [], "", False
        self._doubtful, self._code = None, _CodeTracker()

    def _keep(self, text: str) -> None:
        (self._ready if self._doubtful is None else self._doubtful).append(text)
        if self._previous or text.strip():
            self._previous = text[-1]


class _CodeTracker:
    """Follows Markdown far enough to know whether the text so far ends inside code."""

    def __init__(self) -> None:
        self._fence = ""
        self._span = ""
        self._line_start = True

    @property
    def is_open(self) -> bool:
        return bool(self._fence or self._span)

    def words(self, words: str) -> None:
        self._line_start = self._line_start and not words.strip(_LINE_PREFIX)

    def mark(self, mark: str) -> None:
        """Take a line break, or a run of backticks or tildes."""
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


def _settled_length(text: str) -> int:
    """Where a final tag, a possible start of one, a run of marks or a surrogate pair begins."""
    last = text[-1:]
    if last in ("`", "~"):
        return len(text.rstrip(last))
    if "\ud800" <= last <= "\udbff":
        # These characters end a tag, which waits until the whole character after it is known.
        return _settled_length(text[:-1]) if text[-2:-1] in ">]▷t" else len(text) - 1
    for start in _TAG_START.finditer(text, max(0, len(text) - _LONGEST_TAG)):
        if text[start.start() :].lower() in _TAG_PREFIXES:
            return start.start()
    return len(text)
