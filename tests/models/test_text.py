import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.models.text import VisibleText


def visible(pieces, **options):
    text, shown = VisibleText(**options), ""
    for piece, last in [*((piece, False) for piece in pieces), ("", True)]:
        added = text.feed(piece, last=last)
        shown = added if text.retracted else shown + added
        text.retracted = False
    return shown


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("<THINKING>a `b</THINKING> Done", "Done"),
        ("One <thought>a</thought>two<think>never closed", "One two"),
        ("`a` <think>b</think>c", "`a` c"),
        ("a stray ` tick\n<think>b</think>c", "a stray ` tick\nc"),
        ("```\ncode\n```\n<think>b</think>c", "```\ncode\n```\nc"),
        ("```code```<think>b</think>c", "```code```c"),
        ("Let me see.\nSo 4.\n</think>\n\nIt is 4.", "It is 4."),
        ("so 4</think>It is 4.", "It is 4."),
        ("so 4 </THINK>It is 4.", "It is 4."),
        ("Well. <think>\nso 4\n</think>It is 4.", "Well. It is 4."),
    ],
)
def test_reasoning_is_hidden(written, shown):
    assert visible([written]) == visible(written) == shown


@pytest.mark.parametrize(
    "written",
    [
        "a < b, <thinker> and <thin",
        "It fails on a bare <think> in the input.\n\nSo escape it.",
        "It fails on a bare </think> in the input.",
        'Reasoning stands between <think> and </think>, or "<thought>" and "</thought>".',
        "The tags:\n- <think>: opens\n- </think>: closes",
        "The input was:\n<think>\nand nothing else",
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
    assert visible(pieces, may_start_hidden=True) == visible(whole)
