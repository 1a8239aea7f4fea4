from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from channels.web.render import html, plain_html
from fakes.markdown import LOOKALIKES, commands, documents, letters, seeded, seen
from gateway.chat.markdown import code_block

TAGS = "p br hr a em strong s code pre blockquote ul ol li div table thead tbody tr th td span"
ATTRIBUTES = {"href", "title", "target", "rel", "class", "value", "tabindex"}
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
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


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


@pytest.mark.parametrize(
    "text", [*LOOKALIKES, "src/**/*.py and a*b*c", "2**8 + 2**9", "[1]: https://example.com/a"]
)
def test_lookalikes_arrive_as_text(text):
    assert Markup(html(text)).text.strip() == text


def test_a_bar_in_code_does_not_cut_off_a_table_row():
    assert "<code>str | None</code> at most" in html("|a|b|\n|-|-|\n|x|`str | None` at most|")


def test_a_list_goes_on_after_a_code_block_in_one_of_its_steps():
    text = "1. Run\n\n   ```\n   make\n   ```\n\n   and wait\n2. Look\n\n```\nafter\n```"
    assert html(text).replace("\n", "") == (
        '<ol><li value="1">Run<pre><code>make</code></pre><p>and wait</p></li>'
        '<li value="2">Look</li></ol><pre><code>after</code></pre>'
    )


def test_a_diff_is_coloured_and_stays_text():
    lines = '<span class="removed">-&lt;a&gt;\n</span><span class="added">+b\n</span>'
    assert lines in html("```diff\n-<a>\n+b\n```")


def test_a_deep_list_keeps_its_last_item():
    assert "item12" in html("".join(f"{'  ' * depth}- item{depth}\n" for depth in range(13)))


def test_lists_and_quotes_nest_and_close():
    text = "# A\n3. *b*\n   - c\n   - ~~d~~\n4. e\n\n   f\n\n> - g\n\n---\nh\ni"
    assert html(text).replace("\n", "") == (
        '<h1>A</h1><ol><li value="3"><em>b</em><ul><li>c</li><li><s>d</s></li></ul></li>'
        '<li value="4">e<p>f</p></li></ol><blockquote><ul><li>g</li></ul></blockquote>'
        "<hr><p>h<br>i</p>"
    )


@seeded
@given(commands)
def test_code_is_shown_exactly(command):
    assert seen(Markup(html(code_block(command))).text) == f"{command}\n\n"


@seeded
@given(documents)
def test_nothing_is_dropped(text):
    assert letters(Markup(html(text)).text) == letters(text)
