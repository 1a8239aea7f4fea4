import pytest

from gateway.chat.markdown import Code, Prose, close_open, parse, split

TABLE = "| a | b |\n|---|---|\n| 1 | 2 |"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("a **b", "a **b**"),
        ("a **b ", "a **b**"),
        ("a **b*", "a **b**"),
        ("a **", "a"),
        ("a **b *c", "a **b *c***"),
        ("~~a `b*", "~~a `b*`~~"),
        ("a `", "a"),
        ("see [docs](https://exa", "see docs"),
        ("```py\nx = 1", "```py\nx = 1\n```"),
        ("````\nx\n``", "````\nx\n````"),
        ("- a\n  ```\n  x\n", "- a\n  ```\n  x\n  ```"),
        ("a\n```p", "a"),
        (TABLE + "\n| 3 | 4", TABLE),
        (TABLE + "\n| 3 |", TABLE),
        ("a\n| b | c |\n|--", "a"),
        ("| b | c", ""),
    ],
)
def test_open_markup_is_closed_or_held_back(text, shown):
    assert close_open(text) == shown


@pytest.mark.parametrize(
    "text",
    ["hi ", "2 * 3, a*b, snake_case, *.py", "**a\n\nb", "```\n**a\n```", "* a\n* b", "a[0", TABLE],
)
def test_whole_text_is_left_alone(text):
    assert close_open(text) == text


def test_a_long_answer_is_closed_too():
    text = "```\n" + "x = 1\n" * 5000
    assert close_open(text) == text + "```"


def test_no_moment_of_a_stream_shows_raw_markup():
    text = f"# T\n\nA **b *c* d** `e` ~~f~~ ***g***.\n\n- **h**\n\n{TABLE}\n\n```py\ni\n```\n\nEnd"
    for end in range(len(text)):
        for block in parse(close_open(text[:end])):
            if isinstance(block, Prose):
                assert not set("*`~|") & set("".join(s.text for s in block.spans)), text[:end]
            elif isinstance(block, Code):
                assert block.text == "i", text[:end]


def test_a_long_run_of_stars_in_open_emphasis_breaks_nothing():
    text = "The token is ***abcd**** and the key is ***"
    assert close_open(text).startswith("The token is ***abcd**** and the key is")
    long = f"{text} {'word ' * 30}"
    assert "".join(split(long, 100, len)).count("word") == 30
