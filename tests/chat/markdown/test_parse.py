import subprocess
import sys

import pytest

from gateway.chat.markdown import Code, Span, parse, without_tables


def shown(text):
    blocks = without_tables(parse(text))
    return [
        b.text if isinstance(b, Code) else b.marker + "".join(span.text for span in b.spans)
        for b in blocks
    ]


@pytest.mark.parametrize(
    "text",
    [
        "List<String> <b>a</b> <!-- c -->",
        "a < b & c",
        "snake_case and __init__.py",
        "2*3*4 and 2**8 or 2**9",
        "src/**/*.py and lib/**/*.js",
        "**a _b `c [d](",
        "handlers[name](event)",
        "[a](javascript:alert(1)) [b](tg://user?id=1) <tg://user?id=1>",
        "[1]: https://example.com",
        "#",
        "```",
    ],
)
def test_what_only_looks_like_markup_is_text(text):
    assert shown(text) == [text]


@pytest.mark.parametrize("unit", ["> ", "- ", "1. ", "[", "*a ", "!["])
def test_deep_nesting_loses_nothing(unit):
    assert "needle" in shown(unit * 300 + "needle")[-1]


def test_numbers_stay_as_typed_unless_they_are_all_one():
    assert shown("3. a\n7. b") == ["3. a", "7. b"]
    assert shown("1. a\n1. b") == ["1. a", "2. b"]
    assert shown("42.") == ["42. "]


def test_a_picture_is_a_link_and_other_addresses_are_spelled_out():
    assert parse("![a](https://b.cd/e)")[0].spans == (Span("a", ("link",), "https://b.cd/e"),)
    assert shown("[a](mailto:b@c.de) <f@g.hi>") == ["a (b@c.de) f@g.hi"]
    assert shown("[a](http://localhost:80/) ![](https://b.cd)") == [
        "a (http://localhost:80/) https://b.cd"
    ]


@pytest.mark.parametrize("form", ["See {}.", "**{}**, or", "_{}_, or", "('{}')", "{}; then"])
@pytest.mark.parametrize(
    "address",
    [
        "https://a.bc/_next_/b",
        "https://a.bc/d/1x-_yz_-9/edit",
        "https://a.bc/wiki/Moore's_law",
        "https://a.bc/wiki/O'Brien",
        "https://a.bc/b;id=1",
        "https://a.bc/users?$top=1&$skip=2",
        "https://a.bc/?ids[]=1&by[name]=c",
    ],
)
def test_a_bare_address_is_linked_whole(form, address):
    [block] = parse(form.format(address))
    assert [(span.text, span.url) for span in block.spans if span.url] == [(address, address)]


def test_what_follows_an_address_is_no_part_of_it():
    for after in ("'s front page", "[1]", ":$PORT"):
        assert parse(f"https://a.bc{after}")[0].spans[0].url == "https://a.bc"


def test_code_on_the_line_of_the_fence_is_kept():
    assert shown("```ls -la\npwd\n```") == ["ls -la\npwd"]


def test_a_table_is_aligned_by_what_is_drawn_and_keeps_surplus_cells():
    assert shown("| a | n |\n|---|--:|\n| 日本 | `1|2` | x |\n| b | 3 |") == [
        "a    |   n\n-----+-----+--\n日本 | 1|2 | x\nb    |   3"
    ]


def test_a_wide_table_becomes_records():
    long = "word " * 20 + "end"
    assert shown(f"| Name | Note |\n|-|-|\n| a | {long} |\n| b | c |") == [
        "Name: a",
        f"- Note: {long}",
        "Name: b",
        "- Note: c",
    ]


def test_plain_text_does_not_load_the_parser():
    program = """
import sys
from gateway.chat.markdown import close_open, parse, split
text = "Hello, Ana!\\n\\nIt is 5 o'clock (or so)."
assert parse(close_open(text)) and split(text, 100, len) == [text]
assert "markdown_it" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
