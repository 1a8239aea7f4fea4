"""Turns the bytes of a file that somebody saved into text."""

from codecs import BOM_UTF16_BE, BOM_UTF32_BE

# On a few stray bytes every Latin code page scores below this, and the Western one is the usual.
_SURE_ENOUGH = 0.05


def encoding_of(data: bytes) -> str | None:
    """The codec that reads `data` and writes it back the same. None if it is not text."""
    # In other encodings few bytes happen to be valid UTF-8, so a stray byte does not count much.
    valid = data.decode(errors="ignore")
    stray = len(data) - len(valid.encode())
    if "\0" not in valid[:8192] and stray <= len(valid) - len(valid.encode("ascii", "ignore")):
        return "utf-8"
    import chardet  # slow to load, and seldom needed

    era = chardet.EncodingEra.MODERN_WEB
    guess = chardet.detect(data, encoding_era=era, max_bytes=len(data), compat_names=False)
    if (name := guess["encoding"]) in ("utf-16", "utf-32"):  # these would write a mark of their own
        return f"{name}-{'be' if data.startswith((BOM_UTF16_BE, BOM_UTF32_BE)) else 'le'}"
    if name and guess["confidence"] < _SURE_ENOUGH:
        return "cp1252"
    return name and name.removesuffix("-sig")


def decode(data: bytes) -> str | None:
    """The text, with plain line breaks and no byte order mark. None if it is not text."""
    if not (encoding := encoding_of(data)):
        return None
    return data.decode(encoding, errors="replace").removeprefix("\ufeff").replace("\r\n", "\n")
