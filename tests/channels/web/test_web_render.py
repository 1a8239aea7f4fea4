from html.parser import HTMLParser

from hypothesis import given, settings
from hypothesis import strategies as st

from channels.web.render import html, plain_html

TAGS = "p br hr a em strong s code pre blockquote ul ol li div table thead tbody tr th td"
ATTRIBUTES = {"href", "title", "target", "rel", "class", "start", "tabindex"}
PIECES = [
    *"[]()<>\"'`*!|#-\n\\ ",
    "<script>",
    "<img src=x onerror=alert(1)>",
    "](javascript:alert(1))",
    "](JaVa&#115;cript:alert(1))",
    "](data:text/html,x)",
    "](/web/files/1)",
    "](//example.com)",
    '](https://example.com/"onclick="x)',
    "![a",
    "[a",
    "<https://example.com>",
    '\n```"><b>\n',
    "\n|a|b|\n|:-:|-:|\n|",
]


class Markup(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags = []
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_no_text_becomes_a_script_a_picture_or_an_unsafe_link(text):
    for tag, attributes in Markup(html(text)).tags:
        assert tag in TAGS.split() or tag[0] == "h"
        assert attributes.keys() <= ATTRIBUTES
        if tag == "a":
            assert attributes["href"].startswith("https://")
            assert attributes["rel"] == "noopener noreferrer"
    assert len(Markup(plain_html(text)).tags) <= 1


def test_a_remote_picture_is_a_link():
    [_, (tag, attributes)] = Markup(html("![chart](https://example.com/c.png)")).tags

    assert (tag, attributes["href"]) == ("a", "https://example.com/c.png")


def test_a_bare_address_is_one_link_without_its_punctuation():
    text = "(See https://example.com/1?a&b.) [https://example.com/2](https://example.com/3)"
    links = [attributes["href"] for tag, attributes in Markup(html(text)).tags if tag == "a"]

    assert links == ["https://example.com/1?a&b", "https://example.com/3"]


def test_a_table_keeps_its_alignment_without_inline_styles():
    assert '<td class="right">1</td>' in html("|n|\n|-:|\n|1|")
