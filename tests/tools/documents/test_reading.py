"""Documents and pictures as people have them, read through `read_file`."""

import base64
import io
import random
import zipfile

import pytest
from PIL import Image

from fakes.gateway import running
from gateway.masking import keep_secret
from gateway.models.messages import File
from gateway.tools.documents import reading
from rig.script import say

XML = "http://schemas.openxmlformats.org"
RELATION = f"{XML}/officeDocument/2006/relationships"


def zipped(parts):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def relations(*targets):
    listed = (
        f'<Relationship Id="r{number}" Type="{RELATION}/{kind}" Target="{target}"/>'
        for number, (kind, target) in enumerate(targets, 1)
    )
    return (
        f'<Relationships xmlns="{XML}/package/2006/relationships">{"".join(listed)}</Relationships>'
    )


def word(body, **more):
    names = f'xmlns:w="{XML}/wordprocessingml/2006/main" xmlns:r="{RELATION}"'
    return zipped(
        {
            "word/document.xml": f"<w:document {names}><w:body>{body}</w:body></w:document>",
            "word/_rels/document.xml.rels": relations(("image", "media/shot.png")),
            **{f"word/media/{name}.png": data for name, data in more.items()},
        }
    )


def paragraph(text):
    return f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>"


def workbook(**sheets):
    """Each sheet maps a row's number to its cells, from column B."""

    def cell(row, column, value):
        where = f'r="{"BCDE"[column]}{row}"'
        if str(value).startswith("="):
            return f"<c {where}><f>{value[1:]}</f><v/></c>"
        if isinstance(value, str):
            return f'<c {where} t="inlineStr"><is><t>{value}</t></is></c>'
        return f"<c {where}><v>{value}</v></c>"

    main, parts, listed = f'xmlns="{XML}/spreadsheetml/2006/main" xmlns:r="{RELATION}"', {}, ""
    for number, (name, rows) in enumerate(sheets.items(), 1):
        listed += f'<sheet name="{name}" sheetId="{number}" r:id="r{number}"/>'
        data = "".join(
            f'<row r="{row}">{"".join(cell(row, *one) for one in enumerate(cells))}</row>'
            for row, cells in rows.items()
        )
        parts[f"xl/worksheets/{number}.xml"] = (
            f"<worksheet {main}><sheetData>{data}</sheetData></worksheet>"
        )
    targets = (("worksheet", name.removeprefix("xl/")) for name in parts)
    return zipped(
        {
            "_rels/.rels": relations(("officeDocument", "xl/workbook.xml")),
            "xl/workbook.xml": f"<workbook {main}><sheets>{listed}</sheets></workbook>",
            "xl/_rels/workbook.xml.rels": relations(*targets),
            **parts,
        }
    )


def pdf(*pages):
    font = "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    kids = " ".join(f"{3 + 2 * number} 0 R" for number in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    for text in pages:
        lines = "".join(f"({line}) Tj T* " for line in text.split("\n"))
        content = f"BT /F 8 Tf 9 TL 20 770 Td {lines}ET"
        page = f"/Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents {len(objects) + 2} 0 R"
        objects += [f"<<{page}{font}>>", f"<</Length {len(content)}>>stream\n{content}\nendstream"]
    body = "".join(f"{number} 0 obj\n{one}\nendobj\n" for number, one in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF".encode()


def saved(image, format, **options):
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def plain(size=(40, 20), colour="red", mode="RGB"):
    return Image.new(mode, size, colour)


def seen(output):
    [file] = output.files
    image = Image.open(io.BytesIO(file.data))
    assert file.media_type == f"image/{image.format.lower()}" and len(file.data) <= 500_000
    return image


@pytest.fixture
def read(root, use):
    async def read(data, name="file", **arguments):
        (root / name).write_bytes(data)
        return await use("read_file", path=name, **arguments)

    return read


async def test_a_word_document_gives_its_text_tables_and_pictures(read):
    keep_secret("hunter2-hunter2")
    cells = "".join(f"<w:tc>{paragraph(text)}</w:tc>" for text in ("a_b", "Größe"))
    table = f"<w:tbl><w:tr>{cells}</w:tr></w:tbl>"
    shape = '<v:imagedata xmlns:v="urn:schemas-microsoft-com:vml" r:id="r1"/>'
    body = (
        f"{paragraph('Use hunter2-hunter2')}{table}<w:p><w:r><w:pict>{shape}</w:pict></w:r></w:p>"
    )
    document = word(body, shot=saved(plain(), "PNG"))

    text = (await read(document)).text
    assert "1\tUse [secret]" in text and "| a_b | Größe |" in text and "(page=2)" in text
    assert seen(await read(document, page=2)).size == (40, 20)


async def test_a_workbook_gives_its_sheets_with_each_rows_own_number(read):
    long = {row: ["x" * 50, row] for row in range(1, 2001)}
    book = workbook(Totals={3: ["Tea, green\nloose", 12, 0.1 + 0.2]}, Empty={}, Log=long)

    text = (await read(book)).text
    assert '3\t,"Tea, green\\nloose",12,0.3' in text and "(no text)" in text
    assert "no stored value" not in text
    assert "3 sheets: 1 'Totals', 2 'Empty', 3 'Log'" in text and "read on with page=3" in text
    assert (await read(book, page=3, line=1999)).text.endswith(f"2000\t,{'x' * 50},2000")
    assert "read on with line=" in (await read(book, page=3)).text.rpartition("\n")[2]


async def test_a_formula_that_was_never_calculated_does_not_pass_for_an_empty_cell(read):
    assert "no stored value" in (await read(workbook(Sums={1: [1, "=B1*2"]}))).text


async def test_a_pdf_gives_the_pages_that_fit_and_any_one_by_number(read):
    document = pdf(*(f"Fact {number}\n" + f"{'word ' * 20}\n" * 60 for number in range(1, 31)))

    first = (await read(document)).text
    assert "Fact 1\n" in first and "Fact 4\n" in first and "Fact 30" not in first
    assert first.endswith("[cut here, of 30 pages: read on with page=5]")
    last = await read(document, page=30)
    assert "Fact 30" in last.text and "Fact 29" not in last.text and not last.files
    assert "has no page 31: it is a PDF of 30 pages" in (await read(document, page=31)).text


async def test_a_scanned_page_is_shown_as_a_picture(read):
    red, _, blue = seen(await read(saved(plain(), "PDF"))).getpixel((800, 400))
    assert red > 240 and blue < 15


async def test_a_large_photo_is_scaled_and_turned_upright(read):
    noise = Image.frombytes("RGB", (2400, 1200), random.Random(1).randbytes(2400 * 1200 * 3))
    (exif := Image.Exif())[0x0112] = 6

    width, height = seen(await read(saved(noise, "JPEG", quality=100, exif=exif))).size
    assert height == 2 * width and 800 <= height <= 1600


async def test_a_very_tall_screenshot_can_be_seen_in_parts(read):
    (tall := plain((800, 9000), "white")).paste("blue", (0, 8000, 800, 9000))

    data = saved(tall, "PNG")
    assert "page=1 to 6" in (await read(data)).text
    last = seen(await read(data, page=6))
    assert last.width == 800 and last.getpixel((0, 0)) == (0, 0, 255)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["BMP", "TIFF", "HEIF", "AVIF", "ICO", "WEBP", "GIF"])
