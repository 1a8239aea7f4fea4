import pytest
from hypothesis import given

from channels.discord.markdown import LIMIT, content, measure, plain_content
from fakes.markdown import BULKY, LOOKALIKES, MENTIONS, commands, documents, letters, seeded, seen
from gateway.chat.markdown import code_block, code_span, split
from rig import discord_rules, discord_text

ALL_ALLOWED = {"parse": ["users", "roles", "everyone"]}


def read(source):
    """What a person sees of a post that Discord accepts even with a mention in front."""
    body = {"content": source, "embeds": [], "components": [], "attachments": [], "flags": 0}
    discord_rules.message(body | {"content": f"<@{2**64}>\n{source}"})
    assert source.strip()
    return seen(discord_text.text(body, str))


def test_markup_is_written_as_discord_knows_it():
    text = "# A\n#### B\n\n1. _c_\n   - [x] ~~d~~\n\n> e\n> f\n\n![g](https://h.ij/k_(l))\n\n***"
    assert content(text) == (
        "# A\n**B**\n\n1. *c*\n   - ☑ ~~d~~\n\n> e\n> f\n\n[g](<https://h.ij/k_%28l%29>)\n\n"
        + "─" * 12
    )


def test_a_table_is_aligned_in_a_code_block():
    assert content("a|b\n-|-\nccc|d") == "```\na   | b\n----+--\nccc | d\n```"


@pytest.mark.parametrize("text", [*LOOKALIKES, "||a||", "-# a", "https://a.bc/d_/e~f"])
def test_lookalikes_arrive_as_text(text):
    assert read(content(text)) == read(plain_content(text)) == text


@pytest.mark.parametrize("render", [content, plain_content])
def test_mentions_are_shown_and_notify_nobody(render):
    assert read(render(MENTIONS)) == MENTIONS
    assert discord_rules.mentions(render(MENTIONS), ALL_ALLOWED) == ([], [], False)


@seeded
@given(commands)
def test_code_is_shown_exactly(command):
    assert read(content(code_block(command))) == command
    assert content(code_block(command)).count("```") == 2
    assert read(content(code_span(command))) == command.replace("\n", "\\n")


@seeded
@given(documents)
def test_nothing_is_dropped_and_the_plain_form_is_exact(text):
    pieces = split(text, 150, measure)
    assert letters("".join(read(content(piece)) for piece in pieces)) == letters(text)
    for piece in pieces:
        assert read(plain_content(piece)) == piece
        assert discord_rules.mentions(plain_content(piece), ALL_ALLOWED) == ([], [], False)


@pytest.mark.parametrize("name", BULKY)
def test_every_piece_of_a_long_answer_is_accepted(name):
    for piece in split(BULKY[name], LIMIT, measure):
        assert read(content(piece)) and read(plain_content(piece))
