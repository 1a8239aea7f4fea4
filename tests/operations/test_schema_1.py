"""A database of the first schema opens, and all that was under way in it carries on."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

from fakes.gateway import running
from rig.script import call
from rig.talk import Talk

DUMP = Path(__file__).parents[1] / "fixtures" / "schema_1.sql"
# A new simulator numbers its messages from the start again, and today may be any day.
ELSEWHEN = """
    DELETE FROM receipts; DELETE FROM pauses;
    UPDATE timers SET due_at = 1e12; UPDATE posts SET shown_at = shown_at * 0"""


async def test_the_gateway_carries_on_from_a_database_of_the_first_schema():
    async with running(toml='[sandbox]\nmode = "off"', start=False) as stage:
        people = (stage.alice, stage.carol, stage.mallory)
        alice, carol, mallory = (Talk(stage, user, stage.chat.dm(user)) for user in people)
        dump = DUMP.read_text("utf-8").replace("/WORKSPACE", str(stage.bot.workspace.resolve()))
        with closing(sqlite3.connect(stage.bot.data / "gateway.db")) as database:
            database.executescript(dump)
            [(card,)] = database.execute("SELECT id FROM cards")
            database.executescript(ELSEWHEN)
        await stage.start()

        await carol.sees("sent at last")
        await alice.command("approve", card[:5])
        await alice.sees("carried on")
        await alice.sees("from the queue")
        assert stage.file("approved") == ""

        granted = call("execute_command", command="echo granted >> log")
        await alice.turn(granted)
        assert not stage.file("log")  # the old plan's approval has ended with that work
        await alice.command("mode", "build")
        word = await alice.turn(granted)
        assert stage.file("log") == "granted\n"  # in build mode, and with no card
        assert "heron" in (await stage.asked(word)).text
        await mallory.turn()
        await stage.gateway.storage.database.execute("UPDATE timers SET due_at = ?", time.time())
        await alice.sees("on schedule")
