import re

import pytest
from hypothesis import given

from channels.telegram.markdown import LIMIT, entities, measure
from fakes.markdown import BULKY, LOOKALIKES, MENTIONS, commands, documents, letters, seeded, seen
from gateway.chat.markdown import code_block, code_span, split, utf16
from rig import telegram_text


def read(text):
    """What a person sees of a post that Telegram accepts, whole, and that notifies nobody."""
    shown, found = entities(text)
    telegram_text.plain({"text": shown, "entities": found})
    assert len(found) < 100 and max(utf16(shown), utf16(text)) <= LIMIT
    assert all(entity.get("url", "http").startswith("http") for entity in found)
    code = units(found, "code", "pre")
    assert not code & units(found, "bold", "italic", "strikethrough", "text_link")
    assert all(utf16(shown[: name.start()]) in code for name in re.finditer(r"\B@[a-z]", shown))
    return seen(shown)


def units(found, *types):
    chosen = (entity for entity in found if entity["type"] in types)
    return {e["offset"] + n for e in chosen for n in range(e["length"])}


def test_markup_becomes_entities_counted_in_utf16():
    text = "# 🚀\n- [ ] *a `b`*\n\n> [c](https://d.ef)\n>\n> g\n\n```py\nh\n```"
    assert entities(text) == (
        "🚀\n• ☐ a b\n\nc\n\ng\n\nh",
        [
            {"type": "bold", "offset": 0, "length": 2},
            {"type": "italic", "offset": 7, "length": 2},
            {"type": "code", "offset": 9, "length": 1},
            {"type": "blockquote", "offset": 12, "length": 4},
            {"type": "text_link", "offset": 12, "length": 1, "url": "https://d.ef"},
            {"type": "pre", "offset": 18, "length": 1, "language": "py"},
        ],
    )


def test_a_table_is_aligned_in_a_code_block():
    shown, [entity] = entities("a|b\n-|-\nccc|d")
    assert (shown, entity["type"]) == ("a   | b\n----+--\nccc | d", "pre")


@pytest.mark.parametrize("text", [*LOOKALIKES, "ana@example.com"])
def test_lookalikes_arrive_as_text(text):
    assert entities(text) == (text, [])


@pytest.mark.parametrize("text", [MENTIONS, "[Ana](tg://user?id=1)"])
def test_mentions_are_shown_and_notify_nobody(text):
    assert read(text) == text


@seeded
@given(commands)
def test_code_is_shown_exactly(command):
    assert entities(code_block(command))[0] == command
    assert entities(code_span(command))[0] == command.replace("\n", "\\n")


@seeded
@given(documents)
def test_nothing_is_dropped_and_nobody_is_notified(text):
    assert letters("".join(map(read, split(text, 150, measure)))) == letters(text)


@pytest.mark.parametrize("name", BULKY)
def test_every_piece_of_a_long_answer_is_accepted(name):
    assert all(map(read, split(BULKY[name], LIMIT, measure)))


def test_five_thousand_rockets_all_arrive():
    assert "".join(map(read, split("🚀" * 5000, LIMIT, measure))) == "🚀" * 5000
