from datetime import UTC, datetime

import pytest

from gateway.memory.observations import OMRecord, as_instructions, observe, reflect
from gateway.memory.sizes import tokens
from gateway.models.errors import ModelError
from gateway.models.messages import Message, ToolCall, ToolResult

EMPTY = OMRecord("r", "t", "p")
EARLIER = [
    Message("1", "user", "Deploy", author="Ana", created_at=datetime(2026, 3, 4, tzinfo=UTC)),
    Message("2", "assistant", tool_calls=(ToolCall("c", "run", {"command": "make ship"}),)),
    Message("3", "tool", tool_results=(ToolResult("c", "run", "Not today", denied=True),)),
]
NOW = [Message("4", "user", "And now?")]


def answering(notes, heard=None):
    async def ask(instructions, text):
        if heard is not None:
            heard.append(text)
        return notes

    return ask


async def test_earlier_turns_become_notes_and_the_current_one_stays():
    heard = []
    record = await observe(EMPTY, EARLIER + NOW, answering("- first", heard))

    assert (record.observed_messages, record.message_tokens) == (3, tokens(NOW))
    assert record.last_observed_at and record.observation_tokens > 0
    assert all(word in heard[0] for word in ("2026-03-04", "Ana", "make ship", "denied"))
    assert "And now?" not in heard[0]

    record = await observe(record, NOW + NOW, answering("- second"))
    assert record.observed_messages == 4 and "- first\n\n- second" in as_instructions(record)


async def test_with_only_the_current_turn_no_model_is_asked():
    heard = []
    assert await observe(EMPTY, EARLIER, answering("notes", heard)) is EMPTY
    assert heard == [] and as_instructions(EMPTY) == ""


async def test_a_long_backlog_is_observed_a_part_at_a_time():
    backlog, heard = [Message(str(n), "user", f"#{n}# " + "x" * 9000) for n in range(99)], []
    count = (await observe(EMPTY, backlog, answering("notes", heard))).observed_messages

    assert 0 < count < 98 and f"#{count - 1}#" in heard[0] and f"#{count}#" not in heard[0]


async def test_reflection_replaces_the_notes_with_the_next_generation():
    old = OMRecord("r", "t", "p", "long " * 99, observation_tokens=124, observed_messages=7)
    new = await reflect(old, answering("short"))
    assert (new.observations, new.generation, new.observed_messages) == ("short", 1, 7)
    assert new.observation_tokens == 2


async def test_empty_notes_replace_nothing():
    with pytest.raises(ModelError):
        await observe(EMPTY, EARLIER + NOW, answering(" \n"))
    with pytest.raises(ModelError):
        await reflect(OMRecord("r", "t", "p", "notes"), answering(""))
