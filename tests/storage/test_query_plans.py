import re

from fakes.talk import BUILD, ask, click, command, give, running
from gateway.storage import sqlite
from rig.script import call, say

# Indexes that hold only what is due now, a queue read from its head, and tables of a few rows.
SHORT = re.compile(
    r"SCAN (CONSTANT ROW|meta|sqlite_master|.* (threads_busy|posts_due|timers_due))\b"
)


async def test_nothing_that_a_start_or_a_turn_asks_scans_a_table(monkeypatch):
    seen, run = {}, sqlite._Connection._run

    def watched(connection, statements):
        seen.update(statements)
        return run(connection, statements)

    async with running("slack", env=BUILD) as stage:
        monkeypatch.setattr(sqlite._Connection, "_run", watched)
        await stage.restart()
        thread = stage.thread()
        await ask(thread, call("list_files"), command("log"), say("done"))
        await thread.ask(say("queued"), by=stage.bob)
        await give(thread, "pending")
        await click(thread, "Always allow")
        for name in ("status", "usage", "schedules", "approve", "stop", "new"):
            await give(thread, name)
        monkeypatch.undo()

        queries = {sql: values for sql, values in seen.items() if re.search("WHERE|ORDER", sql)}
        assert len(queries) > 20
        scans = {
            " ".join(sql.split()): step["detail"]
            for sql, values in queries.items()
            for step in await stage.rows(f"EXPLAIN QUERY PLAN {sql}", *values)
            if step["detail"].startswith("SCAN") and not SHORT.match(step["detail"])
        }
        assert not scans
