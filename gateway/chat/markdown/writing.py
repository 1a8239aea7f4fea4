"""Parsed Markdown written out again, for platforms whose own format resembles Markdown."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import groupby

from gateway.chat.markdown.model import Prose, Span, text_of

_MARKS = {"bold": "**", "italic": "*", "strikethrough": "~~"}
_ENDS_STYLE = re.compile(r"[*~\[\]]")  # even from within code, where styles are read first
_STARTS_BLOCK = re.compile(r"^ *(?:\d+(?=[.)](?: |$))|(?=[-+#=]))", re.MULTILINE)


def utf16(text: str) -> int:
    """The length of `text` in UTF-16 units."""
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "surrogatepass")) // 2


@dataclass(frozen=True, slots=True)
class Dialect:
    """How one platform's Markdown differs from the rest."""

    escape: Callable[[str], str]  # text; list and heading marks are escaped here
    link: Callable[[str, str], str]  # a written label, or "" for a bare address, and the URL
    unsafe_code: re.Pattern[str]  # inline code that holds this is written as escaped text
    headings: int  # the deepest level; below it a heading is bold
    rule: str

    def prose(self, block: Prose) -> str:
        """A paragraph, heading, list item or rule."""
        if block.is_rule:
            return self.rule
        if not block.heading:
            text = _STARTS_BLOCK.sub(r"\g<0>\\", self.inline(block.spans))
        elif block.heading <= self.headings and not block.marker:
            text = f"{'#' * block.heading} {self.line(block.spans)}"
        else:
            text = self.line(span.bold() for span in block.spans)
        quote = "> " if block.quoted else ""
        hang = f"\n{quote}{' ' * (block.indent + len(block.marker))}"
        return f"{quote}{' ' * block.indent}{block.marker}" + text.replace("\n", hang)

    def line(self, spans: Iterable[Span]) -> str:
        """The spans on one line."""
        return self.inline(spans).replace("\n", " ")

    def inline(self, spans: Iterable[Span], depth: int = 0) -> str:
        """The spans with their marks. The first `depth` styles have been written already."""

        def outer(span: Span) -> tuple[str, str]:
            style = span.styles[depth] if depth < len(span.styles) else ""
            return style, span.url if style == "link" else ""

        written = ""
        for (style, url), group in groupby(spans, outer):
            run = list(group)
            inner = self.inline(run, depth + 1) if style else "".join(map(self._text, run))
            if style == "link":
                label = "" if text_of(run) == url else inner.replace("\n", " ")
                if written.endswith("!"):  # or the link would be a picture
                    written = written[:-1] + "\\!"
                inner = self.link(label, url)
            elif style and (core := inner.strip()):  # marks must touch the words
                inner = inner.replace(core, f"{_MARKS[style]}{core}{_MARKS[style]}", 1)
            written += inner
        return written

    def _text(self, span: Span) -> str:
        ends_style = span.styles and _ENDS_STYLE.search(span.text)
        if span.code and not (ends_style or self.unsafe_code.search(span.text)):
            return f"`{span.text}`"
        return self.escape(span.text)
