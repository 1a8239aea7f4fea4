import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.models.text import VisibleText


def visible(pieces):
    text = VisibleText()
    return "".join(map(text.feed, pieces)) + text.feed("", last=True)


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("<THINKING>a `b</THINKING> Done", "Done"),
        ("One <thought>a</thought>two<think>never closed", "One two"),
        ("`a` <think>b</think>c", "`a` c"),
        ("a stray ` tick\n<think>b</think>c", "a stray ` tick\nc"),
        ("```\ncode\n```\n<think>b</think>c", "```\ncode\n```\nc"),
        ("```code```<think>b</think>c", "```code```c"),
    ],
)
def test_reasoning_is_hidden(written, shown):
    assert visible([written]) == visible(written) == shown


@pytest.mark.parametrize(
    "written",
    [
        "a < b, <thinker> and <thin",
        "``a ` <think>``",
        "~~~xml\n<think>a</think>\n~~~",
        "````\n```\n<think>a\n```\n````",
        "1. ```\n   a ``` b\n   <thought>\n   ```",
    ],
)
def test_code_and_lookalikes_stay(written):
    assert visible([written]) == visible(written) == written


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*"`~\n <a\0\ud83d\ude80", "```", "<think>", "</think>", "<th"])))
def test_how_a_reply_is_cut_changes_nothing(pieces):
    whole = "".join(pieces)
    assert visible(pieces) == visible([whole]) == visible(whole)
