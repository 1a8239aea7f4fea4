"""Inline Markdown as styled runs of text."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from gateway.chat.markdown.model import Span, Spans, text_of

if TYPE_CHECKING:
    from markdown_it.token import Token

_STYLES = {"strong": "bold", "em": "italic", "s": "strikethrough"}
_MARKUP = re.compile(r"[\\`*_~\[<&\n]|://")
_ADDRESS = re.compile(
    r"(https?://\w(?:[\w.:/?#=&%+,!@~-]|\([\w,.-]*\)"
    r"|(?<=[?&])\$|;(?=\w+=)|'(?!s\b)(?=\w)|\[\w*\](?==)"  # ?$top, ;id=, O'Brien, ids[]=
    r")*(?<![.:?,!]))"
)
# What every platform takes as the target of a link: Telegram refuses a host without a dot.
_WEB = re.compile(r"https?://[\w-]+\.[\w.-]+(?::\d+)?(?:[/?#]|$)")


def read_spans(source: str) -> Spans:
    """Parse inline Markdown. Text with no markup never loads the parser."""
    if not _MARKUP.search(source):
        return (Span(source),) if source else ()
    from gateway.chat.markdown.grammar import inline

    spans: list[Span] = []
    runs = groupby(_walk(inline(source)), lambda span: (span.styles, span.url, span.code))
    for (styles, url, code), run in runs:
        text = text_of(run)
        # Bare addresses become links, so that no dialect puts an escape into one.
        for index, part in enumerate([text] if url or code else _ADDRESS.split(text)):
            if index % 2:
                spans.append(Span(part, (*styles, "link"), part))
            elif part:
                spans.append(Span(part, styles, url, code))
    return tuple(spans)


def _walk(tokens: "list[Token]") -> Iterator[Span]:
    depths: dict[str, int] = {}  # in the order opened
    link: Token | None = None
    url = label = ""
    for token in _images_as_links(tokens):
        if token.tag in _STYLES:
            style = _STYLES[token.tag]
            depths[style] = depths.get(style, 0) + token.nesting
            if not depths[style]:
                del depths[style]
        elif token.type == "link_open" and link is None:
            link, url, label = token, str(token.attrs["href"]), ""
            if _WEB.match(url):
                depths["link"] = 1
        elif token.type == "link_open":
            yield Span(f"({token.attrs['href']}) ", tuple(depths), url if "link" in depths else "")
        elif token.type == "link_close":
            if link is None or token.level != link.level:
                continue
            address, linked = url.removeprefix("mailto:"), depths.pop("link", 0)
            if not label.strip():
                yield Span(address, tuple(depths))
            elif not linked and label not in (url, address):
                yield Span(f" ({address})", tuple(depths))
            if title := link.attrs.get("title"):
                yield Span(f" ({title})", tuple(depths))
            link = None
        elif text := "\n" if token.type.endswith("break") else token.content:
            label += text
            code = token.type == "code_inline"
            yield Span(text, tuple(depths), url if "link" in depths else "", code)


def _images_as_links(tokens: "list[Token]", level: int = 0) -> "Iterator[Token]":
    """Sets the level of links to their depth among links: a picture may be inside one."""
    for token in tokens:
        if token.type == "image":
            attrs = {"href": token.attrs["src"], "title": token.attrs.get("title", "")}
            yield token.copy(type="link_open", attrs=attrs, level=level)
            yield from _images_as_links(token.children or [], level + 1)
            yield token.copy(type="link_close", level=level)
        elif token.tag == "a":
            level += token.nesting
            token.level = level - (token.nesting > 0)
            yield token
        else:
            yield token
