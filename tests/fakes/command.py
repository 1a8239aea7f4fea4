"""The `gateway` command, run beside an in-process gateway and on the same data."""

import asyncio
import json
import os
import sys
from pathlib import Path
from unittest import mock

from typer.testing import CliRunner

from gateway.app.cli import app
from gateway.app.config.settings import load_settings


async def command(stage, *words, typed=None):
    """What it printed. It raises `SettingsError` where the real one exits with that text."""

    def call():
        with mock.patch("gateway.app.cli._settings", lambda: load_settings(_variables(stage))):
            return CliRunner().invoke(app, list(map(str, words)), typed, catch_exceptions=False)

    return (await asyncio.to_thread(call)).output


async def doctor(stage):
    """What `gateway doctor` printed. It sets up its own logs, so it gets its own process."""
    process = await asyncio.create_subprocess_exec(
        Path(sys.executable).with_name("gateway"),
        "doctor",
        cwd=stage.bot.home,
        env={"PATH": os.environ["PATH"], **_variables(stage)},
        stdout=asyncio.subprocess.PIPE,
    )
    return (await process.communicate())[0].decode()


def _variables(stage):
    return {name: value for name, value in stage.bot.env.items() if value}


async def json_lines(stage, *words):
    return [json.loads(line) for line in (await command(stage, *words)).splitlines()]


async def conversation_of(stage, word):
    """The key of the conversation in which `word` was said."""
    requests = await json_lines(stage, "audit", "--kind", "request")
    return next(one["conversation"] for one in requests if word in str(one["details"]))


def files_holding(stage, text):
    """Read by another process: closing a file would drop this one's SQLite locks on it."""
    with os.popen(f"grep -RlaF {text} {stage.bot.data} {stage.bot.workspace}") as found:
        return found.read().split()


async def tables_of(stage):
    """The name of every table, so that a test cannot overlook a new one."""
    sql = "SELECT name FROM sqlite_master WHERE type = 'table'"
    if stage.gateway.storage.is_postgres:
        sql = "SELECT tablename AS name FROM pg_tables WHERE schemaname = current_schema()"
    return [row["name"] for row in await stage.rows(sql)]
