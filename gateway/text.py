"""Turns the bytes of a file that somebody saved into text."""

from contextlib import suppress
from typing import NamedTuple

# Those in common use. Each rare code page that is added makes wrong guesses likelier.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1250", "cp1251", "koi8-r", "cp932", "euc-jp", "gb18030", "big5", "cp949"),
)


class Decoded(NamedTuple):
    """A file's text, with plain line breaks and no byte order mark, and the codec that read it."""

    text: str
    encoding: str


def decode(data: bytes) -> Decoded | None:
    """None if `data` is not text."""
    import chardet  # slow to load, and a plain turn reads no file

    found = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := data.decode(encoding := found["encoding"] or "utf-8")):
            return Decoded(text.replace("\r\n", "\n"), encoding)
    return None
