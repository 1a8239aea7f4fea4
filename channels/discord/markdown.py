"""Markdown as a Discord message's content."""

import re

from gateway.chat.markdown import INVISIBLE_BREAK, Code, Dialect, parse, utf16, without_tables

LIMIT = 1_970  # of 2,000; the rest is for a mention

# The colon keeps an address from swallowing the escapes after it.
_MARKUP = re.compile(r"[\\`*~|\[\]<]|:(?=//)|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")
_MENTION = re.compile(r"@(?=everyone|here)|(?<=<)@")
_QUOTE = re.compile(r"^ *(?=>)", re.MULTILINE)
_LINE_MARK = re.compile(r"^ *(?=[-#])", re.MULTILINE)


def content(text: str) -> str:
    """Markdown in Discord's dialect, with every mention made harmless."""
    parts = []
    for block in without_tables(parse(text)):
        parts.append("\n\n" if block.gap else "\n")
        parts.append(_code(block) if isinstance(block, Code) else _DIALECT.prose(block))
    return "".join(parts[1:]) or plain_content(text)


def plain_content(text: str) -> str:
    """Content that shows `text` letter for letter."""
    return _LINE_MARK.sub(r"\g<0>\\", _escape(text))


def measure(text: str) -> int:
    """The length in UTF-16 units, formatted or plain, whichever is greater."""
    plain = utf16(plain_content(text))
    return plain if plain > LIMIT else max(plain, utf16(content(text)))


def _escape(text: str) -> str:
    # A backslash changes how a mention looks, not whom it notifies.
    text = _MENTION.sub(f"@{INVISIBLE_BREAK}", _MARKUP.sub(r"\\\g<0>", text))
    return _QUOTE.sub(r"\g<0>\\", text)


def _link(label: str, url: str) -> str:
    # Angle brackets say where the address ends, and keep Discord from fetching a preview.
    url = _MENTION.sub("%40", url)
    return f"[{label}](<{url.replace('(', '%28').replace(')', '%29')}>)" if label else f"<{url}>"


def _code(block: Code) -> str:
    # Any three backticks end the block, and nothing escapes them.
    text = re.sub("``(?=`)", f"``{INVISIBLE_BREAK}", block.text)
    return f"```{block.language}\n{text}\n```"


_DIALECT = Dialect(_escape, _link, unsafe_code=re.compile("`"), headings=3, rule="─" * 12)
