import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.chat.markdown import Code, Table, code_block, code_span, parse, split, utf16

seeded = settings(derandomize=True, deadline=None, max_examples=150)
MARKS = ["\n", "\n\n", " ", " ", "\n```\n", "\n```py\n", "\n- ", "\n   - ", "\n> ", "\n# ", "`"]
MARKS += [
    "**",
    "*",
    "|",
    "\n|-|-|\n",
    "\n| ",
    "\n    ",
    "\\",
    "[",
    "]",
    "🚀",
    "\t",
    "~~~",
    "é" * 50,
]
documents = st.lists(st.sampled_from([*MARKS, *[None] * 10]), max_size=150).map(
    lambda parts: "".join(part or chr(0x4E00 + n) for n, part in enumerate(parts))
)
limits = st.integers(8, 120)


def letters(text):
    return list(dict.fromkeys(re.findall("[\u4e00-\u5fff]", text)))


@pytest.mark.parametrize("text", ["", " ", "\n\n \t\r\n", " " * 500, "\u3000"])
def test_blank_text_gives_no_pieces(text):
    assert split(text, 10, len) == []


def test_text_that_fits_is_left_alone():
    assert split("# Hi\n\n- **a**", 13, len) == ["# Hi\n\n- **a**"]


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ("one two\n\nthree\nfour five", ["one two", "three\nfour five"]),
        ("one two\r\n\r\nthree\r\nfour five", ["one two", "three\nfour five"]),
        ("one two\nthree four five", ["one two", "three four five"]),
        ("one two three four five", ["one two three four", "five"]),
        ("x" * 25, ["x" * 20, "x" * 5]),
        ("one two\n\n# Head\n\nthree four", ["one two", "# Head\n\nthree four"]),
        ("one two six **a b c d e**", ["one two six", "**a b c d e**"]),
        ("seventeen minus one - two", ["seventeen minus one", "\\- two"]),
        ("> one two three four five", ["> one two three", "> four five"]),
        ("- a\n  - b\n    - c d e f g", ["- a\n  - b", "- c d e f g"]),
    ],
)
def test_breaks_at_the_largest_seam(text, pieces):
    assert split(text, 20, len) == pieces


@pytest.mark.parametrize("unit", ["🚀", "👩‍👩‍👧", "🇳🇴", "👍🏽", "e\u0301", "1\ufe0f\u20e3", "\\*"])
def test_no_character_or_sequence_is_cut(unit):
    pieces = split(unit * 200, 45, utf16)
    assert "".join(pieces) == unit * 200
    assert {piece.replace(unit, "") for piece in pieces} == {""}


@pytest.mark.parametrize("edge", ["", "> ", "     "])
@pytest.mark.parametrize("limit", range(100, 116, 3))
def test_a_fence_is_closed_and_reopened(edge, limit):
    lines = [f"  line({n})" for n in range(40)]
    fenced = "".join(f"{edge}{line}\n" for line in ["```py", *lines, "```"])
    pieces = split(("1. a\n   - b\n" if edge.isspace() else "") + fenced, limit, len)
    code = [block for piece in pieces for block in parse(piece) if isinstance(block, Code)]
    assert {block.language for block in code} == {"py"}
    assert "\n".join(block.text for block in code).split("\n") == lines
    assert all(piece.count("```") in (0, 2) for piece in pieces)


@pytest.mark.parametrize("row", ["| {} | {} |\n", "{} | {}\n", "> | {} | {} |\n"])
def test_a_table_header_is_repeated(row):
    rows = [("n", "square"), ("---", "--:"), *((n, n * n) for n in range(90))]
    text = "".join(row.format(*cells) for cells in rows)
    tables = [block for piece in split(text, 100, len) for block in parse(piece)]
    assert all(isinstance(table, Table) for table in tables)
    assert {table.rows[0] for table in tables} == {parse(text)[0].rows[0]}
    assert [row for table in tables for row in table.rows[1:]] == list(parse(text)[0].rows[1:])


commands = st.lists(st.sampled_from(["`", "```", "a", "b c", " ", "\n", "**", "# "]), max_size=90)


@seeded
@given(commands.map("".join))
def test_a_long_code_block_stays_code(command):
    blocks = [b for piece in split(code_block(f"x{command}"), 200, len) for b in parse(piece)]
    assert all(isinstance(block, Code) for block in blocks)
    shown = "".join(block.text for block in blocks)
    assert "".join(shown.replace("\u200b", "").split()) == "".join(f"x{command}".split())


def test_a_long_code_span_stays_code():
    pieces = split(code_span("echo `a` **b** " * 30), 70, len)
    assert all(span.code for piece in pieces for span in parse(piece)[0].spans)


def test_a_limit_with_no_room_is_refused():
    with pytest.raises(ValueError, match="no room"):
        split("🚀", 1, utf16)


@seeded
@given(documents, limits)
def test_every_piece_fits_and_nothing_is_dropped(text, limit):
    pieces = split(text, limit, utf16)
    assert all(piece.strip() and utf16(piece) <= limit for piece in pieces)
    assert letters("".join(pieces)) == letters(text)
    assert all("".join(pieces).count(char) >= text.count(char) for char in "é🚀[]")


@seeded
@given(documents, limits, st.floats(0, 1))
def test_earlier_pieces_stay_as_the_text_grows(text, limit, share):
    earlier = split(text[: int(len(text) * share)], limit, utf16)[:-1]
    assert split(text, limit, utf16)[: len(earlier)] == earlier


@pytest.mark.parametrize("unit", ["x", "a b\n\n", "`", "> ", "| a |\n|-|\n"])
def test_the_text_measured_is_proportional_to_the_input(unit):
    text, measured = unit * (20_000 // len(unit)), []
    split(text, 1000, lambda piece: measured.append(len(piece)) or 3 * len(piece))
    assert sum(measured) < 6 * len(text)
