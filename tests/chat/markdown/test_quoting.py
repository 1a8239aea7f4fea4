from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from gateway.chat.markdown import Code, code_block, code_span, escape, parse, visible

seeded = settings(derandomize=True, deadline=None, max_examples=200)
PARTS = [*"\\`*_[]()<>&#;!|~-+=.1a \n\t", "```", "&amp;", "https://a.bc/", "    ", "__"]
texts = st.lists(st.sampled_from(PARTS), min_size=1, max_size=20).map("".join)
commonmark = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@seeded
@given(texts.filter(str.strip))
def test_escaped_text_shows_letter_for_letter(text):
    [block] = parse(escape(text))
    assert "".join(span.text for span in block.spans) == text
    assert not (block.heading or block.marker or block.quoted)
    _, inline, _ = commonmark.parse(escape(text))
    assert [(token.type, token.content) for token in inline.children] == [("text", text)]


def test_ordinary_names_need_no_escapes():
    assert escape("Ana-María O'Neil (snake_case) & co.") == "Ana-María O'Neil (snake_case) & co."


@seeded
@given(texts.filter(str.strip))
def test_text_cannot_leave_a_code_block(text):
    assert parse(code_block(text, "sh")) == (Code(text, "sh"),)


@seeded
@given(texts.filter(str.strip))
def test_text_cannot_leave_a_code_span(text):
    [block] = parse(code_span(text))
    assert [(span.text, span.code) for span in block.spans] == [(text.replace("\n", "\\n"), True)]


def test_a_language_cannot_open_the_block():
    assert code_block("x", "a\n```") == "```\nx\n```"


def test_hidden_characters_become_escapes():
    hidden = "\x1b\r\x00\x7f\u202e\u200b\u00a0\u2028\u3164\ufe0f\U000e0041\ud800"
    assert visible(hidden) == (r"\x1b\r\x00\x7f\u202e\u200b\xa0\u2028\u3164\ufe0f\U000e0041\ud800")


def test_what_can_be_seen_is_left_alone():
    assert visible("a\\b é 日本 שלום 🚀\n\t") == "a\\b é 日本 שלום 🚀\n\t"
