"""Stored rows as the page gets them. No I/O.

`html` is the only field that the page reads as markup; every other stays text.
"""

import json
import re
from collections.abc import Iterator, Sequence
from html import escape
from itertools import groupby
from typing import Any

from channels.web.inbound import conversation, thread_of
from channels.web.store import Row
from gateway.chat.markdown import Block, Code, Prose, Span, Table, parse, visible

_OWN = conversation("").key
_ADDRESS = re.compile(r"""(https?://[^\s<>"]*[^\s<>"'.,;:!?)])""")
_TAGS = {"bold": "strong", "italic": "em", "strikethrough": "s"}
_DIFF = {"+": "added", "-": "removed", "@": "hunk"}
_SIDES = {"<": "left", "^": "center", ">": "right"}


def thread(row: Row, now: float) -> dict[str, Any]:
    """A thread's entry in the list."""
    return {
        "id": row["id"],
        "title": " ".join(row["title"].split()) or "Notices",
        "number": row["number"],
        "posted": row["posted"] or 0,
        "active_at": row["active_at"],
        "typing_for": max(0, row["typing_until"] - now),
    }


def message(row: Row) -> dict[str, Any]:
    """A message or a post, with its text as HTML."""
    if row["state"] == "deleted":
        return {"id": row["id"], "state": "deleted"}
    return {
        **{name: row[name] for name in ("id", "position", "state", "sent_at")},
        **{name: bool(row[name]) for name in ("typed", "card")},
        **{name: json.loads(row[name]) for name in ("buttons", "files")},
        "html": plain_html(row["text"]) if row["plain"] else html(row["text"]),
    }


def waiting(card: dict[str, Any]) -> dict[str, Any]:
    """A card on any platform. Only the web chat's own have a `thread` to go and decide in."""
    key = card["conversation"]
    shown = ("conversation", "code", "kind", "summary", "asked_by", "since")
    own = thread_of(conversation(key.removeprefix(_OWN))) if key.startswith(_OWN) else None
    more = {name: card.get(name) for name in ("name", "title", "chat")}
    url = url if _ADDRESS.fullmatch(url := card.get("url") or "") else None
    return {name: card[name] for name in shown} | more | {"thread": own, "url": url}


def run(found: dict[str, Any]) -> dict[str, Any]:
    """A run whose steps have their text and their blocks as HTML."""
    return found | {"steps": [*map(_step, found["steps"])]}


def _step(step: dict[str, Any]) -> dict[str, Any]:
    text = step["text"]
    parts = [html(text) if step["kind"] in ("reply", "plan") else plain_html(text)]
    for block in step["blocks"]:
        label = block["label"] and f"<h4>{escape(block['label'])}</h4>"
        parts += [label, code_html(visible(block["text"]), block["language"])]
    inner = [*map(_step, step["steps"])]
    has_diff = any(block["language"] == "diff" for block in step["blocks"])
    return {
        **{name: value for name, value in step.items() if name not in ("text", "blocks")},
        "html": "".join(parts),
        "has_diff": has_diff or any(one["has_diff"] for one in inner),
        "output": visible(step["output"]),
        "steps": inner,
    }


def html(markdown: str) -> str:
    """Read as on every platform: plain CommonMark drops text, and makes `__init__` bold."""
    parts: list[str] = []
    lists: list[tuple[int, str]] = []  # the depth and tag of each that is open
    was_quoted = False
    for block in (*parse(markdown), None):
        prose, depth = block if isinstance(block, Prose) else Prose(), block.depth if block else 0
        kind = "" if not prose.marker else "ul" if prose.marker == "- " else "ol"
        while lists and (
            prose.quoted != was_quoted
            or lists[-1][0] > depth
            or (kind and lists[-1][0] == depth and lists[-1][1] != kind)
        ):
            parts.append(f"</li></{lists.pop()[1]}>")
        if prose.quoted != was_quoted:
            parts.append("<blockquote>" if prose.quoted else "</blockquote>")
            was_quoted = prose.quoted
        if kind:
            goes_on = (depth, kind) in lists
            lists += [] if goes_on else [(depth, kind)]
            parts.append("</li>" if goes_on else f"<{kind}>")
            parts.append("<li>" if kind == "ul" else f'<li value="{int(prose.marker[:-2])}">')
        if block:
            parts.append(f"{_block(block)}\n")
    return "".join(parts)


def plain_html(text: str) -> str:
    """Text that is no Markdown."""
    return f'<p class="plain">{escape(text)}</p>' if text else ""


def code_html(text: str, language: str = "") -> str:
    """A code block. The lines of a diff get a class each, for their colours."""
    if language not in ("diff", "patch"):
        return f"<pre><code>{escape(text)}\n</code></pre>"
    lines = (f'<span class="{kind}">{escape(line)}\n</span>' for kind, line in _diff_lines(text))
    return f'<pre class="diff"><code>{"".join(lines)}</code></pre>'


def _diff_lines(text: str) -> Iterator[tuple[str, str]]:
    """Each line with its class. Only in a file's heading is `+++` no added line."""
    in_heading = False
    for line in text.split("\n"):
        in_heading = line.startswith("diff --git ") or (in_heading and not line.startswith("@@"))
        yield "heading" if in_heading else _DIFF.get(line[:1], "kept"), line


def _block(block: Block) -> str:
    if isinstance(block, Code):
        return code_html(block.text, block.language)
    if isinstance(block, Table):
        return _table(block)
    if block.is_rule:
        return "<hr>"
    text = _inline(block.spans)
    if block.heading:
        return f"<h{block.heading}>{text}</h{block.heading}>"
    if block.marker:
        return text
    if not any(span.styles or span.code for span in block.spans):
        # Text with no markup comes as one block, and must not change its shape when markup follows.
        text = text.replace("<br>\n<br>\n", "</p>\n<p>")
    return f"<p>{text}</p>"


def _table(table: Table) -> str:
    # The page's policy forbids the inline style that would align a cell.
    sides = [_SIDES[align] for align in table.aligns.ljust(table.columns, "<")]

    def row(cells: Sequence[Sequence[Span]], tag: str) -> str:
        pairs = zip(cells, sides, strict=False)
        written = (f'<{tag} class="{side}">{_inline(cell)}</{tag}>' for cell, side in pairs)
        return f"<tr>{''.join(written)}</tr>"

    head, body = row(table.rows[0], "th"), "".join(row(cells, "td") for cells in table.rows[1:])
    return (
        '<div class="table" tabindex="0">'
        f"<table><thead>{head}</thead><tbody>{body}</tbody></table></div>"
    )


def _inline(spans: Sequence[Span]) -> str:
    """A picture comes as a link: loading it would tell its server whatever the address holds."""
    runs = ((url, "".join(map(_span, run))) for url, run in groupby(spans, lambda span: span.url))
    return "".join(_link(url, text) if url else text for url, text in runs)


def _span(span: Span) -> str:
    # The parser leaves as text a link that another platform would refuse, such as to localhost.
    pieces = [span.text] if span.url or span.code else _ADDRESS.split(span.text)
    text = "".join(
        _link(piece, escape(piece)) if number % 2 else escape(piece).replace("\n", "<br>\n")
        for number, piece in enumerate(pieces)
    )
    for tag in ["code"] * span.code + [_TAGS[style] for style in span.styles if style != "link"]:
        text = f"<{tag}>{text}</{tag}>"
    return text


def _link(address: str, label: str) -> str:
    to = escape(address)
    return f'<a href="{to}" title="{to}" target="_blank" rel="noopener noreferrer">{label}</a>'
