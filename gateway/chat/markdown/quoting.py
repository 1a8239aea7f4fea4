"""Other people's text put into Markdown, so that it stays text."""

import re
import unicodedata

INVISIBLE_BREAK = "\u200b"  # parts two characters that would mean something together
LANGUAGE = re.compile(r"[A-Za-z0-9_+.#-]{1,32}")

_MARKUP = re.compile(r"[\\`*\[\]<>~|#]|&(?=#?\w+;|\w*$)|(?<![^\W_])_|_(?![^\W_])|^[-+=]|!$")
_NUMBERED = re.compile(r"^(\d+)([.)])(?=\s|$)")
_FRAGILE_SPACE = re.compile(r"[\n\r]|^\s|\s\Z")
_NOT_ASCII = re.compile(r"[^\n\t -~]")
# Letters, marks and symbols that are drawn as nothing.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
_TICKS = re.compile("`+")
_ENDLESS_TICKS = re.compile("`{32}(?=`)")


def escape(text: str) -> str:
    """Inline Markdown that shows `text` letter for letter."""
    text = _NUMBERED.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", text))
    return _FRAGILE_SPACE.sub(lambda space: f"&#{ord(space[0])};", text)


def visible(text: str) -> str:
    """`text` with control, invisible and direction-changing characters written as escapes."""

    def show(match: re.Match[str]) -> str:
        char = match[0]
        hidden = unicodedata.category(char)[0] in "CZ" or _BLANK.match(char)
        return char.encode("unicode_escape").decode() if hidden else char

    return _NOT_ASCII.sub(show, text)


def code_block(text: str, language: str = "") -> str:
    """A fenced block that `text` cannot close."""
    text, fence = _fenced(text, 3)
    return f"{fence}{language if LANGUAGE.fullmatch(language) else ''}\n{text}\n{fence}"


def code_span(text: str) -> str:
    """Inline code that `text` cannot close. It is one line, so a line break shows as an escape."""
    if not text:
        return ""
    text, fence = _fenced(text.replace("\r", "\\r").replace("\n", "\\n"), 1)
    pad = " " if text.strip() and (text[0] in "` " or text[-1] in "` ") else ""
    return f"{fence}{pad}{text}{pad}{fence}"


def _fenced(text: str, least: int) -> tuple[str, str]:
    # A fence too long for one post could not be reopened in the next, so long runs are parted.
    text = _ENDLESS_TICKS.sub(rf"\g<0>{INVISIBLE_BREAK}", text)
    longest = max(map(len, _TICKS.findall(text)), default=0)
    return text, "`" * max(least, longest + 1)
