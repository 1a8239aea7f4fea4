import pytest
from hypothesis import given

from channels.slack.markdown import LIMIT, blocks, fallback, measure, plain_blocks
from fakes.markdown import BULKY, LOOKALIKES, MENTIONS, commands, documents, letters, seeded, seen
from gateway.chat.markdown import code_block, split
from rig import slack_blocks, slack_text

MENTION = {"type": "section", "text": {"type": "mrkdwn", "text": "<@U0123456789>"}}
BUTTON = {"type": "button", "text": {"type": "plain_text", "text": "x" * 75}}


def read(made):
    """What a person sees of blocks that Slack accepts even with a mention and 25 buttons."""
    slack_blocks.for_message([MENTION, *made, {"type": "actions", "elements": [BUTTON] * 25}])
    assert slack_blocks.pings(made) == []
    return seen(slack_blocks.read(made, {}))


def test_markup_stays_markdown():
    text = (
        "## A\n\n1. *b*\n   - ~~c~~ `d`\n\n> e\n\n[f](https://g.hi)\n\n---\n\n```py\nj < k\n```"
        "\n\n| l | m |\n| --- | --: |\n| n | **o** |"
    )
    assert blocks(text) == [{"type": "markdown", "text": text}]


@pytest.mark.parametrize("text", LOOKALIKES)
def test_lookalikes_arrive_as_text(text):
    assert read(blocks(text)) == read(plain_blocks(text)) == text


@pytest.mark.parametrize("form", ["{}", "`{}`", "```\n{}\n```", "# {}"])
def test_mentions_are_shown_and_never_reach_slacks_parser(form):
    made = blocks(form.format(MENTIONS))
    assert read(made) == MENTIONS
    parsed = "".join(block["text"] for block in made if block["type"] == "markdown")
    assert "<!" not in parsed and "<@" not in parsed and "@here" not in parsed


def test_the_fallback_is_short_and_has_no_markup():
    assert fallback("# A\n\n**b** <c>") == "A b &lt;c&gt;"
    assert len(fallback("&" * 9000).encode()) < 4000


@seeded
@given(commands)
def test_code_is_shown_exactly(command):
    assert read(blocks(code_block(command))) == command


@seeded
@given(documents)
def test_nothing_is_dropped_and_nobody_is_notified(text):
    pieces = split(text, 150, measure)
    assert letters("".join(read(blocks(piece)) for piece in pieces)) == letters(text)
    for piece in pieces:
        assert read(plain_blocks(piece)) == piece
        assert fallback(piece) and not slack_text.mrkdwn_pings(fallback(piece), bare=True)


@pytest.mark.parametrize("name", BULKY)
def test_every_piece_of_a_long_answer_is_accepted(name):
    for piece in split(BULKY[name], LIMIT, measure):
        assert read(blocks(piece)) and read(plain_blocks(piece))


def test_a_table_keeps_within_100_rows_and_20_columns():
    assert max(piece.count("\n") for piece in split(BULKY["rows"], LIMIT, measure)) <= 100
    assert "|" not in read(blocks(BULKY["columns"]))
