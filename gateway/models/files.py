"""What a model is shown for a file: the file itself, its text, or a note."""

import re

from gateway.models.messages import File
from gateway.text import decode

MOST_INLINE_BYTES = 32_000

PDF = "application/pdf"
SEEN_BY_MODELS = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp", PDF})

_PAGE = re.compile(rb"/Type\s*/Page\b")
_pages: dict[int, int] = {}  # by hash, so that no file is kept alive


def media_type(file: File) -> str | None:
    """The type of an image or PDF that providers take; `None` for any other file."""
    kind = file.media_type.partition(";")[0].strip().lower()
    return kind if file.data and kind in SEEN_BY_MODELS else None


def as_text(file: File) -> str:
    """A small text file's content, or else a note that the file is there."""
    if not media_type(file) and len(file.data) <= MOST_INLINE_BYTES:
        found = decode(file.data)
        if found and "\ufffd" not in found.text:
            return f"[File {file.name!r}]\n{found.text}\n[End of file]"
    return note(file)


def note(file: File) -> str:
    """Stands for a file that the model is not shown, and says how to reach it."""
    reach = f" It is at {file.path}, for read_file." if file.path else ""
    about = f"{file.name!r} ({file.media_type}, {len(file.data)} bytes)"
    return f"[File {about} cannot be shown here.{reach}]"


def pages(pdf: File) -> int:
    """How many pages a PDF has: as recorded, as many as it plainly names, or a guess by size."""
    if pdf.pages:
        return pdf.pages
    if (key := hash(pdf.data)) not in _pages:
        if len(_pages) > 1000:
            _pages.clear()
        _pages[key] = len(_PAGE.findall(pdf.data)) or 1 + len(pdf.data) // 500_000
    return _pages[key]
