"""Markdown, the one text format: quoting into it, cutting it up, and reading it for a platform.

Nothing here does I/O, and the parser is imported only for text that needs it.
"""

from gateway.chat.markdown.blocks import parse
from gateway.chat.markdown.model import Block, Code, Prose, Span, Table
from gateway.chat.markdown.pieces import split
from gateway.chat.markdown.quoting import INVISIBLE_BREAK, code_block, code_span, escape, visible
from gateway.chat.markdown.streaming import close_open
from gateway.chat.markdown.tables import without_tables
from gateway.chat.markdown.writing import Dialect, utf16

__all__ = [
    "INVISIBLE_BREAK",
    "Block",
    "Code",
    "Dialect",
    "Prose",
    "Span",
    "Table",
    "close_open",
    "code_block",
    "code_span",
    "escape",
    "parse",
    "split",
    "utf16",
    "visible",
    "without_tables",
]
