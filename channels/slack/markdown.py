"""Markdown as Slack blocks."""

import html
import re
from itertools import groupby
from typing import Any

from gateway.chat.markdown import (
    INVISIBLE_BREAK,
    Block,
    Code,
    Dialect,
    Prose,
    Table,
    parse,
    utf16,
    without_tables,
)

# Markdown may have 12,000 characters, but all blocks together only about 13,200, and a mention
# and 25 button labels may join ours.
LIMIT = 11_000

_MOST_BLOCKS = 48  # of 50; the others are for a mention and the buttons
_MOST_ROWS = 100
_MOST_COLUMNS = 20
_FALLBACK_LENGTH = 300

_MARKUP = re.compile(r"[\\`*~|\[\]]|(?<![^\W_])_|_(?![^\W_])")
_CONTROL = re.compile(r"&(?=#?\w+;)|<(?! )|^ *>", re.MULTILINE)
_BROADCAST = re.compile(r"@(?=(?:channel|here|everyone)\b)")
# Slack does not say whether code shields a mention, or how a longer fence is read.
_MENTION = r"<(?:@|!(?:channel|here|everyone|group|subteam))"
_UNSAFE_BLOCK = re.compile(f"```|{_MENTION}")
_DIVIDERS = {"<": "---", "^": ":-:", ">": "--:"}


def blocks(text: str) -> list[dict[str, Any]]:
    """Markdown blocks, and rich text for code in which Slack might find a mention."""
    made: list[dict[str, Any]] = []
    for literal, run in groupby(_parse(text), _is_literal):
        if literal:
            made += [_rich("preformatted", code.text) for code in run if isinstance(code, Code)]
        else:
            made.append({"type": "markdown", "text": "".join(map(_write, run)).lstrip("\n")})
    return made or plain_blocks(text)


def plain_blocks(text: str) -> list[dict[str, Any]]:
    """Blocks that show `text` letter for letter."""
    return [_rich("section", text)]


def fallback(text: str) -> str:
    """The start of `text` as mrkdwn without markup, for notifications."""
    shown = (
        block.text if isinstance(block, Code) else "".join(span.text for span in block.spans)
        for block in without_tables(parse(text[:LIMIT]))
    )
    line = " ".join(" ".join(shown).split()) or text.strip()
    if len(line) > _FALLBACK_LENGTH:
        line = line[: _FALLBACK_LENGTH - 1] + "…"
    return _quiet(html.escape(line, quote=False))


def measure(text: str) -> int:
    """Characters, or the same share of `LIMIT` as the text takes of another limit."""
    plain = utf16(text)
    if plain > LIMIT:
        return plain
    parsed = _parse(text)
    # Slack makes one block of each run of text, and one of everything else.
    count = sum(1 if flows else len(list(run)) for flows, run in groupby(parsed, _flows))
    rows = max((len(block.rows) for block in parsed if isinstance(block, Table)), default=0)
    size = utf16("".join(map(_write, parsed)).lstrip("\n"))
    if count <= _MOST_BLOCKS and rows <= _MOST_ROWS:
        return max(plain, size)
    return max(plain, size, count * LIMIT // _MOST_BLOCKS, rows * LIMIT // _MOST_ROWS)


def _parse(text: str) -> list[Block]:
    parsed: list[Block] = []
    for block in parse(text):
        too_wide = isinstance(block, Table) and block.columns > _MOST_COLUMNS
        parsed += without_tables([block]) if too_wide else [block]
    return parsed


def _flows(block: Block) -> bool:
    return isinstance(block, Prose) and not (block.heading or block.is_rule)


def _is_literal(block: Block) -> bool:
    return isinstance(block, Code) and bool(_UNSAFE_BLOCK.search(block.text))


def _rich(kind: str, text: str) -> dict[str, Any]:
    """Rich text is never parsed: a mention there is an element of its own."""
    element = {"type": f"rich_text_{kind}", "elements": [{"type": "text", "text": text}]}
    return {"type": "rich_text", "elements": [element]}


def _write(block: Block) -> str:
    if isinstance(block, Code):
        return f"\n\n```{block.language}\n{block.text}\n```"
    if isinstance(block, Prose):
        return ("\n" if block.marker and not block.gap else "\n\n") + _DIALECT.prose(block)
    rows = [[_CELL_DIALECT.line(cell) for cell in row] for row in block.rows]
    rows[0] += [""] * (block.columns - len(rows[0]))
    rows.insert(1, [_DIVIDERS[align] for align in block.aligns.ljust(block.columns, "<")])
    return "\n" + "".join(f"\n| {' | '.join(row)} |" for row in rows)


def _quiet(text: str) -> str:
    return _BROADCAST.sub(f"@{INVISIBLE_BREAK}", text)


def _escape(text: str) -> str:
    text = _CONTROL.sub(lambda match: html.escape(match[0], quote=False), text)
    return _quiet(_MARKUP.sub(r"\\\g<0>", text))


def _link(label: str, url: str) -> str:
    return f"[{label or _escape(url)}]({url.replace('(', '%28').replace(')', '%29')})"


_DIALECT = Dialect(_escape, _link, re.compile(f"`|{_MENTION}"), headings=6, rule="---")
_CELL_DIALECT = Dialect(_escape, _link, re.compile(f"[`|]|{_MENTION}"), headings=6, rule="---")
