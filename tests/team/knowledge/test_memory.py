"""A remembered fact takes a card, reaches every thread of its place and no other, and can go."""

import re

import pytest

from fakes.command import command, conversation_of
from fakes.talk import ask, click, give, prompt, running, seen_by
from gateway.team.knowledge import memory_store
from gateway.team.knowledge.memory import MAX_FACTS
from rig.script import call, marker


async def remember(talk, text, **how):
    """Returns the fact's id."""
    await ask(talk, call("remember", text=text), **how)
    await click(talk, "Approve")
    return re.findall(r"Remembered as (\w+)", talk.text)[-1]


async def test_an_approved_fact_reaches_the_places_other_threads_and_no_other_place(database):
    rule = '[permissions.tools]\nremember = "allow"'
    async with running("slack", database=database, toml=rule) as stage:
        thread, other, fact = stage.thread(), stage.thread(), f"We deploy on {marker()}."
        await ask(thread, call("remember", text=fact))
        assert fact in thread.text and not thread.labelled("Always")
        await click(thread, "Deny")
        assert fact not in await prompt(other)

        await remember(thread, fact)
        await stage.restart()

        assert f"- {fact}" in await prompt(other)
        assert fact not in await prompt(stage.dm())
        assert not await stage.rows("SELECT 1 FROM cards")


@pytest.mark.slow
async def test_memory_lists_facts_as_text_and_lets_only_the_entitled_remove_one():
    async with running() as stage:
        thread, dm = stage.thread(), stage.dm()
        hers = await remember(thread, "Use **bold**\n- sparingly")
        his = await remember(thread, "Tabs.", by=stage.bob)
        await give(other := stage.thread(), "memory", by=stage.bob)
        assert f"{hers} Use **bold** - sparingly" in other.text and his in other.text

        await give(other, "memory", f"remove {hers}", by=stage.bob)
        assert "Only an approver" in seen_by(other, stage.bob)
        await give(dm, "memory", f"remove {hers}")
        assert len(await stage.rows("SELECT 1 FROM memories")) == 2
        await give(other, "memory", f"Remove {his.upper()}", by=stage.bob)
        await give(other, "memory", f"remove {hers}", by=stage.carol)

        assert "sparingly" not in await prompt(other)
        assert not await stage.rows("SELECT 1 FROM memories")


@pytest.mark.slow
async def test_a_fact_that_cannot_be_kept_raises_no_card():
    async with running() as stage:
        await remember(thread := stage.thread(), "Tabs.")
        for text in ("x" * 501, " tabs. "):
            await ask(thread, call("remember", text=text))
        [row] = await stage.rows("SELECT * FROM memories")
        async with stage.gateway.storage.database.transaction() as tx:
            for number in range(MAX_FACTS - 1):
                memory_store.add(tx, memory_store.Remembered(**dict(row) | {"id": str(number)}))

        await ask(thread, call("remember", text="One more."))

        for why in ("1 to 500 characters", "remembered here already", "memory here is full"):
            assert why in thread.text
        assert not thread.buttons


@pytest.mark.parametrize("whom", ["person", "conversation"])
@pytest.mark.slow
async def test_forgetting_takes_the_facts_along(whom):
    async with running() as stage:
        his, hers, word = stage.thread(), stage.thread(), marker()
        await his.turn(text=word)
        await remember(his, "His fact.", by=stage.bob)
        await remember(hers, "Her fact.")
        assert "His fact." in await prompt(hers)

        if whom == "person":
            await command(stage, "forget", "--person", stage.id(stage.bob), "--yes")
        else:
            await command(stage, "forget", await conversation_of(stage, word), "--yes")

        assert [row["text"] for row in await stage.rows("SELECT text FROM memories")] == [
            "Her fact."
        ]
        assert "His fact." not in await prompt(hers)


@pytest.mark.slow
async def test_a_fact_outlives_an_idle_conversation_that_retention_removes():
    async with running(toml='retention.keep_for = "1d"') as stage:
        await remember(stage.thread(), "Tabs, always.")
        await stage.gateway.storage.database.execute("UPDATE conversations SET active_at = 0")

        await stage.gateway.upkeep.sweep()

        assert not await stage.rows("SELECT 1 FROM conversations")
        assert "Tabs, always." in await prompt(stage.thread())


@pytest.mark.slow
async def test_a_fact_follows_its_room_to_a_new_id():
    async with running() as stage:
        await remember(thread := stage.thread(), "Tabs, always.")
        [row] = await stage.rows("SELECT place FROM memories")
        async with stage.gateway.storage.database.transaction() as tx:
            tx.execute("UPDATE memories SET place = 'telegram:-42'")
            stage.gateway.chat.places.record_move(tx, "telegram:-42", row["place"].split(":")[1])

        assert "- Tabs, always." in await prompt(thread)
