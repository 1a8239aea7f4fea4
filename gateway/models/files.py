"""What a model is shown for a file: the file itself, its text, or a note."""

from gateway.models.messages import File
from gateway.text import decode

MOST_INLINE_BYTES = 32_000

PDF = "application/pdf"
SEEN_BY_MODELS = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp", PDF})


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
    return f"[File {file.name!r} ({file.media_type}, {len(file.data)} bytes) cannot be shown here.]"
