"""An answer that is still being written, made fit to show."""

import re

from gateway.chat.markdown.pieces import PARSED_AT_ONCE, split
from gateway.chat.markdown.syntax import cells, closing, margin, open_marks, unix_lines

_MARKUP = re.compile(r"[`*_~\[|]")
_HALF_LINK = re.compile(r"\[([^\[\]]*)\]\([^\s()]*")


def close_open(text: str) -> str:
    """`text` with its open markup closed, and without half a table row. It may come back blank."""
    if not _MARKUP.search(text):
        return text
    from gateway.chat.markdown.grammar import outline

    text = unix_lines(text)
    tail = text
    if len(text) > PARSED_AT_ONCE:
        tail = split(text, PARSED_AT_ONCE, len)[-1] + text[len(text.rstrip()) :]
    leaves = [token for token in outline(tail) if not token.nesting]
    if not leaves or not leaves[-1].map:
        return text
    token, (first, end) = leaves[-1], leaves[-1].map
    lines = tail.removesuffix("\n").split("\n")
    if end < len(lines):
        return text
    if token.type == "fence":
        return _close_fence(text, lines[first:], token.content, token.markup)
    if token.type == "table":
        header, *_, row = token.content.split("\n")
        whole = row.rstrip().endswith("|") and len(cells(row)) >= len(cells(header))
        if whole or text.endswith("\n"):
            return text
        return _without_lines(text, 1 if end - first > 2 else 2)
    if token.type != "inline":
        return text
    rows = [line.lstrip().startswith("|") for line in token.content.split("\n")[-2:]]
    if rows[-1]:  # a header that waits for its divider
        return _without_lines(text, sum(rows))
    return _close_inline(text.rstrip(), token.content) or text


def _without_lines(text: str, count: int) -> str:
    head, *dropped = text.removesuffix("\n").rsplit("\n", count)
    return head if len(dropped) == count else ""


def _close_fence(text: str, lines: list[str], code: str, fence: str) -> str:
    if len(lines) - 2 == len(code.removesuffix("\n").split("\n")) - (not code):
        return text
    if not code.strip(f"{fence} \n"):  # nothing to show yet
        return _without_lines(text, len(lines))
    if not text.endswith("\n"):
        half_fence = not lines[-1].strip(f"> {fence}")
        text = (_without_lines(text, 1) if half_fence else text) + "\n"
    return text + margin(lines[0]) + fence


def _close_inline(text: str, paragraph: str) -> str | None:
    """None if nothing is open."""
    marks = open_marks(paragraph)
    if marks and marks[-1].text[0] == "`":
        if paragraph[marks[-1].at :].strip("` "):
            return text.rstrip("`") + closing(marks)
        kept = paragraph[: marks[-1].at]
    elif marks and (link := _HALF_LINK.fullmatch(paragraph, marks[-1].at)):
        kept = paragraph[: link.start()] + link[1]
        text = text.removesuffix(link[0]) + link[1] if text.endswith(link[0]) else text
        return text + closing(open_marks(kept))
    else:
        # Marks at the very end are half of a closing pair, or open something yet to come.
        kept = paragraph.rstrip("*~")
        if not closing(marks) and (kept == paragraph or kept[-1:].strip()):
            return None
    text = text.removesuffix(paragraph[len(kept) :]).rstrip()
    return text + closing(open_marks(kept))
