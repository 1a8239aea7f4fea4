"""Converts the document on standard input, and prints the result as JSON.

Usage: _converter.py KIND PAGE CHARACTERS. PAGE 0 asks for as many pages as fit in CHARACTERS.

It is a program of its own, since a hostile file can make a parser crash, hang or fill the memory.
It imports nothing of the gateway's, and each library only for the files that need it.
"""

import base64
import csv
import datetime
import io
import json
import math
import re
import resource
import sys
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from PIL.Image import Image

MEMORY = 1500 * 2**20
UNPACKED = 200 * 2**20  # of a Word or Excel file, which is a zip archive
PIXELS = 120_000_000
EDGE = 1600  # pixels; providers scale anything larger down themselves
PICTURE_BYTES = 500_000

_TAKEN_AS_IS = ("PNG", "JPEG", "GIF", "WEBP")
_FORMATS = (*_TAKEN_AS_IS, "BMP", "TIFF", "ICO", "AVIF", "HEIF")
_PHOTOS = ("JPEG", "MPO", "AVIF", "HEIF")
_NO_VALUE = re.compile(rb'<c [^<>]*t="e"|</f>(?:<v ?/>|<v></v>)?</c>')  # in a sheet's XML
_ORIENTATION = 0x0112  # the EXIF tag


class Refusal(Exception):
    """Why the file cannot be read. It goes on from the file's name: "is ...", "has ..."."""


@dataclass
class Converted:
    """What the gateway gets back."""

    about: str  # what the file is
    total: int = 1  # pages
    pages: list[tuple[str, str]] = field(default_factory=list)  # a title and a text for each
    picture: str = ""  # in base64
    media_type: str = ""

    def read(self, page: int, room: int, text_of: Callable[[int], tuple[str, str]]) -> None:
        """Add the page that was asked for, or else the first ones until `room` is used up."""
        for number in [self.existing(page)] if page else range(1, self.total + 1):
            self.pages.append(text_of(number))
            if (room := room - sum(map(len, self.pages[-1]))) < 0:
                return

    def existing(self, page: int) -> int:
        """`page`, if the file has it."""
        if page > self.total:
            raise Refusal(f"has no page {page}: it is {self.about}")
        return page

    def show(self, data: bytes, format: str) -> None:
        """Attach a picture."""
        self.picture, self.media_type = base64.b64encode(data).decode(), f"image/{format.lower()}"


def pdf(data: bytes, page: int, room: int) -> Converted:
    """Each page's text. A page is also shown as a picture where its text is not all of it."""
    import pypdfium2
    from pypdfium2 import raw

    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code == raw.FPDF_ERR_PASSWORD:
            raise Refusal("needs a password. Ask for a copy without one") from None
        raise
    document.init_forms()
    found = Converted(f"a PDF of {_counted(len(document), 'page')}", len(document))

    def text_of(number: int) -> tuple[str, str]:
        sheet = document[number - 1]
        text = sheet.get_textpage().get_text_bounded().replace("\r\n", "\n").strip()
        drawn = any(one.type != raw.FPDF_PAGEOBJ_TEXT for one in sheet.get_objects())
        if not (drawn or raw.FPDFPage_GetAnnotCount(sheet)):
            return f"Page {number}", text
        if not (page or (number == 1 and not text)):
            return f"Page {number}, which page={number} also shows as a picture", text
        found.show(*_fitted(sheet.render(scale=EDGE / max(sheet.get_size())).to_pil()))
        return f"Page {number}, also attached as a picture", text

    found.read(page, room, text_of)
    return found


def pdf_length(data: bytes, page: int, room: int) -> Converted:
    """Only the number of pages."""
    import pypdfium2

    return Converted("a PDF", len(pypdfium2.PdfDocument(data)))


def archive(data: bytes, page: int, room: int) -> Converted:
    """A Word document or a workbook, told apart by what the zip archive holds."""
    entries = (zipped := zipfile.ZipFile(io.BytesIO(data))).infolist()
    folders = {entry.filename.partition("/")[0] for entry in entries}
    is_workbook = "xl" in folders or b"opendocument.spreadsheet" in data[:100]
    if not (is_workbook or "word" in folders):
        if "ppt" in folders or "mimetype" in folders:
            raise Refusal("is in a format that cannot be read here. Ask for it as a PDF")
        raise Refusal(f"is binary, not text: a zip archive of {_counted(len(entries), 'file')}")
    if sum(entry.file_size for entry in entries) > UNPACKED:
        raise Refusal(f"is too big: it unpacks to more than {UNPACKED >> 20} MiB")
    if not is_workbook:
        return _word(data, page)
    found = _workbook(data, page, room)
    sheets = (entry for entry in entries if entry.filename.startswith("xl/worksheets/"))
    if any(_NO_VALUE.search(zipped.read(entry)) for entry in sheets):
        found.about += (
            ". Some cells look empty, but hold an error or a formula with no stored value"
        )
    return found


def compound(data: bytes, page: int, room: int) -> Converted:
    """Office's older container. Of what it can hold, only a workbook can be read."""
    from python_calamine import CalamineError

    try:
        return _workbook(data, page, room)
    except CalamineError:
        raise Refusal(
            "is an older Office file, or needs a password. Ask for it as .docx, .xlsx or PDF"
        ) from None


