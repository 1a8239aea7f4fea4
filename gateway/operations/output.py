"""Stored text as it leaves for a terminal or a spreadsheet, where it must stay text."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from gateway.chat.markdown import visible

_STARTS_A_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # the full-width ones work too


def line(text: str) -> str:
    """One line, with whatever could steer a terminal written as escapes."""
    return visible(text).encode(errors="backslashreplace").decode().translate(_LINE_BREAKS)


_LINE_BREAKS = str.maketrans({"\n": "\\n", "\r": "\\r", "\t": "\\t"})


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Rows in aligned columns, under their headings."""
    cells = [list(head), *([line(str(cell)) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(head))]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def json_line(value: object) -> str:
    """Readable in any script, and exact: what is not printable becomes a JSON escape."""
    text = json.dumps(value, ensure_ascii=False)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)


def csv_line(values: Iterable[object]) -> str:
    """One row of CSV, in which no cell is read as a formula."""
    buffer = io.StringIO()
    csv.writer(buffer, quoting=csv.QUOTE_ALL, lineterminator="").writerow(map(_cell, values))
    return buffer.getvalue()


def moment(at: float) -> str:
    """A time in UTC, to the minute."""
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%MZ}"


def _cell(value: object) -> str:
    text = "" if value is None else line(value) if isinstance(value, str) else json_line(value)
    return f"'{text}" if text.lstrip().startswith(_STARTS_A_FORMULA) else text
