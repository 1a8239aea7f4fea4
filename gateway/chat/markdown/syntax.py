"""Reading Markdown source that stops short, which a parser would take for plain text."""

import re
from typing import NamedTuple

_CELL_PART = re.compile(r"\\.|(?<!`)(`{1,33}+)[^`]{1,200}+\1(?!`)|\|")
_MARK = re.compile(r"\\.|`+|\*+|~+|_+|\[|\]\([^\s()]*\)?|\]")
_CONTAINERS = re.compile(r"(?:[ \t>]|[-+*](?=[ \t])|\d{1,9}[.)](?=[ \t]))*+")
_EMPHASIS = {"*", "**", "***", "_", "~~"}


class Mark(NamedTuple):
    """An opening mark, and its position in the text."""

    at: int
    text: str


def unix_lines(text: str) -> str:
    """The text with every line ending as a line feed."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def cells(row: str) -> list[str]:
    """The cells of a table row. A bar that is escaped, or in code, does not end one."""
    row = row.strip()
    bars = [match.start() for match in _CELL_PART.finditer(row) if match[0] == "|"]
    found = [row[a + 1 : b] for a, b in zip([-1, *bars], [*bars, len(row)], strict=True)]
    inner = found[not found[0] : len(found) - (not found[-1])]
    return [cell.strip().replace("\\|", "|") for cell in inner or [""]]


def margin(line: str) -> str:
    """What a further line starts with to stay in the quotes and list items that `line` is in."""
    match = _CONTAINERS.match(line)
    return re.sub(r"[^>\t]", " ", match[0] if match else "")


def open_marks(text: str) -> list[Mark]:
    """The emphasis, code and link marks that a paragraph has left open, outermost first."""
    opened: dict[str, int] = {}
    code = ""
    position = 0
    while match := _MARK.search(text, position):
        mark, (start, position) = match[0], match.span()
        before, after = text[start - 1 : start] or " ", text[position : position + 1] or " "
        if code:
            if mark == code:
                del opened[code]
                code = ""
            elif mark[0] != "`":
                position = start + 1  # in code a backslash hides nothing
        elif mark[0] == "`":
            code = mark
            opened[code] = start
        elif mark == "[":
            opened[mark] = start
        elif mark == "]" or (mark[0] == "]" and (mark[-1] == ")" or position < len(text))):
            opened.pop("[", None)
        elif mark[0] == "*" and mark not in opened and not before.isspace() and "***" in opened:
            opened["*" * (3 - len(mark))] = opened.pop("***")
        elif mark in _EMPHASIS:
            closed = [m for m in opened if m == mark or (mark == "***" and m[:1] == "*")]
            if closed and not before.isspace() and not (mark == "_" and after.isalnum()):
                opened = {m: at for m, at in opened.items() if m not in closed}
            elif not (before.isalnum() or before == "/" or after in " \t\n./"):
                opened.setdefault(mark, start)
    return sorted(Mark(at, mark) for mark, at in opened.items() if mark)


def closing(marks: list[Mark]) -> str:
    """The text that closes these open marks. An open link is left as it is."""
    return "".join(mark.text for mark in reversed(marks) if mark.text != "[")
