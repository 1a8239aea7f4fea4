"""Tables for platforms that have none."""

import unicodedata
from collections.abc import Iterable, Iterator
from itertools import groupby, zip_longest

from gateway.chat.markdown.model import Block, Code, Prose, Span, Spans, Table, text_of

_WIDEST = 64  # columns of a code block; wider lines wrap, and the alignment is lost
_LONGEST_LABEL = 60


def without_tables(blocks: Iterable[Block]) -> Iterator[Prose | Code]:
    """`blocks`, with each table as aligned text or, if that is too wide, as a record per row."""
    for block in blocks:
        if not isinstance(block, Table):
            yield block
        elif aligned := _aligned(block):
            yield Code(aligned, gap=block.gap)
        else:
            yield from _records(block)


def _aligned(table: Table) -> str | None:
    if table.columns * 3 > _WIDEST:
        return None
    rows = [list(map(_spelled_out, row)) for row in table.rows]
    widths = [max(1, *map(_width, column)) for column in zip_longest(*rows, fillvalue="")]
    if sum(widths) + 3 * (len(widths) - 1) > _WIDEST:
        return None
    aligns = table.aligns.ljust(len(widths), "<")
    lines = [" | ".join(map(_padded, row, widths, aligns)).rstrip() for row in rows]
    lines.insert(1, "-+-".join("-" * width for width in widths))
    return "\n".join(lines)


def _spelled_out(cell: Spans) -> str:
    """Code holds no links, so an address follows its label."""
    labels = ((url, text_of(run)) for url, run in groupby(cell, lambda span: span.url))
    text = "".join(label if url in ("", label) else f"{label} ({url})" for url, label in labels)
    return text.replace("\n", " ").replace("\t", " ")


def _padded(text: str, width: int, align: str) -> str:
    return f"{text:{align}{width - _width(text) + len(text)}}"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    drawn = (char for char in text if unicodedata.category(char) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in drawn)


def _records(table: Table) -> Iterator[Prose]:
    labels, *rows = table.rows
    # A label that would not be repeated in every record is shown once, in a record of its own.
    lengthy = any(len(_spelled_out(label)) > _LONGEST_LABEL for label in labels)
    if lengthy or max(map(len, rows), default=0) < len(labels):
        rows.insert(0, labels)
    names = [] if lengthy else [_label(label) for label in labels]
    for row in rows:
        for column, cell in enumerate(row):
            name = names[column] if column < len(names) and row is not labels else ()
            if name or cell:
                yield Prose((*name, *cell), marker="- " if column else "", gap=not column)


def _label(cell: Spans) -> Spans:
    return (*map(Span.bold, cell), Span(": ")) if cell else ()
