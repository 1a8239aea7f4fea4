"""Turns the bytes of a file that somebody saved into text."""

from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from typing import NamedTuple


class Decoded(NamedTuple):
    """A file's text, with plain line breaks and no byte order mark, and the codec that read it."""

    text: str
    encoding: str


def decode(data: bytes) -> Decoded | None:
    """None if `data` is binary."""
    from bs4.dammit import UnicodeDammit  # slow to load, and a plain turn reads no file

    if b"\0" in data[:8192] and not data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        return None
    found = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"])
    text = (found.unicode_markup or "").replace("\r\n", "\n")
    return Decoded(text, found.original_encoding or "utf-8")
