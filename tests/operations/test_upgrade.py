"""A team's database of the first release is upgraded whole, on both databases."""

import contextlib
import shutil
import sqlite3
import time
from pathlib import Path

import pytest

from fakes.command import command, files_holding, json_lines
from fakes.gateway import running
from gateway.storage import schema
from gateway.storage.copying import copy_database
from rig.script import call
from rig.talk import Talk

DUMP = Path(__file__).parents[1] / "fixtures" / "schema_1_group.sql"
# A new simulator numbers its messages from the start again, and today may be any day.
ELSEWHEN = """
    DELETE FROM receipts; DELETE FROM pauses;
    UPDATE timers SET due_at = 1e12; UPDATE posts SET shown_at = shown_at * 0"""


@pytest.fixture
async def stage(database, tmp_path):
    """A gateway that has just started on what `make_schema_1_group.py` left."""
    async with running(toml='[sandbox]\nmode = "off"', database=database, start=False) as stage:
        workspace = stage.bot.workspace.resolve()
        with contextlib.closing(sqlite3.connect(tmp_path / "gateway.db")) as old:
            old.executescript(DUMP.read_text("utf-8").replace("/WORKSPACE", str(workspace)))
            old.executescript(ELSEWHEN)
        if "://" in database:
            (first := tmp_path / "migrations").mkdir()
            shutil.copy(schema.MIGRATIONS / "001_initial.sql", first)
            with pytest.MonkeyPatch.context() as released:
                released.setattr(schema, "MIGRATIONS", first)
                await copy_database(tmp_path / "gateway.db", database)
        (workspace / ".uploads").mkdir()
        (workspace / ".uploads/hers.txt").write_text("avocet")
        (workspace / ".uploads/his.txt").write_text("wren")
        await stage.start()
        yield stage


async def test_only_a_mode_that_was_chosen_by_command_outlasts_the_work(stage):
    group, carol = stage.thread(), Talk(stage, stage.carol, stage.chat.dm(stage.carol))
    for talk in (group, carol):
        await talk.command("approve")
        await stage.idle()
        await talk.turn(call("write_file", path=talk.user.name, content="yes"))

    assert (stage.file("planned"), stage.file("alice"), stage.file("carol")) == ("yes", None, "yes")


async def test_cards_queue_history_and_schedule_carry_on(stage):
    group, carol = stage.thread(), Talk(stage, stage.carol, stage.chat.dm(stage.carol))
    codes = {card["kind"]: card["code"] for card in await json_lines(stage, "pending", "--json")}

    await group.command("approve", codes["plan"])
    await group.sees("from the queue")
    await carol.command("approve", codes["approval"])
    await carol.sees("commanded")
    await stage.gateway.storage.database.execute("UPDATE timers SET due_at = ?", time.time())
    await carol.sees("on schedule")

    assert (stage.file("planned"), stage.file("log")) == ("yes", "ran\n")
    prompt = (await stage.asked(await group.turn())).text
    for part in (r"> bob: An osprey\n> on two lines.", "My heron.", ".uploads/his.txt", "plover"):
        assert prompt.count(part) == 1
    assert len((await command(stage, "threads")).splitlines()) == 1 + 3


async def test_people_are_forgotten_in_what_was_stored_before(stage):
    async def birds():
        rows = [
            row["body"]
            for table in ("messages", "inputs", "threads")
            for row in await stage.rows(f"SELECT body FROM {table}")
        ]
        said = ("osprey", "heron", "kestrel", "curlew", "dunlin", "plover", "swift")
        files = [bird for bird in ("avocet", "wren") if files_holding(stage, bird)]
        return {bird for bird in said if bird in "".join(rows)} | set(files)

    await command(stage, "forget", "--person", stage.id(stage.bob), "--yes")
    assert await birds() == {"heron", "avocet", "plover", "swift"}
    await command(stage, "forget", "--person", stage.id(stage.carol), "--yes")
    assert await birds() == {"heron", "avocet"}
    [card] = await json_lines(stage, "pending", "--json")
    await command(stage, "forget", card["conversation"], "--yes")
    assert await birds() == set()


async def test_the_report_knows_the_requests_from_before(stage):
    [found] = await json_lines(stage, "report", "--json", "--since", "2020-01-01")

    assert found["total"]["outcomes"] == {"complete": 5, "waiting": 2}
    first = found["requests"][-1]
    assert first["title"].startswith("My heron.") and first["name"] == "alice"
    assert found["total"]["tokens"] > 0
