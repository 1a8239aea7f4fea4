"""Parsed Markdown. It is flat, because no chat platform nests the way Markdown can."""

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Span:
    """A run of text in one style."""

    text: str
    styles: tuple[str, ...] = ()  # outermost first: "bold", "italic", "strikethrough", "link"
    url: str = ""  # of the "link" style
    code: bool = False

    def bold(self) -> "Span":
        """The span with bold as its outermost style."""
        others = (style for style in self.styles if style != "bold")
        return Span(self.text, ("bold", *others), self.url, self.code)


Spans = tuple[Span, ...]


@dataclass(frozen=True, slots=True)
class Prose:
    """A paragraph, a heading or a list item. With no spans and no marker, a horizontal rule."""

    spans: Spans = ()
    heading: int = 0
    indent: int = 0  # columns taken by the list items around it
    marker: str = ""  # "- " or "3. " if it opens a list item
    quoted: bool = False
    gap: bool = True  # a blank line comes before it
    # The list items that it stands in, its own included, for a channel that can nest anything.
    depth: int = field(default=0, compare=False)

    @property
    def is_rule(self) -> bool:
        """Whether the block is a horizontal rule."""
        return not (self.spans or self.marker)


@dataclass(frozen=True, slots=True)
class Code:
    """A code block."""

    text: str
    language: str = ""
    gap: bool = True
    depth: int = field(default=0, compare=False)


@dataclass(frozen=True, slots=True)
class Table:
    """A table whose cells hold spans."""

    rows: tuple[tuple[Spans, ...], ...]  # the header first; rows may differ in length
    aligns: str  # "<", "^" or ">" for each cell of the header
    gap: bool = True
    depth: int = field(default=0, compare=False)

    @property
    def columns(self) -> int:
        """The length of the longest row."""
        return max(map(len, self.rows))


Block = Prose | Code | Table


def text_of(spans: Iterable[Span]) -> str:
    """The spans' text without their styles."""
    return "".join(span.text for span in spans)
