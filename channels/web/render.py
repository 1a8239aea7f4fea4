"""Stored rows as the page gets them. No I/O.

`html` is the only field that the page reads as markup; every other stays text.
"""

import json
import re
from collections.abc import Sequence
from functools import cache
from html import escape
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token

from channels.web.inbound import conversation, thread_of
from channels.web.store import Row

_OWN = conversation("").key
_ADDRESS = re.compile(r"""(https?://[^\s<>"]*[^\s<>"'.,;:!?)])""")


def thread(row: Row, now: float) -> dict[str, Any]:
    return {
        "id": row["id"],
        "title": " ".join(row["title"].split()) or "Notices",
        "active_at": row["active_at"],
        "typing_for": max(0, row["typing_until"] - now),
    }


def message(row: Row) -> dict[str, Any]:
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
    return {name: card[name] for name in shown} | {"thread": own}


def html(markdown: str) -> str:
    return str(_parser().render(markdown))


def plain_html(text: str) -> str:
    return f'<p class="plain">{escape(text)}</p>' if text else ""


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("http://", "https://", "mailto:"))


class _Renderer(RendererHTML):
    def link_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        env["in_link"] = True
        return _link(tokens[idx].attrs["href"])

    def link_close(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        env["in_link"] = False
        return "</a>"

    def text(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        """A bare address is a link too, as it is in any chat."""
        text = tokens[idx].content
        pieces = [text] if env.get("in_link") else _ADDRESS.split(text)
        return "".join(
            f"{_link(piece)}{escape(piece)}</a>" if number % 2 else escape(piece)
            for number, piece in enumerate(pieces)
        )

    def image(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        """A link: loading a picture would tell its server whatever the address holds."""
        source = tokens[idx].attrs["src"]
        return f"{_link(source)}{escape(tokens[idx].content or str(source))}</a>"

    def table_open(self, *_: Any) -> str:
        return '<div class="table" tabindex="0"><table>'

    def table_close(self, *_: Any) -> str:
        return "</table></div>"

    def td_open(self, tokens: Sequence[Token], idx: int, *_: Any) -> str:
        """The page's policy forbids the inline style that would align the cell."""
        side = str(tokens[idx].attrs.get("style", "left")).removeprefix("text-align:")
        return f'<{tokens[idx].tag} class="{side}">'

    th_open = td_open


def _link(address: object) -> str:
    target = escape(str(address))
    return f'<a href="{target}" title="{target}" target="_blank" rel="noopener noreferrer">'


@cache
def _parser() -> MarkdownIt:
    parser = _Parser("commonmark", {"html": False, "breaks": True}, renderer_cls=_Renderer)
    return parser.enable(["table", "strikethrough"])
