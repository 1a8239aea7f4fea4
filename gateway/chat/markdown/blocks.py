"""Markdown source as a flat run of blocks."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

from gateway.chat.markdown.model import Block, Code, Prose, Span, Table, text_of
from gateway.chat.markdown.pieces import PARSED_AT_ONCE, split
from gateway.chat.markdown.quoting import LANGUAGE
from gateway.chat.markdown.spans import read_spans
from gateway.chat.markdown.syntax import cells, unix_lines

if TYPE_CHECKING:
    from markdown_it.token import Token

_MAYBE_BLOCKS = re.compile(r"[|\0]|^(?:[-+*_#>`~ \t]|\d+[.)])|\n\n\n", re.MULTILINE)
_MAYBE_INLINE = re.compile(r"[\\`*_~\[<&]|://")
_TASK = re.compile(r"\[([ xX])\](?= |$)")
_LEAVES = {"inline", "fence", "code_block", "table", "hr"}


def parse(text: str) -> tuple[Block, ...]:
    """The blocks of `text`. Unless it is blank, they show something."""
    text = unix_lines(text)
    if not (_MAYBE_BLOCKS.search(text) or _MAYBE_INLINE.search(text)):
        return _as_typed(text)
    if len(text) <= PARSED_AT_ONCE:
        return _parse(text)
    return tuple(block for piece in split(text, PARSED_AT_ONCE, len) for block in _parse(piece))


def _as_typed(text: str) -> tuple[Block, ...]:
    return (Prose((Span(text.strip()),)),) if text.strip() else ()


@lru_cache(maxsize=4)  # a post is measured and then rendered
def _parse(text: str) -> tuple[Block, ...]:
    from gateway.chat.markdown.grammar import outline

    source = text.replace("\0", "\ufffd")
    return tuple(_flatten(outline(source), source.split("\n"))) or _as_typed(text)


def _flatten(tokens: "list[Token]", lines: list[str]) -> Iterator[Block]:
    widths: list[int] = []  # of the markers of the open list items
    numbers: list[int] = []  # the latest in each open list
    quotes = heading = 0
    item: Prose | None = None  # a marker that waits for its text
    for token in tokens:
        start = token.map[0] if token.map else 0
        gap = start == 0 or not lines[start - 1].strip("> \t")
        if item and token.type not in ("paragraph_open", "heading_open", "inline"):
            yield item
            item = None
        if token.type.endswith("list_open"):
            numbers.append(-1)
        elif token.type.endswith("list_close"):
            numbers.pop()
        elif token.type == "list_item_open":
            marker = "- "
            if token.info:  # numbers stay as typed, but "1. 1. 1." counts up
                counts_up = token.info == "1" and numbers[-1] > 0
                numbers[-1] = numbers[-1] + 1 if counts_up else int(token.info)
                marker = f"{numbers[-1] if counts_up else token.info}{token.markup} "
            item = Prose(indent=sum(widths), marker=marker, quoted=quotes > 0, gap=gap)
            widths.append(len(marker))
            item = replace(item, depth=len(widths))
        elif token.type == "list_item_close":
            widths.pop()
        elif token.type.startswith("heading"):
            heading = int(token.tag[1]) if token.nesting > 0 else 0
        elif token.type == "inline":
            prose = item or Prose(indent=sum(widths), quoted=quotes > 0, gap=gap)
            spans = read_spans(_ticked(token.content) if item else token.content)
            if text_of(spans).strip():
                yield replace(prose, spans=spans, heading=heading, depth=len(widths))
                item = None
        elif token.tag == "blockquote" or token.type in _LEAVES:
            # These stand at the margin, so what follows has no item above it to hang from.
            widths = [0] * len(widths)
            quotes += token.nesting
            if token.type == "hr":
                yield Prose(gap=gap)
            elif token.type == "table":
                yield replace(_table(token.content, gap), depth=len(widths))
            elif not token.nesting and (code := _code(token, gap)).text.strip():
                yield replace(code, depth=len(widths))


def _ticked(source: str) -> str:
    task = _TASK.match(source)
    return ("☐" if task[1] == " " else "☑") + source[3:] if task else source


def _code(token: "Token", gap: bool) -> Code:
    text, info = token.content.removesuffix("\n"), token.info.strip()
    if not info or (LANGUAGE.fullmatch(info) and text.strip()):
        return Code(text, info, gap)
    return Code(f"{info}\n{text}" if text else info, "", gap)  # code begun on the fence's line


def _table(source: str, gap: bool) -> Table:
    header, dividers, *body = map(cells, source.split("\n"))
    aligns = "".join("<" if d[-1] != ":" else "^" if d[0] == ":" else ">" for d in dividers)
    return Table(tuple(tuple(map(read_spans, row)) for row in (header, *body)), aligns, gap)