async def test_a_picture_is_known_by_its_content(read, format):
    pytest.importorskip("pillow_heif").register_heif_opener()

    image = seen(await read(saved(plain((64, 64)), format), "shot.png"))
    assert image.convert("RGB").getpixel((8, 8))[0] > 240


@pytest.mark.slow
async def test_deep_transparent_and_moving_pictures_keep_their_look(read):
    assert (
        seen(await read(saved(plain(colour=32768, mode="I;16"), "TIFF"))).getpixel((0, 0))[0] == 128
    )
    clear = saved(plain((2000, 10), (0, 0, 0, 0), "RGBA"), "PNG")
    assert seen(await read(clear)).getpixel((0, 0))[0] > 200  # so that black print shows on it
    moving = saved(plain(), "GIF", save_all=True, append_images=[plain(colour="blue")])
    assert seen(await read(moving, page=2)).getpixel((0, 0)) == (0, 0, 255)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: pdf("x")[:40], "is damaged"),
        (lambda: word("<unclosed>"), "is damaged"),
        (lambda: zipped({"a.txt": "x"}), "is binary"),
        (lambda: zipped({"ppt/presentation.xml": "x"}), "Ask for it as a PDF"),
        (lambda: b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), "older Office file"),
        pytest.param(
            lambda: zipped({"word/document.xml": bytes(201 * 2**20)}),
            "unpacks to more than 200 MiB",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            lambda: saved(plain((11_000, 11_000), 0, "1"), "PNG"),
            "the limit is 120,000,000 pixels",
            marks=pytest.mark.slow,
        ),
    ],
)
async def test_what_cannot_be_read_is_refused_with_the_reason(read, make, reason):
    output = await read(make())
    assert output.is_error and reason in output.text


async def test_a_conversion_that_takes_too_long_is_ended(read, monkeypatch):
    monkeypatch.setattr(reading, "SECONDS", 0.001)
    assert "could not be read within" in (await read(pdf("x"))).text


async def test_a_file_that_was_sent_gets_its_true_type():
    async def fitted(data, label):
        return await reading.fit_to_show(File("sent", data, label))

    small = saved(plain(), "JPEG")
    assert await fitted(small, "image/png") == File("sent", small, "image/jpeg")
    document = await fitted(pdf("a", "b"), "application/octet-stream")
    assert (document.media_type, document.pages) == ("application/pdf", 2)
    assert (await fitted(word(""), "application/pdf")).media_type == "application/octet-stream"


async def test_a_large_mislabelled_picture_from_a_chat_reaches_the_model_scaled():
    async with running() as stage:
        await stage.dm().ask(say("Seen."), files={"shot": saved(plain((2000, 100)), "BMP")})
        await stage.idle()

        *_, part = stage.model.requests[-1].body["messages"][-1]["content"]
        kind, _, data = part["image_url"]["url"].partition(",")
        assert kind == "data:image/png;base64"
        assert Image.open(io.BytesIO(base64.b64decode(data))).size == (1600, 80)
