"""markdown-it, changed wherever CommonMark would lose or misread what a model wrote.

It is slow to import, so other modules import this one when they first need it.
"""

import re
from collections.abc import Callable

from markdown_it import MarkdownIt, rules_block, rules_inline
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from gateway.chat.markdown.syntax import cells

_BlockRule = Callable[[StateBlock, int, int, bool], bool]
_InlineRule = Callable[[StateInline, bool], bool]

_DEEPEST = 12  # markdown-it discards whatever is nested past its own limit of 20
_DIVIDER = re.compile(r":?-+:?")
_URL = re.compile(r"https?://[^\s/]|mailto:\S", re.IGNORECASE)
_LINK = re.compile(r"!?\[(?:[^\[\]\\]|\\.|\[[^\[\]]*+\])*+\]\(\s*<?(?:https?|mailto):", re.I)
_LITERAL = re.compile(
    r"(?<!\w)__[^\W_]\w{,80}__(?!\w)"  # __init__
    r"|(?<=[A-Za-z0-9])\*(?=[A-Za-z0-9])|(?<=\d)\*\*(?=\d)"  # a*b*c, 2**8
    r"|(?<=/)\*\*(?=/)|(?<=/)\*(?=\.\w)"  # src/**/*.py
    r"|(?:(?<=http)|(?<=https))://[\w.:/?#=%+-]*(?:[^\W_]|/)"  # https://a.bc/_next_/
    r"|\*{7,}|_{7,}|~{5,}|\[+(?=\[\[)"  # runs that would cost a token for each character
)


def outline(text: str) -> list[Token]:
    """The block tokens of `text`, whose line ends must be LF. Inline content is left unread."""
    tokens: list[Token] = []
    _parser.block.parse(text, _parser, {}, tokens)
    return tokens


def inline(text: str) -> list[Token]:
    """The parser's tokens for one paragraph."""
    return _parser.inline.parse(text, _parser, {}, [])


def _table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """A table as one token. Unlike GitHub's, a row keeps surplus cells and is not padded."""

    def row(line: int) -> str:
        if line >= end or state.sCount[line] < state.blkIndent:
            return ""
        source = state.src[state.bMarks[line] + state.tShift[line] : state.eMarks[line]]
        return source if "|" in source and not source.startswith(("```", "~~~", ">")) else ""

    if not (row(start) and row(start + 1)) or state.is_code_block(start):
        return False
    dividers = cells(row(start + 1))
    if not all(map(_DIVIDER.fullmatch, dividers)) or len(dividers) != len(cells(row(start))):
        return False
    if not silent:
        state.line = start + 2
        while row(state.line):
            state.line += 1
        token = state.push("table", "table", 0)
        token.map = [start, state.line]
        token.content = "\n".join(map(row, range(start, state.line)))
    return True


def _literal(state: StateInline, silent: bool) -> bool:
    match = _LITERAL.match(state.src, state.pos, state.posMax)
    if match is None:
        return False
    if not silent:
        state.pending += match[0]
    state.pos = match.end()
    return True


def _shallow(rule: _BlockRule) -> _BlockRule:
    return lambda state, start, end, silent: (
        state.level < _DEEPEST and rule(state, start, end, silent)
    )


def _if_link(rule: _InlineRule) -> _InlineRule:
    """Spares the search for a label's end, which starts again at every bracket."""
    return lambda state, silent: bool(_LINK.match(state.src, state.pos)) and rule(state, silent)


class _Parser(MarkdownIt):
    def __init__(self) -> None:
        super().__init__("commonmark", {"html": False})
        # A definition would vanish, and be missing from the other pieces of a long answer.
        # An underlined heading would turn text bold when a streamed list begins below it.
        self.enable("strikethrough").disable(["reference", "lheading"])
        blocks, inlines = self.block.ruler, self.inline.ruler
        ends = ["paragraph", "blockquote"]
        blocks.at("blockquote", _shallow(rules_block.blockquote), {"alt": [*ends, "list"]})
        blocks.at("list", _shallow(rules_block.list_block), {"alt": ends})
        blocks.before("paragraph", "whole_table", _table, {"alt": ["paragraph"]})
        inlines.after("text", "literal", _literal)
        inlines.at("link", _if_link(rules_inline.link))
        inlines.at("image", _if_link(rules_inline.image))

    def validateLink(self, url: str) -> bool:
        return bool(_URL.match(url))

    def normalizeLinkText(self, link: str) -> str:
        return link


_parser = _Parser()
