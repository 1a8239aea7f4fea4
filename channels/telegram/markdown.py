"""Markdown as Telegram text with entities, which need no escaping."""

import re
from collections.abc import Iterator
from typing import Any

from gateway.chat.markdown import INVISIBLE_BREAK, Code, Prose, Span, parse, utf16, without_tables

LIMIT = 4_000  # of 4,096; the rest is for a mention

_MOST_ENTITIES = 99  # Telegram ignores those past 100, and a mention is one
# Telegram finds these in any text outside code, and notifies the person. A name may go on in
# the next span.
_MENTION = re.compile(r"((?<![A-Za-z0-9_])@(?:[A-Za-z0-9_]+|\Z))")

_Entity = tuple[str, str]  # the type, and the address or language
_Run = tuple[str, list[_Entity]]
_EXTRA = {"text_link": "url", "pre": "language"}
_QUOTE = ("blockquote", "")


def entities(text: str) -> tuple[str, list[dict[str, Any]]]:
    """The text to send, and its entities as the Bot API takes them."""
    parts: list[str] = []
    found: list[dict[str, Any]] = []
    running: dict[_Entity, dict[str, Any]] = {}
    offset = 0
    for part, kinds in _runs(text):
        if not part:
            continue
        length = utf16(part)
        running = {kind: running[kind] for kind in kinds if kind in running}
        for kind in kinds:
            if kind not in running:
                name, extra = kind
                running[kind] = {"type": name, "offset": offset, "length": 0}
                running[kind] |= {_EXTRA[name]: extra} if extra else {}
                found.append(running[kind])
            running[kind]["length"] += length
        parts.append(part)
        offset += length
    shown = "".join(parts)
    return (shown, found) if shown.strip() else (text, [])


def measure(text: str) -> int:
    """UTF-16 units, or the same share of `LIMIT` as the text takes of another limit."""
    plain = utf16(text)
    if plain > LIMIT:
        return plain
    shown, found = entities(text)
    size = max(plain, utf16(shown))
    return max(size, len(found) * LIMIT // _MOST_ENTITIES) if len(found) > _MOST_ENTITIES else size


def _runs(text: str) -> Iterator[_Run]:
    quoted = False
    for index, block in enumerate(without_tables(parse(text))):
        was_quoted, quoted = quoted, isinstance(block, Prose) and block.quoted
        if index:
            yield "\n\n" if block.gap else "\n", [_QUOTE] if was_quoted and quoted else []
        if isinstance(block, Code):
            yield block.text, [("pre", block.language)]
        elif block.is_rule:
            yield "─" * 12, []
        else:
            around = [_QUOTE] if quoted else []
            yield " " * block.indent + block.marker.replace("-", "•"), around
            for span in block.spans:
                yield from _span_runs(span.bold() if block.heading else span, around)


def _span_runs(span: Span, around: list[_Entity]) -> Iterator[_Run]:
    # Code can overlap neither a style nor a link.
    code = [*around, ("code", "")]
    styled = [*around, *((style, "") for style in span.styles if style != "link")]
    if span.url == span.text and "@" not in span.text:  # Telegram links an address itself
        yield span.text, styled
    elif span.url:
        yield span.text.replace("@", f"@{INVISIBLE_BREAK}"), [*styled, ("text_link", span.url)]
    elif span.code:
        yield span.text, code
    else:
        for index, part in enumerate(_MENTION.split(span.text)):
            yield part, code if index % 2 else styled
