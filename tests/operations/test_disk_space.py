"""Forgetting and retention give their disk space back."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from channels.web.store import Store
from fakes.command import command, conversation_of, files_holding
from fakes.repository import Upstream
from fakes.talk import BUILD, NO_SANDBOX, ask, running
from gateway.chat.port import Upload
from rig.script import call, marker, say, script

MB = 2**20
FIRST_SCHEMA = Path(__file__).parents[1] / "fixtures" / "schema_1.sql"
OWN_FOLDERS = {"GATEWAY_WORKSPACE": ""}
RETENTION = '[retention]\nkeep_for = "1d"\n'
COMMANDS = f'{NO_SANDBOX}[permissions.tools]\nexecute_command = "allow"\n'


def size(folder, pattern="**/*"):
    return sum(path.stat().st_size for path in folder.glob(pattern) if path.is_file())


async def remove(stage, how, word):
    if how == "forget":
        await command(stage, "forget", await conversation_of(stage, word), "--yes")
    else:
        sql = "UPDATE conversations SET active_at = 0 WHERE key = ?"
        await stage.gateway.storage.database.execute(sql, await conversation_of(stage, word))
        await stage.gateway.upkeep.sweep()


@pytest.mark.parametrize(
    ("how", "is_upgraded"), [("forget", False), ("forget", True), ("retention", True)]
)
async def test_the_database_and_its_log_shrink_beside_a_running_gateway(how, is_upgraded):
    async with running(toml=RETENTION, env=OWN_FOLDERS, start=False) as stage:
        if is_upgraded:
            with closing(sqlite3.connect(stage.bot.data / "gateway.db")) as old:
                old.executescript(f"PRAGMA journal_mode = WAL; {FIRST_SCHEMA.read_text('utf-8')}")
                old.executescript("DELETE FROM receipts; DELETE FROM timers; DELETE FROM posts")
        await stage.start()
        await ask(chat := stage.dm(), say("ok"), text=(word := marker()), files={"a": b"x" * MB})
        await stage.gateway.storage.database.execute(
            "UPDATE messages SET body = body || ? WHERE body LIKE ?", " " * 5 * MB, f"%{word}%"
        )
        assert size(stage.bot.data, "gateway.db*") > 5 * MB

        await remove(stage, how, word)

        assert size(stage.bot.data) < MB / 2
        await chat.turn()


@pytest.mark.parametrize("is_upgraded", [False, True])
async def test_the_web_chats_store_shrinks(tmp_path, is_upgraded):
    if is_upgraded:
        with closing(sqlite3.connect(tmp_path / "chat.db")) as old:
            old.executescript("PRAGMA journal_mode = WAL; CREATE TABLE offers (thread, data)")
    await (store := Store(tmp_path / "chat.db")).open()
    file = await store.add_file("f", Upload("a", os.urandom(3 * MB), "text/plain"), "gone")
    await store.add_typed("gone", "1", "", [file])

    await store.forget("gone")

    assert size(tmp_path) < MB / 4
    await store.close()


@pytest.mark.slow
@pytest.mark.parametrize("how", ["forget", "retention"])
async def test_a_checkouts_files_build_output_and_home_go(tmp_path, how):
    (upstream := Upstream(tmp_path)).commit({"big.txt": "x" * MB, ".gitignore": "build"})
    toml = f'{COMMANDS}{RETENTION}[repository]\nurl = "{upstream.path}"'
    async with running(toml=toml, env=OWN_FOLDERS | BUILD) as stage:
        build = call("execute_command", command=f"head -c {MB} /dev/zero > build; seq 200000")
        await ask(stage.dm(), build, say("built"), text=(word := marker()))
        [files] = stage.bot.data.glob("repositories/*/*/files")
        files.with_name("home").mkdir(exist_ok=True)
        (files.with_name("home") / "cache").write_bytes(b"x" * MB)
        assert size(files.parent) > 4 * MB

        await remove(stage, how, word)
        await stage.idle()

        assert size(stage.bot.data / "repositories") < MB / 8
        assert not await stage.rows("SELECT 1 FROM timers")


@pytest.mark.parametrize("by_subagent", [False, True])
async def test_in_a_shared_workspace_only_its_own_long_output_goes(by_subagent):
    worker = '[subagents.worker]\ndescription = "works"\ninstructions = "Work."'
    async with running(toml=COMMANDS + worker, env=BUILD) as stage:
        gone, kept = marker(), marker()
        for word in (gone, kept):
            long = call("execute_command", command=f"echo {word}; seq 20000")
            if by_subagent:
                long = call("subagent", agent_type="worker", task=script(long, say("ran")))
            await ask(stage.dm(), long, say("done"), text=word)

        await remove(stage, "forget", gone)

        assert files_holding(stage, gone) == []
        assert any(".output" in path for path in files_holding(stage, kept))