def picture(data: bytes, page: int, room: int) -> Converted:
    """Upright and small enough. Its pages are its frames, or the parts of a very tall one."""
    from PIL import Image, ImageOps

    if data[4:8] == b"ftyp":
        from pillow_heif import register_heif_opener

        register_heif_opener()
    Image.MAX_IMAGE_PIXELS = None  # checked below, with a better message
    Image.init()
    opened = Image.open(io.BytesIO(data), formats=[one for one in _FORMATS if one in Image.OPEN])
    width, height = opened.size
    if width * height > PIXELS:
        raise Refusal(f"is too big: {width} by {height}, and the limit is {PIXELS:,} pixels")
    found = Converted(f"a picture of {width} by {height} pixels")
    strip = max(EDGE, width * 3 // 2)
    if (frames := 1 if opened.format == "MPO" else getattr(opened, "n_frames", 1)) > 1:
        found.about, found.total = f"{found.about}; page=1 to {frames} are its frames", frames
        opened.seek(found.existing(page or 1) - 1)
    elif height > 1.5 * strip:
        found.total = math.ceil(height / strip)
        found.about += f"; page=1 to {found.total} show its parts larger, from the top"
        if found.existing(page):
            box = (0, (page - 1) * strip, width, min(height, page * strip))
            found.show(*_fitted(opened.crop(box)))
            return found
    found.existing(page)
    is_small = max(width, height) <= EDGE and len(data) <= PICTURE_BYTES
    is_plain = frames == 1 and opened.getexif().get(_ORIENTATION, 1) == 1 and opened.mode != "CMYK"
    if is_small and is_plain and opened.format in _TAKEN_AS_IS:
        found.show(data, opened.format)
    else:
        opened.draft("RGB", (EDGE, EDGE))  # a JPEG is then decoded at a fraction of its size
        found.show(*_fitted(ImageOps.exif_transpose(opened), is_photo=opened.format in _PHOTOS))
    return found


def _word(data: bytes, page: int) -> Converted:
    """Word keeps no pages, so the first is all of its text and the others are its pictures."""
    import mammoth
    from markdownify import markdownify

    images: list[Any] = []

    def numbered(image: Any) -> dict[str, str]:
        images.append(image)
        return {"src": f"page={len(images) + 1}", "alt": image.alt_text or "picture"}

    html = mammoth.convert_to_html(
        io.BytesIO(data),
        convert_image=mammoth.images.img_element(numbered),
        style_map="comment-reference => sup",
    ).value
    found = Converted("a Word document", len(images) + 1)
    if found.existing(page) > 1:
        with images[page - 2].open() as file:
            return picture(file.read(), 0, 0)
    text = markdownify(
        html,
        heading_style="atx",
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
        keep_inline_images_in=["p", "td"],
    )
    found.pages, found.total = [("", text.strip())], 1
    return found


def _workbook(data: bytes, page: int, room: int) -> Converted:
    """Each sheet as CSV, with one line for each row, so that a line's number is its row's."""
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    names = book.sheet_names
    listed = ", ".join(f"{number} {name!r}" for number, name in enumerate(names[:40], 1))
    found = Converted(f"a workbook of {_counted(len(names), 'sheet')}: {listed}", len(names))

    def text_of(number: int) -> tuple[str, str]:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        for row in book.get_sheet_by_index(number - 1).to_python(skip_empty_area=False):
            while row and row[-1] == "":
                row.pop()
            writer.writerow(map(_cell, row))
        return f"Sheet {number} {names[number - 1]!r}", text.getvalue().rstrip("\n")

    found.read(page, room, text_of)
    return found


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # as many digits as Excel shows
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ")
    return "\\n".join(str(value).splitlines())


def _fitted(image: "Image", *, is_photo: bool = False) -> tuple[bytes, str]:
    """The picture's bytes and format. PNG, which keeps small print sharp, is used where it fits."""
    from PIL import Image

    if image.mode.startswith("I"):  # 16 bits, which a plain conversion would clip to white
        image = image.convert("I").point(lambda value: value / 256)
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", layer.size, "#ddd"), layer)
    image, edge = image.convert("RGB"), EDGE
    while True:
        image.thumbnail((edge, edge))
        for format in ("JPEG",) if is_photo else ("PNG", "JPEG"):
            image.save(saved := io.BytesIO(), format, quality=85)
            if saved.tell() <= PICTURE_BYTES:
                return saved.getvalue(), format
        edge = max(image.size) * 3 // 4


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def main() -> None:
    """Print `Converted`, or a "refusal", or the "damage" that a library found."""
    with suppress(ValueError, OSError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    convert = {one.__name__: one for one in (pdf, pdf_length, archive, compound, picture)}[
        sys.argv[1]
    ]
    try:
        result = asdict(convert(sys.stdin.buffer.read(), int(sys.argv[2]), int(sys.argv[3])))
    except Refusal as refusal:
        result = {"refusal": str(refusal)}
    except MemoryError:
        result = {"refusal": f"needs more than {MEMORY >> 20:,} MiB of memory to read"}
    except Exception as error:  # each library has its own
        result = {"damage": f"{type(error).__name__}: {error}"[:200]}
    json.dump(result, sys.stdout)


if __name__ == "__main__":
    main()
